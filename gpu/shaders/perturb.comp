#version 460
// A draw's noise on a layer's outputs, and the layer's function.

#include "common/nodes.glsl"
#include "common/threads.glsl"

void run() {
  const place at = unit_place(task.shape.features);
  if (at.row >= task.shape.rows) return;
  const uint64_t offset = uint64_t(at.row) * task.shape.features + at.col;
  const uint signs = node_signs(task.noise, split_index(at.row, task.shape.members), 0, at.col);
  int values[unit];
  if (task.is_wide != 0) {
    load_halves(task.in_ + 2 * offset, values);
    UNROLLED(i, unit) values[i] = saturate16(values[i] + task.sigma * sign_in(signs, i));
    store_halves(task.out_ + 2 * offset, values);
    return;
  }
  const uvec4 x = load_unit(task.in_ + offset);
  UNROLLED(i, unit)
  values[i] = clamp(byte_of(x, i) + task.sigma * sign_in(signs, i), task.floor, int8_limit);
  if (task.gelu != 0) {
    UNROLLED(i, unit) values[i] = gelu(values[i]);
  }
  store_bytes(task.out_ + offset, values);
}
