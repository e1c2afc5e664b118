#version 460
// A thread adds some examples' credits times their inputs to one weight's gradient.

#include "common/nodes.glsl"
#include "common/threads.glsl"

const uint outer_examples = 256;

void run() {
  const uint cols = task.shape.cols;
  const uint outputs = uint(task.outputs);
  const place col = split_index(global_thread(), cols);
  const place row = split_index(col.row, outputs);
  const uint first = task.first + row.row * outer_examples;
  if (first >= task.end) return;
  int sum = 0;
  for (uint e = first; e < min(first + outer_examples, task.end); ++e) {
    const int x = task.inputs != 0
                      ? load_byte(row_of(task.inputs, cols, example_row(task.shape, e)), col.col)
                      : 16;
    sum += load_half(row_of(task.credits, 2 * outputs, e), row.col) * x;
  }
  atomic_add(row_of(task.gradient, 8 * cols, row.col), col.col, sum);
}
