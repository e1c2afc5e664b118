#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>

#include "egg/io/file_descriptor.hpp"
#include "egg/io/file_error.hpp"

namespace egg::detail::inline EGG_TARGET {

/// A file or pipe, open for reading.
class input_file {
 public:
  explicit input_file(const std::filesystem::path& path)
      : input_file(path, ::open(path.c_str(), O_RDONLY | O_CLOEXEC)) {}

  static input_file standard_input() {
    return {"standard input", ::fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)};
  }

  [[nodiscard]] const std::filesystem::path& name() const { return name_; }
  [[nodiscard]] int descriptor() const { return descriptor_.number(); }

  /// The size of a regular file that was at its start when opened; nothing for a pipe, or for a
  /// standard input that another program has partly read.
  [[nodiscard]] std::optional<std::uint64_t> mappable_size() const { return mappable_size_; }

  /// Fills `buffer` and returns the filled part, which is shorter only at the end of the file.
  std::span<char> read(std::span<char> buffer) {
    std::size_t filled = 0;
    while (filled < buffer.size() && !ended_) {
      const ssize_t count = ::read(descriptor(), &buffer[filled], buffer.size() - filled);
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) throw_system_error(name_, "read it");
      // Remembered, because a terminal reports its end only once.
      ended_ = count == 0;
      filled += static_cast<std::size_t>(count);
    }
    return buffer.first(filled);
  }

  void skip_to_end() {
    if (::lseek(descriptor(), 0, SEEK_END) < 0) throw_system_error(name_, "read it");
    ended_ = true;
  }

 private:
  input_file(const std::filesystem::path& name, int number) : descriptor_(number) {
    struct stat status = {};
    if (number < 0 || ::fstat(number, &status) != 0) throw_system_error(name, "open it");
    name_ = name;
    if (S_ISREG(status.st_mode) && ::lseek(number, 0, SEEK_CUR) == 0) {
      mappable_size_ = static_cast<std::uint64_t>(status.st_size);
    }
  }

  file_descriptor descriptor_;
  std::filesystem::path name_;
  std::optional<std::uint64_t> mappable_size_;
  bool ended_ = false;
};

}  // namespace egg::detail::inline EGG_TARGET
