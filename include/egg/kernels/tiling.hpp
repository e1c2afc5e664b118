// The one matrix product. One operand is plain int8 rows, whose values are broadcast. The other
// is packed in panels of depth × lanes. Which is which depends on the caller:
//
//                    rows          panels
//   gemm             activations   weights
//   block product    weights       activations, a member to a lane
//   votes            credits       the noise factor b
//
// An atom takes its terms as int16 or as bytes. One that needs unsigned rows gets them plus 128,
// and each panel then starts with −128 times the sum of each lane's terms, which undoes that.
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
/// Rows are staged in a buffer on the stack, at most this deep at a time.
inline constexpr std::size_t staging_bytes = 65'536;
inline constexpr std::size_t staging_depth = 4096;

/// Where term k starts in a panel, for a multiple of the atom's step.
template <class Arch>
EGG_INLINE constexpr std::size_t panel_offset(std::size_t k) {
  const std::size_t corrections = Arch::row_offset != 0 ? 2 : 0;
  return (corrections + k * sizeof(typename Arch::term) / 2) * Arch::lanes;
}

template <class Arch>
EGG_INLINE constexpr std::size_t panel_size(std::size_t depth) {
  return panel_offset<Arch>(round_up(depth, depth_unit));
}

/// Fills a panel from `term(k)`, which gives term k of every lane.
template <class Arch, class Term>
EGG_INLINE void pack_panel(std::size_t depth, Term term, std::int16_t* panel) {
  constexpr std::size_t vectors = Arch::step_depth * sizeof(typename Arch::term) / 2;
  const std::size_t padded = round_up(depth, depth_unit);
  wide<Arch> totals = Arch::zero();
  for (std::size_t k = 0; k < padded; k += Arch::step_depth) {
    i16<Arch> step[Arch::step_depth];
    i16<Arch> total = splat<Arch>(0);
    for_each_row<Arch::step_depth>([&](std::size_t i) EGG_INLINE_LAMBDA {
      step[i] = k + i < depth ? term(k + i) : splat<Arch>(0);
      total += step[i];
    });
    totals = totals + Arch::widen(total);
    Arch::interleave(step);
    for_each_row<vectors>([&](std::size_t i) EGG_INLINE_LAMBDA {
      store<Arch>(panel + panel_offset<Arch>(k) + i * Arch::lanes, step[i]);
    });
  }
  if constexpr (Arch::row_offset != 0)
    store_wide<Arch>(panel, totals * i32<Arch>(-Arch::row_offset));
}

/// Copies `size` values, widened or plus `offset`. It writes whole vectors.
template <class Arch>
EGG_INLINE void stage(const std::int8_t* from, std::size_t size, int /*offset*/, std::int16_t* to) {
  const std::size_t whole = size - size % Arch::lanes;
#pragma GCC unroll 4
  for (std::size_t k = 0; k < whole; k += Arch::lanes) store<Arch>(to + k, load<Arch>(from + k));
  if (whole < size) store<Arch>(to + whole, load_first<Arch>(from + whole, size - whole));
}

template <class Arch>
EGG_INLINE void stage(const std::int8_t* from, std::size_t size, int offset, std::int8_t* to) {
  using bytes = typename Arch::i8;
  const bytes offsets(static_cast<std::int8_t>(offset));
  const std::size_t whole = size - size % bytes::size;
#pragma GCC unroll 2
  for (std::size_t k = 0; k < whole; k += bytes::size) {
    (bytes::load_unaligned(from + k) + offsets).store_unaligned(to + k);
  }
  if (whole == size) return;
  std::int8_t rest[bytes::size] = {};
  __builtin_memcpy(rest, from + whole, size - whole);
  (bytes::load_unaligned(rest) + offsets).store_unaligned(to + whole);
}

/// A row may spill into the next, which is written later, or past the last by one vector.
template <class Arch, class Term>
EGG_INLINE void stage_rows(strided<const std::int8_t> rows, std::size_t count, std::size_t depth,
                           int offset, strided<Term> out) {
  // Rows with no gaps are one long row, which matters where each is a single vector.
  if (rows.stride == depth && out.stride == depth) {
    stage<Arch>(rows.data, count * depth, offset, out.data);
    return;
  }
  for (std::size_t row = 0; row < count; ++row)
    stage<Arch>(rows.row(row), depth, offset, out.row(row));
}

