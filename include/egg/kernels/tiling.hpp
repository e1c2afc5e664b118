// The one matrix product. One operand is plain int8 rows, whose values are broadcast. The other
// is packed in panels of depth × lanes. Which is which depends on the caller:
//
//                    rows          panels
//   gemm             activations   weights
//   block product    weights       activations, a member to a lane
//   votes            credits       the noise factor b
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/core/config.hpp"
#include "egg/core/extent.hpp"
#include "egg/core/matrix_view.hpp"
#include "egg/kernels/lanes.hpp"

namespace egg::detail {

/// The inner loop takes this many terms at a time, so panels are padded with zeros to a multiple.
inline constexpr std::size_t depth_unit = 8;
/// Rows are widened to 16 bits in a 64 KiB buffer on the stack, at most this deep at a time.
inline constexpr std::size_t widened_capacity = 32'768;
inline constexpr std::size_t widened_depth = 4096;

template <class Arch>
EGG_INLINE constexpr std::size_t panel_size(std::size_t depth) {
  return round_up(depth, depth_unit) * Arch::lanes;
}

/// Fills a panel from `term(k)`, which gives term k of every lane.
template <class Arch, class Term>
EGG_INLINE void pack_panel(std::size_t depth, Term term, std::int16_t* panel) {
  const std::size_t padded = round_up(depth, depth_unit);
  for (std::size_t k = 0; k < padded; k += Arch::step_depth) {
    i16<Arch> step[Arch::step_depth];
    for (std::size_t i = 0; i < Arch::step_depth; ++i) {
      step[i] = k + i < depth ? term(k + i) : splat<Arch>(0);
    }
    Arch::interleave(step);
    for (std::size_t i = 0; i < Arch::step_depth; ++i) {
      store<Arch>(panel + (k + i) * Arch::lanes, step[i]);
    }
  }
}

template <class Arch>
EGG_INLINE void widen_rows(strided<const std::int8_t> rows, std::size_t count, std::size_t depth,
                           strided<std::int16_t> out) {
  const std::size_t whole = depth - depth % Arch::lanes;
  if (whole == depth && rows.stride == depth && out.stride == depth) {
    // Rows with no gaps are one long row, which matters where each is a single vector.
    const std::size_t size = count * depth;
#pragma GCC unroll 4
    for (std::size_t k = 0; k < size; k += Arch::lanes)
      store<Arch>(out.data + k, load<Arch>(rows.data + k));
    return;
  }
  for (std::size_t row = 0; row < count; ++row) {
    const std::int8_t* from = rows.row(row);
    std::int16_t* to = out.row(row);
#pragma GCC unroll 4
    for (std::size_t k = 0; k < whole; k += Arch::lanes) store<Arch>(to + k, load<Arch>(from + k));
    if (whole < depth) store<Arch>(to + whole, load_first<Arch>(from + whole, depth - whole));
  }
}

template <class Arch, std::size_t Rows>
EGG_INLINE void accumulate(wide<Arch> (&sums)[Rows], strided<std::int16_t> rows,
                           const std::int16_t* panel, std::size_t depth) {
  for (std::size_t k = 0; k < depth; k += depth_unit) {
#pragma GCC unroll 8
    for (std::size_t offset = 0; offset < depth_unit; offset += Arch::step_depth) {
      i16<Arch> step[Arch::step_depth];
#pragma GCC unroll 8
      for (std::size_t i = 0; i < Arch::step_depth; ++i) {
        step[i] = load<Arch>(panel + (k + offset + i) * Arch::lanes);
      }
#pragma GCC unroll 8
      for (std::size_t row = 0; row < Rows; ++row) {
        Arch::multiply_add(sums[row], rows.row(row) + k + offset, step);
      }
    }
  }
}

/// Sums that start at zero.
template <class Arch>
struct zero_start {
  template <std::size_t Rows>
  EGG_INLINE void operator()(std::size_t /*row*/, std::size_t /*panel*/,
                             wide<Arch> (&sums)[Rows]) const {
    for_each_row<Rows>([&](std::size_t i) EGG_INLINE_LAMBDA { sums[i] = Arch::zero(); });
  }
};

/// Multiplies `row_count` rows by `panel_count` panels. For each tile, `start(row, panel, sums)`
/// sets the sums and `finish(row, panel, sums)` takes them. The rows are widened `BlockSize` values
/// at a time: many where the panels are too large to stay in cache, few where they are not.
template <class Arch, std::size_t BlockSize, std::size_t Depth, class Start, class Finish>
void multiply(const strided<const std::int8_t> rows, const std::size_t row_count,
              const extent<Depth> depth_extent, const std::int16_t* const panels,
              const std::size_t panel_count, const Start start, const Finish finish) {
  constexpr std::size_t tile_rows = Arch::tile_rows;
  static_assert(BlockSize <= widened_capacity && tile_rows * widened_depth <= widened_capacity);
  alignas(64) std::int16_t buffer[widened_capacity];
  const std::size_t depth = depth_extent.size();
  const bool in_pieces = depth > widened_depth;
  const std::size_t stride =
      round_up(larger<std::size_t>(smaller(depth, widened_depth), 1), Arch::lanes);
  const std::size_t block_rows = larger<std::size_t>(BlockSize / stride / tile_rows, 1) * tile_rows;

  const auto run_tile = [&]<std::size_t Rows>(wide<Arch>(&sums)[Rows], std::size_t row,
                                              std::size_t row_in_block,
                                              std::size_t panel) EGG_INLINE_LAMBDA {
    const strided<std::int16_t> widened{buffer + row_in_block * stride, stride};
    const std::int16_t* terms = panels + panel * panel_size<Arch>(depth);
    start(row, panel, sums);
    for (std::size_t k = 0; k < depth; k += widened_depth) {
      const std::size_t piece = smaller(depth - k, widened_depth);
      if (in_pieces) [[unlikely]] {
        widen_rows<Arch>({rows.row(row) + k, rows.stride}, Rows, piece, widened);
      }
      accumulate<Arch>(sums, widened, terms + k * Arch::lanes, piece);
    }
    finish(row, panel, sums);
  };

  for (std::size_t first = 0; first < row_count; first += block_rows) {
    const std::size_t count = smaller(block_rows, row_count - first);
    if (!in_pieces)
      widen_rows<Arch>({rows.row(first), rows.stride}, count, depth, {buffer, stride});
    for (std::size_t panel = 0; panel < panel_count; ++panel) {
      std::size_t row = 0;
      for (; row + tile_rows <= count; row += tile_rows) {
        wide<Arch> sums[tile_rows];
        run_tile(sums, first + row, row, panel);
      }
      for (; row < count; ++row) {
        wide<Arch> sums[1];
        run_tile(sums, first + row, row, panel);
      }
    }
  }
}

}  // namespace egg::detail
