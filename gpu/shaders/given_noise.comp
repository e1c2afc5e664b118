#version 460
// Stores one factor of a stream that the task itself names.

#include "common/fixed_point.glsl"
#include "common/noise.glsl"
#include "common/threads.glsl"

void run() {
  const place at = unit_place(task.size);
  if (at.row >= task.pairs) return;
  store_factor(noise_of(task.kind, task.stream, task.first_pair + at.row), task.side, task.rank,
               at.col, task.size, row_of(task.out_, at.row) + at.col);
}
