// The update rules. They run once for each weight and step, against thousands of multiplies, so
// every instruction set compiles these same loops.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/core/config.hpp"
#include "egg/core/fixed_point.hpp"
#include "egg/core/tasks.hpp"

namespace egg::detail::reference {

/// A weight moves one unit along its vote where |vote| ≥ threshold.
EGG_INLINE void threshold_update(const update_task task) {
  for (std::size_t i = 0; i < task.count; ++i) {
    const std::int64_t vote = task.votes[i];
    const std::int64_t move = magnitude(vote) >= task.amount ? clip<std::int64_t>(vote, 1) : 0;
    task.weights[i] = clip8(task.weights[i] + move);
  }
}

/// The hidden weight, weight · 2¹⁶ + fraction, moves by vote · rate / 2³², halves rounded up, and
/// clips at ±127 · 2¹⁶. The visible weight is the nearest integer.
EGG_INLINE void sgd_update(const update_task task) {
  for (std::size_t i = 0; i < task.count; ++i) {
    const auto move =
        static_cast<std::int64_t>((int128{task.votes[i]} * task.amount + (int128{1} << 31)) >> 32);
    const auto hidden = clip<std::int64_t>(task.weights[i] * q16_one + task.fractions[i] + move,
                                           int8_limit * q16_one);
    const std::int64_t nearest = (hidden + q16_one / 2) >> 16;
    task.weights[i] = static_cast<std::int8_t>(nearest);
    task.fractions[i] = static_cast<std::int16_t>(hidden - nearest * q16_one);
  }
}

EGG_INLINE void update(const update_task& task) {
  if (task.fractions != nullptr) {
    sgd_update(task);
  } else {
    threshold_update(task);
  }
}

}  // namespace egg::detail::reference
