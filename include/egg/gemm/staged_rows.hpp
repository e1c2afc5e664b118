// The rows of a product, made ready for the atoms a block at a time.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/arch/lanes.hpp"
#include "egg/core/matrix_view.hpp"
#include "egg/core/row_summary.hpp"
#include "egg/gemm/bounded_sums.hpp"
#include "egg/gemm/row_summaries.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Rows that can be read to a multiple of `depth_unit`, and what the atom must know of them.
struct ready_rows {
  strided<const std::int8_t> values;
  const std::int32_t* corrections;
  const chunk_summary* chunks;
  std::size_t level;
  bool are_far = false;  ///< not in the near caches, so each tile asks for the next

  /// Those from `row` on, which starts a group.
  [[nodiscard]] EGG_INLINE ready_rows from(std::size_t row, std::size_t depth) const {
    return {{values.row(row), values.stride},
            corrections == nullptr ? nullptr : corrections + row,
            chunks == nullptr ? nullptr : chunks + summary_chunks(row, depth),
            level};
  }
};

inline constexpr std::size_t staging_bytes = 32'768;
/// A deeper product is taken in pieces, so that a block still has 16 rows.
inline constexpr std::size_t staging_depth = 2048;
inline constexpr std::size_t most_staged_rows = 32;
/// With fewer multiplies for each row, its bounds would cost more than 16-bit sums save.
inline constexpr std::size_t least_bounded_multiplies = 1024;

EGG_INLINE constexpr std::size_t staged_row_count(std::size_t depth) {
  return depth * most_staged_rows <= staging_bytes ? most_staged_rows : most_staged_rows / 2;
}

/// A copy on the stack, which is padded, aligned and close together whatever the caller's strides.
template <class Arch>
class staged_rows {
 public:
  /// For a product with `cols` lanes, whose panels have these norms.
  EGG_KERNEL void stage(const strided<const std::int8_t> rows, const std::size_t count,
                        const std::size_t depth, const std::size_t cols,
                        const panel_norms<Arch>& norms) {
    if (!has_bounded_atom<Arch> || depth * cols >= least_bounded_multiplies) {
      copy(rows, count, depth, norms);
      if (!has_bounded_atom<Arch> || ready_.level != no_level) return;
    }
    if constexpr (has_bounded_atom<Arch>) widen(rows, count, depth);
  }

  [[nodiscard]] EGG_INLINE const ready_rows& ready() const { return ready_; }

 private:
  static constexpr std::size_t bytes = i8<Arch>::size;

  EGG_INLINE void copy(strided<const std::int8_t> rows, std::size_t count, std::size_t depth,
                       const panel_norms<Arch>& norms) {
    const std::size_t stride = round_up(depth, bytes);
    const std::size_t whole = depth - depth % bytes;
    for (std::size_t row = 0; row < count; ++row) {
      const std::int8_t* from = rows.row(row);
      std::int8_t* to = copied_.values + row * stride;
#pragma GCC unroll 4
      for (std::size_t k = 0; k < whole; k += bytes) {
        i8<Arch>::load_unaligned(from + k).store_unaligned(to + k);
      }
      if (whole == depth) continue;
      if constexpr (Arch::masks_bytes) {
        load_first_bytes<Arch>(from + whole, depth - whole).store_unaligned(to + whole);
      } else {
        i8<Arch>(0).store_unaligned(to + whole);
        copy_few<bytes>(to + whole, from + whole, depth - whole);
      }
    }
    ready_ = {{copied_.values, stride}, corrections_, copied_.chunks, no_level};
    if constexpr (Arch::unsigned_panels) {
      row_summary summary{corrections_, copied_.chunks, {}};
      summarize_rows<Arch>({copied_.values, stride}, count, stride, summary);
      ready_.level = norms.safe_level(summary);
    }
  }

  /// To int16, for the widening atom.
  EGG_INLINE void widen(strided<const std::int8_t> rows, std::size_t count, std::size_t depth) {
    const std::size_t stride = 2 * round_up(depth, Arch::lanes);
    const std::size_t whole = depth - depth % Arch::lanes;
    // All the tails are padded first, since a load waits long for the several stores that it spans.
    std::int8_t tails[most_staged_rows][Arch::lanes];
    for (std::size_t row = 0; whole < depth && row < count; ++row) {
      __builtin_memset(tails[row], 0, Arch::lanes);
      copy_few<Arch::lanes>(tails[row], rows.row(row) + whole, depth - whole);
    }
    for (std::size_t row = 0; row < count; ++row) {
      const std::int8_t* from = rows.row(row);
      std::int8_t* to = widened_ + row * stride;
      i32<Arch> correction(0);
      for_each_vector<Arch>(depth, [&](std::size_t k, std::size_t size) EGG_INLINE_LAMBDA {
        const i16<Arch> terms = load<Arch>(size == Arch::lanes ? from + k : tails[row]);
        reinterpret_lanes<i8<Arch>>(terms).store_unaligned(to + 2 * k);
        correction += Arch::dot_pairs(terms, splat<Arch>(-128));
      });
      corrections_[row] = sum_lanes(correction);
    }
    ready_ = {{widened_, stride}, corrections_, copied_.chunks, no_level};
  }

  struct copied_rows {
    alignas(64) std::int8_t values[staging_bytes];
    chunk_summary chunks[has_bounded_atom<Arch> ? staging_bytes / group_rows / chunk_depth : 1];
  };

  // Only one form is in use at a time, and apart they would crowd a stack of 128 KiB.
  // NOLINTBEGIN(readability-identifier-naming): they are private members of the class
  union {
    copied_rows copied_;
    alignas(64) std::int8_t widened_[has_bounded_atom<Arch> ? 2 * staging_bytes : 1];
  };
  // NOLINTEND(readability-identifier-naming)
  std::int32_t corrections_[most_staged_rows];
  ready_rows ready_;
};

}  // namespace egg::detail::inline EGG_TARGET
