#version 460
// A sum, or a gate of the GRU.

#include "common/fixed_point.glsl"
#include "common/threads.glsl"

void run() {
  const uint64_t at = uint64_t(global_thread()) * unit;
  if (at >= task.shape.rows * task.shape.features) return;
  const uvec4 x = load_unit(task.first + at);
  const uvec4 y = load_unit(task.second + at);
  int values[unit];
  if (uint(task.rule) == elementwise_rule_add) {
    UNROLLED(i, unit) values[i] = clip8(byte_of(x, i) + byte_of(y, i));
  } else if (uint(task.rule) == elementwise_rule_gru_gate) {
    UNROLLED(i, unit) values[i] = gated_state(byte_of(x, i), byte_of(y, i));
  } else {
    const uvec4 z = load_unit(task.third + at);
    UNROLLED(i, unit) values[i] = blended_state(byte_of(x, i), byte_of(y, i), byte_of(z, i));
  }
  store_bytes(task.out_ + at, values);
}
