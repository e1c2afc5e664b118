// Fitness shaping for a caller's own objective, which may have any scale, outliers and failures.
// docs/numerics.md gives the formulas.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "egg/core/aligned_buffer.hpp"
#include "egg/core/fixed_point.hpp"
#include "egg/core/tasks.hpp"
#include "egg/es/fitness.hpp"
#include "egg/es/options.hpp"
#include "egg/es/shaping.hpp"
#include "egg/reference/shaping.hpp"

namespace egg::detail::inline EGG_TARGET {

/// The mean size of a step's differences, outliers aside: mean · 2^(exponent − 32).
struct fitness_scale {
  int128 mean = 0;  ///< below 2⁹⁶; 0 where none is known
  std::int64_t exponent = 0;

  /// As it is stored: the exponent in the top 32 bits. So a mean in Q32 stands for itself.
  [[nodiscard]] int128 packed() const { return (int128{exponent} << 96) | mean; }
  static fitness_scale unpacked(int128 bits) {
    return {bits & ((int128{1} << 96) - 1), static_cast<std::int64_t>(bits >> 96)};
  }

  /// The exponent of a positive difference's last bit.
  static std::int64_t exponent_of(difference_key size) {
    return (size >> difference_bits) - exponent_bias - difference_bits;
  }

  /// |d| in units of 2^exponent: at least 1 unless d is 0, and held below 2⁸⁷.
  [[nodiscard]] int128 units(difference_key d) const {
    if (d == 0) return 0;
    const int128 significand = magnitude(d) & ((std::int64_t{1} << difference_bits) - 1);
    const std::int64_t shift =
        std::clamp<std::int64_t>(exponent_of(magnitude(d)) - exponent, -difference_bits, 40);
    return shift >= 0 ? significand << shift : max<int128>(significand >> -shift, 1);
  }
};

inline std::int8_t with_sign_of(difference_key d, int size) {
  return static_cast<std::int8_t>(d < 0 ? -size : size);
}

/// Which of a step's differences sets the limit for outliers. `lower` holds until three in four are
/// huge. `upper` holds until one in four is, but leaves a long tail its weight, as when each pair
/// has an example of its own and most examples are easy.
enum class quartile : std::uint8_t { lower, upper };

/// The largest size that is no outlier: 64 times a quartile of the finite sizes other than 0. For
/// the lower one, that is 20 standard deviations of normal differences.
inline difference_key outlier_cutoff(std::span<const difference_key> differences,
                                     quartile typical) {
  aligned_buffer<difference_key> sizes;
  sizes.reserve(differences.size());
  for (const difference_key d : differences) {
    if (d != 0 && magnitude(d) != infinite_difference) sizes.push_back(magnitude(d));
  }
  if (sizes.empty()) return 0;
  const std::ptrdiff_t count = std::ssize(sizes);
  const auto found = sizes.begin() + (typical == quartile::lower ? count / 4 : 3 * (count - 1) / 4);
  std::ranges::nth_element(sizes, found);
  // The margin of about 2⁻³² settles a tie one way, however a change of scale has rounded it.
  return *found + (std::int64_t{6} << difference_bits) + (1 << 15);
}

/// The scale of the differences that are within `cutoff`.
inline fitness_scale scale_within(std::span<const difference_key> differences,
                                  difference_key cutoff) {
  difference_key largest = 0;
  for (const difference_key d : differences) {
    if (magnitude(d) <= cutoff) largest = std::max(largest, magnitude(d));
  }
  if (largest == 0) return {};
  fitness_scale found = {.exponent = fitness_scale::exponent_of(largest)};
  int128 total = 0;
  std::uint64_t pairs = 0;
  for (const difference_key d : differences) {
    if (magnitude(d) > cutoff) continue;
    total += found.units(d);
    ++pairs;
  }
  found.mean = mean_in_q32(total, pairs);
  found.mean += found.mean >> 32;  // a margin for ties, as in `outlier_cutoff`
  return found;
}

/// A few outliers get the largest weight. More of them share a quarter of the step's nominal
/// variance, so that they cannot drown the other pairs, but none weighs less than a mean pair.
inline int outlier_weight(int unit, std::size_t outliers, std::size_t pairs) {
  if (unit == sign_fitness_unit || outliers == 0) return unit;
  const std::uint64_t variance = static_cast<std::uint64_t>(unit * unit / 4) * pairs;
  return std::clamp(static_cast<int>(integer_sqrt(variance / outliers)), unit, int8_limit);
}

/// For an estimator that weighs a pair before the step's own scale is known. If the scale has
/// jumped since `last`, every pair still keeps its sign: at `unit` after a rise, and at 1 after a
/// fall. `shaped_step::gain` then restores the step's length.
inline std::vector<std::int8_t> shape_by_last_scale(std::span<const difference_key> differences,
                                                    const optimizer_options& options,
                                                    const fitness_scale& last) {
  const fitness_shaper shaper(shaping_of(options), last.mean);
  const int128 cutoff = (16 * last.mean) >> 32;
  std::vector<std::int8_t> weights(differences.size());
  for (std::size_t pair = 0; pair < weights.size(); ++pair) {
    const difference_key d = differences[pair];
    if (d == 0) continue;
    const int128 size = last.units(d);
    const bool is_outlier = magnitude(d) == infinite_difference || size > cutoff;
    weights[pair] = with_sign_of(
        d, is_outlier ? fitness_unit(options.fitness) : std::max<int>(shaper(size), 1));
  }
  return weights;
}

struct shaped_step {
  std::vector<std::int8_t> weights;  ///< for each pair, by this step's own scale
  fitness_scale scale{};             ///< for the next step, if its estimator needs one
  /// Q16, from 1/128 to 128: multiplies the sums of what `shape_by_last_scale` weighed.
  std::int64_t gain = q16_one;
};

inline std::int64_t total_weight(std::span<const std::int8_t> weights) {
  std::int64_t total = 0;
  for (const int weight : weights) total += magnitude(weight);
  return total;
}

/// Any shaping but `rank`, of all of a step's pairs. `sign` takes any part of them too.
inline shaped_step shape_step(std::span<const difference_key> differences,
                              const optimizer_options& options, const fitness_scale& last,
                              quartile typical = quartile::lower) {
  if (options.fitness == fitness_shaping::sign) {
    return {shape_by_last_scale(differences, options, {})};
  }
  const difference_key cutoff = outlier_cutoff(differences, typical);
  const auto is_outlier = [&](difference_key d) { return magnitude(d) > cutoff; };
  const int of_outlier = outlier_weight(
      fitness_unit(options.fitness),
      static_cast<std::size_t>(std::ranges::count_if(differences, is_outlier)), differences.size());
  const fitness_scale own = scale_within(differences, cutoff);
  const fitness_shaper shaper(shaping_of(options), own.mean);
  shaped_step step = {std::vector<std::int8_t>(differences.size())};
  std::ranges::transform(differences, step.weights.begin(), [&](difference_key d) {
    return with_sign_of(d, is_outlier(d) ? of_outlier : shaper(own.units(d)));
  });
  if (options.estimator == estimator_kind::plain) return step;

  step.scale = own;
  const std::int64_t used = total_weight(shape_by_last_scale(differences, options, last));
  if (used != 0)
    step.gain = std::max<std::int64_t>(total_weight(step.weights) * q16_one / used, q16_one / 128);
  return step;
}

}  // namespace egg::detail::inline EGG_TARGET
