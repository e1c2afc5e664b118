#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/arch/native.hpp"
#include "egg/core/matrix_view.hpp"
#include "egg/core/operands.hpp"
#include "egg/kernels/lanes.hpp"
#include "egg/kernels/rules.hpp"
#include "egg/reference/layernorm.hpp"

namespace egg {
namespace detail {

template <class Arch, std::size_t N>
void normalize_row(const std::int8_t* x, const std::int8_t* gain, extent<N> features,
                   std::int8_t* out) {
  const std::size_t size = features.size();
  const wide<Arch> totals =
      widening_sum<Arch, magnitude_run>(divide_up(size, Arch::lanes), [&](std::size_t i) {
        return xsimd::abs(load_first<Arch>(x + i * Arch::lanes, size - i * Arch::lanes));
      });
  const i16<Arch> reciprocal =
      splat<Arch>(reciprocal_mean(static_cast<std::uint32_t>(sum_of<Arch>(totals)), size));
  for (std::size_t k = 0; k < size; k += Arch::lanes) {
    store_first<Arch>(out + k, size - k,
                      normalized_lanes<Arch>(load_first<Arch>(x + k, size - k),
                                             load_first<Arch>(gain + k, size - k), reciprocal));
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
  for (std::size_t row = 0; row < x.rows(); ++row) {
    const std::int8_t* row_gain = detail::shared_or_own_row(gain, row);
    if constexpr (detail::is_scalar<Arch>) {
      detail::reference::layernorm<std::int8_t>(x.row(row), row_gain, x.cols(), out.row(row));
    } else {
      detail::normalize_row<Arch>(x.row(row), row_gain, detail::extent<N>(x.cols()), out.row(row));
    }
  }
}

}  // namespace egg
