// Whole windows of many small heads, on rows. One such head is too small for a tile, so a head
// takes a lane, as a member does in a block, and the block's kernels do the work.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/core/attention_task.hpp"
#include "egg/ops/attention/members.hpp"
#include "egg/ops/transpose.hpp"

namespace egg::detail::inline EGG_TARGET {

inline constexpr std::size_t short_window = 32;
inline constexpr std::size_t short_head_size = 32;

/// The `lanes` heads from `first`.
template <class Arch>
EGG_KERNEL void attend_across_heads(const attention_task& task, std::size_t first) {
  constexpr std::size_t lanes = Arch::lanes;
  const std::int8_t* inputs[3][lanes];
  std::int8_t* outputs[lanes];
  for (std::size_t lane = 0; lane < lanes; ++lane) {
    const head_task head = task.head(first + lane);
    inputs[0][lane] = head.q.data;
    inputs[1][lane] = head.k.data;
    inputs[2][lane] = head.v.data;
    outputs[lane] = head.out.data;
  }
  const std::size_t strides[] = {task.first.q.stride, task.first.k.stride, task.first.v.stride};
  const std::size_t size = task.first.size;
  alignas(64) std::int16_t qkv[3 * short_head_size * lanes];
  alignas(64) std::int16_t mixed[short_head_size * lanes];
  alignas(64) std::int16_t scores[short_window * lanes];
  alignas(64) std::int8_t cache[cache_bytes(short_window, short_head_size) * lanes];
  block_attention_task step{.out = mixed,
                            .qkv = qkv,
                            .cache = cache,
                            .window = round_up(task.first.keys, 2),
                            .position = 0,
                            .heads = 1,
                            .size = size,
                            .divisor = task.first.divisor,
                            .scratch = scores};
  for (; step.position < task.first.keys; ++step.position) {
    for (std::size_t i = 0; i < 3; ++i) {
      gather_plane<Arch>(qkv + i * size * lanes, size,
                         [heads = +inputs[i], offset = step.position * strides[i]](std::size_t lane)
                             EGG_INLINE_LAMBDA { return heads[lane] + offset; });
    }
    block_attention<Arch, 1, short_head_size>(step);
    scatter_plane<Arch>(mixed, size,
                        [heads = +outputs, offset = step.position * task.first.out.stride](
                            std::size_t lane) EGG_INLINE_LAMBDA { return heads[lane] + offset; });
  }
}

/// Takes all the heads that suit it, from the first on, and returns how many.
template <class Arch>
std::size_t attend_short_heads(const attention_task& task) {
  const head_task& each = task.first;
  if (each.queries != each.keys || each.keys > short_window || each.size > short_head_size)
    return 0;
  std::size_t done = 0;
  for (; done + Arch::lanes <= task.count(); done += Arch::lanes)
    attend_across_heads<Arch>(task, done);
  return done;
}

}  // namespace egg::detail::inline EGG_TARGET
