#version 460
// Copies the examples' ids out of some arrays.

#include "common/nodes.glsl"
#include "common/threads.glsl"

void run() {
  const place at = split_index(global_thread(), task.shape.examples);
  if (at.row >= task.shape.cols) return;
  const address source = address(load_long(task.sources, at.row));
  store_word(task.out_, global_thread(), load_word(source, example_row(task.shape, at.col)));
}
