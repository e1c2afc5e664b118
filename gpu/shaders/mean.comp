#version 460
// The mean difference within pairs, in Q32.

#include "common/threads.glsl"
#include "common/wide.glsl"

void run() {
  if (global_thread() != 0) return;
  split_sum_at sum = split_sum_at(task.totals + loss_totals_differences_offset);
  const wide total =
      plus(shifted_left(widened(uint64_t(sum.high)), 32), widened(uint64_t(sum.low)));
  const wide mean = long_division(shifted_left(total, 32), widened(uint64_t(task.pairs)));
  if (task.skips_zero != 0 && (mean.low | mean.high) == 0) return;
  store_long(task.mean, 0, int64_t(mean.low));
  store_long(task.mean, 1, int64_t(mean.high));
}
