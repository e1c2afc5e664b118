#version 460
// Adds a pair's fitness-weighted noise to the gradient of each row of a table that it read, once.
// Sixteen threads take each look-up.

#include "common/fixed_point.glsl"
#include "common/noise.glsl"
#include "common/threads.glsl"

/// A pair's look-ups, its two members in turn.
uint token_at(uint pair, uint index) {
  return load_word(row_of(task.tokens, 4 * task.members, index / 2), 2 * pair + index % 2);
}

void run() {
  const place lane = split_index(global_thread(), unit);
  const place at = split_index(lane.row, 2 * task.pairs);
  if (task.first + at.row >= task.end) return;
  const uint pair = at.col / 2;
  const uint index = 2 * (task.first + at.row) + at.col % 2;
  const uint row = token_at(pair, index);
  // A row that was read before is mostly found soon.
  for (uint back = 1; back <= index; ++back) {
    if (token_at(pair, index - back) == row) return;
  }
  const loaded_spec spec = spec_of(task.source);
  const pair_noise noise = noise_of(spec.kind, spec.stream, task.source.first_pair + pair);
  const int weighted_noise = load_byte(task.fitness, pair) * int(task.weight);
  for (uint k = lane.col; weighted_noise != 0 && k < spec.b_size; k += unit) {
    int sum = 0;
    for (uint r = 0; r < spec.rank; ++r) {
      sum += noise_element(noise, factor_a, r, row) * noise_element(noise, factor_b, r, k);
    }
    atomic_add(row_of(task.gradient, 8 * spec.b_size, row), k, weighted_noise * sum);
  }
}
