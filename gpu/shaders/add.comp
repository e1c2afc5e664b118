#version 460
// A clipped sum, in place.

#include "common/fixed_point.glsl"
#include "common/threads.glsl"

void run() {
  const uint64_t first = uint64_t(global_thread()) * unit;
  if (first >= task.shape.rows * task.shape.features) return;
  const uvec4 added = load_unit(task.in_ + first);
  const uvec4 old = load_unit(task.out_ + first);
  int values[unit];
  UNROLLED(i, unit) values[i] = clip8(byte_of(old, i) + byte_of(added, i));
  store_bytes(task.out_ + first, values);
}
