// A block's product in bounded 16-bit sums: the weights are the rows, and activations the panels.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/core/extent.hpp"
#include "egg/core/tasks.hpp"
#include "egg/kernels/bounded_sums.hpp"
#include "egg/kernels/lanes.hpp"

namespace egg::detail {

/// Whether every member's ‖x‖² is within the limit, over the terms of each sum.
template <class Arch>
EGG_INLINE bool norms_fit(const std::int16_t* in, std::size_t features, std::size_t segment,
                          std::uint16_t limit) {
  u16<Arch> largest(0);
  for (std::size_t first = 0; first < features; first += segment) {
    u16<Arch> squares[2] = {u16<Arch>(0), u16<Arch>(0)};
    for (std::size_t k = first; k < first + segment; k += feature_unit) {
      for_each_row<feature_unit>([&](std::size_t i) EGG_INLINE_LAMBDA {
        const i16<Arch> x = load<Arch>(in + (k + i) * Arch::lanes);
        squares[i / 2 % 2] = xsimd::sadd(squares[i / 2 % 2], reinterpret_lanes<u16<Arch>>(x * x));
      });
    }
    largest = xsimd::max(largest, xsimd::max(squares[0], squares[1]));
  }
  return xsimd::all(xsimd::min(largest, u16<Arch>(limit)) == largest);
}

template <class Arch>
EGG_INLINE int safe_offset(const std::int16_t* in, std::size_t features, std::int32_t pair_limit) {
  if (pair_limit <= always_safe_pair) return 128;
  i16<Arch> highest = splat<Arch>(0);
  i16<Arch> lowest = splat<Arch>(0);
  for (std::size_t k = 0; k < features; k += feature_unit) {
    for_each_row<feature_unit>([&](std::size_t i) EGG_INLINE_LAMBDA {
      highest = xsimd::max(highest, load<Arch>(in + (k + i) * Arch::lanes));
      lowest = xsimd::min(lowest, load<Arch>(in + (k + i) * Arch::lanes));
    });
  }
  return offset_for_range<Arch>(lowest, highest, pair_limit);
}

/// Packs both planes as bytes, four terms to a 32-bit lane, and returns their offset.
template <has_bounded_atom Arch, std::size_t Depth>
EGG_INLINE int pack_bounded(const std::int16_t* in, extent<Depth> depth,
                            const weight_summary& summary, std::int16_t* panels) {
  const std::size_t features = block_sides * depth.size();
  const std::size_t segment = Depth == feature_unit ? Depth : summary.segment;
  if (!norms_fit<Arch>(in, features, segment, summary.norm_limit)) return no_offset;
  const int offset = safe_offset<Arch>(in, features, summary.pair_limit);
  const i16<Arch> both_offsets = splat<Arch>(offset * 0x101);
#pragma GCC unroll 4
  for (std::size_t k = 0; k < features; k += 4) {
    pack_four_terms<Arch>(
        [&](std::size_t i) EGG_INLINE_LAMBDA {
          const std::int16_t* x = in + (k + i) * Arch::lanes;
          return load<Arch>(x) + (load<Arch>(x + Arch::lanes) << 8) + both_offsets;
        },
        panels + k / 2 * Arch::lanes);
  }
  return offset;
}

template <class Arch, std::size_t Depth>
  requires(!has_bounded_atom<Arch>)
EGG_INLINE int pack_bounded(const std::int16_t* /*in*/, extent<Depth> /*depth*/,
                            const weight_summary& /*summary*/, std::int16_t* /*panels*/) {
  return no_offset;
}

/// Whether the products can be widened times 2^shift. A segment adds less than 2¹⁶, so they then
/// stay within 2³⁰, and leave the other half of int32 to a low-rank term.
EGG_INLINE bool can_raise(int shift, std::size_t depth, const weight_summary& summary) {
  return shift <= 14 && (depth << shift) <= (summary.segment << 14);
}

/// As `multiply`, for a block's weights and the panels that `pack_bounded` made, with the products
/// times 2^raise. Staying out of
/// line with `finish` in memory keeps its constants from crowding the sums out of the registers.
template <class Arch, std::size_t Depth, class Start, class Finish>
[[gnu::noinline]] void multiply_bounded(const block_weights& weights,
                                        const extent<Depth> depth_extent,
                                        const std::int16_t* const panels, const int offset,
                                        const int raise, const Start start, const Finish& finish) {
  constexpr std::size_t tile_rows = Arch::tile_rows;
  const std::size_t depth = depth_extent.size();
  const std::size_t segment = Depth == feature_unit ? Depth : weights.summary->segment;
  const std::size_t segments = depth / segment;
  const std::size_t row_count = weights.rows;
  const std::int8_t* const values = weights.values;
  const std::int16_t* const weight_sums = weights.summary->sums;
  const i16<Arch> factor = splat<Arch>(1 << raise);
  const i16<Arch> minus_offset = splat<Arch>(-offset);

  for (std::size_t first_row = 0; first_row < row_count; first_row += feature_unit) {
    for (std::size_t side = 0; side < block_sides; ++side) {
      for (std::size_t row = first_row; row < first_row + feature_unit; row += tile_rows) {
        const std::int16_t* panel = panels + side * depth / 2 * Arch::lanes;
        wide<Arch> sums[tile_rows];
        if constexpr (Depth != feature_unit) start(row, side, sums);
        for (std::size_t index = 0; index < segments; ++index) {
          i16<Arch> partial[tile_rows][2];
          for_each_row<tile_rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
            const i32<Arch> both(Arch::word_at(weight_sums + 2 * ((row + i) * segments + index)));
            partial[i][0] = partial[i][1] = reinterpret_lanes<i16<Arch>>(both) * minus_offset;
          });
          accumulate_segment<Arch, false>(partial, {values + row * depth + index * segment, depth},
                                          panel + index * segment / 2 * Arch::lanes, segment);
          // With one segment, starting late keeps the wide sums out of the registers until now.
          if constexpr (Depth == feature_unit) start(row, side, sums);
          widen_segment<Arch>(sums, partial, factor);
        }
        finish(row, side, sums);
      }
    }
  }
}

}  // namespace egg::detail
