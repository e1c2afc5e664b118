#pragma once

#include <sys/stat.h>

#include <compare>
#include <filesystem>
#include <optional>
#include <system_error>

#include "egg/core/config.hpp"

namespace egg::detail::inline EGG_TARGET {

/// What all the names of one file have in common.
struct file_identity {
  dev_t device;
  ino_t inode;

  static file_identity of(const struct stat& status) { return {status.st_dev, status.st_ino}; }

  /// Links are followed. Nothing unless `path` leads to a regular file.
  static std::optional<file_identity> of_regular(const std::filesystem::path& path) {
    struct stat status = {};
    if (::stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
    return of(status);
  }

  auto operator<=>(const file_identity&) const = default;
};

/// Unlike `weakly_canonical`, this also follows a link whose target does not exist yet. It gives up
/// on a cycle, which the next system call then reports.
inline std::filesystem::path follow_links(std::filesystem::path path) {
  constexpr int most_links = 64;
  for (int link = 0; link < most_links; ++link) {
    std::error_code not_a_link;
    const std::filesystem::path next = std::filesystem::read_symlink(path, not_a_link);
    if (not_a_link) break;
    path = path.parent_path() / next;
  }
  return path;
}

inline std::filesystem::path folder_of(const std::filesystem::path& file) {
  return file.has_parent_path() ? file.parent_path() : ".";
}

}  // namespace egg::detail::inline EGG_TARGET
