// What keeps a command from writing over a file that its user still needs.
#pragma once

#include <filesystem>
#include <string>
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