template <class Arch, std::size_t Rows>
EGG_INLINE void accumulate(wide<Arch> (&sums)[Rows], strided<const typename Arch::term> rows,
                           const std::int16_t* terms, std::size_t depth) {
  if constexpr (Arch::multiplies_tiles) {
    Arch::multiply_tile(sums, rows, terms, depth);
  } else {
    constexpr std::size_t vectors = Arch::step_depth * sizeof(typename Arch::term) / 2;
    for (std::size_t first = 0; first < depth; first += depth_unit) {
      for_each_row<depth_unit / Arch::step_depth>([&](std::size_t index) EGG_INLINE_LAMBDA {
        const std::size_t k = first + index * Arch::step_depth;
        const std::int16_t* at = terms + panel_offset<Arch>(k) - panel_offset<Arch>(0);
        i16<Arch> step[vectors];
        for_each_row<vectors>(
            [&](std::size_t i) EGG_INLINE_LAMBDA { step[i] = load<Arch>(at + i * Arch::lanes); });
        for_each_row<Rows>([&](std::size_t row) EGG_INLINE_LAMBDA {
          Arch::multiply_add(sums[row], rows.row(row) + k, step);
        });
      });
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

/// Calls `run(sums, row)` with tiles that cover `count` rows: whole ones, then fours, then ones.
template <class Arch, class Run>
EGG_INLINE void for_each_tile(std::size_t count, Run run) {
  std::size_t row = 0;
  for (; row + Arch::tile_rows <= count; row += Arch::tile_rows) {
    wide<Arch> sums[Arch::tile_rows];
    run(sums, row);
  }
  if constexpr (Arch::tile_rows > 4) {
    for (; row + 4 <= count; row += 4) {
      wide<Arch> sums[4];
      run(sums, row);
    }
  }
  for (; row < count; ++row) {
    wide<Arch> sums[1];
    run(sums, row);
  }
}

/// Multiplies `row_count` rows by `panel_count` panels. For each tile, `start(row, panel, sums)`
/// sets the sums and `finish(row, panel, sums)` takes them. The rows are staged `BlockBytes` at a
/// time: many where the panels are too large to stay in cache, few where they are not.
template <class Arch, std::size_t BlockBytes, std::size_t Depth, class Start, class Finish>
void multiply(const strided<const std::int8_t> rows, const std::size_t row_count,
              const extent<Depth> depth_extent, const std::int16_t* const panels,
              const std::size_t panel_count, const Start start, const Finish finish) {
  using term = typename Arch::term;
  constexpr std::size_t tile_rows = Arch::tile_rows;
  static_assert(BlockBytes <= staging_bytes &&
                tile_rows * staging_depth * sizeof(term) <= staging_bytes);
  alignas(64) term buffer[(staging_bytes + 64) / sizeof(term)];
  const std::size_t depth = depth_extent.size();
  const bool in_pieces = depth > staging_depth;
  const std::size_t stride = round_up(larger<std::size_t>(smaller(depth, staging_depth), 1), 16);
  const std::size_t block_rows =
      larger<std::size_t>(BlockBytes / sizeof(term) / stride / tile_rows, 1) * tile_rows;
  [[maybe_unused]] const typename Arch::product_scope scope(depth);

  for (std::size_t first = 0; first < row_count; first += block_rows) {
    const std::size_t count = smaller(block_rows, row_count - first);
    if (!in_pieces) {
      stage_rows<Arch, term>({rows.row(first), rows.stride}, count, depth, Arch::row_offset,
                             {buffer, stride});
    }
    for (std::size_t panel = 0; panel < panel_count; ++panel) {
      const std::int16_t* terms = panels + panel * panel_size<Arch>(depth);
      for_each_tile<Arch>(
          count, [&]<std::size_t Rows>(wide<Arch>(&sums)[Rows], std::size_t row) EGG_INLINE_LAMBDA {
            term* staged = buffer + row * stride;
            start(first + row, panel, sums);
            if constexpr (Arch::row_offset != 0) {
              for_each_row<Rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
                sums[i] = sums[i] + load_wide<Arch>(terms);
              });
            }
            for (std::size_t k = 0; k < depth; k += staging_depth) {
              const std::size_t piece = smaller(depth - k, staging_depth);
              if (in_pieces) [[unlikely]] {
                stage_rows<Arch, term>({rows.row(first + row) + k, rows.stride}, Rows, piece,
                                       Arch::row_offset, {staged, stride});
              }
              accumulate<Arch>(sums, {staged, stride}, terms + panel_offset<Arch>(k), piece);
            }
            finish(first + row, panel, sums);
          });
    }
  }
}

}  // namespace egg::detail
