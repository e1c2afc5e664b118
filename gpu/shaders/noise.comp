#version 460
// Stores part of one factor, a row for each pair.

#include "common/fixed_point.glsl"
#include "common/noise.glsl"
#include "common/threads.glsl"

void run() {
  const place at = unit_place(task.size);
  if (at.row >= task.pairs) return;
  const loaded_spec spec = spec_of(task.source);
  store_factor(noise_of(spec.kind, spec.stream, task.source.first_pair + at.row), task.side,
               spec.rank, task.start + at.col, task.size,
               row_of(task.out_, spec.rank * task.size, at.row) + at.col);
}
