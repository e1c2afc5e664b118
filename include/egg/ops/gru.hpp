// The single-gate GRU between its matmuls, and a whole step of it. The gate is (f + 127) / 256.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/ops/add.hpp"
#include "egg/ops/gemm.hpp"
#include "egg/ops/linear.hpp"
#include "egg/reference/gru.hpp"

namespace egg {
namespace detail::inline EGG_TARGET {

/// (f, h): the part of the state that the candidate sees.
struct gru_gate_rule {
  static constexpr const char* name = "gru-gate";
  static constexpr std::size_t inputs = 2;

  static std::int8_t scalar(int f, int h) { return reference::gated_state(f, h); }

  /// The product is within 254 · 128, and its shift within ±127.
  template <class Arch>
  EGG_INLINE static i16<Arch> lanes(i16<Arch> f, i16<Arch> h) {
    return ((f + splat<Arch>(int8_limit)) * h) >> 8;
  }
};

/// (f, c, h): the state, moved toward the candidate.
struct gru_blend_rule {
  static constexpr const char* name = "gru-blend";
  static constexpr std::size_t inputs = 3;

  static std::int8_t scalar(int f, int c, int h) { return reference::blended_state(f, c, h); }

  /// Scaling the factors by 2⁷ and 2 turns the shift by 8 into one by 16.
  template <class Arch>
  EGG_INLINE static i16<Arch> lanes(i16<Arch> f, i16<Arch> c, i16<Arch> h) {
    const i16<Arch> change = c - h;
    const i16<Arch> gate = (f + splat<Arch>(int8_limit)) << 7;
    return clip_lanes<Arch>(h + Arch::multiply_high(gate, change + change));
  }
};

using gru_gate_op = elementwise_op<gru_gate_rule>;
using gru_blend_op = elementwise_op<gru_blend_rule>;

template <class Weights>
bool overlaps_noise(const byte_rows& written, const Weights& weights) {
  if constexpr (requires { weights.noise(); }) {
    return overlap(written, weights.noise().a) || overlap(written, weights.noise().b);
  } else {
    return false;
  }
}

/// The state is written last, when only its own bias is still to be read.
template <class X, class Cell>
void require_gru_apart(const X& x, const Cell& cell, const byte_rows& state,
                       const byte_rows& workspace) {
  require(!(overlap(workspace, x) || overlap(workspace, state) ||
            overlap(workspace, cell.forget_bias) || overlap(workspace, cell.candidate_bias) ||
            overlaps_noise(workspace, cell.forget_input) ||
            overlaps_noise(workspace, cell.forget_state) ||
            overlaps_noise(workspace, cell.candidate_input) ||
            overlaps_noise(workspace, cell.candidate_state)),
          "gru_step: the workspace overlaps another operand: give it memory of its own");
  require(is_same_or_apart(state, cell.candidate_bias),
          "gru_step: the state overlaps candidate_bias: give it memory of its own");
}

/// The width of a cell whose step on M rows is one fused kernel; zero for any other cell.
template <class Weights, std::size_t M>
inline constexpr std::size_t fused_gru_width = 0;
template <std::size_t N, class Arch, std::size_t M>
  requires(is_small_product(M, N, N) && !is_dispatched<Arch> && !is_scalar<Arch>)
inline constexpr std::size_t fused_gru_width<packed_weights<N, N, Arch>, M> = N;

/// One copy serves a cell's four products.
template <class Arch, std::size_t M, std::size_t N>
EGG_KERNEL void gru_sums(const strided<const std::int8_t> rows,
                         const packed_weights<N, N, Arch>& weights,
                         std::int32_t (&sums)[M][round_up(N, Arch::lanes)]) {
  const weight_channels& channels = packed_access::channels(weights);
  small_matmul<weights_tag<Arch>, M, N, N>(
      {.x = {rows},
       .depth = N,
       .packed = packed_access::values(weights),
       .outputs = N,
       .part = {},
       .weight_zeros = channels.zeros.empty() ? nullptr : channels.zeros.data()},
      {sums[0], round_up(N, Arch::lanes)});
}

/// Each pair of products is rescaled, added and gated in one pass, with nothing stored in between.
template <class Arch, std::size_t M, std::size_t N, class Cell>
EGG_KERNEL void fused_gru_step(const strided<const std::int8_t> x, const Cell& cell,
                               const strided<std::int8_t> state) {
  constexpr std::size_t padded = round_up(N, Arch::lanes);
  alignas(64) std::int32_t of_input[M][padded];
  alignas(64) std::int32_t of_state[M][padded];
  alignas(64) std::int16_t forget[M][padded];
  alignas(64) std::int8_t gated[M][padded];
  const rescaler<Arch> rescale({cell.shift, cell.multiplier});
  const auto for_each_sum = [&](const const_rows& bias, auto visit) EGG_INLINE_LAMBDA {
    for (std::size_t row = 0; row < M; ++row) {
      const std::int8_t* const own_bias = shared_or_own_row(bias, row);
      for_each_vector<Arch>(N, [&](std::size_t n, std::size_t count) EGG_INLINE_LAMBDA {
        const wide<Arch> sums[2] = {load<Arch>(of_input[row] + n), load<Arch>(of_state[row] + n)};
        i16<Arch> terms[2];
        rescale(sums, terms);
        visit(row, n, count, load_first<Arch>(state.row(row) + n, count),
              sum_rule<3>::lanes<Arch>(clip_lanes<Arch>(Arch::in_lane_order(terms[0])),
                                       clip_lanes<Arch>(Arch::in_lane_order(terms[1])),
                                       load_first<Arch>(own_bias + n, count)));
      });
    }
  };

  gru_sums<Arch, M, N>(x, cell.forget_input, of_input);
  gru_sums<Arch, M, N>(state, cell.forget_state, of_state);
  for_each_sum(cell.forget_bias, [&](std::size_t row, std::size_t n, std::size_t /*count*/,
                                     i16<Arch> h, i16<Arch> f) EGG_INLINE_LAMBDA {
    store<Arch>(forget[row] + n, f);
    store<Arch>(gated[row] + n, gru_gate_rule::lanes<Arch>(f, h));
  });
  gru_sums<Arch, M, N>(x, cell.candidate_input, of_input);
  gru_sums<Arch, M, N>({gated[0], padded}, cell.candidate_state, of_state);
  for_each_sum(cell.candidate_bias, [&](std::size_t row, std::size_t n, std::size_t count,
                                        i16<Arch> h, i16<Arch> c) EGG_INLINE_LAMBDA {
    store_first<Arch>(state.row(row) + n, count,
                      gru_blend_rule::lanes<Arch>(load<Arch>(forget[row] + n), c, h));
  });
}

}  // namespace detail::inline EGG_TARGET

/// The parameters of a single-gate GRU. `Weights` is a `packed_weights`, or a `perturbed` of one.
template <class Weights>
struct gru_cell {
  Weights forget_input;     ///< Wf
  Weights forget_state;     ///< Uf
  Weights candidate_input;  ///< Wh
  Weights candidate_state;  ///< Uh
  /// bf and bh: one row, or one for each member.
  matrix_view<const std::int8_t> forget_bias;
  matrix_view<const std::int8_t> candidate_bias;
  /// How each of the four products is scaled, as in `requantize`.
  int shift = 8;
  std::int32_t multiplier = 32'768;
};

/// Moves each member's `state` h on by its input x. Every product and sum is clipped to ±127:
///
///   f = Wf·x + Uf·h + bf
///   c = Wh·x + Uh·((f + 127)·h >> 8) + bh
///   h += (f + 127)·(c − h) >> 8
///
/// `workspace` has a row for each member, three times as wide as the state.
template <class T, std::size_t M, std::size_t K, class Weights, std::size_t StateM, std::size_t N>
EGG_PER_TARGET void gru_step(matrix_view<T, M, K> x, const gru_cell<Weights>& cell,
                             matrix_view<std::int8_t, StateM, N> state,
                             matrix_view<std::int8_t> workspace) {
  static_assert(detail::extents_agree(M, StateM), "gru_step: x and the state need the same rows");
  const std::size_t members = x.rows();
  const std::size_t width = state.cols();
  detail::require_shape("gru_step: state", state, members, width);
  detail::require_shape("gru_step: workspace", workspace, members, 3 * width);
  detail::require_shared_or_own("gru_step: forget_bias", cell.forget_bias, members, width);
  detail::require_shared_or_own("gru_step: candidate_bias", cell.candidate_bias, members, width);
  detail::require_gru_apart(x, cell, state, workspace);
  using architecture = typename Weights::architecture;
  constexpr std::size_t rows = M == dynamic ? StateM : M;
  if constexpr (constexpr std::size_t size = detail::fused_gru_width<Weights, rows>; size != 0) {
    static_assert(detail::extents_agree(K, size) && detail::extents_agree(N, size),
                  "gru_step: x and the state must be as wide as the weights");
    detail::require_shape("gru_step: x", x, rows, size);
    detail::require_valid(requantize<>{state, cell.shift, {}, activation::clip, cell.multiplier},
                          rows, size);
    const detail::const_rows input = x;
    detail::fused_gru_step<architecture, rows, size>({input.data(), input.stride()}, cell,
                                                     {state.data(), state.stride()});
  } else {
    const matrix_view<std::int8_t> forget = workspace.block(0, 0, members, width);
    const matrix_view<std::int8_t> first = workspace.block(0, width, members, width);
    const matrix_view<std::int8_t> second = workspace.block(0, 2 * width, members, width);
    const auto matmul = [&](auto in, const Weights& weights, matrix_view<std::int8_t> out) {
      gemm(in, weights, requantize{.out = out, .shift = cell.shift, .multiplier = cell.multiplier});
    };

    matmul(x, cell.forget_input, first);
    matmul(state, cell.forget_state, second);
    detail::run_kernel<detail::add_three_op, architecture, N>(forget, first, second,
                                                              cell.forget_bias);
    detail::run_kernel<detail::gru_gate_op, architecture, N>(first, forget, state);
    matmul(first, cell.candidate_state, second);
    matmul(x, cell.candidate_input, first);
    detail::run_kernel<detail::add_three_op, architecture, N>(first, first, second,
                                                              cell.candidate_bias);
    detail::run_kernel<detail::gru_blend_op, architecture, N>(state, forget, first, state);
  }
}

}  // namespace egg
