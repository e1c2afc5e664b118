// Look-up tables, computed with integers at compile time so that no libm can change them.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/core/config.hpp"
#include "egg/core/fixed_point.hpp"

namespace egg::detail::inline EGG_TARGET {

template <class T, std::size_t Size>
struct table {
  T at[Size];
};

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

/// A softmax term is round(512 · 2^(−i/16)) · 2¹⁶, shifted right by whole bits; the largest is 2²⁵.
inline constexpr int exp2_top = 512;
inline constexpr int softmax_top_bits = 25;

/// 512 − round(512 · 2^(−i/16)). The difference fits a byte, which a byte shuffle can look up.
EGG_TABLE auto exp2_drop_table = [] {
  std::uint64_t ratio = std::uint64_t{1} << 30;  // one half in Q31, then its sixteenth root
  for (int root = 0; root < 4; ++root) ratio = integer_sqrt(ratio << 31);
  table<std::uint8_t, 16> result{};
  std::uint64_t power = std::uint64_t{1} << 31;
  for (std::uint8_t& drop : result.at) {
    drop = static_cast<std::uint8_t>(exp2_top - ((power + (1U << 21)) >> 22));
    power = (power * ratio) >> 31;
  }
  return result;
}();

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

/// Unnormalised P(|N| > i/128) for a standard normal N, by the trapezoid rule out to 8 deviations.
/// With h = 1/128, the density falls from i to i + 1 by the factor exp(−h²/2) · exp(−h²)^i.
inline constexpr auto normal_tail_table = [] {
  constexpr std::size_t points = 1025;
  constexpr int bits = 48;
  constexpr int128 one = int128{1} << bits;
  constexpr int128 half_step = one - (one >> 15) + (one >> 31);  // exp(−2⁻¹⁵) to second order
  constexpr int128 full_step = (half_step * half_step) >> bits;
  table<std::int64_t, points> result{};
  int128 density = one;
  int128 factor = half_step;
  for (std::size_t i = 0; i + 1 < points; ++i) {
    const int128 next = (density * factor) >> bits;
    result.at[i] = static_cast<std::int64_t>(density + next);
    density = next;
    factor = (factor * full_step) >> bits;
  }
  for (std::size_t i = points - 1; i-- > 0;) result.at[i] += result.at[i + 1];
  return result;
}();

/// GELU is max(x, 0) − |x| · P(N > |x|). This is the second term in Q4, to the nearest.
constexpr int gelu_dip(int size) {
  const auto& tail = normal_tail_table.at;
  return static_cast<int>((int128{tail[8 * size]} * size + tail[0]) / (2 * tail[0]));
}

/// The dip rises to 3 and falls again, so it is the number of these ranges that hold |x|.
struct gelu_band {
  int first;
  int last;
};
EGG_TABLE auto gelu_bands = [] {
  table<gelu_band, 3> result{};
  for (int size = 1; size <= int8_limit; ++size) {
    for (int level = 0; level < gelu_dip(size); ++level) {
      if (result.at[level].first == 0) result.at[level].first = size;
      result.at[level].last = size;
    }
  }
  return result;
}();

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
