#version 460
// The rotary positions of reference/attention.hpp.

#include "common/fixed_point.glsl"
#include "common/threads.glsl"

int rotated(int along, int across, uint cos_sin) {
  return clip8((along * half_in(cos_sin, 0) + across * half_in(cos_sin, 1) + (1 << 13)) >> 14);
}

void run() {
  const place at = unit_place(task.shape.features);
  if (at.row >= task.shape.rows) return;
  const uint size = uint(task.head_size);
  const address angles = row_of(task.angles, 2 * size, at.row / task.shape.members);
  const address own = row_of(task.values, at.row) + at.col;
  const uvec4 x = load_unit(own);
  int values[unit];
  UNROLLED(part, 2) {
    const uvec4 own = load_unit(angles + 2 * ((at.col + 8 * part) % size));
    UNROLLED(i, 4) {
      const uint k = 8 * part + 2 * i;
      values[k] = rotated(byte_of(x, k), -byte_of(x, k + 1), own[i]);
      values[k + 1] = rotated(byte_of(x, k + 1), byte_of(x, k), own[i]);
    }
  }
  store_bytes(own, values);
}
