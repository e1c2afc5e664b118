#version 460
// Both members of each pair take the mean of their states.

#include "common/threads.glsl"

void run() {
  const uint features = task.shape.features;
  const place at = unit_place(features);
  if (2 * at.row >= task.shape.rows) return;
  const address first = row_of(task.states, features, 2 * at.row) + at.col;
  const uvec4 plus = load_unit(first);
  const uvec4 minus = load_unit(first + features);
  int mean[unit];
  UNROLLED(i, unit) mean[i] = (byte_of(plus, i) + byte_of(minus, i)) >> 1;
  store_bytes(first, mean);
  store_bytes(first + features, mean);
}
