// y = x wᵀ, exactly, for row-major matrices of int8 or uint8 with zero points.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "egg/core/gemm_task.hpp"
#include "egg/core/matrix_view.hpp"
#include "egg/core/operands.hpp"
#include "egg/core/overlap.hpp"
#include "egg/gemm/epilogues.hpp"
#include "egg/gemm/packed_matmul.hpp"
#include "egg/gemm/partition.hpp"
#include "egg/gemm/scalar_matmul.hpp"
#include "egg/ops/gemm_options.hpp"
#include "egg/ops/packed_weights.hpp"

namespace egg {
namespace detail::inline EGG_TARGET {

struct gemm_op {
  static constexpr const char* name = "gemm";

  template <class Arch, std::size_t N = dynamic, std::size_t K = dynamic>
  EGG_KERNEL static void run(const gemm_task& task) {
    if constexpr (is_scalar<Arch>) {
      reference::packed_matmul(task);
    } else {
      row_projections<Arch> projected;
      packed_matmul<weights_tag<Arch>, N, K>(
          task, [&](const patch& part) { finish_gemm_patch(task, part, projected); });
    }
  }

  static void self_test(auto& t) {
    for (const std::size_t outputs : {t.cols, std::size_t{3}}) {
      aligned_buffer<std::int8_t> packed(t.template call<packed_size_op>(outputs, t.cols));
      const auto layout = outputs == t.cols ? weight_layout::k_by_n : weight_layout::n_by_k;
      t.template call<pack_op>(pack_task{operand_of(t.input(t.cols)), outputs, t.cols, layout},
                               packed.data());
      const auto call = [&](const gemm_result& result, const perturbation* noise = nullptr,
                            const zero_points* zero = nullptr) {
        gemm_task task = whole_product(t.input(), packed.data(), outputs, result, noise);
        task.x.zero = zero;
        t.template call<gemm_op>(task);
      };
      call({.sums = {t.sums().data(), t.cols}});
      const zero_points zero(-3);
      const output_stage stage{.out = t.output().data(),
                               .stride = t.cols,
                               .type = output_type::uint8,
                               .x_scale = 0.003F,
                               .out_zero = 100,
                               .integer_bias = t.sums().data()};
      call({.stage = &stage}, nullptr, &zero);
      if (outputs != t.cols) continue;
      const perturbation noise{t.input(), t.input(), 1, 3, 4};
      const requantize rule{t.output(), 8};
      call({.rule = &rule}, &noise);
    }
  }
};

/// One patch, whose sums go straight to an int32 result of whole panels.
template <class Arch, std::size_t M, std::size_t N, std::size_t K, class Finish>
EGG_INLINE void small_gemm(const gemm_task& task, const Finish& finish) {
  alignas(64) std::int32_t buffer[M * round_up(N, Arch::lanes)];
  const gemm_result& result = task.result;
  const bool is_direct = N % Arch::lanes == 0 && result.rule == nullptr &&
                         result.stage == nullptr && result.take == nullptr;
  const strided<std::int32_t> sums =
      is_direct ? result.sums : strided<std::int32_t>{buffer, round_up(N, Arch::lanes)};
  small_matmul<weights_tag<Arch>, M, N, K>(task, sums);
  if (!is_direct) finish.template operator()<Arch>(patch{0, 0, M, N, sums});
}

/// Stands for a default `gemm_options`, so that no code for the others is compiled.
struct no_options {};

/// `finish.operator()<Arch>(patch)` does what `task.result` describes. Where the kernels are
/// compiled into the caller, it is inlined, and no other epilogue is compiled.
template <class Arch, std::size_t M, std::size_t N, std::size_t K, bool Perturbed, class Options,
          class Finish>
EGG_INLINE void run_gemm(const gemm_task& task, const Options& options, const Finish& finish) {
  constexpr bool inlines = !is_dispatched<Arch> && !is_scalar<Arch> && !Perturbed;
  if constexpr (inlines && is_small_product(M, N, K)) {
    small_gemm<Arch, M, N, K>(task, finish);
  } else {
    const auto run = [&](const gemm_task& own) {
      if constexpr (inlines) {
        packed_matmul<weights_tag<Arch>, N, K>(
            own, [&](const patch& part) { finish.template operator()<Arch>(part); });
      } else {
        run_kernel<gemm_op, Arch, N, K>(own);
      }
    };
    if (task.part.rows == 0 || task.part.cols == 0) return;
    if constexpr (std::same_as<Options, no_options>) {
      run(task);
    } else {
      share_product(task, options.threads, run);
    }
  }
}

template <class Out, class X>
EGG_INLINE void require_apart_from_operands(const Out& out, const X& x, const perturbation* noise) {
  require(!overlap(out, x), "gemm: the result overlaps x: give it memory of its own");
  require(noise == nullptr || !(overlap(out, noise->a) || overlap(out, noise->b)),
          "gemm: the result overlaps the noise: give it memory of its own");
}

/// x with its zero points, if sums with weights of that `reach` cannot overflow.
template <class T, std::size_t M, std::size_t K>
EGG_INLINE byte_operand checked_operand(const quantized<T, M, K>& x, int reach) {
  require_valid_rows("gemm: x", x, false);
  byte_operand operand = operand_of(x.values);
  int own_reach = 0;
  for (std::size_t row = 0; row < x.zero_point.size(); ++row) {
    const int zero = x.zero_point[row] + operand.flip;
    if (zero != 0) operand.zero = &x.zero_point;
    own_reach = max(own_reach, reach_of(zero));
  }
  require(x.values.cols() * static_cast<std::size_t>(own_reach * reach) <= INT32_MAX,
          "gemm: with these zero points, so many columns could overflow a 32-bit sum: "
          "split K into parts of at most 33025, and add up their results");
  return operand;
}

template <class Result>
inline constexpr bool is_quantized = false;
template <class T, std::size_t M, std::size_t N>
inline constexpr bool is_quantized<quantized<T, M, N>> = true;

/// The standard epilogue for a result `y` whose shape has been checked.
template <class Y, class Options>
EGG_INLINE output_stage stage_of(const Y& y, output_type type, const scales& x_scale,
                                 const weight_channels& channels, const Options& options) {
  output_stage stage{y.data(), y.stride(), type, x_scale, channels.scale};
  if (!channels.each_scale.empty()) stage.channel_scales = channels.each_scale.data();
  if constexpr (!std::same_as<Options, no_options>) {
    if (has_epilogue(options)) apply_options(stage, options, y.cols(), footprint_of(y));
  }
  return stage;
}

/// Checks a `requantize` or a callable, and calls `run(destination, finish)`.
template <std::size_t M, std::size_t N, class X, class Result, class Run>
EGG_INLINE void with_own_epilogue(const X& x, std::size_t outputs, const perturbation* noise,
                                  Result& result, const Run& run) {
  if constexpr (std::convertible_to<Result, requantize<>>) {
    if constexpr (requires { decltype(result.out)::static_rows; }) {
      using out = decltype(result.out);
      static_assert(extents_agree(out::static_rows, M) && extents_agree(out::static_cols, N),
                    "gemm: requantize's out must be M × N, for x of M × K and weights of N × K");
    }
    const requantize<>& rule = result;
    require_valid(rule, x.rows(), outputs);
    require_apart_from_operands(rule.out, x, noise);
    require(!overlap(rule.out, rule.bias),
            "gemm: the result overlaps the bias: give it memory of its own");
    run({.rule = &rule},
        [&]<class A>(const patch& part) EGG_INLINE_LAMBDA { requantize_patch<A>(part, rule); });
  } else {
    static_assert(std::invocable<Result&, const tile&>,
                  "gemm: the result must be an int32 or float view, a quantized, a requantize, "
                  "or a callable on a tile");
    auto hand_over = [&](const patch& part) EGG_INLINE_LAMBDA {
      result(tile{part.row, part.col, {part.sums.data, part.rows, part.cols, part.sums.stride}});
    };
    run(handing_patches_to(hand_over),
        [&]<class A>(const patch& part) EGG_INLINE_LAMBDA { hand_over(part); });
  }
}

/// `channels` are the weights' own, or others for as many outputs.
template <bool Perturbed, class T, std::size_t M, std::size_t Depth, std::size_t N, std::size_t K,
          class Arch, class Result, class Options>
EGG_INLINE void checked_gemm(const quantized<T, M, Depth>& input,
                             const packed_weights<N, K, Arch>& weights,
                             const weight_channels& channels, const perturbation* noise,
                             Result& result, const Options& options) {
  static_assert(extents_agree(Depth, K),
                "gemm: x and the weights must have the same number of columns");
  constexpr bool has_options = !std::same_as<Options, no_options>;
  const auto& x = input.values;
  const std::size_t outputs = weights.rows();
  require_shape("gemm: x", x, x.rows(), weights.cols());
  gemm_task task{checked_operand(input, channels.reach),
                 weights.cols(),
                 packed_access::values(weights),
                 outputs,
                 {0, 0, x.rows(), outputs, {}},
                 {},
                 noise,
                 channels.zeros.empty() ? nullptr : channels.zeros.data()};
  const auto run = [&](const gemm_result& destination, const auto& finish) EGG_INLINE_LAMBDA {
    task.result = destination;
    run_gemm<Arch, M, N, K, Perturbed>(task, options, finish);
  };
  const auto check = [&]<class Y>(const Y& y) EGG_INLINE_LAMBDA {
    static_assert(extents_agree(Y::static_rows, M) && extents_agree(Y::static_cols, N),
                  "gemm: y must be M × N, for x of M × K and weights of N × K");
    require_shape("gemm: y", y, x.rows(), outputs);
    require_apart_from_operands(y, x, noise);
  };
  const auto stage_for = [&](const auto& y, output_type type) EGG_INLINE_LAMBDA {
    return stage_of(y, type, input.scale, channels, options);
  };

  if constexpr (std::convertible_to<Result, matrix_view<std::int32_t>>) {
    check(result);
    const strided<std::int32_t> sums{result.data(), result.stride()};
    if constexpr (has_options) {
      const bool is_plain = !has_epilogue(options);
      const output_stage stage = stage_for(result, output_type::int32);
      run(is_plain ? gemm_result{.sums = sums} : gemm_result{.stage = &stage},
          [&]<class A>(const patch& part) EGG_INLINE_LAMBDA {
            is_plain ? copy_patch<A>(part, sums) : store_int32_outputs<A>(stage, part);
          });
    } else {
      run({.sums = sums},
          [&]<class A>(const patch& part) EGG_INLINE_LAMBDA { copy_patch<A>(part, sums); });
    }
  } else if constexpr (std::convertible_to<Result, matrix_view<float>>) {
    check(result);
    const output_stage stage = stage_for(result, output_type::float32);
    run({.stage = &stage},
        [&]<class A>(const patch& part) { store_float_outputs<A>(stage, part); });
  } else if constexpr (is_quantized<std::remove_const_t<Result>>) {
    using byte = std::remove_pointer_t<decltype(result.values.data())>;
    static_assert(!std::is_const_v<byte>, "gemm: the result cannot be a view of const values");
    check(result.values);
    require_valid_rows("gemm: y", result, true);
    output_stage stage =
        stage_for(result.values, std::is_signed_v<byte> ? output_type::int8 : output_type::uint8);
    stage.out_scale = result.scale;
    stage.out_zero = result.zero_point;
    run({.stage = &stage}, [&]<class A>(const patch& part) { store_byte_outputs<A>(stage, part); });
  } else {
    if constexpr (has_options) {
      require_option(
          !has_epilogue(options),
          "gemm: a requantize or a callable is its own epilogue, and takes only `threads`");
    }
    with_own_epilogue<M, N>(x, outputs, noise, result, run);
  }
}

template <class Weights>
concept weights_type = requires { typename Weights::architecture; };

template <class X, class Weights, class Result, class Options>
EGG_INLINE void any_gemm(const X& x, const Weights& weights, Result& result,
                         const Options& options) {
  if constexpr (requires { weights.noise(); }) {
    static_assert(std::convertible_to<X, const_rows>,
                  "gemm: perturbed weights take a view of int8");
    require(weights.noise().a.rows() == x.rows(),
            "gemm: the perturbation needs one row for each row of x");
    checked_gemm<true>(quantized{x}, weights.weights(), packed_access::channels(weights.weights()),
                       &weights.noise(), result, options);
  } else {
    checked_gemm<false>(quantized{x}, weights, packed_access::channels(weights), nullptr, result,
                        options);
  }
}

}  // namespace detail::inline EGG_TARGET

/// The product of x with `packed_weights` for N outputs, each less its zero points. x is M × K: a
/// `quantized`, or a view of int8 or uint8 with a scale of one and a zero point of zero. `result`
/// is M × N, may not overlap an input, and is one of:
///  - a `matrix_view<std::int32_t>`, which receives the exact sums;
///  - a `matrix_view<float>`, which receives their real values;
///  - a `quantized`, which receives those rounded to its own scale and zero point;
///  - a `requantize`;
///  - a callable, which is handed every sum once, a `const tile&` at a time.
///
/// With `perturbed` weights, row m of x is member m. Its sums gain
/// (multiplier · Σᵣ (x·bᵣ) · aᵣ) >> shift, which is exact up to ±2³⁰ and saturates there.
template <class X, detail::weights_type Weights, class Result>
EGG_INLINE void gemm(const X& x, const Weights& weights, Result&& result) {
  detail::any_gemm(x, weights, result, detail::no_options{});
}

template <class X, detail::weights_type Weights, class Result>
EGG_INLINE void gemm(const X& x, const Weights& weights, Result&& result,
                     const gemm_options& options) {
  detail::any_gemm(x, weights, result, options);
}

}  // namespace egg
