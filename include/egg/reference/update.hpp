// The update rules. They run once for each weight and step, against thousands of multiplies, so
// every instruction set compiles these same loops.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/core/config.hpp"
#include "egg/core/fixed_point.hpp"
#include "egg/core/tables.hpp"
#include "egg/core/tasks.hpp"

namespace egg::detail::inline EGG_TARGET::reference {

/// value / 2^shift, halves rounded up.
EGG_INLINE constexpr std::int64_t rounded_shift(std::int64_t value, int shift) {
  return (value + (std::int64_t{1} << (shift - 1))) >> shift;
}

/// Moves a running mean by `share`, in Q24, of the way to `value`. Both fit 32 bits.
EGG_INLINE constexpr std::int32_t toward(std::int32_t mean, std::int64_t value,
                                         std::int64_t share) {
  return static_cast<std::int32_t>(mean + rounded_shift((value - mean) * share, 24));
}

/// A weight moves one unit along its gradient where |gradient| ≥ threshold.
EGG_INLINE constexpr void threshold_update(const update_task task) {
  for (std::size_t i = 0; i < task.count; ++i) {
    const std::int64_t estimate = task.gradient[i];
    const std::int64_t move =
        magnitude(estimate) >= task.step.threshold ? clip<std::int64_t>(estimate, 1) : 0;
    task.weights[i] = clip8(task.weights[i] + move);
  }
}

/// The gradient becomes g, in Q16 standard deviations and within ±127 of them. The direction is g
/// for sgd, its running mean m for momentum, and m / √v for adamw, where v is the running mean of
/// g². The master weight, weight · 2¹⁶ + fraction, shrinks, moves by rate · direction, and clips at
/// ±127 · 2¹⁶. The visible weight is the nearest integer.
///
/// A gradient is at most 2²¹ standard deviations and a rate 2¹³ units, so every product is below
/// 2⁶².
template <update_rule Rule>
EGG_INLINE constexpr void fractional_update(const update_task task) {
  constexpr std::int64_t limit = int8_limit * q16_one;
  const update_step& step = task.step;
  for (std::size_t i = 0; i < task.count; ++i) {
    const std::int64_t g = clip(rounded_shift(task.gradient[i] * step.per_deviation, 24), limit);
    std::int64_t direction = g;
    if constexpr (Rule != update_rule::sgd) {
      direction = task.momentum[i] = toward(task.momentum[i], g, step.momentum_share);
    }
    if constexpr (Rule == update_rule::adamw) {
      task.variance[i] = toward(task.variance[i], rounded_shift(g * g, 16), step.variance_share);
      const auto variance = static_cast<std::uint32_t>(max(task.variance[i], 0));
      direction = clip(divide_by_root(direction, variance + least_variance), limit);
    }
    std::int64_t master = task.weights[i] * q16_one + task.master_bits[i];
    master += rounded_shift(direction * step.rate - ((master * step.shrink) >> 8), 24);
    master = clip(master, limit);
    const std::int64_t nearest = rounded_shift(master, 16);
    task.weights[i] = static_cast<std::int8_t>(nearest);
    task.master_bits[i] = static_cast<std::int16_t>(master - nearest * q16_one);
  }
}

/// No count of pairs bounds a gradient of credits, so it is clipped to this. The update clips it at
/// half as much.
constexpr std::int64_t credit_gradient_limit(const update_step& step) {
  return (std::int64_t{1} << 48) / max<std::int64_t>(step.per_deviation, 1);
}

/// The average follows the master weight, in Q24.
EGG_INLINE constexpr void average_update(const update_task task) {
  for (std::size_t i = 0; i < task.count; ++i) {
    const std::int64_t fraction = task.master_bits != nullptr ? task.master_bits[i] : 0;
    task.average[i] = toward(task.average[i], (task.weights[i] * q16_one + fraction) * 256,
                             task.step.average_share);
  }
}

EGG_INLINE constexpr std::int8_t averaged_weight(std::int32_t average) {
  return clip8(rounded_shift(average, 24));
}

EGG_INLINE constexpr void update(const update_task& task) {
  switch (task.step.rule) {
    case update_rule::threshold:
      threshold_update(task);
      break;
    case update_rule::sgd:
      fractional_update<update_rule::sgd>(task);
      break;
    case update_rule::momentum:
      fractional_update<update_rule::momentum>(task);
      break;
    case update_rule::adamw:
      fractional_update<update_rule::adamw>(task);
      break;
  }
  if (task.average != nullptr) average_update(task);
}

}  // namespace egg::detail::inline EGG_TARGET::reference
