// The learning rate of real-valued parameters, in sigmas. It adapts in integers, and only to ratios
// within a step, so the fitness may have any scale, and a different one in each step.
// docs/real-weights.md gives the formulas.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "egg/core/tables.hpp"
#include "egg/es/robust_shaping.hpp"
#include "egg/es/schedule.hpp"

namespace egg::detail::inline EGG_TARGET {

/// log₂(value / 2¹⁶) in Q16, for a value from 1 to 2⁴⁷.
inline std::int64_t log2_of_q16(std::int64_t value) {
  return log2_q16(static_cast<std::uint64_t>(value) << 16) - 32 * q16_one;
}

/// 2^(value / 2¹⁶), along straight lines between the powers of two: a float's own bits.
inline float exp2_of_q16(std::int64_t value) {
  return __builtin_bit_cast(float, static_cast<std::int32_t>(0x3f800000 + value * 128));
}

/// How nearly linear the fitness is over one sigma, in Q16 and at most 16: the mean difference
/// within a pair, over the mean difference between the sums of neighbouring pairs. A linear fitness
/// gives every pair the same sum. Curvature, noise and a task for each pair all make sums differ.
inline std::int64_t linearity(std::span<const fitness_key> fitness, const fitness_scale& scale) {
  const std::size_t pairs = fitness.size() / 2;
  const auto signed_units = [&](std::size_t member) {
    const difference_key d = difference_of(fitness[member], fitness[(member + 2) % (2 * pairs)]);
    return d < 0 ? -scale.units(d) : scale.units(d);
  };
  int128 between = 0;
  for (std::size_t pair = 0; pair < pairs; ++pair)
    between += magnitude(signed_units(2 * pair) + signed_units(2 * pair + 1));
  // One pair has no neighbour. The difference of two sums spreads √2 times as far as one sum.
  if (pairs == 1) return q16_one;
  const int128 within = (scale.mean >> 32) * pairs * sqrt_q16(2);
  return static_cast<std::int64_t>(min<int128>(within / (between + 1), 16 * q16_one));
}

/// Every field is a base-2 logarithm in Q16, but for `agreement` and `jitter`, which are plain
/// numbers in Q16.
struct rate_control {
  std::int64_t prior = 0;
  std::int64_t adapted = 0;
  std::int64_t agreement = 0;     ///< of recent gradient estimates with the path before them
  std::int64_t jitter = q16_one;  ///< the standard deviation of one estimate's agreement
  std::int64_t boost = 0;         ///< for a fitness that is nearly linear
  std::int64_t spread = 0;        ///< multiplies sigma, to get off a plateau

  /// Few weights have a good gradient estimate, and can take long steps. Weights that start far
  /// from zero can too: from zero, a short way already decides a classifier's or a policy's
  /// outputs. `size` is the weights' typical magnitude in sigmas, in Q16.
  static rate_control initial(std::uint64_t weights, std::int64_t size, std::size_t population,
                              std::size_t usual_population) {
    const std::int64_t for_count = to_q16(0.09) + 32 * q16_one / static_cast<std::int64_t>(weights);
    const std::int64_t rate =
        for_count * std::clamp<std::int64_t>(size, q16_one, 3 * q16_one) >> 16;
    const auto members = static_cast<std::int64_t>(population * q16_one / usual_population);
    return {.prior = log2_of_q16(min(rate, to_q16(1.25))) +
                     log2_of_q16(std::clamp<std::int64_t>(members, q16_one / 4, 4 * q16_one)) / 2};
  }

  [[nodiscard]] float rate(std::uint64_t step) const {
    const auto age = static_cast<std::int64_t>(min<std::uint64_t>(step, std::uint64_t{1} << 30));
    return exp2_of_q16(prior + adapted + boost - log2_of_q16(q16_one + age * q16_one / 1000) / 2);
  }

  /// `cosine` is the gradient estimate's length along the path, in its standard deviations and in
  /// Q16. It is positive while steps fall short, and negative once they overshoot. Between the two
  /// thresholds it may be chance, and the rate drifts back to the prior.
  void adapt(std::int64_t cosine) {
    jitter += (magnitude(cosine - agreement) * 11 / 10 - jitter) / 16;
    agreement += (cosine - agreement) / 4;
    const std::int64_t chance = to_q16(0.45) * max<std::int64_t>(jitter, q16_one) / q16_one;
    const std::int64_t push = to_q16(0.173) * max<std::int64_t>(agreement - to_q16(1.2), 0) +
                              to_q16(0.274) * min<std::int64_t>(agreement + chance, 0);
    adapted += push / q16_one - adapted / (adapted > 0 ? 64 : 100);
    adapted = clip<std::int64_t>(adapted, 20 * q16_one);
  }

  /// After a move that was undone. Moves shrink to a quarter.
  void back_off() {
    adapted = max<std::int64_t>(adapted - 2 * q16_one, -20 * q16_one);
    agreement = 0;
  }

  /// The square of `linearity` / 1.35, from 1 to 11.
  void see_linearity(std::int64_t measured, std::uint64_t step) {
    const std::int64_t wanted =
        2 * std::clamp<std::int64_t>(log2_of_q16(measured + 1) - to_q16(0.43), 0, to_q16(1.73));
    boost += (wanted - boost) / static_cast<std::int64_t>(min<std::uint64_t>(step + 1, 4));
  }

  /// Sigma grows, up to 16 times, while all pairs tie, and comes back when they do not.
  void see_ties(bool all_tie) {
    spread =
        std::clamp<std::int64_t>(spread + (all_tie ? q16_one / 4 : -q16_one / 8), 0, 4 * q16_one);
  }
};

}  // namespace egg::detail::inline EGG_TARGET
