#pragma once

#include "egg/core/row_kernels.hpp"
#include "egg/gemm/packed_matmul.hpp"
#include "egg/gemm/scaled_matmul.hpp"
#include "egg/ops/attention.hpp"
#include "egg/ops/cross_entropy.hpp"
#include "egg/ops/elementwise.hpp"
#include "egg/ops/gru.hpp"
#include "egg/ops/layernorm.hpp"

namespace egg::detail::inline EGG_TARGET {

template <class Arch>
inline constexpr row_kernels row_table = {
    .packed_size = packed_size<Arch>,
    .pack = pack_weights<Arch>,
    .gemm = packed_matmul<Arch>,
    .quantize = quantize_rows<Arch>,
    .pack_scaled = pack_scaled<Arch>,
    .scaled_gemm = scaled_matmul<Arch>,
    .layernorm = layernorm_rows<Arch>,
    .rescale = rescale_rows<Arch>,
    .activate = activate_rows<Arch>,
    .embed = embed_rows<Arch>,
    .perturb_vector = perturb_vector_rows<Arch>,
    .gru_gate = gru_gate_rows<Arch>,
    .gru_blend = gru_blend_rows<Arch>,
    .attention = attention_rows<Arch>,
    .rope = rope_rows<Arch>,
    .cross_entropy = cross_entropy_rows<Arch>,
};

}  // namespace egg::detail::inline EGG_TARGET
