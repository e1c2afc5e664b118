// A product with gemm's packed weights: the choice of kernel, and the zero points.
//
//   Σ (x − zx)(w − zw) = Σ x·w − zx · Σ w − zw · Σ (x − zx)
//
// All of it is taken modulo 2³², which is exact since the result fits.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/arch/scalar.hpp"
#include "egg/core/gemm_task.hpp"
#include "egg/gemm/blocking.hpp"
#include "egg/gemm/narrow_matmul.hpp"
#include "egg/gemm/packing.hpp"

namespace egg::detail::inline EGG_TARGET {

/// The parts of a packed matrix, from a task's first column.
template <class Arch>
struct packed_parts {
  EGG_INLINE packed_parts(const gemm_task& task, std::size_t outputs, std::size_t depth)
      : narrow(is_narrow<Arch>(outputs, depth)),
        column_sums(reinterpret_cast<const std::int32_t*>(task.packed + column_sums_offset<Arch>)),
        panels(task.packed + panels_offset<Arch>(outputs) +
               task.part.col * round_up(depth, depth_unit)) {
    __builtin_memcpy(static_cast<void*>(&norms), task.packed, sizeof(norms));
  }

  /// Whether x's zero points are left to a pass over the sums. Otherwise the kernel subtracts them.
  [[nodiscard]] EGG_INLINE bool leaves_zero_points(const byte_operand& x) const {
    return !narrow && !stages_differences<Arch> && x.zero != nullptr &&
           (!Arch::unsigned_rows || x.zero->size() > 1);
  }

  /// Unsigned rows are 128 more than their signed form.
  [[nodiscard]] EGG_INLINE column_starts starts(const gemm_task& task) const {
    const int zero = leaves_zero_points(task.x) ? 0 : task.x.zero_of(0);
    return {column_sums + task.part.col, -128 - zero};
  }

  panel_norms<Arch> norms;
  bool narrow;
  const std::int32_t* column_sums;
  const std::int8_t* panels;
};

/// sums −= of_rows[row] · of_columns[col]. The columns are padded.
template <class Arch>
EGG_KERNEL void subtract_outer_product(const patch& given, const std::int32_t* of_rows,
                                       const std::int32_t* of_columns) {
  const patch part = given;
  for (std::size_t i = 0; i < part.rows; ++i) {
    const i32<Arch> factor(-of_rows[i]);
    std::int32_t* const sums = part.sums.row(i);
    for (std::size_t n = 0; n < part.cols; n += Arch::lanes) {
      store<Arch>(sums + n, load<Arch>(sums + n) + load<Arch>(of_columns + part.col + n) * factor);
    }
  }
}

/// The terms of the zero points that a kernel leaves out.
template <class Arch>
class zero_point_terms {
 public:
  EGG_INLINE void subtract(const gemm_task& task, const patch& part,
                           const packed_parts<Arch>& packed) {
    const bool has_x_terms = packed.leaves_zero_points(task.x);
    if (!has_x_terms && task.weight_zeros == nullptr) return;
    if (part.col == task.part.col)
      describe_rows(task.x.from(part.row), part.rows, task.depth, task.weight_zeros != nullptr);
    if (has_x_terms) subtract_outer_product<Arch>(part, zeros_, packed.column_sums);
    if (task.weight_zeros != nullptr) subtract_outer_product<Arch>(part, sums_, task.weight_zeros);
  }

 private:
  EGG_KERNEL void describe_rows(const byte_operand x, std::size_t count, std::size_t depth,
                                bool with_sums) {
    for (std::size_t i = 0; i < count; ++i) {
      zeros_[i] = x.zero_of(i);
      if (!with_sums) continue;
      sums_[i] = row_sum<Arch>(x.bytes.row(i), depth, x.flip) -
                 zeros_[i] * static_cast<std::int32_t>(depth);
    }
  }

