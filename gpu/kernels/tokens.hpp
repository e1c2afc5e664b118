// Which tokens the members read.
#pragma once

#include "egg/reference/tokens.hpp"
#include "gpu/kernels/threads.hpp"

namespace egg::detail::gpu {

EGG_DEVICE void run(const token_task& task) {
  const place at = split_index(global_thread(), task.members);
  if (at.row >= task.count) return;
  const u64 position = task.first + at.row;
  task.out[global_thread()] =
      task.factors == nullptr
          ? static_cast<u32>(position)
          : reference::transformed_token({task.factors, task.span, task.modulus, task.digit},
                                         {task.window + at.col, task.members}, position);
}

EGG_DEVICE u32 token_at(const text_view& text, u64 position) {
  return text.token_bytes == 1 ? text.tokens[position]
                               : load<1>(text.tokens + 4 * position).words[0];
}

/// Members past the population's end read zeros.
EGG_DEVICE void run(const load_task& task) {
  const u64 member = global_thread();
  if (member >= task.members) return;
  const text_view& text = task.text;
  const data_order order = *task.order;
  const bool reads = member < task.count;
  u64 position = order.position((task.first_member + member) / task.group);
  std::int64_t bytes = 0;
  for (u64 at = member; at < u64{task.positions} * task.members; at += task.members) {
    const bool follows_zero = (text.follows_zero[position / 32] >> (position % 32)) % 2 != 0;
    const u32 target = reads ? token_at(text, position) : 0;
    task.inputs[at] = reads && !follows_zero ? token_at(text, position - 1) : 0;
    task.targets[at] = target;
    if (reads && text.text_bytes != nullptr) bytes += text.text_bytes[target];
    position = position + 1 == order.text_size() ? 0 : position + 1;
  }
  if (bytes != 0) atomic_add(task.bytes, bytes);
}

}  // namespace egg::detail::gpu
