#version 460
// Adds up the losses, and their differences within pairs, into a `loss_totals`.

#include "common/threads.glsl"

const uint pairs_per_total = 16;

void add_split(address sum, int64_t value) {
  atomic_add(sum + split_sum_low_offset, 0, value & 0xffffffffL);
  atomic_add(sum + split_sum_high_offset, 0, value >> 32);
}

void run() {
  const uint first = global_thread() * pairs_per_total;
  if (first >= task.pairs) return;
  int64_t losses = 0;
  int64_t differences = 0;
  for (uint pair = first; pair < first + pairs_per_total && pair < task.pairs; ++pair) {
    const int64_t plus = load_long(task.losses, 2 * pair);
    const int64_t minus = load_long(task.losses, 2 * pair + 1);
    losses += plus + minus;
    differences += plus < minus ? minus - plus : plus - minus;
  }
  add_split(task.totals + loss_totals_losses_offset, losses);
  add_split(task.totals + loss_totals_differences_offset, differences);
}
