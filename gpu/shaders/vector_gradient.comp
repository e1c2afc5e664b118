#version 460
// Adds to a vector's gradient the dot product of each row of two staging buffers.

#include "common/lanes.glsl"
#include "common/threads.glsl"

const uint gradient_part = 2048;

void run() {
  const uint parts = ceil_div(task.depth, gradient_part);
  const row_lanes lanes = lanes_of_row(task.count * parts, min(task.depth, gradient_part));
  const place at = split_index(lanes.row, parts);
  const uint first = at.row * task.depth + at.col * gradient_part;
  int sum = 0;
  EACH_UNIT(k, lanes) {
    if (at.col * gradient_part + k >= task.depth) break;
    sum = dot_units(load_unit(task.weighted + first + k), load_unit(task.b + first + k), sum);
  }
  sum = lane_sum(lanes, sum);
  if (is_first_lane(lanes)) atomic_add(task.gradient, at.row, int64_t(sum));
}
