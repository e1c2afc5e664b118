// From the members' losses to each pair's shaped fitness. Fitness is minus the loss.
#pragma once

#include "gpu/kernels/threads.hpp"

namespace egg::detail::gpu {

EGG_DEVICE void add_to(split_sum& sum, std::int64_t value) {
  atomic_add(&sum.low, value & UINT32_MAX);
  atomic_add(&sum.high, value >> 32);
}

/// A loss is below 2⁴⁴, so a thread's own sums fit.
EGG_DEVICE void run(const total_task& task) {
  const u64 first = global_thread() * pairs_per_total;
  if (first >= task.pairs) return;
  std::int64_t losses = 0;
  std::int64_t differences = 0;
  for (u64 pair = first; pair < min(first + pairs_per_total, task.pairs); ++pair) {
    losses += task.losses[2 * pair] + task.losses[2 * pair + 1];
    differences += magnitude(task.losses[2 * pair] - task.losses[2 * pair + 1]);
  }
  add_to(task.totals->losses, losses);
  add_to(task.totals->differences, differences);
}

EGG_DEVICE void run(const mean_task& task) {
  if (global_thread() != 0) return;
  const int128 mean = mean_in_q32(task.totals->differences.value(), task.pairs);
  if (mean != 0 || task.skips_zero == 0) *task.mean = mean;
}

EGG_DEVICE void run(const shape_task& task) {
  const u64 pair = global_thread();
  if (pair >= task.pairs) return;
  task.fitness[pair] =
      fitness_shaper(task.rule, *task.mean)(task.losses[2 * pair + 1] - task.losses[2 * pair]);
}

/// Every exchange is upward, so the values that would fill a power of two need not exist.
EGG_DEVICE void run(const sort_task& task) {
  const u64 lower = global_thread();
  const u64 upper = lower ^ task.partner;
  if (upper <= lower || upper >= task.count) return;
  const std::int64_t first = task.values[lower];
  const std::int64_t second = task.values[upper];
  task.values[lower] = min(first, second);
  task.values[upper] = max(first, second);
}

EGG_DEVICE u64 count_below(const std::int64_t* sorted, u64 count, std::int64_t value) {
  u64 low = 0;
  while (low < count) {
    const u64 middle = (low + count) / 2;
    if (sorted[middle] < value) {
      low = middle + 1;
    } else {
      count = middle;
    }
  }
  return low;
}

/// Twice the rank, where members that tie share the mean of theirs.
EGG_DEVICE void run(const rank_task& task) {
  const u64 member = global_thread();
  if (member >= task.count) return;
  const std::int64_t loss = task.losses[member];
  task.ranks[member] =
      static_cast<std::int64_t>(count_below(task.sorted, task.count, loss) +
                                count_below(task.sorted, task.count, loss + 1) - 1);
}

}  // namespace egg::detail::gpu
