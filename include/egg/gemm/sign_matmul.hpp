// Products whose panel is ±1 noise, on x86. The panel is spread straight from the noise's bits.
// Where there is a bounded atom it holds just those bits, since Σ r·(1 − 2·bit) = Σ r − 2 · Σ
// r·bit, and a whole chunk of such products fits 16-bit sums with no bounds to check.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/arch/lanes.hpp"
#include "egg/arch/steps.hpp"
#include "egg/core/tables.hpp"
#include "egg/gemm/bounded_sums.hpp"

namespace egg::detail::inline EGG_TARGET {

/// For each byte of a step of a panel, where its sign lies among that step's four words.
template <class Arch>
struct sign_places {
  /// The panel starts at element `first` of the words, whose halves have their top bit first.
  EGG_INLINE explicit sign_places(std::size_t first) {
    static constexpr auto elements = [] {
      table<std::int8_t, 4 * Arch::lanes> result{};
      for (std::size_t i = 0; i < 4 * Arch::lanes; ++i) {
        result.at[4 * Arch::wide_position(i / 4) + i % 4] =
            static_cast<std::int8_t>(4 * (i % 4) + ((i / 4) ^ 15) / 8);
      }
      return result;
    }();
    static constexpr auto bits = [] {
      table<std::int8_t, 4 * Arch::lanes> result{};
      for (std::size_t i = 0; i < 4 * Arch::lanes; ++i) {
        result.at[4 * Arch::wide_position(i / 4) + i % 4] =
            static_cast<std::int8_t>(0x80 >> (i / 4 % 8));
      }
      return result;
    }();
    for_each_row<2>([&](std::size_t half) EGG_INLINE_LAMBDA {
      bytes[half] = i8<Arch>::load_unaligned(elements.at + half * i8<Arch>::size) ^
                    i8<Arch>(static_cast<std::int8_t>(first / 8));
      masks[half] = i8<Arch>::load_unaligned(bits.at + half * i8<Arch>::size);
    });
  }

  i8<Arch> bytes[2];
  i8<Arch> masks[2];
};

/// Fills a panel with the `lanes` signs from `first`, below 32, of each of `depth` words.
template <class Arch>
EGG_INLINE void pack_signs(const std::uint32_t* words, std::size_t depth, std::size_t first,
                           std::int8_t* panel) {
  using u8 = typename Arch::u8;
  const sign_places<Arch> places(first);
#pragma GCC unroll 2
  for (std::size_t k = 0; k < depth; k += Arch::step_depth) {
    const auto& step = *reinterpret_cast<const std::uint8_t (*)[16]>(words + k);
    for_each_row<2>([&](std::size_t half) EGG_INLINE_LAMBDA {
      const i16<Arch> bytes = Arch::look_up(step, reinterpret_lanes<i16<Arch>>(places.bytes[half]));
      const u8 bits = xsimd::min(
          reinterpret_lanes<u8>(bytes) & reinterpret_lanes<u8>(places.masks[half]), u8(1));
      const u8 terms = has_bounded_atom<Arch> ? bits : u8(129) - bits - bits;
      reinterpret_lanes<i8<Arch>>(terms).store_unaligned(panel + (k + 2 * half) * Arch::lanes);
    });
  }
}

/// out += rows · signs, for a tile and a panel of bits. `totals` are the rows' sums. `depth` is a
/// multiple of `depth_unit`, and at most 512, so that half of its terms fit a 16-bit sum.
template <class Arch, std::size_t Rows>
EGG_INLINE void add_sign_tile(strided<const std::int8_t> rows, const std::int32_t* totals,
                              const std::int8_t* panel, std::size_t depth,
                              strided<std::int32_t> out) {
  i16<Arch> partial[Rows][2];
  for_each_row<Rows>([&](std::size_t i)
                         EGG_INLINE_LAMBDA { partial[i][0] = partial[i][1] = splat<Arch>(0); });
  no_lookahead next;
  accumulate_segment<Arch>(partial, rows, panel, depth, next);
  for_each_row<Rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
    const i32<Arch> total(totals[i]);
    const wide<Arch> sums{total + Arch::dot_pairs(partial[i][0], splat<Arch>(-2)),
                          total + Arch::dot_pairs(partial[i][1], splat<Arch>(-2))};
    store<Arch>(out.row(i), load<Arch>(out.row(i)) + Arch::to_memory_order(sums));
  });
}

}  // namespace egg::detail::inline EGG_TARGET
