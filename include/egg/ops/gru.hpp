#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "egg/core/matrix_view.hpp"
#include "egg/core/operands.hpp"
#include "egg/core/overlap.hpp"
#include "egg/ops/elementwise.hpp"
#include "egg/ops/gemm.hpp"
#include "egg/ops/rules.hpp"
#include "egg/reference/gru.hpp"

namespace egg {
namespace detail::inline EGG_TARGET {

template <class Arch, std::size_t N>
void sum_gate(const byte_rows& out, const gru_rows& rows, std::size_t member) {
  map_row<Arch>(
      out.row(member), extent<N>(out.cols()), [](int p, int q, int b) { return clip8(p + q + b); },
      []<class A = Arch>(auto p, auto q, auto b) { return clip_lanes<A>(p + q + b); },
      rows.first.row(member), rows.second.row(member), shared_or_own_row(rows.bias, member));
}

/// Sets `forget` to the gate, and `first` to the gated state.
template <class Arch, std::size_t N = dynamic>
EGG_KERNEL void gru_gate_rows(const gru_rows& rows) {
  for (std::size_t m = 0; m < rows.state.rows(); ++m) {
    sum_gate<Arch, N>(rows.forget, rows, m);
    map_row<Arch>(
        rows.first.row(m), extent<N>(rows.state.cols()),
        [](auto f, auto h) { return reference::gated_state(f, h); },
        []<class A = Arch>(auto f, auto h) { return gated_lanes<A>(f, h); }, rows.forget.row(m),
        rows.state.row(m));
  }
}

/// Sets `first` to the candidate, and moves the state toward it.
template <class Arch, std::size_t N = dynamic>
EGG_KERNEL void gru_blend_rows(const gru_rows& rows) {
  for (std::size_t m = 0; m < rows.state.rows(); ++m) {
    sum_gate<Arch, N>(rows.first, rows, m);
    map_row<Arch>(
        rows.state.row(m), extent<N>(rows.state.cols()),
        [](auto f, auto c, auto h) { return reference::blended_state(f, c, h); },
        []<class A = Arch>(auto f, auto c, auto h) { return blended_lanes<A>(f, c, h); },
        rows.forget.row(m), rows.first.row(m), rows.state.row(m));
  }
}

template <class Arch, std::size_t N>
auto gru_kernels() {
  if constexpr (is_dispatched<Arch>) {
    return std::pair(Arch::kernels().gru_gate, Arch::kernels().gru_blend);
  } else {
    return std::pair(&gru_gate_rows<Arch, N>, &gru_blend_rows<Arch, N>);
  }
}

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
  const auto [gate, blend] = detail::gru_kernels<typename Weights::architecture, N>();

  const auto product = [&](auto in, const Weights& weights, matrix_view<std::int8_t> out) {
    gemm(in, weights, requantize{.out = out, .shift = cell.shift, .multiplier = cell.multiplier});
  };

  product(x, cell.forget_input, first);
  product(state, cell.forget_state, second);
  gate({state, forget, first, second, cell.forget_bias});
  product(first, cell.candidate_state, second);
  product(x, cell.candidate_input, first);
  blend({state, forget, first, second, cell.candidate_bias});
}

}  // namespace egg
