// From the options and the step number to the integers that the kernels take.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/core/fixed_point.hpp"
#include "egg/core/seed_law.hpp"
#include "egg/core/tables.hpp"
#include "egg/core/tasks.hpp"
#include "egg/es/options.hpp"

namespace egg::detail {

/// √value in Q16, for value < 2³².
constexpr std::int64_t sqrt_q16(std::uint64_t value) {
  return static_cast<std::int64_t>(integer_sqrt(value << 32));
}

/// Each rank-1 term gets sigma / √rank, in sixteenths and at least one unless sigma is 0. The
/// fraction multiplier / 2^shift is in lowest terms, so a whole number of ±1 noise needs no shift.
inline noise_spec noise_for(const optimizer_options& options, std::uint64_t step, std::size_t index,
                            const parameter& spec) {
  const std::int64_t sigma = (to_q16(options.sigma) * to_q16(spec.sigma_scale)) >> 16;
  const std::int64_t root = sqrt_q16(options.rank);
  auto multiplier = larger<std::int64_t>((sigma * q4_one + root / 2) / root, sigma > 0 ? 1 : 0);
  int shift = 4 + 2 * noise_bits(options.noise);
  for (; shift > 0 && multiplier % 2 == 0; --shift) multiplier /= 2;
  return {.stream = random_stream(options.seed, purpose::noise, step, index),
          .kind = options.noise,
          .rank = options.rank,
          .a_size = spec.kind == parameter_kind::vector ? spec.cols : spec.rows,
          .b_size = spec.cols,
          .multiplier = static_cast<std::int32_t>(multiplier),
          .shift = shift};
}

/// The nominal deviation, in Q16, of a vote on a weight that fitness does not depend on.
inline std::int64_t vote_deviation(const optimizer_options& options) {
  const std::int64_t unit =
      options.fitness == fitness_shaping::sign ? sign_fitness_unit : magnitude_fitness_unit;
  return ((unit << (2 * noise_bits(options.noise))) >> credit_shift(options.noise)) *
         sqrt_q16(options.population / 2 * options.rank);
}

/// ⌈deviation · z⌉, with z the normal quantile at 1 − α/2.
inline std::int64_t vote_threshold(const optimizer_options& options, std::uint64_t step) {
  // 1 / (0.015 · step + 1) = 200 / (3 · step + 200)
  const std::int64_t z =
      options.alpha > 0
          ? two_sided_quantile(larger<std::int64_t>(to_q16(options.alpha), 1), q16_one)
          : two_sided_quantile(200, 3 * static_cast<std::int64_t>(step) + 200);
  return (vote_deviation(options) * z + UINT32_MAX) >> 32;
}

/// lr · lr_scale / (deviation · √(1 + step / decay_steps)), in Q48.
inline std::int64_t sgd_rate(const optimizer_options& options, std::uint64_t step,
                             double lr_scale) {
  int128 slowdown = q16_one;
  if (options.decay_steps != 0) {
    const int128 square = (int128{step + options.decay_steps} << 32) / options.decay_steps;
    slowdown = integer_sqrt(static_cast<std::uint64_t>(smaller<int128>(square, UINT64_MAX)));
  }
  const int128 rate = int128{to_q16(options.lr)} * to_q16(lr_scale);
  return static_cast<std::int64_t>((rate << 48) / (vote_deviation(options) * slowdown));
}

}  // namespace egg::detail
