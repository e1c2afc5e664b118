// y = x wᵀ, exactly, for row-major int8 matrices.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/core/matrix_view.hpp"
#include "egg/core/operands.hpp"
#include "egg/kernels/gemm_epilogues.hpp"
#include "egg/kernels/packed_weights.hpp"
#include "egg/kernels/rules.hpp"
#include "egg/kernels/tiling.hpp"
#include "egg/reference/gemm.hpp"

namespace egg {
namespace detail {

/// Members whose projections are held on the stack at once.
inline constexpr std::size_t projected_members = 64;

template <class Arch, std::size_t K>
std::int32_t dot(const std::int8_t* x, const std::int8_t* b, extent<K> depth) {
  wide<Arch> sums = Arch::zero();
  for (std::size_t k = 0; k < depth.size(); k += Arch::lanes) {
    const std::size_t count = depth.size() - k;
    sums = sums + Arch::widen(load_first<Arch>(x + k, count) * load_first<Arch>(b + k, count));
  }
  return sum_of<Arch>(sums);
}

/// Sets projections[m · rank + r] to x·bᵣ for `count` members from `first`, and says how the terms
/// follow from them.
template <class Arch, std::size_t K>
low_rank_rule project_rows(matrix_view<const std::int8_t> x, const perturbation& noise,
                           std::size_t first, std::size_t count, std::int32_t* projections) {
  std::int32_t largest = 0;
  for (std::size_t i = 0; i < count * noise.rank; ++i) {
    const std::size_t member = first + i / noise.rank;
    projections[i] = dot<Arch>(x.row(member), noise.b.row(member) + i % noise.rank * x.cols(),
                               extent<K>(x.cols()));
    largest = larger(largest, magnitude(projections[i]));
  }
  const auto rule = low_rank_rule::choose(noise.rank, noise.multiplier, noise.shift, largest);
  for (std::size_t i = 0; rule.narrow && i < count * noise.rank; ++i) {
    projections[i] *= noise.multiplier;
  }
  return rule;
}

/// Rows [first, first + count) of the product, from sums that `start` sets.
template <std::size_t N, std::size_t K, class Arch, class Start, class Epilogue>
void gemm_rows(matrix_view<const std::int8_t> x, const packed_weights<N, K, Arch>& weights,
               std::size_t first, std::size_t count, Start start, const Epilogue& epilogue) {
  const std::size_t panels = divide_up(weights.rows(), Arch::lanes);
  const auto finish_from = [&](std::size_t skipped) {
    return [epilogue, skipped]<std::size_t Rows>(std::size_t row, std::size_t panel,
                                                 wide<Arch>(&sums)[Rows]) EGG_INLINE_LAMBDA {
      epilogue.template take<Arch>(skipped + row, panel * Arch::lanes, sums);
    };
  };
  const auto widening = [&](std::size_t skipped, std::size_t size) {
    multiply<Arch, staging_bytes>(
        {x.row(first + skipped), x.stride()}, size, extent<K>(weights.cols()),
        packed_access::values(weights), panels,
        [start, skipped]<std::size_t Rows>(std::size_t row, std::size_t panel,
                                           wide<Arch>(&sums)[Rows])
            EGG_INLINE_LAMBDA { start(skipped + row, panel, sums); },
        finish_from(first + skipped));
  };
  if constexpr (has_bounded_atom<Arch>) {
    const bounded_panels<Arch>& bytes = packed_access::bounded(weights);
    if (!bytes.empty()) {
      multiply_bounded_rows<Arch>({x.row(first), x.stride()}, count, weights.cols(), bytes, panels,
                                  start, finish_from(first), widening);
      return;
    }
  }
  widening(0, count);
}

template <std::size_t N, std::size_t K, class Arch, class Epilogue>
void perturbed_gemm_rows(matrix_view<const std::int8_t> x,
                         const packed_weights<N, K, Arch>& weights, const perturbation& noise,
                         const Epilogue& epilogue) {
  std::int32_t storage[projected_members * max_rank];
  const std::int32_t* projections = storage;
  const extent<N> outputs(weights.rows());
  for (std::size_t first = 0; first < x.rows(); first += projected_members) {
    const std::size_t count = smaller(projected_members, x.rows() - first);
    const low_rank_rule rule = project_rows<Arch, K>(x, noise, first, count, storage);
    const strided<const std::int8_t> a{noise.a.row(first), noise.a.stride()};
    const auto start = [=]<std::size_t Rows>(std::size_t row, std::size_t panel,
                                             wide<Arch>(&sums)[Rows]) EGG_INLINE_LAMBDA {
      const std::size_t col = panel * Arch::lanes;
      for_each_row<Rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
        sums[i] = low_rank_terms<Arch>(
            rule,
            [&](std::size_t r) EGG_INLINE_LAMBDA {
              const i32<Arch> projection(projections[(row + i) * rule.rank + r]);
              return wide<Arch>{projection, projection};
            },
            [&](std::size_t r) EGG_INLINE_LAMBDA {
              return Arch::widen(load_first<Arch>(a.row(row + i) + r * outputs.size() + col,
                                                  outputs.size() - col));
            });
      });
    };
    gemm_rows(x, weights, first, count, start, epilogue);
  }
}

