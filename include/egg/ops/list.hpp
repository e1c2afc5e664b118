// Every operation. The dispatch table, the executors, the self-test, `egg parity` and the
// benchmark's rows all come from this list.
#pragma once

#include <concepts>
#include <cstdint>
#include <variant>

#include "egg/core/type_list.hpp"
#include "egg/ops/activate.hpp"
#include "egg/ops/add.hpp"
#include "egg/ops/attention.hpp"
#include "egg/ops/cached_attention.hpp"
#include "egg/ops/cross_entropy.hpp"
#include "egg/ops/dot_product_attention.hpp"
#include "egg/ops/embed.hpp"
#include "egg/ops/float_activation.hpp"
#include "egg/ops/float_gemm.hpp"
#include "egg/ops/float_norm.hpp"
#include "egg/ops/float_rope.hpp"
#include "egg/ops/gemm.hpp"
#include "egg/ops/gradient.hpp"
#include "egg/ops/gru.hpp"
#include "egg/ops/layernorm.hpp"
#include "egg/ops/linear.hpp"
#include "egg/ops/low_rank.hpp"
#include "egg/ops/multiply.hpp"
#include "egg/ops/node_gradient.hpp"
#include "egg/ops/noise.hpp"
#include "egg/ops/perturb_output.hpp"
#include "egg/ops/perturb_vector.hpp"
#include "egg/ops/projection.hpp"
#include "egg/ops/quantize.hpp"
#include "egg/ops/rescale.hpp"
#include "egg/ops/reset.hpp"
#include "egg/ops/rivals.hpp"
#include "egg/ops/rope.hpp"
#include "egg/ops/scaled_gemm.hpp"
#include "egg/ops/softmax.hpp"
#include "egg/ops/steer.hpp"
#include "egg/ops/tokens.hpp"
#include "egg/ops/transpose.hpp"
#include "egg/ops/update.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Those that are descriptors, which models are made of.
using model_ops =
    type_list<linear_op, embed_op, layernorm_op, rescale_op, copy_op, add_op, add_three_op,
              multiply_op, gru_gate_op, gru_blend_op, reset_op, rope_op, attend_op, position_op,
              transform_op, cross_entropy_op, perturb_output_op, rivals_op>;

using all_ops =
    model_ops::as<type_list,
                  // The public kernels that no model calls by a descriptor.
                  packed_size_op, pack_op, gemm_op, activate_op, attention_op, row_losses_op,
                  // What executors and the optimiser call.
                  to_lanes_op, from_lanes_op<std::int8_t>, from_lanes_op<std::int16_t>, noise_op,
                  perturb_vector_op, project_op, weigh_projection_op, gradient_op,
                  projected_gradient_op, row_gradient_op, update_op, summarize_op,
                  // Node perturbation's.
                  rival_gains_op, logit_credit_op, node_credit_op, outer_gradient_op,
                  scattered_gradient_op, row_update_op,
                  // Real-valued parameters'.
                  row_dots_op, combine_rows_op, widen_noise_op, steer_op,
                  // A pretrained model's.
                  quantize_op, pack_scaled_op, scaled_gemm_op, pack_floats_op, float_gemm_op,
                  float_softmax_op, likeliest_op, append_kv_op, float_attention_op, perturb_rows_op,
                  // The standard layers.
                  float_norm_op, float_activation_op, float_rope_op, softmax_op, quantize_linear_op,
                  dequantize_linear_op, value_range_op, dot_product_attention_op>;

using operation = model_ops::as<std::variant>;

/// Calls `visit(operand)` for each of an operation's operands that is a `Kind`, and is present.
template <class Kind, class Operation, class Visit>
void for_each_operand(Operation& op, const Visit& visit) {
  const auto one = [&]<class Operand>(Operand& operand) {
    if constexpr (std::derived_from<Operand, Kind>) {
      if (operand) visit(operand);
    }
  };
  std::visit([&](auto& each) { each.operands(each, [&](auto&&... all) { (one(all), ...); }); }, op);
}

inline const char* name_of(const operation& op) {
  return std::visit([](const auto& each) { return each.name; }, op);
}

/// The buffer that it writes, or none.
inline buffer output_of(const operation& op) {
  return std::visit(
      [](const auto& each) -> buffer {
        if constexpr (requires { each.out; }) return each.out;
        return {};
      },
      op);
}

}  // namespace egg::detail::inline EGG_TARGET
