#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "egg/core/tables.hpp"
#include "egg/core/tasks.hpp"

namespace egg::detail::inline EGG_TARGET::reference {

/// 2²⁵ · 2^(−distance/16), for a logit that lies `distance` below the largest.
EGG_INLINE constexpr std::uint32_t softmax_term(int distance) {
  const auto mantissa = static_cast<std::uint32_t>(exp2_top - exp2_drop_table.at[distance % 16]);
  return (mantissa << 16) >> min(distance / 16, 31);
}

/// Σ softmax_term over some logits, below their own largest.
inline slice_terms sum_terms(const std::int16_t* logits, std::size_t classes) {
  slice_terms sum{0, *std::max_element(logits, logits + classes), 0};
  for (std::size_t c = 0; c < classes; ++c) sum.total += softmax_term(sum.top - logits[c]);
  return sum;
}

/// log₂ Σ 2^(l/16) − l[target]/16 in Q16 bits. The table errs by at most 0.002 bits, and flooring
/// the terms by classes · 2⁻²⁴.
inline std::int32_t cross_entropy(const std::int16_t* logits, std::size_t classes,
                                  std::uint32_t target) {
  const slice_terms sum = sum_terms(logits, classes);
  return loss_from_terms(sum.total, sum.top - logits[target]);
}

/// The same from slices of `class_slice` classes, which lie `stride` apart. Each slice's total,
/// at most 2³⁵, is scaled by the term of its own largest logit, so the table's error counts twice.
/// One slice gives exactly `cross_entropy`.
EGG_INLINE constexpr std::int32_t loss_from_slices(const slice_terms* slices, std::size_t count,
                                                   std::size_t stride, std::uint32_t target) {
  const int logit = slices[target / class_slice * stride].target;
  if (count == 1) return loss_from_terms(slices->total, slices->top - logit);
  int top = INT16_MIN;
  for (std::size_t i = 0; i < count; ++i) top = max<int>(top, slices[i * stride].top);
  std::uint64_t total = 0;
  for (std::size_t i = 0; i < count; ++i) {
    const slice_terms& slice = slices[i * stride];
    total += (slice.total * softmax_term(top - slice.top)) >> softmax_top_bits;
  }
  return loss_from_terms(total, top - logit);
}

}  // namespace egg::detail::inline EGG_TARGET::reference
