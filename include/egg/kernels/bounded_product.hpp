// A block product in 16-bit sums, at twice the widening rate, where bounds prove it exact.
//
// The atom multiplies unsigned bytes u = x + offset by the weights, adds neighbouring products with
// saturation, and adds that to a wrapping 16-bit sum. Of every four terms, the first two go to one
// sum and the last two to another. Both are widened after each segment of the depth. Two things
// could go wrong, and each has its bound:
//
//  - The pair could saturate. It cannot while max u · pair_limit ≤ 32,767, where pair_limit is the
//    most that a pair's weights of one sign add up to.
//  - The sum could wrap. It starts at −offset · Σw, so modulo 2¹⁶ it ends as Σ x·w, and by
//    Cauchy–Schwarz that fits while ‖x‖² · ‖w‖² < 2³⁰ over the sum's own terms.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/core/extent.hpp"
#include "egg/core/tasks.hpp"
#include "egg/kernels/lanes.hpp"

namespace egg::detail {

template <class Arch>
concept has_bounded_atom = Arch::bounded_atom;

/// Fills `summary` for segments of `segment` terms, and returns the largest ‖w‖².
template <class Arch>
std::int32_t summarize_segments(const std::int8_t* weights, std::size_t size, std::size_t segment,
                                weight_summary& summary) {
  std::int32_t largest = 1;
  for (std::size_t index = 0; index < size / segment; ++index) {
    const std::int8_t* terms = weights + index * segment;
    for (std::size_t half = 0; half < 2; ++half) {
      std::int32_t sum = 0;
      std::int32_t squares = 0;
      for (std::size_t k = 2 * half; k < segment; k += 4) {
        sum += terms[k] + terms[k + 1];
        squares += terms[k] * terms[k] + terms[k + 1] * terms[k + 1];
      }
      summary.sums[2 * index + half] = static_cast<std::int16_t>(sum);
      largest = larger(largest, squares);
    }
  }
  return largest;
}

/// Takes the longest segment that leaves room for activations with a root mean square of 40, which
/// is about twice what a norm gives. Shorter ones cost more widening.
template <class Arch>
void summarize_weights(const std::int8_t* weights, std::size_t rows, std::size_t cols,
                       weight_summary& summary) {
  std::int32_t pair_limit = 0;
  for (std::size_t i = 0; i < rows * cols; i += 2) {
    const std::int32_t first = weights[i];
    const std::int32_t second = weights[i + 1];
    pair_limit = larger(
        pair_limit, larger(magnitude(first + second), larger(magnitude(first), magnitude(second))));
  }
  summary.pair_limit = pair_limit;
  for (std::size_t segment = 4 * feature_unit; segment >= feature_unit; segment /= 2) {
    if (cols % segment != 0) continue;
    const std::int32_t room =
        ((1 << 30) - 1) / summarize_segments<Arch>(weights, rows * cols, segment, summary);
    summary.segment = segment;
    // A saturated sum of squares, 65,535, must not pass.
    summary.norm_limit = static_cast<std::uint16_t>(smaller(room, UINT16_MAX - 1));
    if (static_cast<std::size_t>(room) >= segment / 2 * 40 * 40) return;
  }
}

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

/// An offset that makes every activation an unsigned byte with which no pair saturates, or −1.
template <class Arch>
EGG_INLINE int safe_offset(const std::int16_t* in, std::size_t features, std::int32_t pair_limit) {
  if (pair_limit <= 128) return 128;
  i16<Arch> highest = splat<Arch>(0);
  i16<Arch> lowest = splat<Arch>(0);
  for (std::size_t k = 0; k < features; k += feature_unit) {
    for_each_row<feature_unit>([&](std::size_t i) EGG_INLINE_LAMBDA {
      highest = xsimd::max(highest, load<Arch>(in + (k + i) * Arch::lanes));
      lowest = xsimd::min(lowest, load<Arch>(in + (k + i) * Arch::lanes));
    });
  }
  const auto offset = largest_lane<std::int32_t>(-lowest);
  return (largest_lane<std::int32_t>(highest) + offset) * pair_limit <= INT16_MAX ? offset : -1;
}

/// Packs both planes as bytes, four terms to a 32-bit lane, and returns their offset. Returns −1
/// where the bounds do not hold.
template <has_bounded_atom Arch, std::size_t Depth>
EGG_INLINE int pack_bounded(const std::int16_t* in, extent<Depth> depth,
                            const weight_summary& summary, std::int16_t* panels) {
  const std::size_t features = block_sides * depth.size();
  const std::size_t segment = Depth == feature_unit ? Depth : summary.segment;
  if (!norms_fit<Arch>(in, features, segment, summary.norm_limit)) return -1;
  const int offset = safe_offset<Arch>(in, features, summary.pair_limit);
  const i16<Arch> both_offsets = splat<Arch>(offset * 0x101);
#pragma GCC unroll 4
  for (std::size_t k = 0; k < features; k += 4) {
    const auto two_terms = [&](std::size_t first) EGG_INLINE_LAMBDA {
      const std::int16_t* x = in + first * Arch::lanes;
      return load<Arch>(x) + (load<Arch>(x + Arch::lanes) << 8) + both_offsets;
    };
    i16<Arch> step[2] = {two_terms(k), two_terms(k + 2)};
    Arch::interleave(step);
    store<Arch>(panels + k / 2 * Arch::lanes, step[0]);
    store<Arch>(panels + (k / 2 + 1) * Arch::lanes, step[1]);
  }
  return offset;
}

template <class Arch, std::size_t Depth>
  requires(!has_bounded_atom<Arch>)
EGG_INLINE int pack_bounded(const std::int16_t* /*in*/, extent<Depth> /*depth*/,
                            const weight_summary& /*summary*/, std::int16_t* /*panels*/) {
  return -1;
}

/// As `multiply`, for a block's weights and the panels that `pack_bounded` made. Staying out of
/// line with `finish` in memory keeps its constants from crowding the sums out of the registers.
template <class Arch, std::size_t Depth, class Start, class Finish>
[[gnu::noinline]] void multiply_bounded(const block_weights& weights,
                                        const extent<Depth> depth_extent,
                                        const std::int16_t* const panels, const int offset,
                                        const Start start, const Finish& finish) {
  constexpr std::size_t tile_rows = Arch::tile_rows;
  const std::size_t depth = depth_extent.size();
  const std::size_t segment = Depth == feature_unit ? Depth : weights.summary->segment;
  const std::size_t segments = depth / segment;
  const std::size_t row_count = weights.rows;
  const std::int8_t* const values = weights.values;
  const std::int16_t* const weight_sums = weights.summary->sums;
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
            std::int32_t both = 0;
            __builtin_memcpy(&both, weight_sums + 2 * ((row + i) * segments + index), sizeof(both));
            partial[i][0] = partial[i][1] =
                reinterpret_lanes<i16<Arch>>(i32<Arch>(both)) * minus_offset;
          });
          for (std::size_t first = index * segment; first < (index + 1) * segment;
               first += feature_unit) {
            for_each_row<feature_unit / 4>([&](std::size_t quad) EGG_INLINE_LAMBDA {
              const std::int16_t* terms = panel + (first / 2 + 2 * quad) * Arch::lanes;
              const i16<Arch> step[2] = {load<Arch>(terms), load<Arch>(terms + Arch::lanes)};
              for_each_row<tile_rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
                Arch::multiply_add_bytes(partial[i], values + (row + i) * depth + first + 4 * quad,
                                         step);
              });
            });
          }
          // With one segment, starting late keeps the wide sums out of the registers until now.
          if constexpr (Depth == feature_unit) start(row, side, sums);
          for_each_row<tile_rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
            sums[i] = sums[i] +
                      wide<Arch>{Arch::add_pairs(partial[i][0]), Arch::add_pairs(partial[i][1])};
          });
        }
        finish(row, side, sums);
      }
    }
  }
}

}  // namespace egg::detail
