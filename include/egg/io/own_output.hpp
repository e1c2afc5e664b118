// What the egg program writes, recognised by `head`, the start of a file.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>

#include "egg/io/file_format.hpp"

namespace egg::detail::inline EGG_TARGET {

/// The first two lines of `egg train`. A job script or a launcher may print something before them,
/// but in a code block they are a document's example.
inline bool is_training_transcript(std::string_view head) {
  const std::size_t start = head.find("text     ");
  if (start == std::string_view::npos || head.find("```") < start) return false;
  const std::size_t end = head.find('\n', start);
  return end != std::string_view::npos && head.find(" to train on, ", start) < end &&
         head.find("to beat  unigram ", end) < head.find('\n', end + 1);
}

/// Nothing but lines of the form "egg: cause: advice".
inline bool is_error_output(std::string_view head) {
  constexpr std::string_view prefix = "egg: ";
  if (head.find(": ", prefix.size()) == std::string_view::npos) return false;
  while (head.starts_with(prefix)) {
    head.remove_prefix(std::min(head.find('\n'), head.size() - 1) + 1);
  }
  return head.empty();
}

/// The first line that `egg eval` prints, which may be one of progress.
inline bool is_score_output(std::string_view head) {
  if (head.starts_with("no bits per byte: ")) return true;
  constexpr std::string_view progress = "scored ";
  const bool is_progress = head.starts_with(progress);
  if (is_progress) head.remove_prefix(progress.size());
  const std::size_t end = head.find_first_not_of("0123456789.");
  if (end == 0 || end == std::string_view::npos) return false;
  if (is_progress)
    return head.substr(end).starts_with("%  ") && head.find(" left\n") < head.find('\n');
  return head.substr(end).starts_with(" bits per byte over ") ||
         head.substr(end).starts_with(" bits per token over ");
}

/// Of `egg train`, `egg eval` or `egg info`, also after a formatter has indented it.
inline bool is_json_result(std::string_view head) {
  std::string json(head);
  std::erase_if(json, [](char byte) { return byte == ' ' || byte == '\r' || byte == '\n'; });
  const auto has_keys = [&](std::string_view first, std::string_view later) {
    return json.starts_with(first) && json.find(later) != std::string::npos;
  };
  return has_keys(R"({"backend":)", R"(,"member_tokens_per_second":)") ||
         has_keys(R"({"bits_per_byte":)", R"(,"bits_per_token":)") ||
         has_keys(R"({"backends":)", R"(,"egg_version":)");
}

/// A file that `egg report` wrote, or the table of logs that it prints.
inline bool is_report(std::string_view head) {
  return head.starts_with("<!-- Written by egg report,") ||
         head.starts_with("Training\n========\nWhere each log ends;");
}

inline bool is_own_output(std::string_view head) {
  return is_checkpoint(head) || is_training_log(head) || is_training_transcript(head) ||
         is_error_output(head) || is_score_output(head) || is_json_result(head) || is_report(head);
}

}  // namespace egg::detail::inline EGG_TARGET
