// What keeps a command from writing over a file that its user still needs.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>

#include "egg/io/file_error.hpp"

namespace egg::cli {

namespace fs = std::filesystem;

/// Also for files that do not exist yet.
inline bool same_file(const fs::path& first, const fs::path& second) {
  std::error_code ignored;
  if (fs::exists(first, ignored)) return fs::equivalent(first, second, ignored);
  const fs::path resolved = fs::weakly_canonical(fs::absolute(first, ignored), ignored);
  return !resolved.empty() &&
         resolved == fs::weakly_canonical(fs::absolute(second, ignored), ignored);
}

inline constexpr std::string_view best_tag = "best";

/// `model.safetensors` as `model.TAG.safetensors`, shortened so that a file system takes it.
inline fs::path with_tag(const fs::path& checkpoint, std::string_view tag) {
  constexpr std::string_view extension = ".safetensors";
  constexpr std::size_t longest_stem = 200;
  std::string name =
      (checkpoint.extension() == extension ? checkpoint.stem() : checkpoint.filename());
  if (name.size() > longest_stem) {
    std::size_t size = longest_stem;
    // Some file systems refuse a name that has part of a character.
    while (size > 0 && (name[size] & 0xc0) == 0x80) --size;
    name.resize(size);
  }
  name += '.';
  return checkpoint.parent_path() / name.append(tag).append(extension);
}

/// `log.csv` as `log.TAG.csv`, or if that exists as `log.TAG-2.csv`, and so on.
inline fs::path unused_name(const fs::path& file, const std::string& tag) {
  for (int copy = 1;; ++copy) {
    fs::path name = file;
    name.replace_extension(tag);
    if (copy > 1) name.concat("-").concat(std::to_string(copy));
    name += file.extension();
    if (std::error_code ignored; !fs::exists(fs::symlink_status(name, ignored))) return name;
  }
}

/// Not even `--force` allows it.
template <class Paths>
void refuse_input_as_output(const std::string& flag, const fs::path& output, const Paths& inputs) {
  if (std::error_code ignored; !fs::exists(output, ignored)) return;
  for (const auto& input : inputs) {
    if (!same_file(output, input)) continue;
    detail::throw_file_error(output, flag + " is one of this run's inputs: choose another file");
  }
}

/// `remark` follows "exists already".
[[noreturn]] inline void refuse_to_replace(const std::string& flag, const fs::path& output,
                                           const std::string& remark = ":") {
  detail::throw_file_error(
      output, flag + " exists already" + remark + " replace it with --force, or choose another");
}

inline void require_new_output(const fs::path& output, bool force) {
  if (std::error_code ignored; !force && fs::exists(output, ignored))
    refuse_to_replace("--out", output);
}

}  // namespace egg::cli
