// Who may use a file, and how to give a new file no more readers than an old one had.
#pragma once

#include <sys/stat.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/xattr.h>
#endif

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>

#include "egg/io/file_descriptor.hpp"

namespace egg::detail::inline EGG_TARGET {

class file_access {
 public:
  /// Nothing unless `path` leads to a regular file.
  static std::optional<file_access> of(const std::filesystem::path& path) {
    struct stat status = {};
    if (::stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
    file_access found;
    found.mode_ = status.st_mode & 0777;
    found.owner_ = status.st_uid;
    found.group_ = status.st_gid;
#ifdef __linux__
    const auto read_acl = [&] {
      const ssize_t size = ::getxattr(path.c_str(), acl_name, found.acl_.data(), found.acl_.size());
      found.acl_.resize(static_cast<std::size_t>(std::max<ssize_t>(size, 0)));
    };
    read_acl();  // with no room, it gives the size
    if (!found.acl_.empty()) read_acl();
#endif
    return found;
  }

  static file_access owner_only() { return {}; }

  /// The permission bits that a file made from this one may have. Its owner can always write it.
  [[nodiscard]] mode_t widest_mode() const { return mode_ | S_IRWXU; }

  /// Gives all of it to the file that replaces this one. False, with `errno` set, if that fails.
  [[nodiscard]] bool copy_to(const file_descriptor& file) const {
    // Only root can keep another's ownership.
    const bool has_group = ::fchown(file.number(), owner_, group_) == 0 || take_group(file);
    const bool has_acl = copy_acl_to(file);
    return ::fchmod(file.number(), has_group && has_acl ? mode_ : without_group(mode_)) == 0;
  }

  /// Takes from `file` whatever would let in someone whom this one keeps out.
  [[nodiscard]] bool confine(const file_descriptor& file) const {
    struct stat status = {};
    if (::fstat(file.number(), &status) != 0) return false;
    const mode_t had = status.st_mode & 0777;
    mode_t mode = had & widest_mode();
    const bool favours_group = mode != without_group(mode);
    if (favours_group && !(take_group(file) && copy_acl_to(file))) mode = without_group(mode);
    return (mode == had && acl_.empty()) || ::fchmod(file.number(), mode) == 0;
  }

 private:
  static constexpr const char* acl_name = "system.posix_acl_access";

  /// For a file whose group is not the intended one: it may do only what everyone may.
  static mode_t without_group(mode_t mode) {
    return mode & (S_IRWXU | ((mode & S_IRWXO) << 3) | S_IRWXO);
  }

  [[nodiscard]] bool take_group(const file_descriptor& file) const {
    return ::fchown(file.number(), static_cast<uid_t>(-1), group_) == 0;
  }

  /// With an access control list, the group's bits are a mask for its entries. Without that list
  /// they would apply to the group itself, or to the entries that the folder hands down.
  [[nodiscard]] bool copy_acl_to([[maybe_unused]] const file_descriptor& file) const {
#ifdef __linux__
    if (!acl_.empty())
      return ::fsetxattr(file.number(), acl_name, acl_.data(), acl_.size(), 0) == 0;
    ::fremovexattr(file.number(), acl_name);
#endif
    return true;
  }

  mode_t mode_ = 0;
  uid_t owner_ = 0;
  gid_t group_ = 0;
  std::string acl_;
};

}  // namespace egg::detail::inline EGG_TARGET
