#pragma once

#include "egg/core/float_kernels.hpp"
#include "egg/kernels/cached_attention.hpp"
#include "egg/kernels/float_product.hpp"
#include "egg/kernels/float_rows.hpp"

namespace egg::detail::inline EGG_TARGET {

template <class Arch>
inline constexpr float_kernels float_table = {
    .pack = pack_floats<Arch>,
    .product = float_product<Arch, float>,
    .layernorm = float_layernorm<Arch>,
    .gelu = float_gelu<Arch>,
    .remember = remember<Arch>,
    .attend = attend<Arch>,
    .softmax = float_softmax<Arch>,
};

}  // namespace egg::detail::inline EGG_TARGET
