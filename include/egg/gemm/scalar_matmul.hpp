// A `gemm_task`, as plain loops over weights that are packed as plain rows.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/core/gemm_task.hpp"
#include "egg/gemm/scalar_stage.hpp"
#include "egg/reference/gemm.hpp"

namespace egg::detail::inline EGG_TARGET::reference {

/// Σ (x − x's zero point) · (w − the output's zero point), which the caller has shown to fit.
inline std::int32_t centred_dot(const gemm_task& task, std::size_t row, std::size_t output) {
  const std::int8_t* const x = task.x.bytes.row(row);
  const std::int8_t* const w = task.packed + output * task.depth;
  const int x_zero = task.x.zero_of(row);
  const int w_zero = task.weight_zeros == nullptr ? 0 : task.weight_zeros[output];
  std::int32_t sum = 0;
  for (std::size_t k = 0; k < task.depth; ++k) {
    sum += static_cast<std::int16_t>((x[k] ^ task.x.flip) - x_zero) *
           static_cast<std::int16_t>(w[k] - w_zero);
  }
  return sum;
}

inline void packed_matmul(const gemm_task& task) {
  constexpr std::size_t stretch = 256;
  const gemm_result& result = task.result;
  const std::size_t end = task.part.col + task.part.cols;
  std::int32_t sums[stretch];
  for (std::size_t row = task.part.row; row < task.part.row + task.part.rows; ++row) {
    for (std::size_t first = task.part.col; first < end; first += stretch) {
      const std::size_t count = min(stretch, end - first);
      for (std::size_t n = 0; n < count; ++n) sums[n] = centred_dot(task, row, first + n);
      if (task.noise != nullptr) {
        add_low_rank(task.x.bytes.row(row), *task.noise, row, first, count, sums);
      }
      if (result.take != nullptr) {
        result.take(result.callable, {row, first, 1, count, {sums, count}});
        continue;
      }
      for (std::size_t n = first; n < first + count; ++n) {
        if (result.rule != nullptr) {
          result.rule->out(row, n) = requantized(sums[n - first], *result.rule, n);
        } else if (result.stage != nullptr) {
          store_output(*result.stage, sums[n - first], row, n);
        } else {
          result.sums.row(row)[n] = sums[n - first];
        }
      }
    }
  }
}

}  // namespace egg::detail::inline EGG_TARGET::reference
