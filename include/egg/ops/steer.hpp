// From a real-valued parameter's gradient estimate to the direction of its step.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/ops/float_rows.hpp"

namespace egg::detail::inline EGG_TARGET {

struct steer_task {
  float* gradient;  ///< in standard deviations; it becomes the direction
  float* momentum;
  float* path;
  std::int64_t* fixed_direction;  ///< the direction again, in Q16, as `update_op` takes it
  std::size_t size;
};

struct steer_totals {
  float along_path;  ///< gradient · path, before the path takes the gradient in
  float path_square;
  float peak;  ///< the direction's largest magnitude
};

/// With g the gradient:
///
///   momentum  += (g − momentum) / 8
///   path      += (g − path) / 64
///   direction  = momentum + 0.3 · (g − momentum), within ±127
///
/// The direction looks ahead as Nesterov's does, which damps the overshoot of momentum.
struct steer_op : on_floats {
  static constexpr const char* name = "steer";

  template <class Arch>
  EGG_KERNEL static steer_totals run(const steer_task& given) {
    const steer_task task = given;
    const auto dot = [&](const float* other) EGG_INLINE_LAMBDA {
      return sum_of_terms<Arch>(task.size, [&](auto at) EGG_INLINE_LAMBDA {
        return at.load(other) * at.load(task.path);
      });
    };
    steer_totals totals{dot(task.gradient), dot(task.path), 0};
    floats<Arch> peaks[1] = {};
    fill_row<Arch>(task.gradient, task.size, [&](auto at) EGG_INLINE_LAMBDA {
      const auto g = in_order(at.load(task.gradient));
      const auto follow = [&](float* mean, float share) EGG_INLINE_LAMBDA {
        const auto old = in_order(at.load(mean));
        // Through 2⁻³⁰ and back, so that a mean which only decays never becomes subnormal.
        const auto moved = old + (g - old) * share + 0x1p-30F - 0x1p-30F;
        at.store(mean, moved.value);
        return moved;
      };
      follow(task.path, 1.0F / 64);
      const auto momentum = follow(task.momentum, 1.0F / 8);
      const floats<Arch> direction =
          min_lanes(max_lanes((momentum + (g - momentum) * 0.3F).value, repeated<Arch>(-127)),
                    repeated<Arch>(127));
      peaks[0] = max_lanes(peaks[0], keep_bits<Arch>(direction, INT32_MAX));
      return direction;
    });
    totals.peak = largest_float(peaks);
    for (std::size_t i = 0; i < task.size; ++i)
      task.fixed_direction[i] = static_cast<std::int32_t>(task.gradient[i] * q16_one);
    return totals;
  }

  static void self_test(auto& t) {
    const steer_totals totals = t.template call<steer_op>(
        steer_task{t.floats(t.cols), t.floats(t.cols), t.floats(t.cols), t.longs(t.cols), t.cols});
    for (const float total : {totals.along_path, totals.path_square, totals.peak})
      *t.floats(1) = total;
  }
};

}  // namespace egg::detail::inline EGG_TARGET
