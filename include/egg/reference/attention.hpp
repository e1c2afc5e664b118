// Causal attention, and the rotary positions that its queries and keys may carry.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "egg/core/attention_task.hpp"
#include "egg/core/fixed_point.hpp"
#include "egg/reference/gemm.hpp"
#include "egg/reference/loss.hpp"

namespace egg::detail::inline EGG_TARGET::reference {

/// ⌊2¹² · 2^(−distance/16)⌋, for a score that lies `distance` below the highest.
constexpr std::int32_t attention_weight(int distance) {
  return static_cast<std::int32_t>(softmax_term(distance) >>
                                   (softmax_top_bits - attention_weight_bits));
}

/// One query of one head against `count` keys: the mean of the values, weighted by the softmax of
/// the scores. A weighted sum is at most 128 times the total, so its top 24 bits times the
/// reciprocal stay below 2³¹.
template <class T>
void attend(const T* q, strided<const std::int8_t> keys, strided<const std::int8_t> values,
            std::size_t count, std::size_t size, scale divisor, T* out) {
  std::int32_t weights[max_window];
  std::int32_t top = INT32_MIN;
  for (std::size_t j = 0; j < count; ++j) {
    weights[j] = rescale(dot(q, keys.row(j), size), divisor);
    top = std::max(top, weights[j]);
  }
  std::int32_t total = 0;
  for (std::size_t j = 0; j < count; ++j) {
    weights[j] = attention_weight(top - weights[j]);
    total += weights[j];
  }
  for (std::size_t k = 0; k < size; ++k) {
    std::int32_t sum = 0;
    for (std::size_t j = 0; j < count; ++j) sum += weights[j] * values.row(j)[k];
    out[k] = from_q23((sum >> 8) * attention_reciprocal(total));
  }
}

inline void attention(const head_task& task) {
  for (std::size_t i = 0; i < task.queries; ++i) {
    attend(task.q.row(i), task.k, task.v, task.keys - task.queries + i + 1, task.size, task.divisor,
           task.out.row(i));
  }
}

/// round(along · cosine + across · sine), where both are in Q14.
constexpr std::int8_t rotated(int along, int across, int cosine, int sine) {
  return clip8((along * cosine + across * sine + (1 << (rope_bits - 1))) >> rope_bits);
}

}  // namespace egg::detail::inline EGG_TARGET::reference