template <class X, class Packed, class Result>
auto checked_epilogue(const X& x, const Packed& weights, Result& result) {
  static_assert(extents_agree(X::static_cols, Packed::static_cols),
                "gemm: x and the weights must have the same number of columns");
  require_shape("gemm: x", x, x.rows(), weights.cols());
  return make_epilogue<X::static_rows, Packed::static_rows>(result, x.rows(), weights.rows());
}

template <class Packed, class Epilogue>
void reference_gemm(matrix_view<const std::int8_t> x, const Packed& weights,
                    const perturbation* noise, const Epilogue& epilogue) {
  reference::gemm(x, {packed_access::values(weights), weights.rows(), weights.cols()}, noise,
                  [&](std::size_t row, std::size_t col, const std::int32_t* sums,
                      std::size_t count) { epilogue.take(row, col, sums, count); });
}

}  // namespace detail

/// x wᵀ, for x of M × K and weights of N × K. `result` is one of:
///  - an M × N `matrix_view<std::int32_t>`, which receives the exact sums;
///  - a `requantize`;
///  - a callable, which is handed every sum once, a `const tile&` at a time.
/// The result must not overlap x.
template <class T, std::size_t M, std::size_t Depth, std::size_t N, std::size_t K, class Arch,
          class Result>
void gemm(matrix_view<T, M, Depth> x, const packed_weights<N, K, Arch>& weights, Result&& result) {
  const auto epilogue = detail::checked_epilogue(x, weights, result);
  if constexpr (detail::is_scalar<Arch>) {
    detail::reference_gemm(x, weights, nullptr, epilogue);
  } else {
    detail::gemm_rows(x, weights, 0, x.rows(), detail::zero_start<Arch>{}, epilogue);
  }
}

/// The same with row m of x as member m: its sums gain
/// (multiplier · Σᵣ (x·bᵣ) · aᵣ) >> shift, which is exact up to ±2³⁰ and saturates there.
template <class T, std::size_t M, std::size_t Depth, class Packed, class Result>
void gemm(matrix_view<T, M, Depth> x, const perturbed<Packed>& weights, Result&& result) {
  const auto epilogue = detail::checked_epilogue(x, weights.weights(), result);
  detail::require(weights.noise().a.rows() == x.rows(),
                  "gemm: the perturbation needs one row for each row of x");
  if constexpr (detail::is_scalar<typename Packed::architecture>) {
    detail::reference_gemm(x, weights.weights(), &weights.noise(), epilogue);
  } else {
    detail::perturbed_gemm_rows(x, weights.weights(), weights.noise(), epilogue);
  }
}

}  // namespace egg
