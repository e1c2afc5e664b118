// Summaries of int8 values, for people to read. They decide no weight.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>

#include "egg/core/error.hpp"
#include "egg/core/fixed_point.hpp"

namespace egg {

struct value_statistics {
  double mean = 0;
  double deviation = 0;
  double entropy = 0;     ///< of their histogram, from 0 to 8 bits
  double saturation = 0;  ///< the share that is at ±127 or beyond
};

EGG_PER_TARGET inline value_statistics statistics_of(std::span<const std::int8_t> values) {
  std::array<std::uint64_t, 256> counts{};
  for (const std::int8_t value : values) ++counts[static_cast<std::uint8_t>(value)];
  value_statistics result;
  double squares = 0;
  for (int value = INT8_MIN; value <= INT8_MAX; ++value) {
    const std::uint64_t count = counts[static_cast<std::uint8_t>(value)];
    if (count == 0) continue;
    const double share = static_cast<double>(count) / static_cast<double>(values.size());
    result.mean += share * value;
    squares += share * value * value;
    result.entropy += share * std::log2(1 / share);
    if (detail::magnitude(value) >= detail::int8_limit) result.saturation += share;
  }
  result.deviation = std::sqrt(detail::max(squares - result.mean * result.mean, 0.0));
  return result;
}

/// The share of the values that differ between two copies of a tensor.
EGG_PER_TARGET inline double share_moved(std::span<const std::int8_t> before,
                                         std::span<const std::int8_t> after) {
  detail::require(before.size() == after.size() && !before.empty(),
                  "share_moved: give two copies of one tensor");
  std::size_t moved = 0;
  for (std::size_t i = 0; i < before.size(); ++i) moved += before[i] != after[i] ? 1U : 0U;
  return static_cast<double>(moved) / static_cast<double>(before.size());
}

}  // namespace egg
