// Products, as plain loops. Activations are int8 values in any integer type.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "egg/core/activation_tables.hpp"
#include "egg/core/fixed_point.hpp"
#include "egg/core/matrix_view.hpp"
#include "egg/core/operands.hpp"

namespace egg::detail::inline EGG_TARGET::reference {

/// Σ x[k] · w[k]. Exact for a depth up to 131,071.
template <class X>
std::int32_t dot(const X* x, const std::int8_t* w, std::size_t depth) {
  std::int32_t sum = 0;
  for (std::size_t k = 0; k < depth; ++k) sum += x[k] * w[k];
  return sum;
}

/// Adds to one member's sums the terms clip((multiplier · Σᵣ (x·bᵣ) · aᵣ[n]) >> shift, 2³⁰), for
/// the `count` outputs from `first`. Before the shift a term is below 2¹⁰ · 2⁶ · 2³⁰ · 2⁷.
template <class X>
void add_low_rank(const X* x, const perturbation& noise, std::size_t member, std::size_t first,
                  std::size_t count, std::int32_t* sums) {
  const std::size_t outputs = noise.a.cols() / noise.rank;
  const std::size_t depth = noise.b.cols() / noise.rank;
  std::int64_t projections[max_rank];
  for (std::size_t r = 0; r < noise.rank; ++r) {
    projections[r] = dot(x, noise.b.row(member) + r * depth, depth);
  }
  for (std::size_t n = 0; n < count; ++n) {
    std::int64_t term = 0;
    for (std::size_t r = 0; r < noise.rank; ++r) {
      term += projections[r] * noise.a(member, r * outputs + first + n);
    }
    sums[n] +=
        static_cast<std::int32_t>(clip((term * noise.multiplier) >> noise.shift, low_rank_limit));
  }
}

/// (saturate16(sum >> shift) · multiplier + 2¹⁴) >> 15.
template <class Sum>
EGG_INLINE constexpr int rescale(Sum sum, scale divisor) {
  return (saturate16(sum >> divisor.shift) * divisor.multiplier + (1 << 14)) >> 15;
}

/// Of a value in ±127.
EGG_INLINE constexpr int gelu(int value) {
  const int size = magnitude(value);
  int result = max(value, 0);
  for (const gelu_band band : gelu_bands.at)
    result -= size >= band.first && size <= band.last ? 1 : 0;
  return result;
}

inline std::int8_t activated(int value, activation function) {
  const std::int8_t clipped = clip8(std::max(value, activation_floor(function)));
  return function == activation::gelu ? clip8(gelu(clipped)) : clipped;
}

inline std::int8_t requantized(std::int32_t sum, const requantize<>& rule, std::size_t col) {
  const std::int64_t biased = std::int64_t{sum} + (rule.bias.empty() ? 0 : rule.bias[col]);
  return activated(rescale(biased, {rule.shift, rule.multiplier}), rule.function);
}

}  // namespace egg::detail::inline EGG_TARGET::reference
