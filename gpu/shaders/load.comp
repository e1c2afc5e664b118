#version 460
// Loads a batch in the order of `data_order`. Members past the population's end read zeros.

#include "common/fixed_point.glsl"
#include "common/noise.glsl"
#include "common/threads.glsl"
#include "common/wide.glsl"

TASK {
  address tokens;
  uint64_t token_bytes;
  address follows_zero;
  address text_bytes;
  address order;
  address inputs;
  address targets;
  address bytes;
  uint first_member;
  uint count;
  uint members;
  uint positions;
  uint64_t group;
}
task;

uint token_at(uint64_t position) {
  const address at = task.tokens + position * task.token_bytes;
  return task.token_bytes == 1 ? uint(load_byte(at, 0)) & 255 : load_word(at, 0);
}

void run() {
  const uint member = global_thread();
  if (member >= task.members) return;
  const uint64_t stream = uint64_t(load_long(task.order, 0));
  const uint64_t size = uint64_t(load_long(task.order, 1));
  const uint64_t advance = uint64_t(load_long(task.order, 2));
  const uint group = (task.first_member + member) / uint(task.group);
  uint64_t position = times(widened(mix_in(stream, group)), size).high + advance;
  const bool reads = member < task.count;
  uint64_t bytes = 0;
  for (uint t = 0; t < task.positions; ++t, ++position) {
    if (position >= size) position -= size;
    const uint starts = load_word(task.follows_zero, uint(position >> 5)) >> (uint(position) % 32);
    const uint target = reads ? token_at(position) : 0U;
    const uint previous = reads && starts % 2 == 0 ? token_at(position - 1) : 0U;
    store_word(row_of(task.inputs, 4 * task.members, t), member, previous);
    store_word(row_of(task.targets, 4 * task.members, t), member, target);
    if (reads && task.text_bytes != 0) bytes += load_word(task.text_bytes, target);
  }
  if (bytes != 0) atomic_add(task.bytes, 0, int64_t(bytes));
}
