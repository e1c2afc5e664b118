// Reads a training log, also one that a spreadsheet has saved or that a job is still writing.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "egg/io/input_file.hpp"
#include "report/log_format.hpp"

namespace egg::report {

struct loss {
  double step = 0;
  double seconds = 0;  ///< since the first start, not counting the time between resumes
  double bits = 0;
};

struct loss_log {
  std::string name;
  std::vector<loss> training{};  ///< never empty
  std::vector<loss> held_out{};
  double member_tokens_per_second = 0;  ///< as the last row gives it
  bool last_row_cut = false;
  std::string_view unit = "byte";     ///< losses are in bits for each
  std::optional<double> five_gram{};  ///< a Kneser-Ney 5-gram's held-out score, if the log has it
  bool has_scores = false;            ///< in place of losses
};

class loss_log_reader {
 public:
  static loss_log read(const std::filesystem::path& path) {
    detail::input_file file(path);
    loss_log_reader reader(path);
    std::vector<char> buffer(1 << 16);
    for (std::span<char> part; !(part = file.read(buffer)).empty();) {
      for (const char byte : part) reader.take(byte);
    }
    return std::move(reader).finish();
  }

 private:
  static constexpr std::size_t line_byte_limit = 1 << 16;
  static constexpr std::size_t line_limit = 50'000'000;

  explicit loss_log_reader(const std::filesystem::path& path) : log_{path.native()} {}

  [[noreturn]] void fail(const std::string& problem) const {
    detail::throw_file_error(log_.name,
                             problem + ": give a CSV that `egg train --log` or `egg.tune` wrote");
  }

  void take(char byte) {
    const bool after_return = std::exchange(previous_byte_, byte) == '\r';
    if (byte == '\n' && after_return) return;
    if (byte == '\n' || byte == '\r') {
      if (line_number_ == 1) {
        as_written_ = starts_as_written(line_ + byte, log_header) ||
                      starts_as_written(line_ + byte, token_log_header) ||
                      starts_as_written(line_ + byte, score_log_header);
      }
      end_line();
    } else if (line_.size() < line_byte_limit) {
      line_ += byte;
    } else {
      fail(fmt::format("line {} is longer than {} bytes", line_number_, line_byte_limit));
    }
  }

  void end_line() {
    if (line_number_ > line_limit) fail(fmt::format("it has more than {} lines", line_limit));
    if (line_number_ == 1) {
      check_header();
    } else if (line_.find_first_not_of(",\" ") != std::string::npos) {
      if (!bad_row_.empty()) fail(bad_row_);
      add_row(split_fields(line_));
    }
    line_.clear();
    ++line_number_;
  }

  void check_header() {
    if (has_columns(line_, token_log_header)) {
      log_.unit = "token";
      columns_ = columns_of(token_log_header);
    } else if (has_columns(line_, score_log_header)) {
      log_.has_scores = true;
      columns_ = columns_of(score_log_header);
    } else if (!has_columns(line_, log_header)) {
      fail(fmt::format("its first line is not {}", log_header.substr(0, log_header.size() - 1)));
    }
    has_five_gram_ =
        has_columns(line_, full_header(log_.unit == "token" ? token_log_header : log_header));
  }

  void add_row(std::vector<std::string> fields) {
    const double five_gram = has_five_gram_ && fields.size() > five_gram_column
                                 ? parse_number(fields[five_gram_column])
                                 : -1;
    // Some spreadsheets drop an empty last field.
    fields.resize(columns_.size());
    const bool checked = !fields[held_out_column].empty();
    std::vector<double> values(fields.size());
    for (const std::size_t column :
         {step_column, seconds_column, rate_column, training_column, held_out_column}) {
      const bool is_signed = log_.has_scores && column >= training_column;
      const std::optional<double> value = number_from(is_signed ? -1e20 : 0, fields[column]);
      values[column] = value.value_or(0);
      if (value || (column == held_out_column && !checked)) continue;
      bad_row_ = fmt::format("line {}: {} is not a number from {} to 1e20", line_number_,
                             columns_[column], is_signed ? "-1e20" : "0");
      return;
    }
    const double step = values[step_column];
    if (!log_.training.empty() && step <= log_.training.back().step) {
      fail(fmt::format("line {}: the steps do not rise", line_number_));
    }
    // A rank that takes over the log has a clock of its own, which may be a little behind.
    clock_ = std::max(clock_, values[seconds_column]);
    log_.training.push_back({step, clock_, values[training_column]});
    if (checked) log_.held_out.push_back({step, clock_, values[held_out_column]});
    log_.member_tokens_per_second = values[rate_column];
    if (five_gram >= 0) log_.five_gram = five_gram;
  }

  loss_log finish() && {
    // egg ends every row, so one without an end may have lost digits. Spreadsheets do not.
    const bool unfinished = as_written_ && !line_.empty();
    if (!unfinished) end_line();
    if (!bad_row_.empty() && (unfinished || log_.training.empty())) fail(bad_row_);
    if (log_.training.empty()) {
      detail::throw_file_error(log_.name, "it has no whole row: wait for the run's first step");
    }
    log_.last_row_cut = unfinished || !bad_row_.empty();
    return std::move(log_);
  }

  std::vector<std::string> columns_ = columns_of(log_header);
  loss_log log_;
  std::string line_;
  std::size_t line_number_ = 1;
  char previous_byte_ = 0;
  bool as_written_ = false;
  bool has_five_gram_ = false;
  std::string bad_row_;  ///< an error, unless that row turns out to be the last
  double clock_ = 0;
};

}  // namespace egg::report
