// gemm's packed weights, and the product with them. The reference keeps plain rows. The others keep
// their panels' norms and then the panels, whose lanes are in the order that leaves sums in a row.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "egg/arch/scalar.hpp"
#include "egg/core/gemm_task.hpp"
#include "egg/gemm/epilogues.hpp"
#include "egg/gemm/panels.hpp"
#include "egg/gemm/tiling.hpp"
#include "egg/reference/gemm.hpp"

namespace egg::detail::inline EGG_TARGET {

template <class Arch>
std::size_t packed_size(std::size_t rows, std::size_t cols) {
  if constexpr (is_scalar<Arch>) {
    return rows * cols;
  } else {
    return sizeof(panel_norms<Arch>) + ceil_div(rows, Arch::lanes) * panel_size<Arch>(cols);
  }
}

/// Packs `count` rows, at most `lanes`, as one panel. Rows move four bytes at a time, and a chunk
/// as a whole, so that no vector waits for its own bytes' stores.
template <class Arch>
EGG_KERNEL void pack_rows(const strided<const std::int8_t> rows, std::size_t count,
                          std::size_t depth, std::int8_t* panel, panel_norms<Arch>& norms) {
  for (std::size_t start = 0; start < depth; start += chunk_depth) {
    const std::size_t size = min(chunk_depth, depth - start);
    const std::size_t whole = size / 4;
    alignas(64) std::int32_t words[chunk_depth / 4][Arch::lanes];
    for (std::size_t i = count < Arch::lanes ? 0 : whole; 4 * i < round_up(size, depth_unit); ++i) {
      store<Arch>(words[i], Arch::zero());
    }
    for (std::size_t row = 0; row < count; ++row) {
      const std::int8_t* terms = rows.row(row) + start;
#pragma GCC unroll 4
      for (std::size_t i = 0; i < whole; ++i) words[i][row] = Arch::word_at(terms + 4 * i);
      if (size % 4 != 0) copy_few<4>(&words[whole][row], terms + 4 * whole, size % 4);
    }
    pack_panel<Arch>(
        size,
        [&](std::size_t k)
            EGG_INLINE_LAMBDA { return byte_of_words<Arch>(load<Arch>(words[k / 4]), k % 4); },
        panel, norms);
    panel += panel_size<Arch>(size);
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
      pack_rows<Arch>({weights.row(first), weights.stride()},
                      min(Arch::lanes, weights.rows() - first), depth, panel, norms);
      panel += panel_size<Arch>(depth);
    }
    __builtin_memcpy(packed, &norms, sizeof(norms));
  }
}

inline void reference_matmul(const gemm_task& task) {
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
EGG_KERNEL void packed_matmul(const gemm_task& task) {
  if constexpr (is_scalar<Arch>) {
    reference_matmul(task);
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

}  // namespace egg::detail::inline EGG_TARGET