  std::int32_t zeros_[most_patch_rows<Arch>];
  std::int32_t sums_[most_patch_rows<Arch>];
};

/// Calls `finish(patch)` for each part of the task's rows and columns, in row order.
template <class Arch, std::size_t N, std::size_t K, class Finish>
void packed_matmul(const gemm_task& task, const Finish& finish) {
  const extent<K> depth(task.depth);
  const std::size_t outputs = extent<N>(task.outputs).size();
  const patch whole = task.part;
  const packed_parts<Arch> packed(task, outputs, depth.size());
  zero_point_terms<Arch> zero_terms;
  const auto hand_over = [&](const patch& own) {
    const patch part{whole.row + own.row, whole.col + own.col, own.rows, own.cols, own.sums};
    zero_terms.subtract(task, part, packed);
    finish(part);
  };

  if (packed.narrow) {
    alignas(64) std::int32_t sums[small_block_rows * Arch::lanes];
    for (std::size_t row = 0; row < whole.rows; row += small_block_rows) {
      const patch part{
          row, 0, min(small_block_rows, whole.rows - row), outputs, {sums, Arch::lanes}};
      narrow_sums<Arch>(task.x.from(whole.row), part, depth, packed.panels, packed.column_sums);
      hand_over(part);
    }
    return;
  }
  strided<std::int32_t> direct = task.result.sums;
  std::size_t direct_cols = 0;
  if (direct.data != nullptr) {
    direct.data = direct.row(whole.row) + whole.col;
    // Later passes over the sums take whole vectors.
    const bool is_last_pass =
        task.noise == nullptr && task.weight_zeros == nullptr && !packed.leaves_zero_points(task.x);
    direct_cols =
        whole.cols - (stores_part_panels<Arch> && is_last_pass ? 0 : whole.cols % Arch::lanes);
  }
  multiply<Arch>({task.x.from(whole.row), whole.rows, packed.panels, whole.cols, &packed.norms,
                  direct, direct_cols, task.noise == nullptr ? Arch::block_rows : small_block_rows,
                  true, task.result.take != nullptr, packed.starts(task)},
                 depth, hand_over);
}

/// Whether a static shape is one block and one patch, for `small_matmul`.
constexpr bool is_small_product(std::size_t m, std::size_t n, std::size_t k) {
  return m >= 1 && m < 16 && n >= 1 && n <= 256 && k >= 1 && k <= 256;
}

/// Sets `sums`, whose rows have room for whole panels. Every size is a constant here, so the tiles
/// are chosen, loops are unrolled and tails are dropped as it compiles.
template <class Arch, std::size_t M, std::size_t N, std::size_t K>
EGG_INLINE void small_matmul(const gemm_task& task, const strided<std::int32_t> sums) {
  const packed_parts<Arch> packed(task, N, K);
  const patch part{0, 0, M, N, sums};
  if constexpr (is_narrow<Arch>(N, K)) {
    narrow_sums<Arch>(task.x, part, extent<K>(K), packed.panels, packed.column_sums);
  } else {
    alignas(64) std::int8_t memory[staging_size<Arch>(M, K)];
    std::int32_t corrections[round_up(M, group_rows)];
    staged_rows<Arch> staged(memory, corrections);
    staged.template stage_inline<true>(task.x, M, K, N, packed.norms);
    const auto strips = [&]<bool Bounded>(std::bool_constant<Bounded>) EGG_INLINE_LAMBDA {
#pragma GCC unroll 1
      for (std::size_t col = 0; col < N; col += Arch::lanes) {
        alignas(64) std::int32_t starts[Arch::lanes];
        strip_sums_inline<Arch, Bounded>(
            staged.ready(), M, packed.panels + col * round_up(K, depth_unit), K,
            {.sums = {sums.data + col, sums.stride},
             .starts = packed.starts(task).template set<Arch>(starts, col)},
            no_lookahead{});
      }
    };
    constexpr bool may_be_bounded = has_bounded_atom<Arch> && are_bounds_worthwhile<Arch>(M, N, K);
    if (may_be_bounded && staged.ready().level != no_level) {
      strips(std::bool_constant<may_be_bounded>{});
    } else {
      strips(std::false_type{});
    }
  }
  zero_point_terms<Arch> zero_terms;
  zero_terms.subtract(task, part, packed);
}

}  // namespace egg::detail::inline EGG_TARGET
