// Row kernels that scale a row by its mean magnitude, or by its largest.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/arch/lanes.hpp"
#include "egg/arch/native.hpp"
#include "egg/core/matrix_view.hpp"
#include "egg/core/operands.hpp"
#include "egg/core/overlap.hpp"
#include "egg/core/row_kernels.hpp"
#include "egg/ops/rules.hpp"
#include "egg/reference/layernorm.hpp"

namespace egg {
namespace detail::inline EGG_TARGET {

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

template <class Arch, std::size_t N = dynamic>
EGG_KERNEL void layernorm_rows(const const_rows& x, const const_rows& gain, const const_rows& bias,
                               const byte_rows& out) {
  for (std::size_t row = 0; row < x.rows(); ++row) {
    const std::int8_t* row_gain = shared_or_own_row(gain, row);
    const std::int8_t* row_bias = bias.rows() == 0 ? nullptr : shared_or_own_row(bias, row);
    if constexpr (is_scalar<Arch>) {
      reference::layernorm<std::int8_t>(x.row(row), row_gain, row_bias, x.cols(), out.row(row));
    } else {
      normalize_row<Arch>(x.row(row), row_gain, row_bias, extent<N>(x.cols()), out.row(row));
    }
  }
}

template <class Arch, std::size_t N = dynamic>
EGG_KERNEL void rescale_rows(const matrix_view<const std::int16_t>& x, int peak,
                             const byte_rows& out) {
  const std::size_t size = extent<N>(x.cols()).size();
  for (std::size_t row = 0; row < x.rows(); ++row) {
    const std::int16_t* from = x.row(row);
    std::int8_t* to = out.row(row);
    if constexpr (is_scalar<Arch>) {
      reference::rescale_to_peak(from, size, peak, to);
    } else {
      u16<Arch> largest(std::uint16_t{0});
      for (std::size_t k = 0; k < size; k += Arch::lanes) {
        largest = xsimd::max(largest, magnitude_lanes<Arch>(load_first<Arch>(from + k, size - k)));
      }
      const i32<Arch> factor(peak_factor(largest_lane(largest), peak));
      for (std::size_t k = 0; k < size; k += Arch::lanes) {
        store_first<Arch>(
            to + k, size - k,
            from_q23_lanes<Arch>(Arch::widen(load_first<Arch>(from + k, size - k)) * factor));
      }
    }
  }
}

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

inline void require_rescale_operands(const matrix_view<const std::int16_t>& x, const byte_rows& out,
                                     int peak) {
  require(peak >= 1 && peak <= int8_limit, "rescale: the peak must be 1 to 127");
  require_shape("rescale: out", out, x.rows(), x.cols());
  // From one start, the bytes that are written never pass the values that are still to be read.
  const bool narrows_in_place = footprint_of(out).start == footprint_of(x).start &&
                                footprint_of(out).stride <= footprint_of(x).stride;
  require(narrows_in_place || !overlap(out, x),
          "rescale: out overlaps x: give it memory of its own");
}

}  // namespace detail::inline EGG_TARGET

/// The L1 norm of each row: out = clip(clip((x · gain · r) >> 15) + bias), with
/// r = ⌊2¹⁵ / mean|x|⌋, at most 32,767. `gain` and `bias` are one row, or one for each row of x; a
/// bias with no rows is zero. `out` may be x.
template <class Arch = arch::native, class T, std::size_t M, std::size_t N, std::size_t OutM,
          std::size_t OutN>
EGG_PER_TARGET void layernorm(matrix_view<T, M, N> x, matrix_view<const std::int8_t> gain,
                              matrix_view<const std::int8_t> bias,
                              matrix_view<std::int8_t, OutM, OutN> out) {
  static_assert(detail::extents_agree(M, OutM) && detail::extents_agree(N, OutN),
                "layernorm: out must have the shape of x");
  detail::require_layernorm_operands(x, gain, bias, out);
  if constexpr (detail::is_dispatched<Arch>) {
    Arch::kernels().layernorm(x, gain, bias, out);
  } else {
    detail::layernorm_rows<Arch, N>(x, gain, bias, out);
  }
}

/// The same without a bias.
template <class Arch = arch::native, class T, std::size_t M, std::size_t N, std::size_t OutM,
          std::size_t OutN>
EGG_PER_TARGET void layernorm(matrix_view<T, M, N> x, matrix_view<const std::int8_t> gain,
                              matrix_view<std::int8_t, OutM, OutN> out) {
  layernorm<Arch>(x, gain, {}, out);
}

/// Brings each row of int16 values into int8 without clipping: out = round(x · peak / max|x|). The
/// quotient is floored to 23 fractional bits, and a row of zeros stays zero.
template <class Arch = arch::native, class T, std::size_t M, std::size_t N>
EGG_PER_TARGET void rescale(matrix_view<T, M, N> x, matrix_view<std::int8_t> out, int peak = 127) {
  detail::require_rescale_operands(x, out, peak);
  if constexpr (detail::is_dispatched<Arch>) {
    Arch::kernels().rescale(x, peak, out);
  } else {
    detail::rescale_rows<Arch, N>(x, peak, out);
  }
}

}  // namespace egg
