#version 460
// Clears the state of each member whose document starts.

#include "common/threads.glsl"

void run() {
  const uint row = global_thread();
  if (row >= task.shape.rows || load_word(task.tokens, row) != 0) return;
  for (uint k = 0; k < task.shape.features; k += unit) {
    store_unit(row_of(task.state, task.shape.features, row) + k, uvec4(0));
  }
}
