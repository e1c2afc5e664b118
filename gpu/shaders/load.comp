#version 460
// Loads a batch in the order of `data_order`. Members past the population's end read zeros.

#include "common/fixed_point.glsl"
#include "common/noise.glsl"
#include "common/threads.glsl"
#include "common/wide.glsl"

uint token_at(uint64_t position) {
  const address at = task.text.tokens + position * task.text.token_bytes;
  return task.text.token_bytes == 1 ? uint(load_byte(at, 0)) & 255 : load_word(at, 0);
}

void run() {
  const uint member = global_thread();
  if (member >= task.members) return;
  data_order_at order = data_order_at(task.order);
  const uint64_t size = order.size_;
  const uint group = (task.first_member + member) / uint(task.group);
  uint64_t position = times(widened(mix_in(order.stream_, group)), size).high + order.advance_;
  const bool reads = member < task.count;
  uint64_t bytes = 0;
  for (uint t = 0; t < task.positions; ++t, ++position) {
    if (position >= size) position -= size;
    const uint starts =
        load_word(task.text.follows_zero, uint(position >> 5)) >> (uint(position) % 32);
    const uint target = reads ? token_at(position) : 0U;
    const uint previous = reads && starts % 2 == 0 ? token_at(position - 1) : 0U;
    store_word(row_of(task.inputs, 4 * task.members, t), member, previous);
    store_word(row_of(task.targets, 4 * task.members, t), member, target);
    if (reads && task.text.text_bytes != 0) bytes += load_word(task.text.text_bytes, target);
  }
  if (bytes != 0) atomic_add(task.bytes, 0, int64_t(bytes));
}
