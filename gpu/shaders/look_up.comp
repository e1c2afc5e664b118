#version 460
// A row of a table under noise that is stored. A token that is no row gives zeros.

#include "common/fixed_point.glsl"
#include "common/noise.glsl"
#include "common/threads.glsl"

void run() {
  const place at = unit_place(task.features);
  if (at.row >= task.members) return;
  const address to = row_of(task.out_, at.row) + at.col;
  const uint token = task.tokens != 0 ? load_word(task.tokens, at.row) : 0U;
  if (token >= task.a_size) {
    store_unit(to, uvec4(0));
    return;
  }
  int terms[unit];
  UNROLLED(i, unit) terms[i] = 0;
  for (uint r = 0; r < task.rank; ++r) {
    const address a = row_of(task.a, at.row >> task.paired) + r * task.a_size;
    const uvec4 b = load_unit(row_of(task.b, at.row >> task.paired) + r * task.features + at.col);
    UNROLLED(i, unit)
    terms[i] += load_byte(a, task.tokens != 0 ? token : at.col + i) * byte_of(b, i);
  }
  store_perturbed(to, load_unit(row_of(task.table, token) + at.col), terms,
                  (at.row & task.paired) != 0 ? -task.multiplier : task.multiplier, task.shift);
}
