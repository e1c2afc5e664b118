#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "egg/core/tasks.hpp"
#include "egg/reference/noise.hpp"

namespace egg::detail::reference {

/// fitness · a, over 2^credit_shift, halves rounded up. It lies in ±127.
inline int credit(noise_kind kind, int fitness, int a) {
  const int shift = credit_shift(kind);
  return (fitness * a + ((1 << shift) >> 1)) >> shift;
}

/// Z = Σ credit · bᵀ over the task's pairs and each of their rank-1 terms.
inline void votes(const vote_task& task) {
  const noise_spec& spec = task.spec;
  const std::size_t stride = vote_stride(task.cols);
  std::fill_n(task.votes, task.rows * stride, 0);
  for (std::size_t p = 0; p < task.pairs; ++p) {
    const std::uint64_t pair = task.first_pair + p;
    for (std::size_t r = 0; r < spec.rank; ++r) {
      const auto credit_at = [&](std::size_t i) {
        return credit(spec.kind, task.fitness[p], noise_element(spec, pair, factor::a, r, i));
      };
      int b[vote_tile_size];
      for (std::size_t k = 0; k < task.cols; ++k) {
        b[k] = noise_element(spec, pair, factor::b, r, task.first_col + k);
      }
      for (std::size_t n = 0; n < task.rows; ++n) {
        const int row_credit = credit_at(task.first_row + n);
        for (std::size_t k = 0; k < task.cols; ++k) {
          task.votes[n * stride + k] +=
              (task.is_vector ? credit_at(task.first_col + k) : row_credit) * b[k];
        }
      }
    }
  }
}

}  // namespace egg::detail::reference
