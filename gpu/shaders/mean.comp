#version 460
// The mean difference within pairs, in Q32.

#include "common/threads.glsl"
#include "common/wide.glsl"

TASK {
  address totals;
  address mean;
  uint64_t pairs;
}
task;

void run() {
  if (global_thread() != 0) return;
  const wide halves = load_wide(task.totals + 16);
  const wide total = plus(shifted_left(widened(halves.high), 32), widened(halves.low));
  const wide mean = long_division(shifted_left(total, 32), widened(task.pairs));
  store_long(task.mean, 0, int64_t(mean.low));
  store_long(task.mean, 1, int64_t(mean.high));
}
