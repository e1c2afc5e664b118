#version 460
// A thread copies or clears one unit of one row, at any alignment.

#include "common/threads.glsl"

void run() {
  const place at = split_index(global_thread(), uint((task.bytes + unit - 1) / unit));
  const uint64_t first = uint64_t(at.col) * unit;
  if (at.row >= task.rows) return;
  const address to = row_of(task.to, at.row) + first;
  const address from = task.from.data != 0 ? row_of(task.from, at.row) + first : 0UL;
  if (uint(to | from) % unit == 0 && first + unit <= task.bytes) {
    store_unit(to, from != 0 ? load_unit(from) : uvec4(0));
    return;
  }
  for (uint i = 0; i < unit && first + i < task.bytes; ++i) {
    store_byte(to, i, from != 0 ? load_byte(from, i) : 0);
  }
}
