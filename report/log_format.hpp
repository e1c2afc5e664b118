// The CSV that `egg train --log` writes and `egg report --log` reads.
#pragma once

#include <cstddef>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace egg::report {

inline constexpr std::string_view log_header =
    "step,seconds,member_tokens,member_tokens_per_second,train_bits_per_byte,"
    "validation_bits_per_byte\n";

/// For a run whose vocabulary does not give the length of every token.
inline constexpr std::string_view token_log_header =
    "step,seconds,member_tokens,member_tokens_per_second,train_bits_per_token,"
    "validation_bits_per_token\n";

/// Of Python's `egg.tune`. A score may be negative, and higher is better.
inline constexpr std::string_view score_log_header =
    "step,seconds,member_tokens,member_tokens_per_second,train_score,validation_score\n";

inline constexpr std::size_t step_column = 0;
inline constexpr std::size_t seconds_column = 1;
inline constexpr std::size_t member_tokens_column = 2;
inline constexpr std::size_t rate_column = 3;
inline constexpr std::size_t training_column = 4;
inline constexpr std::size_t held_out_column = 5;
/// Names the run that wrote the row. Logs of release 0.1.0 lack it.
inline constexpr std::size_t run_column = 6;
/// The held-out score of a Kneser-Ney 5-gram, in the unit of the losses. Those logs lack it too.
inline constexpr std::size_t five_gram_column = 7;

/// The letter keeps a spreadsheet from taking the digest for a number.
inline std::string run_name(const std::string& digest) { return 'r' + digest; }

inline bool is_run_name(std::string_view field) {
  return field.size() == 17 && field.starts_with('r') &&
         field.find_first_not_of("0123456789abcdef", 1) == std::string_view::npos;
}

/// As egg writes it now.
inline std::string full_header(std::string_view header) {
  return std::string(header.substr(0, header.size() - 1)).append(",run,five_gram\n");
}

/// Whether `text` starts as egg writes a log, which no spreadsheet has then saved.
inline bool starts_as_written(std::string_view text, std::string_view header) {
  return text.starts_with(header) || text.starts_with(full_header(header));
}

/// Of a loss.
inline constexpr std::size_t log_decimals = 5;

/// Quotes only hide commas: no field of a log holds a quote or a line break.
inline std::vector<std::string> split_fields(std::string_view line) {
  std::vector<std::string> fields(1);
  bool quoted = false;
  for (const char byte : line) {
    if (byte == '"') {
      quoted = !quoted;
    } else if (byte == ',' && !quoted) {
      fields.emplace_back();
    } else {
      fields.back() += byte;
    }
  }
  return fields;
}

/// Nothing unless the whole field is a number from `lowest` to 1e20.
inline std::optional<double> number_from(double lowest, const std::string& field) {
  char* end = nullptr;
  const double value = std::strtod(field.c_str(), &end);
  const bool whole = !field.empty() && end == field.c_str() + field.size();
  return whole && value >= lowest && value <= 1e20 ? std::optional(value) : std::nullopt;
}

/// -1 unless it is a number from 0 to 1e20.
inline double parse_number(const std::string& field) { return number_from(0, field).value_or(-1); }

inline std::vector<std::string> columns_of(std::string_view header) {
  return split_fields(header.substr(0, header.size() - 1));
}

/// Columns that someone has added on the right do no harm.
inline bool has_columns(std::string_view first_line, std::string_view header) {
  if (first_line.starts_with("\xef\xbb\xbf")) first_line.remove_prefix(3);
  const std::vector<std::string> columns = columns_of(header);
  std::vector<std::string> names = split_fields(first_line);
  names.resize(columns.size());
  return names == columns;
}

}  // namespace egg::report
