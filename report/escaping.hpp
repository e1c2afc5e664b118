// Makes any bytes plain text in each format.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>

#include "egg/io/printable.hpp"

namespace egg::report {

inline std::string escape_terminal(std::string_view text) { return detail::printable(text, false); }

/// For HTML and SVG, between tags or inside double quotes.
inline std::string escape_markup(std::string_view text) {
  std::string escaped;
  for (const char byte : escape_terminal(text)) {
    if (byte == '&' || byte == '<' || byte == '>' || byte == '"') {
      escaped += "&#" + std::to_string(byte) + ';';
    } else {
      escaped += byte;
    }
    // XML forbids U+FFFE and U+FFFF, so they become U+FFFD.
    if (escaped.ends_with("\xef\xbf\xbe") || escaped.ends_with("\xef\xbf\xbf")) {
      escaped.back() = '\xbd';
    }
  }
  return escaped;
}

/// For the inside of a line. Bare addresses are broken too, since GitHub would link them.
inline std::string escape_markdown(std::string_view text) {
  constexpr std::string_view special = "\\`*_[]<>|&~#$@";
  std::string escaped;
  for (const char byte : escape_terminal(text)) {
    const bool in_address =
        (byte == '/' && escaped.ends_with(':')) || (byte == '.' && escaped.ends_with("www"));
    if (in_address || special.find(byte) != std::string_view::npos) escaped += '\\';
    escaped += byte;
  }
  return escaped;
}

inline bool starts_character(char byte) {
  return (static_cast<unsigned char>(byte) & 0xc0U) != 0x80;
}

/// Of valid UTF-8.
inline std::size_t character_count(std::string_view text) {
  return static_cast<std::size_t>(std::ranges::count_if(text, starts_character));
}

}  // namespace egg::report
