#pragma once

#include "egg/core/float_kernels.hpp"
#include "egg/gemm/float_matmul.hpp"
#include "egg/ops/cached_attention.hpp"
#include "egg/ops/float_rows.hpp"

namespace egg::detail::inline EGG_TARGET {

template <class Arch>
inline constexpr float_kernels float_table = {
    .pack = pack_floats<Arch>,
    .product = float_matmul<Arch, float>,
    .layernorm = float_layernorm<Arch>,
    .gelu = float_gelu<Arch>,
    .remember = remember<Arch>,
    .attend = attend<Arch>,
    .softmax = float_softmax<Arch>,
};

}  // namespace egg::detail::inline EGG_TARGET
