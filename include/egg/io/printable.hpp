#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "egg/core/config.hpp"
#include "egg/io/utf8.hpp"

namespace egg::detail::inline EGG_TARGET {

/// The length of the printable UTF-8 character that the non-empty `bytes` starts with, or 0.
inline std::size_t printable_character_length(std::string_view bytes) {
  const auto [code, length] = first_utf8_character(bytes);
  const bool control = code < 0x20 || (code >= 0x7f && code <= 0x9f);
  const bool breaks_or_reorders_line =
      (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return control || breaks_or_reorders_line ? 0 : length;
}

/// Makes any bytes harmless to a terminal. Printable UTF-8 passes; every other byte becomes \xNN,
/// except tabs and newlines under `keep_newlines`, where CRLF becomes a newline.
inline std::string printable(std::string_view bytes, bool keep_newlines) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string text;
  while (!bytes.empty()) {
    if (keep_newlines && bytes.starts_with("\r\n")) bytes.remove_prefix(1);
    const auto lead = static_cast<std::uint8_t>(bytes.front());
    const bool kept = keep_newlines && (lead == '\n' || lead == '\t');
    const std::size_t length = kept ? 1 : printable_character_length(bytes);
    if (length > 0) {
      text += bytes.substr(0, length);
    } else {
      text += {'\\', 'x', digits[lead / 16U], digits[lead % 16U]};
    }
    bytes.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return text;
}

/// `printable` for text that comes in pieces, which may end within a character or a CRLF.
class printable_stream {
 public:
  /// What can be shown so far.
  std::string add(std::string_view piece) {
    held_ += piece;
    std::size_t ready = held_.size();
    for (std::size_t back = 1; back <= std::min<std::size_t>(held_.size(), 3); ++back) {
      const auto length = static_cast<std::size_t>(
          std::countl_one(static_cast<std::uint8_t>(held_[held_.size() - back])));
      if (length == 1) continue;
      if (length > back) ready -= back;
      break;
    }
    if (held_.ends_with('\r')) --ready;
    std::string shown = printable(std::string_view(held_).substr(0, ready), true);
    held_.erase(0, ready);
    return shown;
  }

  std::string finish() { return printable(std::exchange(held_, {}), true); }

 private:
  std::string held_;
};

}  // namespace egg::detail::inline EGG_TARGET
