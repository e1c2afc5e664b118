#pragma once

#include <cerrno>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>

#include "egg/core/error.hpp"
#include "egg/io/printable.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Throws "path: problem". File names and text quoted from a file may hold any byte, so both are
/// escaped to keep the message one harmless line.
[[noreturn]] inline void throw_file_error(const std::filesystem::path& path,
                                          const std::string& problem) {
  throw error(printable((path.empty() ? "\"\"" : path.native()) + ": " + problem, false));
}

inline const char* advice_for_error_number(int error_number) {
  switch (error_number) {
    case ENOENT:
    case ENOTDIR:
    case ELOOP:
      return "check the path";
    case EACCES:
    case EPERM:
    case EROFS:
      return "change the permissions or choose another path";
    case ENOSPC:
    case EDQUOT:
      return "free some space or choose another disk";
    case EFBIG:
      return "raise the file size limit (ulimit -f) or choose another disk";
    case ENOMEM:
      return "raise the memory limit (ulimit -v) or use less data";
    case EMFILE:
      return "raise the limit on open files (ulimit -n)";
    case ENAMETOOLONG:
      return "choose a shorter name";
    default:
      return "check the file and its disk";
  }
}

/// Throws "path: cannot action (reason): advice" for a failed system call.
[[noreturn]] inline void throw_system_error(const std::filesystem::path& path,
                                            std::string_view action, int error_number = errno) {
  throw_file_error(path, "cannot " + std::string(action) + " (" +
                             std::generic_category().message(error_number) +
                             "): " + advice_for_error_number(error_number));
}

}  // namespace egg::detail::inline EGG_TARGET
