// Users' prompts and choices as tokens, checked against the model's context.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "egg/io/bpe_tokenizer.hpp"
#include "egg/io/printable.hpp"
#include "egg/llm/sequences.hpp"

namespace egg {

/// Refuses one of many prompts or examples, so that a caller can say where it came from.
class example_error : public error {
 public:
  EGG_PER_TARGET example_error(std::size_t which, const std::string& cause)
      : error("example " + std::to_string(which) + ": " + cause), index(which) {}

  /// The message without the index.
  [[nodiscard]] EGG_PER_TARGET std::string_view cause() const {
    const std::string_view message = what();
    return message.substr(message.find(": ") + 2);
  }

  std::size_t index;
};

namespace detail::inline EGG_TARGET {

/// For egg's own texts: at least one token, and none for the bytes that the tokeniser lacks.
inline token_list tokens_of_known_bytes(const bpe_tokenizer& tokenizer, std::string_view wanted) {
  std::string known;
  for (std::uint32_t id = 0; id < tokenizer.vocab().size(); ++id) {
    if (tokenizer.vocab().text(id).size() == 1) known += tokenizer.vocab().text(id);
  }
  std::string text(wanted);
  std::erase_if(text, [&](char byte) { return known.find(byte) == std::string::npos; });
  token_list ids = tokenizer.encode(text);
  if (ids.empty()) ids.push_back(0);
  return ids;
}

/// `encode()`, whose errors then say which example they are about.
template <class Encode>
token_list naming_example(std::size_t index, const Encode& encode) {
  try {
    return encode();
  } catch (const error& cause) {
    throw example_error(index, cause.what());
  }
}

/// A chat template writes the start tokens itself.
inline token_list prompt_tokens(const bpe_tokenizer& tokenizer, std::string_view prompt,
                                bool is_templated, std::size_t index) {
  return naming_example(index, [&] {
    return is_templated ? tokenizer.encode_plain(prompt) : tokenizer.encode(prompt);
  });
}

inline void require_fits(const token_list& prompt, std::size_t added, std::size_t context,
                         std::size_t index) {
  if (prompt.empty()) throw example_error(index, "the prompt is empty");
  if (prompt.size() + added <= context) return;
  throw example_error(index, "the prompt has " + std::to_string(prompt.size()) + " tokens" +
                                 (added == 0 ? "" : ", its reply needs " + std::to_string(added)) +
                                 ", and the model's context holds " + std::to_string(context) +
                                 ": shorten it");
}

/// As it follows other text, since a tokeniser may put a space before a text's first word.
inline token_list encoded_as_sequel(const bpe_tokenizer& tokenizer, const std::string& text) {
  for (const std::string before : {"a", "a\n"}) {
    const token_list start = tokenizer.encode_plain(before);
    const token_list both = tokenizer.encode_plain(before + text);
    const auto [in_start, in_both] = std::ranges::mismatch(start, both);
    const bool is_word_of_its_own = before != "a" || text.starts_with(' ');
    if (is_word_of_its_own && in_start == start.end() && in_both != both.end())
      return {in_both, both.end()};
  }
  return tokenizer.encode_plain(text);
}

inline constexpr std::size_t max_choices = 1024;

/// The tokens that all choices start with tell nothing, so they count as the prompt's.
struct choice_tokens {
  choice_tokens() = default;

  choice_tokens(const bpe_tokenizer& tokenizer, std::span<const std::string> choices) {
    require(choices.size() >= 2 && choices.size() <= max_choices, "give from 2 to 1024 choices");
    for (const std::string& choice : choices) {
      require(!choice.empty(), "a choice is empty");
      rest.push_back(encoded_as_sequel(tokenizer, choice));
    }
    for (std::size_t i = 0; i < choices.size(); ++i) {
      for (std::size_t j = 0; j < choices.size(); ++j) {
        if (i == j || std::ranges::mismatch(rest[i], rest[j]).in1 != rest[i].end()) continue;
        throw error("the choice '" + printable(choices[j], false) + "' starts with all of '" +
                    printable(choices[i], false) +
                    "', so it can never be likelier: end each choice with a mark, such as '.'");
      }
    }
    const auto starts_alike = [&](const token_list& each) { return each[0] == rest[0][0]; };
    while (std::ranges::all_of(rest, starts_alike)) {
      common.push_back(rest[0][0]);
      for (token_list& each : rest) each.erase(each.begin());
    }
    for (const token_list& each : rest) longest = std::max(longest, each.size());
  }

  /// Appends the common tokens to a prompt, if the context holds every choice after it.
  void complete(token_list& prompt, std::size_t context, std::size_t index) const {
    require_fits(prompt, common.size() + longest - 1, context, index);
    prompt.insert(prompt.end(), common.begin(), common.end());
  }

  token_list common;
  std::vector<token_list> rest;
  std::size_t longest = 1;
};

}  // namespace detail::inline EGG_TARGET
}  // namespace egg
