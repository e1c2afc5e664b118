// Look-up tables, computed with integers at compile time so that no libm can change them.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/core/activation_tables.hpp"
#include "egg/core/config.hpp"
#include "egg/core/fixed_point.hpp"

namespace egg::detail::inline EGG_TARGET {

/// log₂(value / 2³¹) in Q16, to the nearest, for 2³¹ ≤ value < 2³². Squaring doubles a logarithm,
/// so each square yields one more bit of it.
constexpr std::int32_t log2_of_mantissa(std::uint64_t value) {
  std::int32_t bits = 0;
  for (int bit = 0; bit < 17; ++bit) {
    value = (value * value) >> 31;
    const auto carry = static_cast<std::int32_t>(value >> 32);
    bits = 2 * bits + carry;
    value >>= carry;
  }
  return (bits + 1) / 2;
}

/// round(2¹⁶ · log₂(1 + i/256)).
EGG_TABLE auto log2_table = [] {
  table<std::int32_t, 257> result{};
  for (std::uint64_t i = 0; i < 256; ++i) result.at[i] = log2_of_mantissa((256 + i) << 23);
  result.at[256] = q16_one;
  return result;
}();

/// log₂(value) in Q16 for value ≥ 2¹⁶, within 2 units: the eight bits below the leading one index
/// the table, and the next eight interpolate.
EGG_INLINE constexpr std::int32_t log2_q16(std::uint64_t value) {
  const int exponent = 63 - __builtin_clzll(value);
  const auto fraction = static_cast<std::int32_t>((value >> (exponent - 16)) & 0xffff);
  const std::int32_t below = log2_table.at[fraction >> 8];
  const std::int32_t above = log2_table.at[(fraction >> 8) + 1];
  return exponent * q16_one + below + (((above - below) * (fraction & 255)) >> 8);
}

/// The loss in Q16 bits, given the sum of the softmax terms and the target's distance below the
/// largest logit.
EGG_INLINE constexpr std::int32_t loss_from_terms(std::uint64_t total, std::int32_t distance) {
  return log2_q16(total) - softmax_top_bits * q16_one + distance * (q16_one / q4_one);
}

/// ⌊2¹⁶ / √((i + ½) / 256)⌋, for i from 64 to 255.
EGG_TABLE auto reciprocal_root_table = [] {
  table<std::int32_t, 256> result{};
  for (std::uint64_t i = 64; i < 256; ++i) {
    result.at[i] = static_cast<std::int32_t>(integer_sqrt((std::uint64_t{1} << 41) / (2 * i + 1)));
  }
  return result;
}();

/// adamw adds this to a variance in Q16. Its root, 1/32 of a deviation, is Adam's ε.
inline constexpr std::uint32_t least_variance = 64;

/// value / √(square / 2¹⁶), within 0.4%, for a square of 64 or more: the leading seven or eight
/// bits index the table, and the even shift that finds them is halved.
EGG_INLINE constexpr std::int64_t divide_by_root(std::int64_t value, std::uint32_t square) {
  const int half_shift = (25 - __builtin_clz(square)) / 2;
  return (value * reciprocal_root_table.at[square >> (2 * half_shift)]) >> (12 + half_shift);
}

/// The z in Q16 with P(|N| > z) = numerator / denominator, a share in (0, 1].
constexpr std::int64_t two_sided_quantile(std::int64_t numerator, std::int64_t denominator) {
  const auto& tail = normal_tail_table.at;
  const int128 wanted = int128{tail[0]} * numerator / denominator;
  std::int64_t index = 0;
  while (tail[index + 1] > wanted) ++index;
  constexpr std::int64_t spacing = q16_one / 128;
  const int128 past = (tail[index] - wanted) * spacing / (tail[index] - tail[index + 1]);
  return index * spacing + static_cast<std::int64_t>(past);
}

}  // namespace egg::detail::inline EGG_TARGET
