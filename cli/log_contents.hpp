// The rows of a log that a run may continue, also after a spreadsheet has saved it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "egg/io/file_format.hpp"
#include "report/log_format.hpp"

namespace egg::cli {

class log_contents {
 public:
  struct row {
    std::uint64_t step = 0;
    double seconds = 0;
    double member_tokens = 0;
    double training_bits = 0;
    double rounding = 0;       ///< the most by which `training_bits` can be off
    std::uint64_t offset = 0;  ///< of the line's first byte
    bool names_run = false;

    [[nodiscard]] bool has_bits(double bits) const {
      return std::abs(bits - training_bits) <= rounding;
    }
  };

  /// Nothing unless the regular file at `path` has the columns of `header`, and steps that rise.
  static std::optional<log_contents> read(const std::filesystem::path& path,
                                          std::string_view header) {
    std::ifstream file(path, std::ios::binary);
    std::string head(4096, '\0');
    head.resize(static_cast<std::size_t>(
        file.read(head.data(), static_cast<std::streamsize>(head.size())).gcount()));
    if (!detail::is_training_log(head)) return std::nullopt;
    const std::size_t header_size = std::min(head.find_first_of("\r\n"), head.size());
    if (!report::has_columns(std::string_view(head).substr(0, header_size), header)) {
      return std::nullopt;
    }

    log_contents log;
    log.has_run_column_ = report::has_columns(std::string_view(head).substr(0, header_size),
                                              report::full_header(header));
    const std::string_view rest = std::string_view(head).substr(header_size);
    if (rest.starts_with('\r')) log.line_end_ = rest.starts_with("\r\n") ? "\r\n" : "\r";
    file.clear();
    file.seekg(0);
    for (std::string line; std::getline(file, line, log.line_end_.back());) {
      const std::size_t size = line.size() + (file.eof() ? 0 : 1);
      if (line.ends_with('\r')) line.pop_back();
      const std::vector<std::string> fields = report::split_fields(line);
      if (file.eof() && log.size_ > 0 &&
          log.is_cut(fields, report::starts_as_written(head, header))) {
        break;
      }
      if (!log.add(fields)) return std::nullopt;
      log.size_ += size;
      log.ends_in_line_ = file.eof();
    }
    if (file.bad()) return std::nullopt;
    return log;
  }

  [[nodiscard]] const std::vector<row>& rows() const { return rows_; }
  [[nodiscard]] std::string_view line_end() const { return line_end_; }
  [[nodiscard]] std::uint64_t last_step() const { return rows_.empty() ? 0 : rows_.back().step; }

  [[nodiscard]] bool has_run_column() const { return has_run_column_; }
  /// All that its rows name.
  [[nodiscard]] const std::set<std::string>& runs() const { return runs_; }

  /// Whether some row after `step` does not name its run.
  [[nodiscard]] bool has_unnamed_rows(std::uint64_t step = 0) const {
    return std::ranges::any_of(
        rows_, [&](const row& each) { return each.step > step && !each.names_run; });
  }

  /// Null if there is no row for it.
  [[nodiscard]] const row* find(std::uint64_t step) const {
    const auto found = std::ranges::lower_bound(rows_, step, {}, &row::step);
    return found != rows_.end() && found->step == step ? &*found : nullptr;
  }

  /// The clock of the last row up to `step`.
  [[nodiscard]] double seconds_at(std::uint64_t step) const {
    const auto later = std::ranges::upper_bound(rows_, step, {}, &row::step);
    return later == rows_.begin() ? 0 : (later - 1)->seconds;
  }

  /// The bytes that come before any row for a later step, and before a row that was cut.
  [[nodiscard]] std::uint64_t size_through(std::uint64_t step) const {
    const auto later = std::ranges::upper_bound(rows_, step, {}, &row::step);
    return later == rows_.end() ? size_ : later->offset;
  }

  /// Whether those bytes stop without a line end, as a spreadsheet's may.
  [[nodiscard]] bool needs_line_end(std::uint64_t step) const {
    return ends_in_line_ && last_step() <= step;
  }

 private:
  static std::size_t decimals_of(const std::string& number) {
    const std::size_t point = number.find('.');
    return point == std::string::npos ? 0 : number.size() - point - 1;
  }

  [[nodiscard]] bool names_run(const std::vector<std::string>& fields) const {
    return has_run_column_ && fields.size() > report::run_column &&
           report::is_run_name(fields[report::run_column]);
  }

  /// For a last line that has no end. Some spreadsheets drop an empty last field; egg never does.
  [[nodiscard]] bool is_cut(const std::vector<std::string>& fields, bool is_as_written) const {
    if (report::parse_number(fields[report::step_column]) < 0) return false;
    if (!is_as_written) return fields.size() <= report::training_column;
    if (has_run_column_) {
      return fields.size() <= report::five_gram_column ||
             decimals_of(fields[report::five_gram_column]) < report::log_decimals;
    }
    return fields.size() <= report::held_out_column ||
           (!fields.back().empty() && decimals_of(fields.back()) < report::log_decimals);
  }

  /// False if the steps do not rise. A line that is no step's row, such as a note, stays as it is.
  bool add(const std::vector<std::string>& fields) {
    const double step = report::parse_number(fields[report::step_column]);
    if (step < 1 || step > 1e18 || fields.size() <= report::training_column) return true;
    if (static_cast<std::uint64_t>(step) <= last_step()) return false;
    const std::string& bits = fields[report::training_column];
    // A spreadsheet may save a number as it shows it, but drops trailing zeros too.
    const auto decimals = std::clamp<std::size_t>(decimals_of(bits), 2, report::log_decimals);
    rows_.push_back(
        {static_cast<std::uint64_t>(step),
         std::max(report::parse_number(fields[report::seconds_column]), 0.0),
         report::parse_number(fields[report::member_tokens_column]), report::parse_number(bits),
         0.51 * std::pow(0.1, static_cast<double>(decimals)), size_, names_run(fields)});
    if (rows_.back().names_run) runs_.insert(fields[report::run_column]);
    return true;
  }

  std::vector<row> rows_;
  std::set<std::string> runs_;
  bool has_run_column_ = false;
  std::string_view line_end_ = "\n";
  std::uint64_t size_ = 0;
  bool ends_in_line_ = false;
};

}  // namespace egg::cli
