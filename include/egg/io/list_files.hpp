// Which files some paths stand for.
#pragma once

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <filesystem>
#include <iterator>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "egg/io/file_error.hpp"
#include "egg/io/file_identity.hpp"
#include "egg/io/path_patterns.hpp"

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
inline std::vector<std::filesystem::path> list_files(const std::filesystem::path& folder,
                                                     const path_patterns& excluded) {
  std::vector<std::string> files;
  std::set<file_identity> entered;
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
      if (S_ISDIR(status.st_mode) && entered.insert(file_identity::of(status)).second) {
        std::ranges::remove_copy_if(
            visible_entries(entry), std::back_inserter(level),
            [&](const std::string& child) { return excluded.matches(child); });
      }
    }
  }
  std::ranges::sort(files);
  return {files.begin(), files.end()};
}

struct listed_file {
  std::filesystem::path path;
  bool is_from_folder = false;
};

/// `paths` in order, with each folder replaced by its files.
inline std::vector<listed_file> expand_folders(const std::vector<std::filesystem::path>& paths,
                                               const path_patterns& excluded) {
  std::vector<listed_file> files;
  for (const std::filesystem::path& path : paths) {
    std::error_code reported_on_opening;
    const bool is_folder = path != "-" && std::filesystem::is_directory(path, reported_on_opening);
    // Patterns apply to named paths too, since a shell's `*` may have named them. But a folder that
    // is named alone is wanted, whatever it is called.
    const bool is_exempt = path == "-" || (is_folder && paths.size() == 1);
    if (!is_exempt && excluded.matches(path)) continue;
    if (!is_folder) {
      files.push_back({path, false});
      continue;
    }
    for (std::filesystem::path& file : list_files(path, excluded)) {
      files.push_back({std::move(file), true});
    }
  }
  return files;
}

/// Leaves each file one name: its first that is no symbolic link, so that adding a link moves
/// nothing; else its first. That very name may be repeated, which is how a text is given weight.
inline void remove_aliases(std::vector<listed_file>& files) {
  const auto name_of = [](const std::filesystem::path& path) {
    return std::filesystem::absolute(path).lexically_normal();
  };
  std::map<file_identity, const listed_file*> chosen;
  std::vector<const listed_file* const*> choices;
  for (const listed_file& file : files) {
    const auto identity = file.path == "-" ? std::nullopt : file_identity::of_regular(file.path);
    choices.push_back(nullptr);
    if (!identity) continue;
    const auto [entry, is_new] = chosen.emplace(*identity, &file);
    if (!is_new && is_symlink(entry->second->path) && !is_symlink(file.path)) entry->second = &file;
    choices.back() = &entry->second;
  }
  std::vector<listed_file> kept;
  for (std::size_t index = 0; index < files.size(); ++index) {
    const listed_file& choice = choices[index] == nullptr ? files[index] : **choices[index];
    if (&choice == &files[index] || name_of(choice.path) == name_of(files[index].path)) {
      kept.push_back(files[index]);
    }
  }
  files = std::move(kept);
}

}  // namespace egg::detail::inline EGG_TARGET
