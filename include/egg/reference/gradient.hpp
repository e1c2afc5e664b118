#pragma once

#include "egg/core/tasks.hpp"
#include "egg/reference/noise.hpp"

namespace egg::detail::inline EGG_TARGET::reference {

/// fitness · a, over 2^weighting_shift, halves rounded up. It lies in ±127.
constexpr int weighted_noise(noise_kind kind, int fitness, int a) {
  const int shift = weighting_shift(kind);
  return (fitness * a + ((1 << shift) >> 1)) >> shift;
}

}  // namespace egg::detail::inline EGG_TARGET::reference
