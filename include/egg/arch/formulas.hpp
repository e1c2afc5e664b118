// The formulas of reference/, a vector at a time. Row kernels and block kernels both use these.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/arch/lanes.hpp"
#include "egg/core/activation_tables.hpp"
#include "egg/core/config.hpp"
#include "egg/core/fixed_point.hpp"
#include "egg/core/operands.hpp"

namespace egg::detail::inline EGG_TARGET {

/// reference::rescale on a tile.
template <class Arch>
class rescaler {
 public:
  EGG_INLINE explicit rescaler(scale divisor)
      : shift_(divisor.shift),
        multiplier_(splat<Arch>(divisor.multiplier)),
        multiplies_(divisor.multiplier != q15_one) {}

  template <std::size_t Rows>
  EGG_INLINE void operator()(const wide<Arch> (&sums)[Rows], i16<Arch> (&out)[Rows]) const {
    for_each_row<Rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
      out[i] = Arch::narrow(Arch::shift_sums(sums[i], shift_));
    });
    if (!multiplies_) return;
    for_each_row<Rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
      out[i] = Arch::multiply_rounded(out[i], multiplier_);
    });
  }

 private:
  i32<Arch> shift_;
  i16<Arch> multiplier_;
  bool multiplies_;
};

/// GELU of clipped values.
template <class Arch>
EGG_INLINE i16<Arch> gelu_lanes(i16<Arch> values) {
  const i16<Arch> size = xsimd::abs(values);
  i16<Arch> result = xsimd::max(values, splat<Arch>(0));
  for_each_row<3>([&](std::size_t i) EGG_INLINE_LAMBDA {
    const gelu_band band = gelu_bands.at[i];
    result += ((splat<Arch>(band.first - 1) - size) & (size - splat<Arch>(band.last + 1))) >> 15;
  });
  return result;
}

/// The same in place, on both planes of a block.
template <class Arch>
EGG_KERNEL void block_gelu(std::int16_t* values, std::size_t features) {
  for (std::size_t at = 0; at < plane_offset<Arch>(pair_signs, features); at += Arch::lanes) {
    store<Arch>(values + at, gelu_lanes<Arch>(load<Arch>(values + at)));
  }
}

/// reference::activated.
template <class Arch>
EGG_INLINE i16<Arch> activated_lanes(i16<Arch> values, activation function) {
  const i16<Arch> clipped = clamp_lanes<Arch>(values, activation_floor(function), int8_limit);
  return function == activation::gelu ? gelu_lanes<Arch>(clipped) : clipped;
}

/// `from_q23`.
template <class Arch>
EGG_INLINE i16<Arch> from_q23_lanes(wide<Arch> values) {
  const i32<Arch> half(1 << 22);
  return clip_lanes<Arch>(Arch::narrow({(values.low + half) >> 23, (values.high + half) >> 23}));
}

/// The magnitudes of int16 lanes, which are unsigned so that −32,768 has one.
template <class Arch>
EGG_INLINE u16<Arch> magnitude_lanes(i16<Arch> values) {
  return reinterpret_lanes<u16<Arch>>(xsimd::abs(values));
}

/// The low-rank term of a product where 32 bits could overflow, a lane at a time in 64.
template <class Arch>
[[gnu::cold, gnu::noinline]] void exact_low_rank(const std::int32_t* projections,
                                                 const std::int32_t* factors, std::size_t rank,
                                                 std::int32_t multiplier, int shift,
                                                 std::int32_t* terms) {
  for (std::size_t lane = 0; lane < Arch::lanes; ++lane) {
    std::int64_t term = 0;
    for (std::size_t r = 0; r < rank; ++r) {
      term += std::int64_t{projections[r * Arch::lanes + lane]} * factors[r * Arch::lanes + lane];
    }
    terms[lane] = static_cast<std::int32_t>(clip((term * multiplier) >> shift, low_rank_limit));
  }
}

/// How the low-rank terms of some members are formed.
struct low_rank_rule {
  std::size_t rank;
  std::int32_t multiplier;
  int shift;
  bool narrow;  ///< 32 bits are enough, and the projections already include the multiplier

