// gemm's packed weights, and the product with them. The reference keeps plain rows. The others keep
// their panels' norms and then the panels, whose lanes are in the order that leaves sums in a row.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "egg/arch/scalar.hpp"
#include "egg/core/gemm_task.hpp"
#include "egg/kernels/gemm_epilogues.hpp"
#include "egg/kernels/panels.hpp"
#include "egg/kernels/tiling.hpp"
#include "egg/reference/gemm.hpp"

namespace egg::detail {

template <class Arch>
std::size_t packed_size(std::size_t rows, std::size_t cols) {
  if constexpr (is_scalar<Arch>) {
    return rows * cols;
  } else {
    return sizeof(panel_norms<Arch>) + divide_up(rows, Arch::lanes) * panel_size<Arch>(cols);
  }
}

template <class Arch>
EGG_KERNEL void pack_weights(const matrix_view<const std::int8_t>& weights, std::int8_t* packed) {
  const std::size_t depth = weights.cols();
  if constexpr (is_scalar<Arch>) {
    for (std::size_t n = 0; n < weights.rows(); ++n) {
      std::copy_n(weights.row(n), depth, packed + n * depth);
    }
  } else {
    panel_norms<Arch> norms;
    std::int8_t* panel = packed + sizeof(norms);
    for (std::size_t first = 0; first < weights.rows(); first += Arch::lanes) {
      // A chunk is transposed as a whole, so that no vector waits for its own bytes' stores.
      for (std::size_t start = 0; start < depth; start += chunk_depth) {
        const std::size_t size = smaller(chunk_depth, depth - start);
        std::int8_t columns[chunk_depth][Arch::lanes] = {};
        for (std::size_t lane = 0; lane < Arch::lanes; ++lane) {
          const std::size_t row = first + Arch::wide_position(lane);
          if (row >= weights.rows()) continue;
          const std::int8_t* terms = weights.row(row) + start;
          for (std::size_t k = 0; k < size; ++k) columns[k][lane] = terms[k];
        }
        pack_panel<Arch>(
            size, [&](std::size_t k) EGG_INLINE_LAMBDA { return load<Arch>(columns[k]); }, panel,
            norms);
        panel += panel_size<Arch>(size);
      }
    }
    __builtin_memcpy(packed, &norms, sizeof(norms));
  }
}

inline void reference_product(const gemm_task& task) {
  const gemm_result& result = task.result;
  reference::gemm(task.x, {task.packed, task.outputs, task.x.cols()}, task.noise,
                  [&](std::size_t row, std::size_t col, std::int32_t* sums, std::size_t count) {
                    if (result.rule != nullptr) {
                      for (std::size_t n = col; n < col + count; ++n) {
                        result.rule->out(row, n) =
                            reference::requantized(sums[n - col], *result.rule, n);
                      }
                    } else if (result.take != nullptr) {
                      result.take(result.callable, {row, col, 1, count, {sums, count}});
                    } else {
                      std::copy_n(sums, count, result.sums.row(row) + col);
                    }
                  });
}

template <class Arch, std::size_t N = dynamic, std::size_t K = dynamic>
EGG_KERNEL void packed_product(const gemm_task& task) {
  if constexpr (is_scalar<Arch>) {
    reference_product(task);
  } else {
    panel_norms<Arch> norms;
    __builtin_memcpy(static_cast<void*>(&norms), task.packed, sizeof(norms));
    row_projections<Arch> projected;
    multiply<Arch>({task.x.data(), task.x.stride()}, task.x.rows(), extent<K>(task.x.cols()),
                   task.packed + sizeof(norms), extent<N>(task.outputs).size(), norms,
                   task.result.sums,
                   [&](const patch& part) { finish_gemm_patch(task, part, projected); });
  }
}

}  // namespace egg::detail
