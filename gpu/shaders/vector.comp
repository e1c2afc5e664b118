#version 460
// Each member's own copy of part of a vector.

#include "common/fixed_point.glsl"
#include "common/noise.glsl"
#include "common/threads.glsl"

void run() {
  const place at = unit_place(task.size);
  if (at.row >= task.pairs) return;
  const loaded_spec spec = spec_of(task.source);
  const pair_noise noise = noise_of(spec.kind, spec.stream, task.source.first_pair + at.row);
  int terms[unit];
  UNROLLED(i, unit) terms[i] = 0;
  for (uint r = 0; r < spec.rank; ++r) {
    int a[unit];
    int b[unit];
    noise_unit(noise, factor_a, r, task.start + at.col, a);
    noise_unit(noise, factor_b, r, task.start + at.col, b);
    UNROLLED(i, unit) terms[i] += a[i] * b[i];
  }
  const uvec4 values = load_unit(task.values + task.start + at.col);
  const address to = row_of(task.out_, 2 * task.size, at.row) + at.col;
  store_perturbed(to, values, terms, spec.multiplier, spec.shift);
  store_perturbed(to + task.size, values, terms, -spec.multiplier, spec.shift);
}