  EGG_INLINE static low_rank_rule choose(std::size_t rank, std::int32_t multiplier, int shift,
                                         std::int64_t largest_projection) {
    const std::int64_t bound = largest_projection * multiplier * static_cast<std::int64_t>(rank);
    return {rank, multiplier, shift, bound <= narrow_projection_limit};
  }
};

/// reference::add_low_rank, from `projection(r)` (x·bᵣ) and `factor(r)` (aᵣ).
template <class Arch, class Projection, class Factor>
EGG_INLINE wide<Arch> low_rank_terms(const low_rank_rule& rule, Projection projection,
                                     Factor factor) {
  if (rule.narrow) [[likely]] {
    wide<Arch> terms = projection(0) * factor(0);
    for (std::size_t r = 1; r < rule.rank; ++r) {
      terms = terms + projection(r) * factor(r);
    }
    return rule.shift == 0 ? terms : Arch::shift_sums(terms, i32<Arch>(rule.shift));
  }
  std::int32_t projections[max_rank * Arch::lanes];
  std::int32_t factors[max_rank * Arch::lanes];
  std::int32_t terms[Arch::lanes];
  for (std::size_t r = 0; r < rule.rank; ++r) {
    store<Arch>(projections + r * Arch::lanes, projection(r));
    store<Arch>(factors + r * Arch::lanes, factor(r));
  }
  exact_low_rank<Arch>(projections, factors, rule.rank, rule.multiplier, rule.shift, terms);
  return load<Arch>(terms);
}

/// Σᵣ product(r), where each product of two int8 values fits 16 bits.
template <class Arch, class Product>
EGG_INLINE wide<Arch> sum_over_rank(std::size_t rank, Product product) {
  wide<Arch> sum = Arch::widen(product(0));
  for (std::size_t r = 1; r < rank; ++r) sum = sum + Arch::widen(product(r));
  return sum;
}

/// `perturbed_value`, given Σᵣ aᵣ · bᵣ.
template <class Arch>
EGG_INLINE i16<Arch> perturbed_lanes(i16<Arch> values, wide<Arch> products, std::int32_t multiplier,
                                     int shift) {
  const i16<Arch> term =
      Arch::narrow(Arch::shift_sums(products * i32<Arch>(multiplier), i32<Arch>(shift)));
  return clip_lanes<Arch>(Arch::add_saturating(values, term));
}

/// Each lane's largest of the first `count` features of a plane.
template <class Arch>
EGG_INLINE i16<Arch> largest_logits(const std::int16_t* plane, std::size_t count) {
  constexpr std::size_t lanes = Arch::lanes;
  i16<Arch> top = load<Arch>(plane);
  for (std::size_t c = 0; c < count % 4; ++c) top = xsimd::max(top, load<Arch>(plane + c * lanes));
  for (std::size_t c = count % 4; c < count; c += 4) {
    const std::int16_t* at = plane + c * lanes;
    top = xsimd::max(
        top, xsimd::max(xsimd::max(load<Arch>(at), load<Arch>(at + lanes)),
                        xsimd::max(load<Arch>(at + 2 * lanes), load<Arch>(at + 3 * lanes))));
  }
  return top;
}

/// 64 softmax terms of at most 2²⁵ fit an unsigned 32-bit lane.
inline constexpr std::size_t softmax_run = 64;

/// Sums of reference::softmax_term, for the even and the odd lanes of an i16.
template <class Arch>
struct softmax_sums {
  u32<Arch> even = u32<Arch>(0U);
  u32<Arch> odd = u32<Arch>(0U);

  /// `distance` is read as unsigned: two int16 logits can lie 65,535 apart.
  EGG_INLINE void add(i16<Arch> distance) {
    const i16<Arch> drop = Arch::look_up(exp2_drop_table.at, distance & splat<Arch>(15));
    const auto mantissas = reinterpret_lanes<u32<Arch>>(splat<Arch>(exp2_top) - drop);
    const auto bits = reinterpret_lanes<u32<Arch>>(reinterpret_lanes<u16<Arch>>(distance) >> 4);
    even += Arch::shift_right(mantissas << 16, bits & u32<Arch>(0xffffU));
    odd += Arch::shift_right(mantissas & u32<Arch>(0xffff0000U), bits >> 16);
  }
};

}  // namespace egg::detail::inline EGG_TARGET
