#version 460
// The `fitness_shaper` of reference/shaping.hpp, a thread for each pair.

#include "common/threads.glsl"
#include "common/wide.glsl"

const int magnitude_fitness_unit = 32;

int shaped_size(uint64_t size) {
  const wide mean = load_wide(task.mean);
  if (task.rule.unit != magnitude_fitness_unit || (mean.low | mean.high) == 0) {
    const wide dead = shifted_right(times(mean, uint(task.rule.dead_zone)), 48);
    return is_less(dead, widened(size)) ? task.rule.unit : 0;
  }
  const wide reciprocal = long_division(wide(0UL, 1UL << 61), mean);
  const wide largest = plus(shifted_right(mean, 29), widened(1UL));
  const wide scaled = times(reciprocal, is_less(largest, widened(size)) ? largest.low : size);
  const uint64_t rounded = (scaled.high + (1UL << 23)) >> 24;
  return rounded < 127 ? int(rounded) : 127;
}

void run() {
  const uint pair = global_thread();
  if (pair >= task.pairs) return;
  const int64_t d = load_long(task.losses, 2 * pair + 1) - load_long(task.losses, 2 * pair);
  const int size = shaped_size(uint64_t(d < 0 ? -d : d));
  store_byte(task.fitness, pair, d < 0 ? -size : size);
}
