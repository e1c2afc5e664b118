#pragma once

#include <algorithm>
#include <cstddef>
#include <nlohmann/json.hpp>
#include <string_view>
#include <vector>

#include "egg/core/config.hpp"

namespace egg::detail::inline EGG_TARGET {

inline std::size_t count_json_keys(const nlohmann::json& document) {
  std::size_t keys = 0;
  for (std::vector<const nlohmann::json*> pending{&document}; !pending.empty();) {
    const nlohmann::json& value = *pending.back();
    pending.pop_back();
    if (value.is_object()) keys += value.size();
    for (const nlohmann::json& child : value) {
      if (child.is_structured()) pending.push_back(&child);
    }
  }
  return keys;
}

/// What the parser would meet in a text, found without allocating.
struct json_outline {
  std::size_t keys = 0;
  std::size_t values = 0;
  int depth = 0;
  /// For its error message, the parser keeps all that it has read since a string began, and spells
  /// a control character in eight. This is the most that it could come to.
  std::size_t longest_quotation = 0;
};

inline json_outline outline_json(std::string_view text) {
  json_outline outline;
  int depth = 0;
  std::size_t quotation = 0;
  bool in_string = false;
  bool is_escaped = false;
  for (const char character : text) {
    quotation += static_cast<unsigned char>(character) < ' ' ? 8 : 1;
    outline.longest_quotation = std::max(outline.longest_quotation, quotation);
    if (in_string) {
      in_string = is_escaped || character != '"';
      is_escaped = !is_escaped && character == '\\';
    } else if (character == '"') {
      in_string = true;
      quotation = 0;
    } else if (character == '{' || character == '[') {
      ++outline.values;
      outline.depth = std::max(outline.depth, ++depth);
    } else if (character == '}' || character == ']') {
      --depth;
    } else if (character == ',') {
      ++outline.values;
    } else if (character == ':') {
      ++outline.keys;
    }
  }
  return outline;
}

/// Parses untrusted JSON. Gives null if it is invalid, repeats a key, nests deeper than
/// `depth_limit`, or has a string of over 32 MiB or more than `value_limit` values, each of which
/// takes up to 150 bytes once parsed. The parser's callback could check most of that, but takes
/// time quadratic in an object's size.
inline nlohmann::json parse_strict_json(std::string_view text, int depth_limit,
                                        std::size_t value_limit = std::size_t{1} << 22) {
  constexpr std::size_t quotation_limit = std::size_t{32} << 20;
  // The parser would stop at a zero byte and ignore the rest.
  if (text.find('\0') != std::string_view::npos) return nullptr;
  const json_outline outline = outline_json(text);
  if (outline.depth > depth_limit || outline.values > value_limit ||
      outline.longest_quotation > quotation_limit) {
    return nullptr;
  }
  nlohmann::json document = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (document.is_discarded() || count_json_keys(document) != outline.keys) return nullptr;
  return document;
}

}  // namespace egg::detail::inline EGG_TARGET
