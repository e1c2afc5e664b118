#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/core/matrix_view.hpp"
#include "egg/core/operands.hpp"
#include "egg/kernels/elementwise.hpp"
#include "egg/kernels/gemm.hpp"
#include "egg/kernels/rules.hpp"
#include "egg/reference/gru.hpp"

namespace egg {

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
void gru_step(matrix_view<T, M, K> x, const gru_cell<Weights>& cell,
              matrix_view<std::int8_t, StateM, N> state, matrix_view<std::int8_t> workspace) {
  static_assert(detail::extents_agree(M, StateM), "gru_step: x and the state need the same rows");
  using architecture = typename Weights::architecture;
  const std::size_t members = x.rows();
  const std::size_t width = state.cols();
  detail::require_shape("gru_step: state", state, members, width);
  detail::require_shape("gru_step: workspace", workspace, members, 3 * width);
  detail::require_shared_or_own("gru_step: forget_bias", cell.forget_bias, members, width);
  detail::require_shared_or_own("gru_step: candidate_bias", cell.candidate_bias, members, width);
  const matrix_view<std::int8_t> forget = workspace.block(0, 0, members, width);
  const matrix_view<std::int8_t> first = workspace.block(0, width, members, width);
  const matrix_view<std::int8_t> second = workspace.block(0, 2 * width, members, width);
  const detail::extent<N> cols(width);

  const auto product = [&](auto in, const Weights& weights, matrix_view<std::int8_t> out) {
    gemm(in, weights, requantize{.out = out, .shift = cell.shift, .multiplier = cell.multiplier});
  };
  const auto add_products = [&](matrix_view<std::int8_t> out, const auto& bias, std::size_t m) {
    detail::map_row<architecture>(
        out.row(m), cols, [](int p, int q, int b) { return detail::clip8(p + q + b); },
        []<class Arch = architecture>(auto p, auto q, auto b) {
          return detail::clip_lanes<Arch>(p + q + b);
        },
        first.row(m), second.row(m), detail::shared_or_own_row(bias, m));
  };

  product(x, cell.forget_input, first);
  product(state, cell.forget_state, second);
  for (std::size_t m = 0; m < members; ++m) {
    add_products(forget, cell.forget_bias, m);
    detail::map_row<architecture>(
        first.row(m), cols, [](int f, int h) { return detail::reference::gated_state(f, h); },
        []<class Arch = architecture>(auto f, auto h) { return detail::gated_lanes<Arch>(f, h); },
        forget.row(m), state.row(m));
  }
  product(first, cell.candidate_state, second);
  product(x, cell.candidate_input, first);
  for (std::size_t m = 0; m < members; ++m) {
    add_products(first, cell.candidate_bias, m);
    detail::map_row<architecture>(
        state.row(m), cols,
        [](int f, int c, int h) { return detail::reference::blended_state(f, c, h); },
        []<class Arch = architecture>(auto f, auto c, auto h) {
          return detail::blended_lanes<Arch>(f, c, h);
        },
        forget.row(m), first.row(m), state.row(m));
  }
}

}  // namespace egg
