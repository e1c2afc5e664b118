// The sequences of operations that a GPU has one kernel for.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>
#include <span>
#include <tuple>
#include <utility>
#include <variant>
#include <vector>

#include "egg/runtime/executor.hpp"

namespace egg::detail::gpu {

/// The first operations, if they are of these types, and otherwise all null.
template <class... Ops>
std::tuple<const Ops*...> leading(std::span<const operation> ops) {
  if (ops.size() < sizeof...(Ops)) return {};
  return [&]<std::size_t... Index>(
             std::index_sequence<Index...> /*all*/) -> std::tuple<const Ops*...> {
    if (!(std::holds_alternative<Ops>(ops[Index]) && ...)) return {};
    return {&std::get<Ops>(ops[Index])...};
  }(std::index_sequence_for<Ops...>{});
}

/// The fused kernels' linear layers all divide by `unit_variance`.
inline bool multiplies(const linear_op& op, const activations& in, const activations& addend = {}) {
  return op.in == in && op.addend == addend && op.weights.first == 0 &&
         op.divisor == unit_variance(in.features);
}

/// x + a row of each of some tables, where x may be a look-up itself.
struct table_sum {
  activations start{};  ///< none if it is
  /// Each look-up, and the sum after it, which such a first one lacks.
  std::vector<std::pair<const embed_op*, activations>> terms{};
  std::size_t operations = 0;
};

inline std::optional<table_sum> leading_table_sum(std::span<const operation> ops) {
  table_sum sum;
  activations so_far;
  if (const auto [first, second] = leading<embed_op, embed_op>(ops); first != nullptr) {
    sum = {{}, {{first, {}}}, 1};
    so_far = first->out;
  }
  for (;; sum.operations += 2) {
    const auto [row, add] = leading<embed_op, add_op>(ops.subspan(sum.operations));
    if (row == nullptr || add->in[1] != row->out || add->in[0] == row->out) break;
    if (!so_far) so_far = sum.start = add->in[0];
    if (add->in[0] != so_far) break;
    sum.terms.emplace_back(row, so_far = add->out);
  }
  if (sum.operations < 2) return std::nullopt;
  return sum;
}

/// x += GRU(norm(x)).
struct gru_stage {
  activations x;
  activations state;
  token_rows resets;  ///< or none
  vector_part gain;
  std::array<const linear_op*, 4> layers;  ///< Wf, Uf, Wh, Uh
};

inline std::optional<gru_stage> as_gru(std::span<const operation> ops) {
  const auto [norm, w_f, w_h] = leading<layernorm_op, linear_op, linear_op>(ops);
  if (norm == nullptr || ops.size() < 8 || ops.size() > 9) return std::nullopt;
  const auto [u_f, gate, u_h, blend, add] =
      leading<linear_op, gru_gate_op, linear_op, gru_blend_op, add_op>(ops.last(5));
  if (u_f == nullptr) return std::nullopt;
  const activations x = norm->in;
  const activations h = blend->out;
  const activations f = u_f->out;
  const activations c = u_h->out;
  const auto* reset = std::get_if<reset_op>(&ops[3]);
  const std::array<const linear_op*, 4> layers = {w_f, u_f, w_h, u_h};
  const bool is_gru =
      (ops.size() == 8 || (reset != nullptr && reset->out == h)) && !norm->bias && !w_f->bias &&
      !w_h->bias && u_f->bias && u_h->bias &&
      std::ranges::all_of(
          layers, [](const linear_op* each) { return each->function == activation::clip; }) &&
      multiplies(*w_f, norm->out) && multiplies(*w_h, norm->out) && multiplies(*u_f, h, w_f->out) &&
      multiplies(*u_h, gate->out, w_h->out) && w_f->out == f && w_h->out == c && f != c &&
      *gate == gru_gate_op{gate->out, {f, h}} && *blend == gru_blend_op{h, {f, c, h}} &&
      *add == add_op{x, {x, h}};
  if (!is_gru) return std::nullopt;
  return gru_stage{x, h, reset != nullptr ? reset->tokens : token_rows{}, norm->gain, layers};
}

/// x += down · function(up · norm(x)).
struct mlp_stage {
  const layernorm_op* norm;
  const linear_op* up;
  const linear_op* down;
};

inline std::optional<mlp_stage> as_mlp(std::span<const operation> ops) {
  const auto [norm, up, down] = leading<layernorm_op, linear_op, linear_op>(ops);
  if (norm == nullptr || ops.size() != 3 || norm->bias || up->bias || down->bias ||
      !multiplies(*up, norm->out) || !multiplies(*down, up->out, norm->in) ||
      down->out != norm->in || down->function != activation::clip) {
    return std::nullopt;
  }
  return mlp_stage{norm, up, down};
}

/// The cross-entropy of logits = matrix · norm(x) + bias.
struct head_stage {
  const layernorm_op* norm;
  const linear_op* logits;
  const cross_entropy_op* loss;
};

inline std::optional<head_stage> as_head(std::span<const operation> ops) {
  const auto [norm, logits, loss] = leading<layernorm_op, linear_op, cross_entropy_op>(ops);
  if (norm == nullptr || ops.size() != 3 || norm->bias || !multiplies(*logits, norm->out) ||
      logits->function != activation::clip) {
    return std::nullopt;
  }
  return head_stage{norm, logits, loss};
}

}  // namespace egg::detail::gpu
