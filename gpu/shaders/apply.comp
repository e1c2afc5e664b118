#version 460
// The optimiser step of `reference::update`, a thread for each weight. It clears the gradient.

#include "common/fixed_point.glsl"
#include "common/threads.glsl"

address found;  // this group's tensor

// Macros, so that a thread loads only the fields that its rule uses.
#define TENSOR applied_tensor_at(found)
#define STEP update_step_at(found + applied_tensor_step_offset)

int64_t rounded_shift(int64_t value, int shift) { return (value + (1L << (shift - 1))) >> shift; }

/// Updates running mean i with a value, and returns the new mean.
int update_mean(address means, uint i, int64_t value, int64_t share) {
  const int64_t mean = load_int(means, i);
  const int next = int(mean + rounded_shift((value - mean) * share, 24));
  store_int(means, i, next);
  return next;
}

int64_t updated_master(int64_t master, int64_t estimate, uint i) {
  const int64_t limit = int8_limit * q16_one;
  const int64_t g = clip(rounded_shift(estimate * STEP.per_deviation, 24), limit);
  int64_t direction = g;
  if (uint(STEP.rule) != update_rule_sgd)
    direction = update_mean(TENSOR.momentum, i, g, STEP.momentum_share);
  if (uint(STEP.rule) == update_rule_adamw) {
    const int variance =
        update_mean(TENSOR.variance, i, rounded_shift(g * g, 16), STEP.variance_share);
    direction = clip(divide_by_root(direction, uint(max(variance, 0)) + 64), limit);
  }
  return clip(master + rounded_shift(direction * STEP.rate - ((master * STEP.shrink) >> 8), 24),
              limit);
}

void run() {
  found = task.tensors;
  for (uint count = uint(task.count); count > 1; count -= count / 2) {
    const address middle = row_of(found, applied_tensor_size, count / 2);
    if (applied_tensor_at(middle).first_group <= group_index()) found = middle;
  }
  const uint i = global_thread() - uint(TENSOR.first_group) * group_threads;
  if (i >= TENSOR.count) return;
  const int64_t estimate = clip(load_long(TENSOR.gradient, i), TENSOR.limit);
  store_long(TENSOR.gradient, i, 0L);
  int weight = load_byte(TENSOR.weights, i);
  int low_bits = TENSOR.master_bits != 0 ? load_half(TENSOR.master_bits, i) : 0;
  if (uint(STEP.rule) == update_rule_threshold) {
    const bool is_strong = estimate >= STEP.threshold || -estimate >= STEP.threshold;
    weight = clip8(weight + (is_strong ? int(clip(estimate, 1L)) : 0));
  } else {
    const int master = int(updated_master(weight * q16_one + low_bits, estimate, i));
    weight = (master + q16_one / 2) >> 16;
    low_bits = master - weight * q16_one;
    store_half(TENSOR.master_bits, i, low_bits);
  }
  store_byte(TENSOR.weights, i, weight);
  if (TENSOR.average != 0) {
    update_mean(TENSOR.average, i, int64_t(weight * q16_one + low_bits) * 256, STEP.average_share);
  }
}
