#version 460
// Adds an unperturbed row of each of some tables in turn.

#include "common/fixed_point.glsl"
#include "common/threads.glsl"

void run() {
  const uint features = task.shape.features;
  const place at = unit_place(features);
  if (at.row >= task.shape.rows) return;
  const uint64_t offset = uint64_t(at.row) * features + at.col;
  const uvec4 start = task.start != 0 ? load_unit(task.start + offset) : uvec4(0);
  int sums[unit];
  UNROLLED(i, unit) sums[i] = byte_of(start, i);
  for (uint n = 0; n < uint(task.count); ++n) {
    summed_table_at next = summed_table_at(row_of(task.tables, summed_table_size, n));
    const uvec4 row =
        load_unit(row_of(next.table, features, load_word(next.tokens, at.row)) + at.col);
    UNROLLED(i, unit) sums[i] = clip8(sums[i] + byte_of(row, i));
    store_unit(next.row + offset, row);
    if (next.sum != 0) store_bytes(next.sum + offset, sums);
  }
}
