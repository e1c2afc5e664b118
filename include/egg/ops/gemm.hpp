// y = x wᵀ, exactly, for row-major int8 matrices.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>

#include "egg/core/gemm_task.hpp"
#include "egg/core/matrix_view.hpp"
#include "egg/core/operands.hpp"
#include "egg/core/overlap.hpp"
#include "egg/gemm/packed_matmul.hpp"
#include "egg/ops/packed_weights.hpp"

namespace egg {
namespace detail::inline EGG_TARGET {

struct gemm_op {
  static constexpr const char* name = "gemm";

  template <class Arch, std::size_t N = dynamic, std::size_t K = dynamic>
  static void run(const gemm_task& task) {
    packed_matmul<Arch, N, K>(task);
  }

  static void self_test(auto& t) {
    aligned_buffer<std::int8_t> packed(t.template call<packed_size_op>(t.cols, t.cols));
    t.template call<pack_op>(t.input(t.cols), packed.data());
    t.template call<gemm_op>(
        gemm_task{t.input(), packed.data(), t.cols, nullptr, {.sums = {t.sums().data(), t.cols}}});
    const perturbation noise{t.input(), t.input(), 1, 3, 4};
    const requantize rule{t.output(), 8};
    t.template call<gemm_op>(gemm_task{t.input(), packed.data(), t.cols, &noise, {.rule = &rule}});
  }
};

template <class Out, class X>
void require_apart_from_operands(const Out& out, const X& x, const perturbation* noise) {
  require(!overlap(out, x), "gemm: the result overlaps x: give it memory of its own");
  require(noise == nullptr || !(overlap(out, noise->a) || overlap(out, noise->b)),
          "gemm: the result overlaps the noise: give it memory of its own");
}

template <class X, std::size_t N, std::size_t K, class Arch, class Result>
void checked_gemm(const X& x, const packed_weights<N, K, Arch>& weights, const perturbation* noise,
                  Result& result) {
  static_assert(extents_agree(X::static_cols, K),
                "gemm: x and the weights must have the same number of columns");
  require_shape("gemm: x", x, x.rows(), weights.cols());
  const auto run = [&](const gemm_result& destination) {
    const gemm_task task{x, packed_access::values(weights), weights.rows(), noise, destination};
    run_kernel<gemm_op, Arch, N, K>(task);
  };
  if constexpr (std::convertible_to<Result, matrix_view<std::int32_t>>) {
    static_assert(
        extents_agree(Result::static_rows, X::static_rows) && extents_agree(Result::static_cols, N),
        "gemm: y must be M × N, for x of M × K and weights of N × K");
    require_shape("gemm: y", result, x.rows(), weights.rows());
    require_apart_from_operands(result, x, noise);
    run({.sums = {result.data(), result.stride()}});
  } else if constexpr (std::convertible_to<Result, requantize<>>) {
    if constexpr (requires { decltype(result.out)::static_rows; }) {
      using out = decltype(result.out);
      static_assert(
          extents_agree(out::static_rows, X::static_rows) && extents_agree(out::static_cols, N),
          "gemm: requantize's out must be M × N, for x of M × K and weights of N × K");
    }
    const requantize<>& rule = result;
    require_valid(rule, x.rows(), weights.rows());
    require_apart_from_operands(rule.out, x, noise);
    require(!overlap(rule.out, rule.bias),
            "gemm: the result overlaps the bias: give it memory of its own");
    run({.rule = &rule});
  } else {
    static_assert(std::invocable<Result&, const tile&>,
                  "gemm: the result must be an int32 view, a requantize, or a callable on a tile");
    auto hand_over = [&](const patch& part) {
      result(tile{part.row, part.col, {part.sums.data, part.rows, part.cols, part.sums.stride}});
    };
    run(handing_patches_to(hand_over));
  }
}

}  // namespace detail::inline EGG_TARGET

/// x wᵀ, for x of M × K and weights of N × K. `result` is one of:
///  - an M × N `matrix_view<std::int32_t>`, which receives the exact sums;
///  - a `requantize`;
///  - a callable, which is handed every sum once, a `const tile&` at a time.
/// A result that overlaps an input is refused.
template <class T, std::size_t M, std::size_t Depth, std::size_t N, std::size_t K, class Arch,
          class Result>
EGG_PER_TARGET void gemm(matrix_view<T, M, Depth> x, const packed_weights<N, K, Arch>& weights,
                         Result&& result) {
  detail::checked_gemm(x, weights, nullptr, result);
}

/// The same with row m of x as member m: its sums gain
/// (multiplier · Σᵣ (x·bᵣ) · aᵣ) >> shift, which is exact up to ±2³⁰ and saturates there.
template <class T, std::size_t M, std::size_t Depth, class Packed, class Result>
EGG_PER_TARGET void gemm(matrix_view<T, M, Depth> x, const perturbed<Packed>& weights,
                         Result&& result) {
  detail::require(weights.noise().a.rows() == x.rows(),
                  "gemm: the perturbation needs one row for each row of x");
  detail::checked_gemm(x, weights.weights(), &weights.noise(), result);
}

}  // namespace egg
