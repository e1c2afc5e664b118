// Where the characters of a text are, when not all of it need be UTF-8.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "egg/core/config.hpp"

namespace egg::detail::inline EGG_TARGET {

struct utf8_character {
  std::uint32_t code = 0;
  std::size_t length = 0;  ///< 0 for what is not UTF-8
};

/// The character that the non-empty `bytes` starts with.
inline utf8_character first_utf8_character(std::string_view bytes) {
  const auto lead = static_cast<std::uint8_t>(bytes.front());
  if (lead < 0x80) return {lead, 1};

  const auto length = static_cast<std::size_t>(std::countl_one(lead));
  if (length < 2 || length > 4 || length > bytes.size()) return {};
  std::uint32_t code = lead & (0x7fU >> length);
  for (const char byte : bytes.substr(1, length - 1)) {
    const auto continuation = static_cast<std::uint8_t>(byte);
    if (std::countl_one(continuation) != 1) return {};
    code = (code << 6) | (continuation & 0x3fU);
  }

  constexpr std::array<std::uint32_t, 5> lowest_code_of_length{0, 0, 0x80, 0x800, 0x10000};
  const bool overlong = code < lowest_code_of_length[length];
  const bool not_a_character = (code >= 0xd800 && code <= 0xdfff) || code > 0x10ffff;
  if (overlong || not_a_character) return {};
  return {code, length};
}

inline bool is_one_character(std::string_view bytes) {
  return !bytes.empty() && first_utf8_character(bytes).length == bytes.size();
}

/// The longest start of `bytes` that is UTF-8.
inline std::string_view utf8_prefix(std::string_view bytes) {
  std::size_t end = 0;
  while (end < bytes.size()) {
    const std::size_t length = first_utf8_character(bytes.substr(end)).length;
    if (length == 0) break;
    end += length;
  }
  return bytes.substr(0, end);
}

}  // namespace egg::detail::inline EGG_TARGET
