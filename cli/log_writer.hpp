#pragma once

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "cli/log_contents.hpp"
#include "egg/io/file_descriptor.hpp"
#include "egg/io/file_error.hpp"
#include "egg/io/file_identity.hpp"
#include "egg/io/file_lock.hpp"
#include "report/log_format.hpp"

namespace egg::cli {

struct log_row {
  std::uint64_t step = 0;
  double seconds = 0;
  std::uint64_t member_tokens = 0;
  double member_tokens_per_second = 0;
  double training_bits = 0;
  std::optional<double> held_out_bits{};  ///< where there was a check
  double five_gram_bits = 0;
};

/// Writes a CSV row for each step.
class log_writer {
 public:
  /// Changes nothing in the file until `start` or `resume`.
  log_writer(std::filesystem::path path, std::string run)
      : path_(std::move(path)),
        run_(std::move(run)),
        file_(::open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) {
    if (!file_.is_open()) detail::throw_system_error(path_, "open the log");
    struct stat status = {};
    if (::fstat(file_.number(), &status) != 0 || !S_ISREG(status.st_mode)) return;
    identity_ = detail::file_identity::of(status);
    reader_ = detail::file_descriptor(::open(path_.c_str(), O_RDONLY | O_CLOEXEC));
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  /// Whether the path now names another file, or the open one has been deleted. A log that has only
  /// been moved is still a good place for rows.
  [[nodiscard]] bool is_replaced() const {
    if (!identity_) return false;
    if (const auto named = detail::file_identity::of_regular(path_)) return named != identity_;
    struct stat status = {};
    return ::fstat(file_.number(), &status) == 0 && status.st_nlink == 0;
  }

  /// False if another process writes this very file, under whatever name.
  [[nodiscard]] bool lock() const {
    return !identity_ || detail::try_lock(file_) != detail::lock_result::busy;
  }

  void start(std::string_view header) const {
    truncate(0);
    write(report::full_header(header));
  }

  /// Goes on after the row of `step`: after a crash the log is ahead of the checkpoint, and those
  /// steps are about to run again. This process's clock started at `first_step`.
  void resume(const log_contents& earlier, std::uint64_t first_step, std::uint64_t step) {
    line_end_ = earlier.line_end();
    has_run_column_ = earlier.has_run_column();
    earlier_seconds_ = earlier.seconds_at(first_step);
    truncate(earlier.size_through(step));
    if (earlier.needs_line_end(step)) write(line_end_);
  }

  /// Takes on the clock of `replaced`, and its rows after `step`, which reached it too late for
  /// whoever copied it.
  void catch_up(const log_writer& replaced, std::uint64_t step) {
    earlier_seconds_ = replaced.earlier_seconds_;
    std::vector<char> buffer(1 << 16);
    std::string line;
    for (off_t offset = 0;;) {
      const ssize_t count =
          ::pread(replaced.reader_.number(), buffer.data(), buffer.size(), offset);
      if (count <= 0) return;
      offset += count;
      for (const char byte : std::span(buffer).first(static_cast<std::size_t>(count))) {
        if (byte != '\r' && byte != '\n') {
          line += byte;
          continue;
        }
        std::vector<std::string> fields = report::split_fields(std::exchange(line, {}));
        if (report::parse_number(fields[report::step_column]) <= static_cast<double>(step))
          continue;
        fields.resize(report::five_gram_column + 1);
        write_row(fmt::format("{}", fmt::join(std::span(fields).first(report::run_column), ",")),
                  fields.back());
      }
    }
  }

  void add(const log_row& row) const {
    const auto spelled = [](double bits) {
      return fmt::format("{:.{}f}", bits, report::log_decimals);
    };
    write_row(
        fmt::format("{},{:.3f},{},{:.0f},{},{}", row.step, earlier_seconds_ + row.seconds,
                    row.member_tokens, row.member_tokens_per_second, spelled(row.training_bits),
                    row.held_out_bits ? spelled(*row.held_out_bits) : ""),
        spelled(row.five_gram_bits));
  }

 private:
  void write_row(std::string figures, const std::string& five_gram) const {
    if (has_run_column_) figures.append(",").append(run_).append(",").append(five_gram);
    write(figures.append(line_end_));
  }

  void truncate(std::uint64_t size) const {
    if (identity_ && ::ftruncate(file_.number(), static_cast<off_t>(size)) != 0) {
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
  std::string run_;
  detail::file_descriptor file_;
  detail::file_descriptor reader_;  // of the same file, which by then may have no name
  std::optional<detail::file_identity> identity_;  // of a regular file
  bool has_run_column_ = true;
  std::string_view line_end_ = "\n";
  double earlier_seconds_ = 0;
};

}  // namespace egg::cli
