// The L1 norm of each row: clip(clip((x · gain · r) >> 15) + bias), with r = reciprocal_mean(Σ|x|).
// The product is below 2¹⁴ · 2¹⁵.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/arch/formulas.hpp"
#include "egg/arch/native.hpp"
#include "egg/core/overlap.hpp"
#include "egg/ops/descriptor.hpp"

namespace egg {
namespace detail::inline EGG_TARGET {

/// 128 magnitudes of at most 128 fit a 16-bit lane.
inline constexpr std::size_t magnitude_run = 128;

/// The formula before its bias, given the reciprocal of the mean. Doubling turns the shift by 15
/// into a shift by 16. It saturates only at −128 · −128, where the result clips either way.
template <class Arch>
EGG_INLINE i16<Arch> normalized_lanes(i16<Arch> x, i16<Arch> gain, i16<Arch> reciprocal) {
  const i16<Arch> product = x * gain;
  return clip_lanes<Arch>(Arch::multiply_high(Arch::add_saturating(product, product), reciprocal));
}

template <class Arch, std::size_t N>
void normalize_row(const std::int8_t* x, const std::int8_t* gain, const std::int8_t* bias,
                   extent<N> features, std::int8_t* out) {
  const std::size_t size = features.size();
  i32<Arch> totals(0);
  for_each_vector<Arch>(size, [&](std::size_t k, std::size_t count) EGG_INLINE_LAMBDA {
    totals += Arch::dot_pairs(xsimd::abs(load_first<Arch>(x + k, count)), splat<Arch>(1));
  });
  const i16<Arch> reciprocal =
      splat<Arch>(reciprocal_mean(static_cast<std::uint32_t>(sum_lanes(totals)), size));
  for_each_vector<Arch>(size, [&](std::size_t k, std::size_t count) EGG_INLINE_LAMBDA {
    store_first<Arch>(out + k, count,
                      normalized_lanes<Arch>(load_first<Arch>(x + k, count),
                                             load_first<Arch>(gain + k, count), reciprocal));
  });
  for (std::size_t k = 0; bias != nullptr && k < size; k += Arch::lanes) {
    store_first<Arch>(out + k, size - k,
                      clip_lanes<Arch>(load_first<Arch>(out + k, size - k) +
                                       load_first<Arch>(bias + k, size - k)));
  }
}

/// `reciprocal_mean` for every member. Where the totals fit 15 bits, long division in all lanes at
/// once is faster than a divide instruction for each.
template <class Arch>
EGG_INLINE void reciprocal_means(const wide<Arch> (&totals)[pair_signs], std::size_t features,
                                 i16<Arch> (&out)[pair_signs]) {
  for (std::size_t sign = 0; sign < pair_signs; ++sign) {
    if (features * 128 > INT16_MAX) {
      std::int32_t lane_totals[Arch::lanes];
      std::int16_t reciprocals[Arch::lanes];
      store<Arch>(lane_totals, Arch::to_memory_order(totals[sign]));
      for (std::size_t i = 0; i < Arch::lanes; ++i) {
        reciprocals[i] = reciprocal_mean(static_cast<std::uint32_t>(lane_totals[i]), features);
      }
      out[sign] = load<Arch>(reciprocals);
      continue;
    }
    // A total no larger than the features gives fifteen ones, which is the rule's 32,767.
    u16<Arch> remainder(static_cast<std::uint16_t>(features));
    const u16<Arch> total =
        xsimd::max(reinterpret_lanes<u16<Arch>>(Arch::narrow(totals[sign])), remainder);
    i16<Arch> zeros = splat<Arch>(0);  // minus the quotient's complement
    for_each_row<15>([&](std::size_t /*bit*/) EGG_INLINE_LAMBDA {
      const u16<Arch> reduced = remainder + (remainder - total);
      remainder = xsimd::min(remainder + remainder, reduced);
      zeros += zeros + (reinterpret_lanes<i16<Arch>>(reduced) >> 15);
    });
    out[sign] = splat<Arch>(INT16_MAX) + zeros;
  }
}

struct layernorm_op {
  static constexpr const char* name = "layernorm";

  activations out;
  activations in;
  vector_part gain;
  vector_part bias{};

  bool operator==(const layernorm_op&) const = default;
  static void operands(auto& op, auto&& visit) { visit(op.out, op.in, op.gain, op.bias); }

