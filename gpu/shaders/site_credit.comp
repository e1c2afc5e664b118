#version 460
// A thread for each unit of an example's credits, which sum its draws' weighted signs.

#include "common/nodes.glsl"
#include "common/threads.glsl"

void run() {
  const place of = unit_place(task.shape.cols);
  if (of.row >= task.shape.examples) return;
  const place at = split_index(of.row, task.shape.count);
  const int limit = int(32767U / task.draws);
  int credits[unit];
  UNROLLED(i, unit) credits[i] = 0;
  for (uint draw = 0; draw < task.draws; ++draw) {
    const int gain =
        load_int(row_of(task.gains, 4 * task.shape.count, at.row * task.draws + draw), at.col);
    const int weight =
        clamp((clamp(gain, -32767, 32767) * task.factor + (1 << 14)) >> 15, -limit, limit);
    const uint signs = node_signs(task.noise, at, draw, of.col);
    UNROLLED(i, unit) credits[i] += weight * sign_in(signs, i);
  }
  store_halves(row_of(task.credits, 2 * task.shape.cols, of.row) + 2 * of.col, credits);
}
