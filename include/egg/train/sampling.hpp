#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "egg/core/error.hpp"
#include "egg/core/fixed_point.hpp"
#include "egg/core/seed_law.hpp"
#include "egg/core/tables.hpp"
#include "egg/reference/loss.hpp"

namespace egg {

struct sample_options {
  std::string prompt{};
  std::size_t length = 500;  ///< bytes after the prompt
  double temperature = 0.8;  ///< 0 always takes the likeliest byte
  double min_p = 0.02;       ///< drops bytes less likely than this share of the likeliest
  std::uint64_t seed = 0;
};

namespace detail {

inline void require_valid(const sample_options& options) {
  require_in_range<std::size_t>("length", options.length, 0, std::size_t{1} << 30);
  require_in_range("temperature", options.temperature, 0.0, 100.0);
  require_in_range("min-p", options.min_p, 0.0, 1.0);
}

/// Draws the token at `position` with integers alone, so a seed gives one text on every device.
inline std::size_t draw_token(std::span<const std::int16_t> logits, const sample_options& options,
                              std::uint64_t position) {
  const auto top = std::ranges::max_element(logits);
  const std::int64_t temperature = to_q16(options.temperature);
  if (temperature == 0) return static_cast<std::size_t>(top - logits.begin());

  const std::int64_t least = to_q16(options.min_p) << (softmax_top_bits - 16);
  std::vector<std::uint64_t> running;
  running.reserve(logits.size());
  std::uint64_t total = 0;
  for (const std::int16_t logit : logits) {
    const std::int64_t distance =
        (std::int64_t{*top - logit} * q16_one + temperature / 2) / temperature;
    const std::uint32_t term =
        reference::softmax_term(static_cast<int>(std::min<std::int64_t>(distance, UINT16_MAX)));
    total += std::cmp_greater_equal(term, least) ? term : 0;
    running.push_back(total);
  }
  const std::uint64_t bits = mix(random_stream(options.seed, purpose::sampling, 0, 0), position);
  const auto point = static_cast<std::uint64_t>((int128{bits} * total) >> 64);
  return static_cast<std::size_t>(std::ranges::upper_bound(running, point) - running.begin());
}

}  // namespace detail
}  // namespace egg
