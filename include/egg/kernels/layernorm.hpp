#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/arch/native.hpp"
#include "egg/core/matrix_view.hpp"
#include "egg/core/operands.hpp"
#include "egg/core/row_kernels.hpp"
#include "egg/kernels/lanes.hpp"
#include "egg/kernels/rules.hpp"
#include "egg/reference/layernorm.hpp"

namespace egg {
namespace detail {

template <class Arch, std::size_t N>
void normalize_row(const std::int8_t* x, const std::int8_t* gain, extent<N> features,
                   std::int8_t* out) {
  const std::size_t size = features.size();
  i32<Arch> totals(0);
  for_each_stretch<Arch>(size, [&](std::size_t k, std::size_t count) EGG_INLINE_LAMBDA {
    totals += Arch::dot_pairs(xsimd::abs(load_first<Arch>(x + k, count)), splat<Arch>(1));
  });
  const i16<Arch> reciprocal =
      splat<Arch>(reciprocal_mean(static_cast<std::uint32_t>(sum_lanes(totals)), size));
  for_each_stretch<Arch>(size, [&](std::size_t k, std::size_t count) EGG_INLINE_LAMBDA {
    store_first<Arch>(out + k, count,
                      normalized_lanes<Arch>(load_first<Arch>(x + k, count),
                                             load_first<Arch>(gain + k, count), reciprocal));
  });
}

template <class Arch, std::size_t N = dynamic>
EGG_KERNEL void layernorm_rows(const const_rows& x, const const_rows& gain, const byte_rows& out) {
  for (std::size_t row = 0; row < x.rows(); ++row) {
    const std::int8_t* row_gain = shared_or_own_row(gain, row);
    if constexpr (is_scalar<Arch>) {
      reference::layernorm<std::int8_t>(x.row(row), row_gain, x.cols(), out.row(row));
    } else {
      normalize_row<Arch>(x.row(row), row_gain, extent<N>(x.cols()), out.row(row));
    }
  }
}

}  // namespace detail

/// The L1 norm of each row: out = clip((x · gain · r) >> 15), with r = ⌊2¹⁵ / mean|x|⌋, at most
/// 32,767. `gain` is one row, or one for each row of x. `out` may be x.
template <class Arch = arch::native, class T, std::size_t M, std::size_t N, std::size_t OutM,
          std::size_t OutN>
void layernorm(matrix_view<T, M, N> x, matrix_view<const std::int8_t> gain,
               matrix_view<std::int8_t, OutM, OutN> out) {
  static_assert(detail::extents_agree(M, OutM) && detail::extents_agree(N, OutN),
                "layernorm: out must have the shape of x");
  detail::require(x.cols() <= max_perturbed_depth,
                  "layernorm: a row may have 65535 values at most");
  detail::require_shape("layernorm: out", out, x.rows(), x.cols());
  detail::require_shared_or_own("layernorm: gain", gain, x.rows(), x.cols());
  if constexpr (detail::is_dispatched<Arch>) {
    Arch::kernels().layernorm(x, gain, out);
  } else {
    detail::layernorm_rows<Arch, N>(x, gain, out);
  }
}

}  // namespace egg
