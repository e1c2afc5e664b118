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
  const matrix_view<std::int8_t> forget = workspace.block(0, 0, members, width);
  const matrix_view<std::int8_t> first = workspace.block(0, width, members, width);
  const matrix_view<std::int8_t> second = workspace.block(0, 2 * width, members, width);
  using architecture = typename Weights::architecture;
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

}  // namespace egg
