// The packed operand of a product: depth × lanes bytes, in the order that the atom reads them. With
// `unsigned_panels` they are 128 too much, and each row's correction takes that off again.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "egg/arch/lanes.hpp"
#include "egg/arch/steps.hpp"
#include "egg/core/extent.hpp"
#include "egg/gemm/bounded_sums.hpp"

namespace egg::detail::inline EGG_TARGET {

template <class Arch>
EGG_INLINE constexpr std::size_t panel_size(std::size_t depth) {
  return round_up(depth, depth_unit) * Arch::lanes;
}

/// Packs the unit of terms from `first`, and adds minus their norms to `norms`.
template <class Arch, class Term>
EGG_INLINE void pack_unit(std::size_t first, Term term, std::int8_t* panel, i16<Arch> (&norms)[2]) {
  const i8<Arch> offset(static_cast<std::int8_t>(Arch::unsigned_panels ? -128 : 0));
  for_each_row<depth_unit / Arch::step_depth>([&](std::size_t index) EGG_INLINE_LAMBDA {
    const std::size_t k = first + index * Arch::step_depth;
    i16<Arch> step[Arch::step_depth];
    if constexpr (std::is_same_v<decltype(term(k)), wide<Arch>>) {
      const wide<Arch> words = term(k);
      step[0] = reinterpret_lanes<i16<Arch>>(words.low);
      step[1] = reinterpret_lanes<i16<Arch>>(words.high);
    } else {
      for_each_row<Arch::step_depth>([&](std::size_t i)
                                         EGG_INLINE_LAMBDA { step[i] = term(k + i); });
      Arch::interleave(step);
    }
    for_each_row<step_vectors<Arch>>([&](std::size_t i) EGG_INLINE_LAMBDA {
      const auto bytes = reinterpret_lanes<i8<Arch>>(step[i]);
      if constexpr (has_bounded_atom<Arch>) norms[i] += minus_pair_norms<Arch>(bytes);
      (bytes ^ offset).store_unaligned(panel + (k + 2 * i) * Arch::lanes);
    });
  });
}

/// Fills a panel from `term(k)`, which gives term k of every lane, up to a multiple of
/// `depth_unit`. The norms of the first `Levels` lengths of segment go into `norms`.
/// Where a step is a word for each lane, `term(k)` may instead give the whole step as a `wide`.
template <class Arch, std::size_t Levels = segment_levels, class Term>
EGG_INLINE void pack_panel(std::size_t depth, Term term, std::int8_t* panel,
                           panel_norms<Arch>& norms) {
  const i16<Arch> zero = splat<Arch>(0);
  i16<Arch> running[Levels][2];
  for_each_row<2 * Levels>([&](std::size_t i) EGG_INLINE_LAMBDA { running[i / 2][i % 2] = zero; });
  for (std::size_t unit = 0; unit * depth_unit < depth; ++unit) {
    i16<Arch> unit_norms[2] = {zero, zero};
    pack_unit<Arch>(unit * depth_unit, term, panel, unit_norms);
    if constexpr (has_bounded_atom<Arch>) {
      for_each_row<Levels>([&](std::size_t level) EGG_INLINE_LAMBDA {
        i16<Arch>(&sums)[2] = running[level];
        if (unit % (std::size_t{1} << level) == 0) sums[0] = sums[1] = zero;
        sums[0] += unit_norms[0];
        sums[1] += unit_norms[1];
        norms.least[level] = xsimd::min(norms.least[level], xsimd::min(sums[0], sums[1]));
      });
    }
  }
}

}  // namespace egg::detail::inline EGG_TARGET
