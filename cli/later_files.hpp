// Which files have joined a corpus since its run began. A checkpoint holds no names, only one
// fingerprint, so their dates are the clue.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "cli/output_files.hpp"
#include "egg/io/input_file.hpp"
#include "egg/io/list_files.hpp"
#include "egg/io/loaded_files.hpp"
#include "egg/io/own_output.hpp"
#include "egg/train/checkpoint.hpp"

namespace egg::cli {

inline fs::file_time_type written_at(const fs::path& file) {
  std::error_code ignored;
  return fs::last_write_time(file, ignored);
}

inline std::vector<fs::path> newest_first(std::vector<fs::path> files) {
  std::vector<std::pair<fs::file_time_type, fs::path>> dated;
  dated.reserve(files.size());
  for (fs::path& file : files) dated.emplace_back(written_at(file), std::move(file));
  std::ranges::sort(dated, [](const auto& left, const auto& right) { return left > right; });
  files.clear();
  for (auto& each : dated) files.push_back(std::move(each.second));
  return files;
}

/// A remark in parentheses on those of `files` that `checkpoint` was likely not trained on.
inline std::string likely_new_files(std::vector<fs::path> files, const fs::path& checkpoint) {
  constexpr std::size_t most_names = 5;
  std::erase(files, "/dev/stdin");
  files = newest_first(std::move(files));
  const fs::file_time_type saved = written_at(checkpoint);
  const auto later = static_cast<std::size_t>(
      std::ranges::count_if(files, [&](const fs::path& file) { return written_at(file) > saved; }));
  if (later == 0 && files.size() < 2) return "";
  std::string names;
  for (std::size_t index = 0; index < std::min(later > 0 ? later : files.size(), most_names);
       ++index) {
    names += (index > 0 ? ", " : "") + files[index].native();
  }
  if (later == 0) return fmt::format(" (the newest files are {})", names);
  if (later > most_names) names += fmt::format(" and {} more", later - most_names);
  return fmt::format(" ({} changed after it was saved)", names);
}

/// What egg has written among the files of a corpus.
struct found_outputs {
  /// Checkpoints that hold the corpus's fingerprint, and so cannot be a part of it.
  std::vector<fs::path> trained_on_it;
  std::vector<fs::path> others;  ///< the newest first
};

inline found_outputs find_outputs(const std::vector<detail::listed_file>& files,
                                  const std::string& fingerprint) {
  const auto has_fingerprint = [&](const fs::path& file) {
    try {
      return detail::checkpoint(file).corpus_fingerprint() == fingerprint;
    } catch (const error&) {
      return false;
    }
  };
  found_outputs found;
  for (const detail::listed_file& file : files) {
    std::array<char, detail::loaded_files::head_size> buffer{};
    const std::span<const char> bytes = detail::input_file(file.path).read(buffer);
    const std::string_view head(bytes.data(), bytes.size());
    if (detail::is_checkpoint(head) && has_fingerprint(file.path)) {
      found.trained_on_it.push_back(file.path);
    } else if (detail::is_own_output(head)) {
      found.others.push_back(file.path);
    }
  }
  found.others = newest_first(std::move(found.others));
  return found;
}

}  // namespace egg::cli
