#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/core/fixed_point.hpp"

namespace egg::detail::reference {

/// The L1 norm of one row: out = clip((x · gain · r) >> 15), with r = reciprocal_mean(Σ|x|).
/// The product is below 2¹⁴ · 2¹⁵.
template <class T>
void layernorm(const T* x, const T* gain, std::size_t features, T* out) {
  std::uint32_t total = 0;
  for (std::size_t k = 0; k < features; ++k) {
    total += static_cast<std::uint32_t>(magnitude<int>(x[k]));
  }
  const int reciprocal = reciprocal_mean(total, features);
  for (std::size_t k = 0; k < features; ++k) out[k] = clip8((x[k] * gain[k] * reciprocal) >> 15);
}

}  // namespace egg::detail::reference
