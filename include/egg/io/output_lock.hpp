#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <system_error>
#include <thread>
#include <utility>

#include "egg/core/digest.hpp"
#include "egg/io/file_descriptor.hpp"
#include "egg/io/file_error.hpp"
#include "egg/io/file_identity.hpp"
#include "egg/io/file_lock.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Keeps other runs from an output's name. The lock is on a hidden file beside it, because the
/// output may not exist yet, and each save replaces it.
class output_lock {
 public:
  /// Takes nothing yet. All the ranks of a run have one `run_id`.
  output_lock(std::filesystem::path output, std::string run_id)
      : output_(std::move(output)), run_id_(std::move(run_id)) {}

  output_lock(const output_lock&) = delete;
  output_lock& operator=(const output_lock&) = delete;
  output_lock(output_lock&&) = delete;
  output_lock& operator=(output_lock&&) = delete;
  ~output_lock() { release(); }

  /// Takes the lock, or takes it again if its file has been moved or removed. Throws if another run
  /// has it; a rank of this run that has fallen silent loses it. A folder that cannot hold the lock
  /// is left for the write itself to report.
  void claim() {
    // Any number of runs may share a terminal or /dev/null.
    if (std::error_code ignored; std::filesystem::is_other(output_, ignored)) return;
    const std::filesystem::path wanted = lock_name();
    if (is_named(file_, AT_FDCWD, wanted.c_str())) return;
    release();
    // `remove_abandoned_files` holds a dead run's lock for a moment.
    constexpr int most_tries = 10;
    for (int tries = 0; tries < most_tries; ++tries) {
      file_descriptor file = open_to_lock(AT_FDCWD, wanted.c_str(), O_CREAT);
      if (!file.is_open()) return;
      if (try_lock(file) != lock_result::busy) {
        if (!is_named(file, AT_FDCWD, wanted.c_str())) continue;
        file_ = std::move(file);
        name_ = wanted;
        sign();
        return;
      }
      if (signature_of(file) == run_id_) ::unlink(wanted.c_str());
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    throw_busy(output_);
  }

  void release() noexcept {
    if (is_named(file_, AT_FDCWD, name_.c_str())) ::unlink(name_.c_str());
    file_ = {};
  }

  [[noreturn]] static void throw_busy(const std::filesystem::path& output) {
    throw_file_error(output, "another run is writing to it: stop that run, or choose another file");
  }

 private:
  /// It holds the output's name, so that it follows a file system that ignores case.
  [[nodiscard]] std::filesystem::path lock_name() const {
    constexpr std::size_t longest_name = 200;
    const std::filesystem::path destination = follow_links(output_);
    std::string name = destination.filename();
    if (name.size() > longest_name) {
      digest hash;
      hash.add(std::as_bytes(std::span(name)));
      name = hash.hex();
    }
    return folder_of(destination) /
           std::string(helper_file_prefix).append(name).append(lock_file_suffix);
  }

  /// The lock holds without a signature too. Other hosts see one only once it is synced.
  void sign() const {
    if (::ftruncate(file_.number(), 0) == 0 && file_.write(std::as_bytes(std::span(run_id_)))) {
      ::fsync(file_.number());
    }
  }

  static std::string signature_of(const file_descriptor& file) {
    std::array<char, 64> text{};
    return ::read(file.number(), text.data(), text.size() - 1) > 0 ? text.data() : "";
  }

  std::filesystem::path output_;
  std::string run_id_;
  std::filesystem::path name_;
  file_descriptor file_;
};

}  // namespace egg::detail::inline EGG_TARGET
