#version 460
// Adds each read's credits to its row's sums. The first read to arrive owns the row.

#include "common/threads.glsl"

void run() {
  const place lane = split_index(global_thread(), unit);
  const place at = split_index(lane.row, task.reads.examples);
  if (at.row >= task.reads.count) return;
  credited_table_at table =
      credited_table_at(row_of(task.reads.tables, credited_table_size, at.row));
  const uint cols = uint(task.reads.cols);
  const uint row = load_word(task.reads.rows, lane.row);
  if (lane.col == 0) {
    uint earlier = 1;
    if (row < table.rows) earlier = atomic_add_word(table.reads, row, 1U);
    store_word(task.reads.owners, lane.row, earlier == 0 ? 1U : 0U);
  }
  if (row >= table.rows) return;
  for (uint k = lane.col; k < cols; k += unit) {
    const int credit = load_half(row_of(task.reads.credits, 2 * cols, at.col), k);
    atomic_add_word(row_of(table.sums, 4 * cols, row), k, uint(credit));
  }
}
