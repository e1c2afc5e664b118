// Scalar fixed-point rules. Every right shift floors, as C++20 defines it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/core/config.hpp"

namespace egg::detail::inline EGG_TARGET {

__extension__ using int128 = __int128;

/// Weights and activations lie in ±127, in Q4.
inline constexpr int int8_limit = 127;
inline constexpr int q4_one = 16;
inline constexpr std::int32_t q15_one = 1 << 15;
inline constexpr std::int32_t q16_one = 1 << 16;

// std::min and std::max could be emitted out of line with one instruction set's flags.
template <class T>
EGG_INLINE constexpr T min(T first, T second) {
  return second < first ? second : first;
}

template <class T>
EGG_INLINE constexpr T max(T first, T second) {
  return first < second ? second : first;
}

template <class T>
EGG_INLINE constexpr T magnitude(T value) {
  return value < 0 ? -value : value;
}

/// Clamps to ±limit.
template <class T>
EGG_INLINE constexpr T clip(T value, T limit) {
  return min(max(value, static_cast<T>(-limit)), limit);
}

/// In the value's own type, since 64 bits would double a GPU's work.
template <class T>
EGG_INLINE constexpr std::int8_t clip8(T value) {
  return static_cast<std::int8_t>(clip<decltype(+value)>(value, int8_limit));
}

/// A value in Q23, rounded and clipped. It must be below 2³¹ − 2²².
EGG_INLINE constexpr std::int8_t from_q23(std::int32_t value) {
  return clip8((value + (1 << 22)) >> 23);
}

template <class T>
EGG_INLINE constexpr std::int16_t saturate16(T value) {
  return static_cast<std::int16_t>(min<T>(max<T>(value, INT16_MIN), INT16_MAX));
}

/// ⌊√value⌋, one bit at a time.
constexpr std::uint64_t integer_sqrt(std::uint64_t value) {
  std::uint64_t root = 0;
  for (int bit = 31; bit >= 0; --bit) {
    const std::uint64_t trial = root | (std::uint64_t{1} << bit);
    if (trial * trial <= value) root = trial;
  }
  return root;
}

/// A non-negative option in Q16, to the nearest. Scaling by a power of two is exact, so the result
/// is the same on every platform.
constexpr std::int64_t to_q16(double value) {
  return (static_cast<std::int64_t>(value * (2 * q16_one)) + 1) / 2;
}

/// Division by a constant: a shift, then a rounded multiply by multiplier / 2¹⁵, which lies from
/// one half to one.
struct scale {
  int shift = 0;
  std::int32_t multiplier = q15_one;

  constexpr bool operator==(const scale&) const = default;
};

/// The scale nearest to 1/divisor. It is floor division where the divisor is a power of two.
constexpr scale scale_for_divisor(std::uint64_t divisor) {
  int shift = 0;
  while ((divisor >> (shift + 1)) != 0) ++shift;
  const std::uint64_t numerator = std::uint64_t{q15_one} << shift;
  return {shift, static_cast<std::int32_t>((numerator + divisor / 2) / divisor)};
}

/// 1 / (16 · ⌊√K⌋), which keeps Q4 inputs and weights of deviation one at deviation one.
constexpr scale unit_variance(std::size_t depth) {
  return scale_for_divisor(q4_one * integer_sqrt(depth));
}

/// 2¹⁵ / mean|x| for a row of `features` (at most 65,535) values whose magnitudes sum to `total`.
/// A mean of one or less gives the largest value that fits a 16-bit lane.
EGG_INLINE constexpr std::int16_t reciprocal_mean(std::uint32_t total, std::size_t features) {
  const auto count = static_cast<std::uint32_t>(features);
  return static_cast<std::int16_t>(total <= count ? q15_one - 1 : (count << 15) / total);
}

/// peak / largest in Q23, for a peak of at most 127. A row of zeros stays as it is.
EGG_INLINE constexpr std::int32_t peak_factor(std::int32_t largest, int peak) {
  return (peak << 23) / max(largest, 1);
}

}  // namespace egg::detail::inline EGG_TARGET
