// From the difference d between the fitnesses of a pair's members to the int8 that weighs its
// noise.
#pragma once

#include <cstdint>

#include "egg/core/fixed_point.hpp"
#include "egg/core/tasks.hpp"

namespace egg::detail::inline EGG_TARGET {

/// ⌊numerator / denominator⌋, both from 0 to 2¹²⁶, a bit at a time: AMD's GPUs have no routine for
/// it.
constexpr int128 long_division(int128 numerator, int128 denominator) {
  int128 rest = 0;
  int128 quotient = 0;
  for (int bit = 126; bit >= 0; --bit) {
    rest = 2 * rest + ((numerator >> bit) & 1);
    const bool fits = rest >= denominator;
    if (fits) rest -= denominator;
    quotient = 2 * quotient + (fits ? 1 : 0);
  }
  return quotient;
}

/// The mean of |d|. |d| < 2⁶⁴ and pairs ≤ 2²³, so it is 0 only if all pairs tie.
constexpr int128 mean_in_q32(int128 total, std::uint64_t pairs) {
  return long_division(total << 32, pairs);
}

struct shaping_rule {
  std::int32_t unit;       ///< `sign_fitness_unit` or `magnitude_fitness_unit`
  std::int32_t dead_zone;  ///< Q16
};

/// Shapes d, given the mean of |d|, of this step or the last.
///
///   signs        64 · sign(d) where |d| > dead_zone · mean, and otherwise 0
///   magnitudes   sign(d) · min(127, 32 · |d| / mean), to the nearest
///
/// With no mean yet, every difference counts as a mean one.
class fitness_shaper {
 public:
  constexpr fitness_shaper(shaping_rule rule, int128 mean)
      : unit_(rule.unit),
        reciprocal_(unit_ == magnitude_fitness_unit && mean > 0
                        ? long_division(int128{1} << (bits + 37), mean)
                        : 0),
        largest_((mean >> 29) + 1),
        dead_((mean * rule.dead_zone) >> 48) {}

  constexpr std::int8_t operator()(int128 d) const {
    std::int64_t size = magnitude(d) > dead_ ? unit_ : 0;
    if (reciprocal_ != 0) {
      const int128 scaled = min(magnitude(d), largest_) * reciprocal_;
      size = static_cast<std::int64_t>((scaled + (int128{1} << (bits - 1))) >> bits);
    }
    return clip8(size * (1 - 2 * static_cast<int>(d < 0)));
  }

 private:
  /// The reciprocal is 32 / mean in Q88: at least 2²⁹, and below 2¹¹⁷.
  static constexpr int bits = 88;

  int unit_;
  int128 reciprocal_;
  int128 largest_;  // eight means clip anyway, and stopping there keeps the product in 128 bits
  int128 dead_;
};

}  // namespace egg::detail::inline EGG_TARGET
