#version 460
// Each member's perturbed row of a table. Of a, only the token's element is made.

#include "common/fixed_point.glsl"
#include "common/noise.glsl"
#include "common/threads.glsl"

void run() {
  const uint features = task.shape.features;
  const place at = unit_place(features);
  if (at.row >= task.shape.rows) return;
  const uint member = at.row % task.shape.members;
  const uint token = load_word(task.tokens, at.row);
  const loaded_spec spec = spec_of(task.source);
  const pair_noise noise = noise_of(spec.kind, spec.stream, task.source.first_pair + member / 2);
  int terms[unit];
  UNROLLED(i, unit) terms[i] = 0;
  for (uint r = 0; r < spec.rank; ++r) {
    const int a = noise_element(noise, factor_a, r, token);
    const uvec4 b = load_unit(row_of(task.b, features, member / 2 * spec.rank + r) + at.col);
    UNROLLED(i, unit) terms[i] += a * byte_of(b, i);
  }
  store_perturbed(row_of(task.out_, features, at.row) + at.col,
                  load_unit(row_of(task.table, features, token) + at.col), terms,
                  member % 2 == 0 ? spec.multiplier : -spec.multiplier, spec.shift);
}
