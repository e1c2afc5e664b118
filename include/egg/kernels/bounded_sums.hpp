// Products in 16-bit sums, at twice the widening rate, where bounds prove it exact.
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

#include "egg/core/matrix_view.hpp"
#include "egg/core/tasks.hpp"
#include "egg/kernels/lanes.hpp"

namespace egg::detail {

template <class Arch>
concept has_bounded_atom = Arch::bounded_atom;

/// Stands for an offset where the bounds do not hold.
inline constexpr int no_offset = -1;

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

/// Any activations are safe with the offset 128 where no pair of weights adds up to more than this.
inline constexpr std::int32_t always_safe_pair = 128;

/// An offset that makes activations from `lowest` ≤ 0 to `highest` unsigned bytes with which no
/// pair saturates.
template <class Arch>
EGG_INLINE int offset_for_range(i16<Arch> lowest, i16<Arch> highest, std::int32_t pair_limit) {
  const auto offset = largest_lane<std::int32_t>(-lowest);
  return (largest_lane<std::int32_t>(highest) + offset) * pair_limit <= INT16_MAX ? offset
                                                                                  : no_offset;
}

/// Stores four terms of each lane as bytes, four to a 32-bit lane. `term(i)` gives terms i and i +
/// 1 as the low and high byte of each 16-bit lane.
template <class Arch, class Term>
EGG_INLINE void pack_four_terms(Term term, std::int16_t* out) {
  i16<Arch> step[2] = {term(0), term(2)};
  Arch::interleave(step);
  store<Arch>(out, step[0]);
  store<Arch>(out + Arch::lanes, step[1]);
}

/// Adds one segment of `depth` terms to the 16-bit sums of a tile.
template <class Arch, bool RowsAreUnsigned, std::size_t Rows>
EGG_INLINE void accumulate_segment(i16<Arch> (&partial)[Rows][2], strided<const std::int8_t> rows,
                                   const std::int16_t* panel, std::size_t depth) {
  for (std::size_t first = 0; first < depth; first += feature_unit) {
    for_each_row<feature_unit / 4>([&](std::size_t quad) EGG_INLINE_LAMBDA {
      const std::int16_t* terms = panel + (first / 2 + 2 * quad) * Arch::lanes;
      const i16<Arch> step[2] = {load<Arch>(terms), load<Arch>(terms + Arch::lanes)};
      for_each_row<Rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
        Arch::template multiply_add_bytes<RowsAreUnsigned>(partial[i],
                                                           rows.row(i) + first + 4 * quad, step);
      });
    });
  }
}

/// Adds `factor` times the 16-bit sums to the wide ones.
template <class Arch, std::size_t Rows>
EGG_INLINE void widen_segment(wide<Arch> (&sums)[Rows], const i16<Arch> (&partial)[Rows][2],
                              i16<Arch> factor) {
  for_each_row<Rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
    sums[i] = sums[i] + wide<Arch>{Arch::add_pairs(partial[i][0], factor),
                                   Arch::add_pairs(partial[i][1], factor)};
  });
}

}  // namespace egg::detail
