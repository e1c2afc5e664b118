// Compiled pipelines, kept between runs. Whatever goes wrong with them costs only time.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <span>
#include <sstream>
#include <string>
#include <string_view>
#include <system_error>

#include "egg/core/config.hpp"
#include "egg/core/digest.hpp"
#include "egg/io/atomic_file.hpp"

namespace egg::detail::gpu {

inline std::string digest_of(std::string_view text) {
  digest sum;
  sum.add(std::as_bytes(std::span(text)));
  return sum.hex();
}

/// In the user's cache folder, or empty if there is none. `key` names the device and its driver.
inline std::filesystem::path pipeline_path(const std::string& key) {
#ifdef __APPLE__
  constexpr const char* under_home = "Library/Caches";
#else
  constexpr const char* under_home = ".cache";
#endif
  const auto named = [](const char* variable) {
    const char* value = std::getenv(variable);
    return std::filesystem::path(value != nullptr ? value : "");
  };
  std::filesystem::path folder = named("XDG_CACHE_HOME");
  if (!folder.is_absolute()) folder = named("HOME") / under_home;
  if (!folder.is_absolute()) return {};
  std::error_code ignored;
  std::filesystem::create_directories(folder / "egg", ignored);
  return folder / "egg" / ("vulkan-" + digest_of(EGG_VERSION + key));
}

/// Empty unless the file is whole: a driver may crash on a damaged cache.
inline std::string read_pipelines(const std::filesystem::path& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return "";
  std::ifstream file(path, std::ios::binary);
  std::string checksum;
  std::getline(file, checksum);
  std::ostringstream rest;
  rest << file.rdbuf();
  return checksum == digest_of(rest.str()) ? rest.str() : "";
}

/// Whether it could.
inline bool write_pipelines(const std::filesystem::path& path, const std::string& bytes) try {
  atomic_file file(path);
  file.write(digest_of(bytes) + '\n' + bytes);
  file.commit();
  return true;
} catch (const error&) {
  return false;
}

}  // namespace egg::detail::gpu
