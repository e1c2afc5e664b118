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

/// The token from which that at a position is predicted.
EGG_DEVICE u32 input_at(const text_view& text, u64 position) {
  const bool follows_zero = (text.follows_zero[position / 32] >> (position % 32)) % 2 != 0;
  return follows_zero ? 0 : token_at(text, position - 1);
}

EGG_DEVICE u64 after(const data_order& order, u64 position) {
  return position + 1 == order.text_size() ? 0 : position + 1;
}

/// As `ngram_hasher`, for the `length` inputs that end at a position.
EGG_DEVICE u64 ngram_hash(const load_task& task, const data_order& order, u64 last, u32 length) {
  u64 hash = 0;
  u64 position = order.before(last, length - 1);
  EGG_KEEP_LOOP
  for (u32 i = 0; i < length; ++i, position = after(order, position)) {
    const u32 token = input_at(task.text, position);
    hash = mix(token == 0 && task.zero_starts_document != 0 ? 0 : hash, token);
  }
  return hash;
}

/// Members past the population's end read zeros.
EGG_DEVICE void run(const load_task& task) {
  const place at = split_index(global_thread(), task.members);
  if (at.row > task.table_count * task.positions) return;
  const text_view& text = task.text;
  const data_order order = *task.order;
  const bool reads = at.col < task.count;
  const u32 member = task.first_member + at.col;
  u64 position = task.group == 1 ? order.spaced_position(member, task.population)
                                 : order.position(member / task.group);
  if (at.row > 0) {
    const place of = split_index(at.row - 1, task.positions);
    const u64 hash = ngram_hash(task, order, (position + of.col) % order.text_size(),
                                static_cast<u32>(of.row) + 2);
    const hashed_rows table = task.tables[of.row];
    table.out[u64{of.col} * task.members + at.col] =
        static_cast<u32>(((hash >> 32) * table.rows) >> 32);
    return;
  }
  std::int64_t bytes = 0;
  EGG_KEEP_LOOP
  for (u64 row = at.col; row < u64{task.positions} * task.members; row += task.members) {
    const u32 target = reads ? token_at(text, position) : 0;
    task.inputs[row] = reads ? input_at(text, position) : 0;
    task.targets[row] = target;
    if (reads && text.text_bytes != nullptr) bytes += text.text_bytes[target];
    position = after(order, position);
  }
  if (bytes != 0) atomic_add(task.bytes, bytes);
}

}  // namespace egg::detail::gpu
