#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/core/fixed_point.hpp"

namespace egg::detail::inline EGG_TARGET::reference {

/// The L1 norm of one row: out = clip(clip((x · gain · r) >> 15) + bias), with
/// r = reciprocal_mean(Σ|x|). The product is below 2¹⁴ · 2¹⁵. `bias` may be null.
template <class T>
void layernorm(const T* x, const T* gain, const T* bias, std::size_t features, T* out) {
  std::uint32_t total = 0;
  for (std::size_t k = 0; k < features; ++k) {
    total += static_cast<std::uint32_t>(magnitude<int>(x[k]));
  }
  const int reciprocal = reciprocal_mean(total, features);
  for (std::size_t k = 0; k < features; ++k) {
    out[k] = clip8(clip8((x[k] * gain[k] * reciprocal) >> 15) + (bias == nullptr ? 0 : bias[k]));
  }
}

/// out = round(x · peak / max|x|), through a factor in Q23. The product is at most 127 · 2²³.
template <class Out>
void rescale_to_peak(const std::int16_t* x, std::size_t features, int peak, Out* out) {
  std::int32_t largest = 0;
  for (std::size_t k = 0; k < features; ++k) largest = max(largest, magnitude<int>(x[k]));
  const std::int32_t factor = peak_factor(largest, peak);
  for (std::size_t k = 0; k < features; ++k) out[k] = from_q23(x[k] * factor);
}

}  // namespace egg::detail::inline EGG_TARGET::reference
