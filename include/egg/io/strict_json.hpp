#pragma once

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

/// Parses untrusted JSON. Gives null if it is invalid, nests deeper than `depth_limit` or repeats
/// a key. The parser's callback could check those, but takes time quadratic in an object's size.
inline nlohmann::json parse_strict_json(std::string_view text, int depth_limit) {
  std::size_t written_keys = 0;
  int depth = 0;
  bool in_string = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char character = text[at];
    // The parser would stop there and ignore the rest.
    if (character == '\0') return nullptr;
    if (character == '\\') ++at;
    if (character == '"') in_string = !in_string;
    if (in_string) continue;
    if (character == ':') ++written_keys;
    if (character == '{' || character == '[') ++depth;
    if (character == '}' || character == ']') --depth;
    if (depth > depth_limit) return nullptr;
  }
  nlohmann::json document = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (document.is_discarded() || count_json_keys(document) != written_keys) return nullptr;
  return document;
}

}  // namespace egg::detail::inline EGG_TARGET
