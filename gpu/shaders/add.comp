#version 460
// A clipped sum, in place.

#include "common/fixed_point.glsl"
#include "common/threads.glsl"

TASK {
  row_shape shape;
  address from;
  address to;
}
task;

void run() {
  const uint64_t first = uint64_t(global_thread()) * unit;
  if (first >= task.shape.rows * task.shape.features) return;
  const uvec4 added = load_unit(task.from + first);
  const uvec4 old = load_unit(task.to + first);
  int values[unit];
  UNROLLED(i, unit) values[i] = clip8(byte_of(old, i) + byte_of(added, i));
  store_bytes(task.to + first, values);
}
