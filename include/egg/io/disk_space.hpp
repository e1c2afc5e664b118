#pragma once

#include <sys/resource.h>
#include <sys/statvfs.h>

#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

#include "egg/io/file_descriptor.hpp"
#include "egg/io/file_error.hpp"
#include "egg/io/system.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Throws unless the disk of `file`, which errors call `name`, has `bytes` free.
inline void require_free_space(const file_descriptor& file, const std::filesystem::path& name,
                               std::uint64_t bytes) {
  struct statvfs disk = {};
  if (::fstatvfs(file.number(), &disk) != 0) throw_system_error(name, "examine its disk");
  const std::uint64_t free_bytes = std::uint64_t{disk.f_bavail} * disk.f_frsize;
  // Some network file systems report no sizes at all.
  if (disk.f_blocks == 0 || bytes <= free_bytes) return;
  throw_file_error(name, "it needs " + format_bytes(bytes) + " and its disk has " +
                             format_bytes(free_bytes) +
                             " free: " + advice_for_error_number(ENOSPC));
}

/// Throws unless this process may write a file of `bytes`. Trying would raise SIGXFSZ.
inline void require_allowed_size(const std::filesystem::path& name, std::uint64_t bytes) {
  rlimit file_size{RLIM_INFINITY, RLIM_INFINITY};
  ::getrlimit(RLIMIT_FSIZE, &file_size);
  if (bytes > file_size.rlim_cur) throw_system_error(name, "write " + format_bytes(bytes), EFBIG);
}

/// The best first. /tmp is often in memory, and emptied by a reboot.
inline std::vector<std::filesystem::path> temporary_folders() {
  std::vector<std::filesystem::path> folders = {"/var/tmp", "/tmp"};
  const char* chosen = std::getenv("TMPDIR");
  if (chosen != nullptr && *chosen != '\0') folders.emplace(folders.begin(), chosen);
  return folders;
}

}  // namespace egg::detail::inline EGG_TARGET
