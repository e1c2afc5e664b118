// Tokens that are found in a text as they stand, before it is cut into words.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>

#include "egg/io/unicode_pattern.hpp"

namespace egg::detail::inline EGG_TARGET {

/// The fields have the meanings that they have in tokenizer.json.
struct added_token {
  std::string content;
  std::uint32_t id = 0;
  bool single_word = false;  ///< it counts only where no letter or digit touches it
  bool lstrip = false;       ///< it takes the white space before it
  bool rstrip = false;       ///< and after it
  bool normalized = false;   ///< it is looked for only between those that are not
  bool special = false;
};

class added_token_finder {
 public:
  void add(const added_token& token) {
    std::size_t node = 0;
    for (const char byte : token.content) {
      node = children_.try_emplace(edge(node, byte), children_.size() + 1).first->second;
    }
    tokens_.insert_or_assign(node, token);
    starts_[static_cast<std::uint8_t>(token.content.front())] = true;
  }

  /// Calls `take_text` for each piece between tokens that is not empty, and `take_id` for each
  /// token: the leftmost, and of those the longest. It stops, and is false, once either is false.
  template <class TakeText, class TakeId>
  bool split(std::string_view text, const TakeText& take_text, const TakeId& take_id) const {
    std::size_t done = 0;
    for (std::size_t at = 0; !tokens_.empty() && at < text.size();) {
      const added_token* token =
          starts_[static_cast<std::uint8_t>(text[at])] ? longest_at(text.substr(at)) : nullptr;
      if (token == nullptr) {
        ++at;
        continue;
      }
      std::string_view before = text.substr(0, at);
      at += token->content.size();
      std::string_view after = text.substr(at);
      if (token->single_word &&
          (word_.is(last_character(before)) || word_.is(first_character(after)))) {
        continue;
      }
      while (token->lstrip && before.size() > done && space_.is(last_character(before)))
        before.remove_suffix(last_character(before).size());
      if (token->rstrip && done > at) after = text.substr(done);
      while (token->rstrip && space_.is(first_character(after)))
        after.remove_prefix(first_character(after).size());
      if (before.size() > done && !take_text(before.substr(done))) return false;
      if (!take_id(token->id)) return false;
      done = text.size() - after.size();
    }
    return done == text.size() || take_text(text.substr(done));
  }

 private:
  static std::uint64_t edge(std::size_t node, char byte) {
    return std::uint64_t{node} << 8 | static_cast<std::uint8_t>(byte);
  }

  [[nodiscard]] const added_token* longest_at(std::string_view text) const {
    const added_token* longest = nullptr;
    std::size_t node = 0;
    for (const char byte : text) {
      const auto child = children_.find(edge(node, byte));
      if (child == children_.end()) break;
      node = child->second;
      if (const auto found = tokens_.find(node); found != tokens_.end()) longest = &found->second;
    }
    return longest;
  }

  static bool continues(char byte) { return static_cast<std::uint8_t>(byte) >> 6 == 2; }

  static std::string_view first_character(std::string_view text) {
    std::size_t size = 1;
    while (size < std::min<std::size_t>(text.size(), 4) && continues(text[size])) ++size;
    return text.substr(0, size);
  }

  static std::string_view last_character(std::string_view text) {
    std::size_t size = std::min<std::size_t>(text.size(), 1);
    while (size < std::min<std::size_t>(text.size(), 4) && continues(text[text.size() - size]))
      ++size;
    return text.substr(text.size() - size);
  }

  std::unordered_map<std::uint64_t, std::size_t> children_;  // a trie, whose root is node 0
  std::unordered_map<std::size_t, added_token> tokens_;      // by the node at which they end
  std::array<bool, 256> starts_{};
  unicode_pattern space_{std::string("[") + white_space + "]"};
  /// Unicode's \w. The ranges are the enclosed letters, which are alphabetic but not in L.
  unicode_pattern word_{R"([\p{L}\p{Nl}\p{M}\p{Nd}\p{Pc}\x{200c}\x{200d}\x{24b6}-\x{24e9})"
                        R"(\x{1f130}-\x{1f149}\x{1f150}-\x{1f169}\x{1f170}-\x{1f189}])"};
};

}  // namespace egg::detail::inline EGG_TARGET
