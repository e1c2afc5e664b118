// The tables of GELU and the softmax. They lie apart from the other tables, which a file that only
// multiplies then need not compute.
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

}  // namespace egg::detail::inline EGG_TARGET
