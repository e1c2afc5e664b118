#pragma once

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "bench/report/log_format.hpp"
#include "cli/log_contents.hpp"
#include "egg/io/file_descriptor.hpp"
#include "egg/io/file_error.hpp"
#include "egg/io/file_identity.hpp"
#include "egg/io/file_lock.hpp"

namespace egg::cli {

struct log_row {
  std::uint64_t step = 0;
  double seconds = 0;
  std::uint64_t member_tokens = 0;
  double member_tokens_per_second = 0;
  double training_bits = 0;
  std::optional<double> held_out_bits{};  ///< where there was a check
};

/// Writes a CSV row for each step.
class log_writer {
 public:
  /// Changes nothing in the file until `start` or `resume`.
  explicit log_writer(std::filesystem::path path)
      : path_(std::move(path)),
        file_(::open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) {
    if (!file_.is_open()) detail::throw_system_error(path_, "open the log");
    is_regular_ = detail::file_identity::of_regular(path_).has_value();
  }

  /// False if another process writes this very file, under whatever name.
  [[nodiscard]] bool lock() const {
    return !is_regular_ || detail::try_lock(file_) != detail::lock_result::busy;
  }

  void start(std::string_view header) const {
    truncate(0);
    write(header);
  }

  /// Goes on after the row of `step`: after a crash the log is ahead of the checkpoint, and those
  /// steps are about to run again. This process's clock started at `first_step`.
  void resume(const log_contents& earlier, std::uint64_t first_step, std::uint64_t step) {
    line_end_ = earlier.line_end();
    earlier_seconds_ = earlier.seconds_at(first_step);
    truncate(earlier.size_through(step));
    if (earlier.needs_line_end(step)) write(line_end_);
  }

  void add(const log_row& row) const {
    const auto spelled = [](double bits) {
      return fmt::format("{:.{}f}", bits, report::log_decimals);
    };
    write(fmt::format("{},{:.3f},{},{:.0f},{},{}{}", row.step, earlier_seconds_ + row.seconds,
                      row.member_tokens, row.member_tokens_per_second, spelled(row.training_bits),
                      row.held_out_bits ? spelled(*row.held_out_bits) : "", line_end_));
  }

 private:
  void truncate(std::uint64_t size) const {
    if (is_regular_ && ::ftruncate(file_.number(), static_cast<off_t>(size)) != 0) {
      detail::throw_system_error(path_, "write the log");
    }
  }

  /// Whole rows reach the file at once, so that it can be followed, and survives a crash.
  void write(std::string_view text) const {
    if (!file_.write(std::as_bytes(std::span(text)))) {
      detail::throw_system_error(path_, "write the log");
    }
  }

  std::filesystem::path path_;
  detail::file_descriptor file_;
  bool is_regular_ = false;
  std::string_view line_end_ = "\n";
  double earlier_seconds_ = 0;
};

}  // namespace egg::cli
