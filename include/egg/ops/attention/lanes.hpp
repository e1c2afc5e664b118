// What attention on rows and attention in a block share: a softmax down the lanes, and weighted
// sums of values. Both take keys in pairs, since one instruction multiplies and adds two terms.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/arch/formulas.hpp"
#include "egg/arch/lanes.hpp"
#include "egg/core/attention_task.hpp"
#include "egg/core/tables.hpp"

namespace egg::detail::inline EGG_TARGET {

/// The weighted sums that fit the registers beside their operands.
template <class Arch>
inline constexpr std::size_t sums_together = Arch::lanes == 32 ? 8 : 4;

/// The int16 pairs in 32-bit lanes, as `dot_pairs` takes them.
template <class Arch>
EGG_INLINE i16<Arch> as_pairs(i32<Arch> words) {
  return reinterpret_lanes<i16<Arch>>(words);
}

/// sums += first · second, for each lane's pair of terms.
template <class Arch>
EGG_INLINE void add_pair_products(wide<Arch>& sums, wide<Arch> first, wide<Arch> second) {
  sums.low = Arch::add_dot_pairs(sums.low, as_pairs<Arch>(first.low), as_pairs<Arch>(second.low));
  sums.high =
      Arch::add_dot_pairs(sums.high, as_pairs<Arch>(first.high), as_pairs<Arch>(second.high));
}

/// reference::attention_weight. `distance` is read as unsigned.
template <class Arch>
EGG_INLINE i16<Arch> attention_weights(i16<Arch> distance) {
  constexpr int widening = attention_weight_bits - 9;
  const i16<Arch> drop = Arch::look_up(exp2_drop_table.at, distance & splat<Arch>(15));
  const auto mantissas = reinterpret_lanes<u32<Arch>>((splat<Arch>(exp2_top) - drop) << widening);
  const auto bits = reinterpret_lanes<u32<Arch>>(reinterpret_lanes<u16<Arch>>(distance) >> 4);
  const u32<Arch> low_half(0xffffU);
  return reinterpret_lanes<i16<Arch>>(
      Arch::shift_right(mantissas & low_half, bits & low_half) |
      (Arch::shift_right(mantissas, bits >> 16) & u32<Arch>(0xffff0000U)));
}

/// Stands for the score of a key that a query cannot see. Every real score lies 16 bits or more
/// above it, so its weight is zero.
inline constexpr std::int16_t hidden_score = INT16_MIN;

/// Turns the scores of `count` keys, a vector for each and room for one more, into weights: a
/// `wide` of pairs for every two keys. Returns each lane's `attention_reciprocal`.
template <class Arch>
EGG_KERNEL wide<Arch> weigh_scores(std::int16_t* scores, std::size_t count) {
  constexpr std::size_t lanes = Arch::lanes;
  if (count % 2 == 1) store<Arch>(scores + count * lanes, splat<Arch>(hidden_score));
  i16<Arch> top = splat<Arch>(hidden_score);
  for (std::size_t j = 0; j < count; j += 2) {
    const std::int16_t* at = scores + j * lanes;
    top = xsimd::max(top, xsimd::max(load<Arch>(at), load<Arch>(at + lanes)));
  }
  wide<Arch> totals = Arch::zero();
  for (std::size_t j = 0; j < count; j += 2) {
    std::int16_t* at = scores + j * lanes;
    const wide<Arch> weights = Arch::zip(attention_weights<Arch>(top - load<Arch>(at)),
                                         attention_weights<Arch>(top - load<Arch>(at + lanes)));
    add_pair_products<Arch>(totals, weights, {i32<Arch>(0x10001), i32<Arch>(0x10001)});
    store<Arch>(at, as_pairs<Arch>(weights.low));
    store<Arch>(at + lanes, as_pairs<Arch>(weights.high));
  }
  std::int32_t each[lanes];
  store<Arch>(each, totals);
  for (std::int32_t& total : each) total = attention_reciprocal(total);
  return load<Arch>(each);
}

/// The end of reference::attend.
template <class Arch>
EGG_INLINE i16<Arch> weighted_means(wide<Arch> sums, wide<Arch> reciprocals) {
  return from_q23_lanes<Arch>(wide<Arch>{sums.low >> 8, sums.high >> 8} * reciprocals);
}

/// One half of reference::rope: `pairs` times (cosine, −sine), or times (sine, cosine).
template <class Arch>
EGG_INLINE i32<Arch> rotated(i32<Arch> pairs, i16<Arch> factors) {
  return (Arch::dot_pairs(as_pairs<Arch>(pairs), factors) + i32<Arch>(1 << (rope_bits - 1))) >>
         rope_bits;
}

/// From pairs of a cosine and a sine, the factors of each pair's first and second output.
template <class Arch>
struct rotation {
  EGG_INLINE explicit rotation(i16<Arch> angles)
      : first(angles * reinterpret_lanes<i16<Arch>>(u32<Arch>(0xffff0001U))),
        second(reinterpret_lanes<i16<Arch>>((reinterpret_lanes<u32<Arch>>(angles) << 16) |
                                            (reinterpret_lanes<u32<Arch>>(angles) >> 16))) {}

  i16<Arch> first;
  i16<Arch> second;
};

}  // namespace egg::detail::inline EGG_TARGET
