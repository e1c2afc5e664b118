#pragma once

#include "egg/core/row_kernels.hpp"
#include "egg/kernels/attention.hpp"
#include "egg/kernels/cross_entropy.hpp"
#include "egg/kernels/elementwise.hpp"
#include "egg/kernels/gru.hpp"
#include "egg/kernels/layernorm.hpp"
#include "egg/kernels/packed_product.hpp"
#include "egg/kernels/scaled_product.hpp"

namespace egg::detail::inline EGG_TARGET {

template <class Arch>
inline constexpr row_kernels row_table = {
    .packed_size = packed_size<Arch>,
    .pack = pack_weights<Arch>,
    .gemm = packed_product<Arch>,
    .quantize = quantize_rows<Arch>,
    .pack_scaled = pack_scaled<Arch>,
    .scaled_gemm = scaled_product<Arch>,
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