  template <class Arch, std::size_t N = dynamic>
  EGG_KERNEL static void run(const byte_rows& y, const const_rows& x, const const_rows& gains,
                             const const_rows& biases) {
    for (std::size_t row = 0; row < x.rows(); ++row) {
      const std::int8_t* g = shared_or_own_row(gains, row);
      const std::int8_t* b = biases.rows() == 0 ? nullptr : shared_or_own_row(biases, row);
      if constexpr (is_scalar<Arch>) {
        std::uint32_t total = 0;
        for (std::size_t k = 0; k < x.cols(); ++k) {
          total += static_cast<std::uint32_t>(magnitude<int>(x(row, k)));
        }
        const int r = reciprocal_mean(total, x.cols());
        for (std::size_t k = 0; k < x.cols(); ++k) {
          y(row, k) = clip8(clip8((x(row, k) * g[k] * r) >> 15) + (b == nullptr ? 0 : b[k]));
        }
      } else {
        normalize_row<Arch>(x.row(row), g, b, extent<N>(x.cols()), y.row(row));
      }
    }
  }

  template <class Arch>
  EGG_KERNEL static void run_lanes(lane_values y, lane_values x, const std::int16_t* gains,
                                   const std::int16_t* biases) {
    const std::size_t features = x.features;
    wide<Arch> totals[pair_signs];
    widening_sums<Arch, magnitude_run>(
        totals, features, [=](std::size_t sign, std::size_t k) EGG_INLINE_LAMBDA {
          return xsimd::abs(load<Arch>(x.data + plane_offset<Arch>(sign, features, k)));
        });
    i16<Arch> reciprocals[pair_signs];
    reciprocal_means<Arch>(totals, features, reciprocals);
    for (std::size_t sign = 0; sign < pair_signs; ++sign) {
      const i16<Arch> reciprocal = reciprocals[sign];
#pragma GCC unroll 4
      for (std::size_t k = 0; k < features; ++k) {
        const std::size_t at = plane_offset<Arch>(sign, features, k);
        store<Arch>(y.data + at, normalized_lanes<Arch>(load<Arch>(x.data + at),
                                                        load<Arch>(gains + at), reciprocal));
      }
    }
    const std::size_t size = biases == nullptr ? 0 : plane_offset<Arch>(pair_signs, features);
    for (std::size_t at = 0; at < size; at += Arch::lanes) {
      store<Arch>(y.data + at, clip_lanes<Arch>(load<Arch>(y.data + at) + load<Arch>(biases + at)));
    }
  }

  static void self_test(auto& t) {
    t.run(layernorm_op{t.output(t.narrow), t.input(t.narrow), t.vector, t.vector});
    t.run(layernorm_op{t.output(t.narrow), t.input(t.narrow), t.vector});
  }
};

inline void require_layernorm_operands(const const_rows& x, const const_rows& gain,
                                       const const_rows& bias, const byte_rows& out) {
  require(x.cols() <= max_perturbed_depth, "layernorm: a row may have 65535 values at most");
  require_shape("layernorm: out", out, x.rows(), x.cols());
  require_shared_or_own("layernorm: gain", gain, x.rows(), x.cols());
  if (bias.rows() > 0) require_shared_or_own("layernorm: bias", bias, x.rows(), x.cols());
  require(is_same_or_apart(out, x),
          "layernorm: out overlaps x: it must be x itself, or lie apart from it");
  require(is_same_or_apart(out, gain) && !overlap(out, bias),
          "layernorm: out overlaps the gain or the bias: give it memory of its own");
}

}  // namespace detail::inline EGG_TARGET

/// The L1 norm of each row: out = clip(clip((x · gain · r) >> 15) + bias), with
/// r = ⌊2¹⁵ / mean|x|⌋, at most 32,767. `gain` and `bias` are one row, or one for each row of x; a
/// bias with no rows is zero. `out` may be x.
template <class Arch = arch::preferred, class T, std::size_t M, std::size_t N, std::size_t OutM,
          std::size_t OutN>
EGG_PER_TARGET void layernorm(matrix_view<T, M, N> x, matrix_view<const std::int8_t> gain,
                              matrix_view<const std::int8_t> bias,
                              matrix_view<std::int8_t, OutM, OutN> out) {
  static_assert(detail::extents_agree(M, OutM) && detail::extents_agree(N, OutN),
                "layernorm: out must have the shape of x");
  detail::require_layernorm_operands(x, gain, bias, out);
  detail::run_kernel<detail::layernorm_op, Arch, N>(out, x, gain, bias);
}

/// The same without a bias.
template <class Arch = arch::preferred, class T, std::size_t M, std::size_t N, std::size_t OutM,
          std::size_t OutN>
EGG_PER_TARGET void layernorm(matrix_view<T, M, N> x, matrix_view<const std::int8_t> gain,
                              matrix_view<std::int8_t, OutM, OutN> out) {
  layernorm<Arch>(x, gain, {}, out);
}

}  // namespace egg
