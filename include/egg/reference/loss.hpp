#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "egg/core/tables.hpp"

namespace egg::detail::reference {

/// 2²⁵ · 2^(−distance/16), for a logit that lies `distance` below the largest.
inline std::uint32_t softmax_term(int distance) {
  const auto mantissa = static_cast<std::uint32_t>(exp2_top - exp2_drop_table.at[distance % 16]);
  return (mantissa << 16) >> std::min(distance / 16, 31);
}

/// log₂ Σ 2^(l/16) − l[target]/16 in Q16 bits. The table errs by at most 0.002 bits, and flooring
/// the terms by classes · 2⁻²⁴.
inline std::int32_t cross_entropy(const std::int16_t* logits, std::size_t classes,
                                  std::uint32_t target) {
  const int top = *std::max_element(logits, logits + classes);
  std::uint64_t total = 0;
  for (std::size_t c = 0; c < classes; ++c) total += softmax_term(top - logits[c]);
  return loss_from_terms(total, top - logits[target]);
}

}  // namespace egg::detail::reference
