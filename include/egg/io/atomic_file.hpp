#pragma once

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "egg/io/file_descriptor.hpp"
#include "egg/io/file_error.hpp"
#include "egg/io/system.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Writes a file so that, whenever the process or the machine stops, the target is either the old
/// file or the whole new one. Only a killed process leaves its `.egg-N.tmp` beside the target.
class atomic_file {
 public:
  explicit atomic_file(std::filesystem::path target) : target_(std::move(target)) {
    const std::optional<mode_t> old_permissions = inspect_target();
    const std::filesystem::path destination = follow_links(target_);
    if (!destination.has_filename()) throw_file_error(target_, "not a file name: name a file");
    final_name_ = destination.filename();
    open_folder(destination.has_parent_path() ? destination.parent_path() : ".");

    file_ = file_descriptor(::openat(folder_.number(), temporary_name_.c_str(),
                                     O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                                     old_permissions.value_or(0666)));
    if (!file_.is_open()) throw_system_error(target_, "create a file in its folder");
    // The umask may have removed some of them.
    if (old_permissions && ::fchmod(file_.number(), *old_permissions) != 0) {
      fail("keep its permissions");
    }
  }

  atomic_file(const atomic_file&) = delete;
  atomic_file& operator=(const atomic_file&) = delete;
  atomic_file(atomic_file&&) = delete;
  atomic_file& operator=(atomic_file&&) = delete;
  ~atomic_file() { discard(); }

  void write(std::span<const std::byte> bytes) {
    // macOS refuses a single write of 2 GiB.
    constexpr std::size_t largest_write = std::size_t{1} << 30;
    while (!bytes.empty()) {
      const ssize_t count =
          ::write(file_.number(), bytes.data(), std::min(bytes.size(), largest_write));
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) fail("write it");
      bytes = bytes.subspan(static_cast<std::size_t>(count));
    }
  }

  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }

  /// Replaces the target. Throws if an earlier `write` did. `last_check` runs once the slow part is
  /// over, and keeps the old file if it throws.
  void commit(const std::function<void()>& last_check = {}) {
    if (::fsync(file_.number()) != 0) fail("write it");
    if (last_check) last_check();
    const int folder = folder_.number();
    if (::renameat(folder, temporary_name_.c_str(), folder, final_name_.c_str()) != 0) {
      fail("replace it");
    }
    file_ = {};
    // EINVAL: this file system has no such thing as syncing a folder.
    if (::fsync(folder) != 0 && errno != EINVAL) fail("sync its folder");
  }

  /// Throws unless a file of `bytes` fits beside the old one, which goes only at `commit`.
  void require_room(std::uint64_t bytes) const {
    struct statvfs disk = {};
    if (::fstatvfs(file_.number(), &disk) != 0) throw_system_error(target_, "examine its disk");
    const std::uint64_t free_bytes = std::uint64_t{disk.f_bavail} * disk.f_frsize;
    // Some network file systems report no sizes at all.
    if (disk.f_blocks > 0 && bytes > free_bytes) {
      throw_file_error(target_, "it needs " + format_bytes(bytes) + " and its disk has " +
                                    format_bytes(free_bytes) +
                                    " free: " + advice_for_error_number(ENOSPC));
    }
    rlimit file_size{RLIM_INFINITY, RLIM_INFINITY};
    ::getrlimit(RLIMIT_FSIZE, &file_size);
    if (bytes > file_size.rlim_cur) {
      throw_system_error(target_, "write " + format_bytes(bytes), EFBIG);
    }
  }

 private:
  /// Hidden, so that a folder read as a corpus never includes it.
  static std::string random_name() {
    std::random_device entropy;
    return ".egg-" + std::to_string(std::uniform_int_distribution<std::uint64_t>()(entropy)) +
           ".tmp";
  }

  /// Unlike `weakly_canonical`, this also follows a link whose target does not exist yet.
  static std::filesystem::path follow_links(std::filesystem::path path) {
    for (std::error_code not_a_link;;) {
      const std::filesystem::path next = std::filesystem::read_symlink(path, not_a_link);
      if (not_a_link) return path;
      path = path.parent_path() / next;
    }
  }

  /// Refuses a target that must not be replaced, or a cycle of links. Returns the permissions of
  /// the old file, if there is one.
  [[nodiscard]] std::optional<mode_t> inspect_target() const {
    struct stat status = {};
    if (::stat(target_.c_str(), &status) != 0) {
      if (errno == ENOENT) return std::nullopt;
      throw_system_error(target_, "write it");
    }
    if (S_ISDIR(status.st_mode)) throw_file_error(target_, "it is a folder: name a file in it");
    if (!S_ISREG(status.st_mode)) {
      throw_file_error(target_, "not a regular file: choose another name");
    }
    // Renaming would replace even a file that its owner has made read-only.
    if (::faccessat(AT_FDCWD, target_.c_str(), W_OK, AT_EACCESS) != 0) {
      throw_system_error(target_, "write it");
    }
    return status.st_mode & 0777;
  }

  void open_folder(const std::filesystem::path& folder) {
    folder_ = file_descriptor(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (folder_.is_open()) return;
    if (errno != ENOENT) throw_system_error(target_, "open its folder");
    throw_file_error(target_, "the folder " + folder.native() + " does not exist: create it");
  }

  void discard() noexcept {
    if (file_.is_open()) ::unlinkat(folder_.number(), temporary_name_.c_str(), 0);
    file_ = {};
  }

  [[noreturn]] void fail(std::string_view action) {
    const int error_number = errno;
    discard();
    throw_system_error(target_, action, error_number);
  }

  std::filesystem::path target_;
  std::string temporary_name_ = random_name();
  std::string final_name_;
  file_descriptor folder_;
  file_descriptor file_;
};

/// Throws now what saving `bytes` to `target` would throw after long work. Leaves nothing behind.
inline void require_writable(const std::filesystem::path& target, std::uint64_t bytes) {
  atomic_file(target).require_room(bytes);
}

}  // namespace egg::detail::inline EGG_TARGET
