#version 460
// Fills one operand of the gradient's matmul. A thread transposes 16 elements of four pairs.

#include "common/fixed_point.glsl"
#include "common/noise.glsl"
#include "common/threads.glsl"

void staged_unit(loaded_spec spec, uint pair, uint term, uint first, out int values[unit]) {
  if (task.sums != 0) {
    load_halves(
        row_of(task.sums, 2 * whole_units(spec.b_size), pair * spec.rank + term) + 2 * first,
        values);
    const int factor = load_byte(task.fitness, pair) * int(task.projection_scale);
    UNROLLED(i, unit) values[i] = clip8((factor * values[i] + (1 << 14)) >> 15);
    return;
  }
  noise_unit(noise_of(spec.kind, spec.stream, task.source.first_pair + pair), task.side, term,
             first, values);
  if (task.fitness == 0) return;
  const int fitness = load_byte(task.fitness, pair);
  const int shift = spec.kind == noise_kind_sign ? 0 : 6;
  UNROLLED(i, unit) values[i] = (fitness * values[i] + ((1 << shift) >> 1)) >> shift;
}

void run() {
  const loaded_spec spec = spec_of(task.source);
  const uint padded = whole_units(task.pairs);
  const uint depth = padded * spec.rank;
  const place at = split_index(global_thread(), depth / 4);
  const uint first = at.row * unit;
  if (first >= task.count) return;
  const place pair = split_index(4 * at.col, padded);
  uint words[unit];
  UNROLLED(i, unit) words[i] = 0;
  for (uint p = 0; p < 4 && pair.col + p < task.pairs; ++p) {
    int values[unit];
    staged_unit(spec, pair.col + p, pair.row, task.start + first, values);
    UNROLLED(i, unit) words[i] |= (uint(values[i]) & 255) << (8 * p);
  }
  UNROLLED(i, unit) {
    if (first + i < task.count) store_word(row_of(task.out_, depth, first + i), at.col, words[i]);
  }
}
