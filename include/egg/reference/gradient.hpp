#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "egg/core/tasks.hpp"
#include "egg/reference/noise.hpp"

namespace egg::detail::inline EGG_TARGET::reference {

/// fitness · a, over 2^weighting_shift, halves rounded up. It lies in ±127.
constexpr int weighted_noise(noise_kind kind, int fitness, int a) {
  const int shift = weighting_shift(kind);
  return (fitness * a + ((1 << shift) >> 1)) >> shift;
}

/// Z = Σ credit · bᵀ over the task's pairs and each of their rank-1 terms.
inline void gradient(const gradient_task& task) {
  const noise_spec& spec = task.spec;
  const std::size_t stride = gradient_stride(task.cols);
  std::fill_n(task.gradient, task.rows * stride, 0);
  for (std::size_t p = 0; p < task.pairs; ++p) {
    const std::uint64_t pair = task.first_pair + p;
    for (std::size_t r = 0; r < spec.rank; ++r) {
      const auto weighted_at = [&](std::size_t i) {
        return weighted_noise(spec.kind, task.fitness[p],
                              noise_element(spec, pair, factor::a, r, i));
      };
      int b[gradient_tile_size];
      for (std::size_t k = 0; k < task.cols; ++k) {
        b[k] = noise_element(spec, pair, factor::b, r, task.first_col + k);
      }
      for (std::size_t n = 0; n < task.rows; ++n) {
        const int of_row = weighted_at(task.first_row + n);
        for (std::size_t k = 0; k < task.cols; ++k) {
          task.gradient[n * stride + k] +=
              (task.is_vector ? weighted_at(task.first_col + k) : of_row) * b[k];
        }
      }
    }
  }
}

/// Zᵀ += Σ credit · aᵀ, where the credits stand for fitness · b.
inline void projected_gradient(const projected_gradient_task& task) {
  const noise_spec& spec = task.spec;
  for (std::size_t p = 0; p < task.count; ++p) {
    for (std::size_t r = 0; r < spec.rank; ++r) {
      for (std::size_t n = 0; n < spec.a_size; ++n) {
        const int a = noise_element(spec, task.pairs[p], factor::a, r, n);
        for (std::size_t k = 0; k < spec.b_size; ++k) {
          task.gradient[k * gradient_stride(spec.a_size) + n] +=
              task.weighted[(r * spec.b_size + k) * gradient_chunk_pairs + p] * a;
        }
      }
    }
  }
}

/// Z[row] += fitness · a[row] · bᵀ, for ±1 noise.
inline void row_gradient(const noise_spec& spec, const row_read* rows, std::size_t count,
                         std::int32_t* gradient) {
  for (const row_read* read = rows; read != rows + count; ++read) {
    for (std::size_t r = 0; r < spec.rank; ++r) {
      const int a = noise_element(spec, read->pair, factor::a, r, read->row);
      for (std::size_t k = 0; k < spec.b_size; ++k) {
        gradient[read->row * gradient_stride(spec.b_size) + k] +=
            read->fitness * a * noise_element(spec, read->pair, factor::b, r, k);
      }
    }
  }
}

}  // namespace egg::detail::inline EGG_TARGET::reference
