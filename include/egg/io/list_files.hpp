#pragma once

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <set>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "egg/io/file_error.hpp"

namespace egg::detail::inline EGG_TARGET {

/// The entries of `folder` whose names do not start with a dot, sorted bytewise.
inline std::vector<std::string> visible_entries(const std::filesystem::path& folder) {
  std::vector<std::string> entries;
  std::error_code failure;
  for (std::filesystem::directory_iterator entry(folder, failure);
       !failure && entry != std::filesystem::directory_iterator(); entry.increment(failure)) {
    if (!entry->path().filename().native().starts_with('.')) entries.push_back(entry->path());
  }
  if (failure) throw_system_error(folder, "list it", failure.value());
  std::ranges::sort(entries);
  return entries;
}

/// The visible regular files under `folder`, sorted bytewise by whole path. Links are followed.
/// Each folder is entered once, by its shallowest name, which ends every cycle.
inline std::vector<std::filesystem::path> list_files(const std::filesystem::path& folder) {
  std::vector<std::string> files;
  std::set<std::pair<dev_t, ino_t>> entered;
  for (std::vector<std::string> level{folder.native()}; !level.empty();) {
    for (const std::string& entry : std::exchange(level, {})) {
      struct stat status = {};
      if (::stat(entry.c_str(), &status) != 0) {
        if (errno == ELOOP) continue;
        // Skipping it would silently leave out text that was meant to be there.
        if (errno == ENOENT) throw_file_error(entry, "a broken link: repair or remove it");
        throw_system_error(entry, "open it");
      }
      if (S_ISREG(status.st_mode)) files.push_back(entry);
      if (S_ISDIR(status.st_mode) && entered.emplace(status.st_dev, status.st_ino).second) {
        const std::vector<std::string> children = visible_entries(entry);
        level.insert(level.end(), children.begin(), children.end());
      }
    }
  }
  std::ranges::sort(files);
  return {files.begin(), files.end()};
}

}  // namespace egg::detail::inline EGG_TARGET
