#pragma once

#include <cstdint>

#include "egg/gemm/bounded_sums.hpp"
#include "egg/gemm/lanes_matmul.hpp"
#include "egg/ops/block_attention.hpp"
#include "egg/ops/block_features.hpp"
#include "egg/ops/gradient.hpp"
#include "egg/ops/noise.hpp"
#include "egg/ops/projection.hpp"
#include "egg/reference/update.hpp"
#include "egg/runtime/kernel_table.hpp"

namespace egg::detail::inline EGG_TARGET {

template <class Arch>
void update_weights(const update_task& task) {
  reference::update(task);
}

template <class Arch>
consteval decltype(kernel_table::summarize) summarizer() {
  if constexpr (Arch::unsigned_panels) return summarize_rows<Arch>;
  return nullptr;
}

template <class Arch>
inline constexpr kernel_table simd_table = {
    .name = Arch::name,
    .block_pairs = Arch::lanes,
    .noise_lanes = Arch::lanes,
    .bounded_sums = has_bounded_atom<Arch>,
    .write = write_block<Arch>,
    .read_bytes = read_block<Arch, std::int8_t>,
    .read = read_block<Arch, std::int16_t>,
    .summarize = summarizer<Arch>(),
    .member_noise = member_noise<Arch>,
    .block_noise = noise_planes<Arch>::fill,
    .vector = block_vector<Arch>,
    .embed = block_embed<Arch>,
    .normalize = block_normalize<Arch>,
    .product = lanes_matmul<Arch>,
    .reset = block_reset<Arch>,
    .gate = block_gate<Arch>,
    .blend = block_blend<Arch>,
    .add = block_add<Arch>,
    .rescale = block_rescale<Arch>,
    .rope = block_rope<Arch>,
    .attention = block_attention<Arch>,
    .softmax_terms = block_softmax_terms<Arch>,
    .project = block_project<Arch>,
    .weighted_noise = block_weigh<Arch>,
    .gradient = gradient<Arch>,
    .projected_gradient = projected_gradient<Arch>,
    .row_gradient = row_gradient<Arch>,
    .update = update_weights<Arch>,
};

}  // namespace egg::detail::inline EGG_TARGET
