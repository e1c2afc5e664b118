#version 460
// Adds credits to the rows of a gradient that the examples name.

#include "common/nodes.glsl"
#include "common/threads.glsl"

void add_to_row(uint place_of_row, uint k, int credit, int factor) {
  const uint row = load_word(task.rows, place_of_row);
  atomic_add(row_of(task.gradient, 8 * task.shape.cols, row), k, int64_t(credit) * factor);
}

void run() {
  const place at = split_index(global_thread(), unit);
  if (at.row >= task.shape.examples) return;
  const uint cols = task.shape.cols;
  const uint row = example_row(task.shape, at.row);
  for (uint k = at.col; k < cols; k += unit) {
    if (task.choices == 0)
      add_to_row(row, k, load_half(row_of(task.credits, 2 * cols, at.row), k), task.factor);
    const int x = task.inputs != 0 ? load_byte(row_of(task.inputs, cols, row), k) : 16;
    for (uint j = 0; j < task.choices; ++j) {
      const uint choice = j * task.shape.examples + at.row;
      add_to_row(choice, k, load_half(task.credits, choice), x);
    }
  }
}
