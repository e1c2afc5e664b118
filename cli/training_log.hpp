#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "bench/report/log_format.hpp"
#include "egg/io/file_error.hpp"

namespace egg::cli {

/// `--log`: a CSV row for each step. The held-out column is empty where there was no check.
class training_log {
 public:
  struct row {
    std::uint64_t step = 0;
    double seconds = 0;
    std::uint64_t member_tokens = 0;
    double member_tokens_per_second = 0;
    double training_bits = 0;
    std::optional<double> held_out_bits;
  };

  /// Whether the file starts as a log does, so that a resumed run may continue it.
  static bool is_log(const std::filesystem::path& path) {
    std::string start(header.size(), '\0');
    std::ifstream(path, std::ios::binary)
        .read(start.data(), static_cast<std::streamsize>(start.size()));
    return start == header;
  }

  /// Continues a log from `step`. This process's clock started at `first_step`, so the time of that
  /// row is added to those that follow.
  training_log(std::filesystem::path path, std::uint64_t first_step, std::uint64_t step)
      : path_(std::move(path)) {
    const bool continues = step > 0 && std::filesystem::is_regular_file(path_) && is_log(path_);
    if (continues) keep_rows(first_step, step);
    file_.open(path_, std::ios::binary | (continues ? std::ios::app : std::ios::trunc));
    if (!file_) detail::throw_system_error(path_, "open the log");
    if (!continues) file_ << header;
    flush();
  }

  void add(const row& step) {
    file_ << fmt::format("{},{:.3f},{},{:.0f},{:.5f},{}\n", step.step,
                         earlier_seconds_ + step.seconds, step.member_tokens,
                         step.member_tokens_per_second, step.training_bits,
                         step.held_out_bits ? fmt::format("{:.5f}", *step.held_out_bits) : "");
    flush();
  }

 private:
  static constexpr std::string_view header = report::log_header;

  /// After a crash the log is ahead of the checkpoint, and those steps are about to run again.
  void keep_rows(std::uint64_t first_step, std::uint64_t last_step) {
    std::ifstream rows(path_, std::ios::binary);
    std::uintmax_t kept = 0;
    for (std::string line; std::getline(rows, line) && !rows.eof(); kept += line.size() + 1) {
      char* rest = nullptr;
      const std::uint64_t step = std::strtoull(line.c_str(), &rest, 10);
      if (step > last_step) break;
      if (step <= first_step && *rest == ',') earlier_seconds_ = std::strtod(rest + 1, nullptr);
    }
    std::filesystem::resize_file(path_, kept);
  }

  /// Whole rows reach the file at once, so that it can be followed, and survives a crash.
  void flush() {
    if (!file_.flush()) detail::throw_system_error(path_, "write the log");
  }

  std::filesystem::path path_;
  std::ofstream file_;
  double earlier_seconds_ = 0;
};

}  // namespace egg::cli
