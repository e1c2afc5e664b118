// NaNs by their bits. Under a user's -ffast-math the compiler takes every float to be finite: it
// folds std::isnan to false, inverts comparisons, and may drop a constant NaN. Bits that have been
// through an `asm` are beyond its reasoning.
#pragma once

#include <cstdint>

#include "egg/core/config.hpp"

namespace egg::detail::inline EGG_TARGET {

EGG_INLINE std::uint32_t opaque(std::uint32_t bits) {
  asm("" : "+r"(bits));
  return bits;
}

/// All but the sign. They are in the order of the magnitudes, then infinity, then the NaNs.
EGG_INLINE std::uint32_t magnitude_bits(float value) {
  return opaque(__builtin_bit_cast(std::uint32_t, value)) & 0x7fffffffU;
}

EGG_INLINE bool is_nan(float value) { return magnitude_bits(value) > 0x7f800000U; }

EGG_INLINE bool is_finite(float value) { return magnitude_bits(value) < 0x7f800000U; }
EGG_INLINE bool is_finite(double value) {
  const auto high = static_cast<std::uint32_t>(__builtin_bit_cast(std::uint64_t, value) >> 32);
  return (opaque(high) & 0x7fffffffU) < 0x7ff00000U;
}

EGG_INLINE float quiet_nan() { return __builtin_bit_cast(float, opaque(0x7fc00000U)); }

}  // namespace egg::detail::inline EGG_TARGET
