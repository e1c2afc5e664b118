// Whether a score can be given per byte.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>

#include "egg/io/corpus.hpp"
#include "egg/train/evaluation_chunks.hpp"

namespace egg::detail::inline EGG_TARGET {

inline constexpr double unknown_score = std::numeric_limits<double>::quiet_NaN();

/// Whether the vocabulary gives the length in bytes of every token that `sample` picks.
inline bool has_known_length(const corpus& text, const evaluation_chunks& sample) {
  const vocabulary& vocab = text.vocab();
  if (vocab.has_known_lengths()) return true;
  const auto is_known = [&](std::uint32_t token) { return vocab.has_known_length(token); };
  std::array<std::uint32_t, evaluation_chunks::full_length> inputs{};
  std::array<std::uint32_t, evaluation_chunks::full_length> targets{};
  for (std::size_t index = 0; index < sample.count(); ++index) {
    const auto tokens = std::span(targets).first(sample.length(index));
    text.read(sample.start(index), std::span(inputs).first(tokens.size()), tokens);
    if (!std::ranges::all_of(tokens, is_known)) return false;
  }
  return true;
}

inline bool has_known_length(const corpus& text) {
  return has_known_length(text, {text.size(), whole_text});
}

}  // namespace egg::detail::inline EGG_TARGET
