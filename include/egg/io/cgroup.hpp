#pragma once

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <limits>
#include <sstream>
#include <string>
#include <vector>

#include "egg/core/config.hpp"

/// Linux control groups, versions 1 and 2. `root` is "/", or a mock of it. Where the files do not
/// exist there is no limit.
namespace egg::detail::inline EGG_TARGET::cgroup {

inline constexpr std::uint64_t unlimited = std::numeric_limits<std::uint64_t>::max();

EGG_SELF_CONTAINED inline bool list_contains(const std::string& comma_separated,
                                             const std::string& item) {
  return ("," + comma_separated + ",").find("," + item + ",") != std::string::npos;
}

/// mountinfo writes spaces and backslashes as \ooo, and systemd puts backslashes in group names.
inline std::filesystem::path unescape_mount_path(std::string text) {
  for (std::size_t at = 0; at + 3 < text.size(); ++at) {
    if (text[at] != '\\') continue;
    int code = 0;
    std::from_chars(&text[at + 1], &text[at + 4], code, 8);
    text.replace(at, 4, 1, static_cast<char>(code));
  }
  return text;
}

/// This process's group under a version 1 `controller`; under version 2 if `controller` is empty.
inline std::filesystem::path own_group(const std::filesystem::path& root,
                                       const std::string& controller) {
  std::ifstream memberships(root / "proc/self/cgroup");
  std::string hierarchy;
  std::string controllers;
  std::string group;
  while (std::getline(memberships, hierarchy, ':') && std::getline(memberships, controllers, ':') &&
         std::getline(memberships, group)) {
    if (list_contains(controllers, controller)) return group;
  }
  return {};
}

/// The folders of this process's group and of its visible ancestors, whose limits all apply.
EGG_SELF_CONTAINED inline std::vector<std::filesystem::path> governing_folders(
    const std::filesystem::path& root, const std::string& controller) {
  std::vector<std::filesystem::path> folders;
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    // id parent device mounted-group mount-point options [tags...] - type source controllers
    std::istringstream words(line);
    const std::vector<std::string> fields(std::istream_iterator<std::string>(words), {});
    if (fields.size() < 10) continue;
    const std::string& type = fields[fields.size() - 3];
    const bool version_1 = type == "cgroup" && list_contains(fields.back(), controller);
    if (!version_1 && type != "cgroup2") continue;

    folders.push_back(root / unescape_mount_path(fields[4]).relative_path());
    // A container mounts only its own part of the hierarchy.
    const std::filesystem::path below_mount =
        own_group(root, version_1 ? controller : "")
            .lexically_relative(unescape_mount_path(fields[3]));
    for (const std::filesystem::path& name : below_mount) {
      if (name == "." || name == "..") break;
      folders.push_back(folders.back() / name);
    }
  }
  return folders;
}

/// The number that is word `index` of `file`. "max", -1 and a missing file all mean no limit.
inline std::uint64_t read_limit(const std::filesystem::path& file, int index = 0) {
  std::ifstream words(file);
  std::int64_t number = 0;
  for (int word = 0; word <= index; ++word) words >> number;
  return words && number > 0 ? static_cast<std::uint64_t>(number) : unlimited;
}

/// The tightest CPU quota, in processors, rounded up.
inline std::uint64_t processor_limit(const std::filesystem::path& root) {
  std::uint64_t limit = unlimited;
  const auto apply = [&](std::uint64_t quota, std::uint64_t period) {
    if (quota == unlimited || period == unlimited) return;
    limit = std::min(limit, (quota + period - 1) / period);
  };
  for (const std::filesystem::path& folder : governing_folders(root, "cpu")) {
    apply(read_limit(folder / "cpu.max", 0), read_limit(folder / "cpu.max", 1));
    apply(read_limit(folder / "cpu.cfs_quota_us"), read_limit(folder / "cpu.cfs_period_us"));
  }
  return limit;
}

/// The tightest memory limit, in bytes.
inline std::uint64_t memory_limit(const std::filesystem::path& root) {
  std::uint64_t limit = unlimited;
  for (const std::filesystem::path& folder : governing_folders(root, "memory")) {
    limit = std::min(
        {limit, read_limit(folder / "memory.max"), read_limit(folder / "memory.limit_in_bytes")});
  }
  return limit;
}

}  // namespace egg::detail::inline EGG_TARGET::cgroup
