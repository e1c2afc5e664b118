#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "egg/io/disk_space.hpp"
#include "egg/io/file_access.hpp"
#include "egg/io/file_descriptor.hpp"
#include "egg/io/file_error.hpp"
#include "egg/io/file_identity.hpp"
#include "egg/io/file_lock.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Writes a file so that, whenever the process or the machine stops, the target is either the old
/// file or the whole new one. Only a killed process leaves its `.egg-N.tmp` beside the target, and
/// the next write to that folder removes it.
class atomic_file {
 public:
  /// The new file keeps the old one's access, and is open to nobody whom `source` keeps out.
  explicit atomic_file(std::filesystem::path target, const std::optional<file_access>& source = {})
      : target_(std::move(target)) {
    require_replaceable();
    const std::filesystem::path destination = follow_links(target_);
    if (!destination.has_filename()) throw_file_error(target_, "not a file name: name a file");
    final_name_ = destination.filename();
    folder_name_ = folder_of(destination);
    open_folder();
    remove_abandoned_files(folder_name_);

    const std::optional<file_access> old = file_access::of(target_);
    const mode_t new_mode = source ? source->widest_mode() & 0666 : 0666;
    create_temporary(old ? 0600 : new_mode);
    if ((old && !old->copy_to(file_)) || (source && !source->confine(file_))) {
      fail("keep its permissions");
    }
  }

  atomic_file(const atomic_file&) = delete;
  atomic_file& operator=(const atomic_file&) = delete;
  atomic_file(atomic_file&&) = delete;
  atomic_file& operator=(atomic_file&&) = delete;
  ~atomic_file() { discard(); }

  [[nodiscard]] const std::filesystem::path& target() const { return target_; }

  /// Where what has been written can be read until `commit`.
  [[nodiscard]] std::filesystem::path temporary_path() const {
    return folder_name_ / temporary_name_;
  }

  void write(std::span<const std::byte> bytes) {
    if (!file_.write(bytes)) fail("write it");
  }

  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }

  /// Replaces the target. Throws if an earlier `write` did. `last_check` runs once the slow part is
  /// over, and keeps the old file if it throws.
  void commit(const std::function<void()>& last_check = {}) {
    if (!sync(file_)) fail("write it");
    if (last_check) last_check();
    const int folder = folder_.number();
    if (::renameat(folder, temporary_name_.c_str(), folder, final_name_.c_str()) != 0) {
      fail("replace it");
    }
    file_ = {};
    // EINVAL: this file system has no such thing as syncing a folder.
    if (!sync(folder_) && errno != EINVAL) fail("sync its folder");
  }

  /// Throws unless `copies` files of `bytes` fit beside the old one, which goes only at `commit`.
  void require_room(std::uint64_t bytes, std::uint64_t copies = 1) const {
    require_free_space(file_, target_, bytes * copies);
    require_allowed_size(target_, bytes);
  }

 private:
  static bool sync(const file_descriptor& file) {
#ifdef F_FULLFSYNC
    // On macOS, `fsync` leaves the data in the drive's cache. Some file systems have nothing more.
    if (::fcntl(file.number(), F_FULLFSYNC) == 0) return true;
    if (errno != ENOTSUP && errno != ENOTTY && errno != EINVAL) return false;
#endif
    return ::fsync(file.number()) == 0;
  }

  /// Refuses a target that must not be replaced, or a cycle of links.
  void require_replaceable() const {
    struct stat status = {};
    if (::stat(target_.c_str(), &status) != 0) {
      if (errno == ENOENT) return;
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
  }

  void open_folder() {
    folder_ = file_descriptor(::open(folder_name_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (folder_.is_open()) return;
    if (errno != ENOENT) throw_system_error(target_, "open its folder");
    throw_file_error(target_, "the folder " + folder_name_.native() + " does not exist: create it");
  }

  void create_temporary(mode_t mode) {
    // Until it is locked, another process may take it for abandoned and remove it.
    constexpr int most_tries = 8;
    for (int tries = 0; tries < most_tries; ++tries) {
      temporary_name_.assign(helper_file_prefix)
          .append(random_digits())
          .append(temporary_file_suffix);
      file_ = file_descriptor(::openat(folder_.number(), temporary_name_.c_str(),
                                       O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
      if (!file_.is_open()) throw_system_error(target_, "create a file in its folder");
      if (try_lock(file_) != lock_result::busy &&
          ::faccessat(folder_.number(), temporary_name_.c_str(), F_OK, 0) == 0) {
        return;
      }
    }
    fail("create a file in its folder");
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
  std::filesystem::path folder_name_;
  std::string temporary_name_;
  std::string final_name_;
  file_descriptor folder_;
  file_descriptor file_;
};

/// Throws now what saving `bytes` to `target` would throw after long work. Leaves nothing behind.
inline void require_writable(const std::filesystem::path& target, std::uint64_t bytes) {
  atomic_file(target).require_room(bytes);
}

}  // namespace egg::detail::inline EGG_TARGET
