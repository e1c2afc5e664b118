// Byte counts of a text: the scores that a model must beat, and where the head's bias starts.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "egg/core/tables.hpp"
#include "egg/io/corpus.hpp"
#include "egg/models/gru.hpp"
#include "egg/train/stretches.hpp"

namespace egg {

namespace detail {

/// Counting more of a training text would take long and change little.
inline constexpr std::uint64_t counted_bytes = std::uint64_t{1} << 26;

struct byte_counts {
  byte_counts(const corpus& text, std::uint64_t max_bytes) {
    const stretches sample(text.size(), max_bytes);
    std::array<std::uint8_t, stretches::full_length> before{};
    std::array<std::uint8_t, stretches::full_length> after{};
    for (std::size_t index = 0; index < sample.count(); ++index) {
      const std::size_t length = sample.length(index);
      text.read(sample.start(index), std::span(before).first(length),
                std::span(after).first(length));
      for (std::size_t i = 0; i < length; ++i) ++pairs[before[i] * byte_values + after[i]];
    }
    for (std::size_t i = 0; i < pairs.size(); ++i) {
      as_context[i / byte_values] += pairs[i];
      as_target[i % byte_values] += pairs[i];
    }
    total = sample.bytes();
  }

  std::vector<std::uint64_t> pairs = std::vector<std::uint64_t>(byte_values * byte_values);
  std::array<std::uint64_t, byte_values> as_context{};
  std::array<std::uint64_t, byte_values> as_target{};
  std::uint64_t total = 0;
};

/// 16 · log₂(count + 1/16), shifted so that the commonest byte gets 112 and has room to grow.
inline std::vector<std::int8_t> frequency_bias(const corpus& text) {
  const byte_counts counts(text, counted_bytes);
  const auto log_count = [](std::uint64_t count) { return log2_q16((16 * count + 1) << 16); };
  const std::int32_t top = log_count(std::ranges::max(counts.as_target));
  std::vector<std::int8_t> bias;
  bias.reserve(byte_values);
  for (const std::uint64_t count : counts.as_target) {
    bias.push_back(clip8(112 + ((log_count(count) - top + 2048) >> 12)));
  }
  return bias;
}

}  // namespace detail

/// Bits per byte of two counting models.
struct baselines {
  double unigram = 0;
  double bigram = 0;
};

/// Counts `training` (at most 64 MiB of it, evenly spaced), adds 0.01 to every count, and scores
/// the bytes of `held_out` that `evaluate` would.
inline baselines score_baselines(const corpus& training, const corpus& held_out,
                                 std::uint64_t max_bytes = whole_text) {
  detail::require(held_out.size() > 0, "score_baselines: the held-out text is empty");
  const detail::byte_counts seen(training, detail::counted_bytes);
  const detail::byte_counts scored(held_out, max_bytes);
  const auto bits = [](std::uint64_t count, std::uint64_t out_of) {
    return -std::log2((static_cast<double>(count) + 0.01) /
                      (static_cast<double>(out_of) + 0.01 * detail::byte_values));
  };
  baselines scores;
  for (std::size_t i = 0; i < scored.pairs.size(); ++i) {
    const double share = static_cast<double>(scored.pairs[i]) / static_cast<double>(scored.total);
    scores.unigram += share * bits(seen.as_target[i % detail::byte_values], seen.total);
    scores.bigram += share * bits(seen.pairs[i], seen.as_context[i / detail::byte_values]);
  }
  return scores;
}

}  // namespace egg
