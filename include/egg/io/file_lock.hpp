// The hidden files that egg keeps beside an output. Their owner holds a `flock` on each, which the
// system releases however the owner ends, so a file that nobody holds is a dead process's.
#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <random>
#include <string>
#include <string_view>

#include "egg/io/file_descriptor.hpp"
#include "egg/io/file_identity.hpp"

namespace egg::detail::inline EGG_TARGET {

/// The dot keeps them out of a folder that is read as a corpus.
inline constexpr std::string_view helper_file_prefix = ".egg-";
inline constexpr std::string_view temporary_file_suffix = ".tmp";
inline constexpr std::string_view lock_file_suffix = ".lock";

inline std::string random_digits() {
  std::random_device entropy;
  return std::to_string(std::uniform_int_distribution<std::uint64_t>()(entropy));
}

enum class lock_result : std::uint8_t { taken, busy, unsupported };

inline lock_result try_lock(const file_descriptor& file) {
  if (::flock(file.number(), LOCK_EX | LOCK_NB) == 0) return lock_result::taken;
  return errno == EWOULDBLOCK ? lock_result::busy : lock_result::unsupported;
}

/// Whether `name`, in the open `folder`, still leads to `file`. A lock on a file that has lost its
/// name keeps nobody out.
inline bool is_named(const file_descriptor& file, int folder, const char* name) {
  struct stat held = {};
  struct stat named = {};
  return ::fstat(file.number(), &held) == 0 &&
         ::fstatat(folder, name, &named, AT_SYMLINK_NOFOLLOW) == 0 &&
         file_identity::of(held) == file_identity::of(named);
}

/// NFS locks only a file that is open for writing, but another user's can only be read.
inline file_descriptor open_to_lock(int folder, const char* name, int creation = 0) {
  constexpr int flags = O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
  const int number = ::openat(folder, name, O_RDWR | flags | creation, 0666);
  const bool is_forbidden = number < 0 && errno == EACCES;
  return file_descriptor(is_forbidden ? ::openat(folder, name, O_RDONLY | flags) : number);
}

inline bool is_helper_file(std::string_view name) {
  if (!name.starts_with(helper_file_prefix)) return false;
  name.remove_prefix(helper_file_prefix.size());
  const auto digits = name.find_first_not_of("0123456789");
  return name.ends_with(lock_file_suffix) ||
         (digits > 0 && digits < name.size() && name.substr(digits) == temporary_file_suffix);
}

/// Removes what dead processes have left in `folder`, as far as it can.
inline void remove_abandoned_files(const std::filesystem::path& folder) {
  struct closer {
    void operator()(DIR* open) const { ::closedir(open); }
  };
  // A `directory_iterator` would build a path for each entry, and this runs before every save.
  const std::unique_ptr<DIR, closer> listing(::opendir(folder.c_str()));
  if (!listing) return;
  const int number = ::dirfd(listing.get());
  if (number < 0) return;
  while (const dirent* entry = ::readdir(listing.get())) {
    const char* name = entry->d_name;
    if (!is_helper_file(name)) continue;
    const file_descriptor file = open_to_lock(number, name);
    if (file.is_open() && try_lock(file) == lock_result::taken && is_named(file, number, name)) {
      ::unlinkat(number, name, 0);
    }
  }
}

}  // namespace egg::detail::inline EGG_TARGET
