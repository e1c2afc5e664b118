// From the options and the step number to the integers that the kernels take.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/core/fixed_point.hpp"
#include "egg/core/seed_law.hpp"
#include "egg/core/tables.hpp"
#include "egg/core/tasks.hpp"
#include "egg/es/options.hpp"
#include "egg/es/shaping.hpp"
#include "egg/reference/nodes.hpp"
#include "egg/runtime/tensor_info.hpp"

namespace egg::detail::inline EGG_TARGET {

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
  auto multiplier = max<std::int64_t>((sigma * q4_one + root / 2) / root, sigma > 0 ? 1 : 0);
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

inline tensor_info tensor_for(const optimizer_options& options, const parameter& spec) {
  const bool is_frozen = spec.sigma_scale == 0;
  const gradient_source source =
      is_frozen ? gradient_source::noise : source_for(options.estimator, spec.kind);
  // A table's rows have a rule of their own, whose falling steps do what an average would.
  const bool is_table = source == gradient_source::row_credits;
  return {spec.name,
          spec.rows,
          spec.cols,
          spec.kind == parameter_kind::vector,
          is_table ? update_rule::sgd : options.rule,
          options.average > 0 && !is_table,
          source};
}

/// The nominal standard deviation, in Q16, of the gradient of a weight that fitness does not depend
/// on. A projected one is halved. For the `rows` estimator, a row is taken to be read by one
/// pair in `rows`, or in 256 if there are more, so that one `lr` suits every estimator. Under
/// `nodes` each member is taken to bring one credit, on an input of 16.
inline std::int64_t gradient_deviation(const optimizer_options& options, const tensor_info& info) {
  if (options.estimator == estimator_kind::nodes)
    return std::int64_t{credit_unit} * q4_one * sqrt_q16(options.population);
  const std::int64_t unit = fitness_unit(options.fitness);
  const std::int64_t plain =
      ((unit << (2 * noise_bits(options.noise))) >> weighting_shift(options.noise)) *
      sqrt_q16(options.population / 2 * options.rank);
  if (info.source == gradient_source::rows)
    return (plain << 16) / sqrt_q16(min<std::size_t>(info.rows, 256));
  return has_source(info.source, gradient_source::inputs) ? plain / 2 : plain;
}

/// ⌈deviation · z⌉, with z the normal quantile at 1 − α/2.
inline std::int64_t gradient_threshold(const optimizer_options& options, std::uint64_t step,
                                       std::int64_t deviation) {
  // 1 / (0.015 · step + 1) = 200 / (3 · step + 200)
  const std::int64_t z =
      options.alpha > 0 ? two_sided_quantile(max<std::int64_t>(to_q16(options.alpha), 1), q16_one)
                        : two_sided_quantile(200, 3 * static_cast<std::int64_t>(step) + 200);
  return (deviation * z + UINT32_MAX) >> 32;
}

/// lr · lr_scale after decay and warm-up, in Q24.
inline std::int64_t step_rate(const optimizer_options& options, std::uint64_t step,
                              double lr_scale) {
  int128 rate = (int128{to_q16(options.lr)} * to_q16(lr_scale)) >> 8;
  const int128 steps = options.decay_steps;
  if (steps != 0 && options.schedule == lr_schedule::linear) {
    rate = rate * (20 * steps - 19 * min<int128>(step, steps)) / (20 * steps);
  } else if (steps != 0) {
    const auto square = min<int128>(((step + steps) << 32) / steps, UINT64_MAX);
    rate = (rate << 16) / integer_sqrt(static_cast<std::uint64_t>(square));
  }
  if (step < options.warmup_steps) rate = rate * (step + 1) / options.warmup_steps;
  return static_cast<std::int64_t>(rate);
}

inline constexpr std::int64_t q24_one = 1 << 24;

/// 1 − beta, in Q24. While 1 / (step + 1) is more, the running mean is a plain one, and so it needs
/// no correction for its start at zero.
inline std::int64_t running_share(double beta, std::uint64_t step) {
  return max(q24_one - (to_q16(beta) << 8), q24_one / static_cast<std::int64_t>(step + 1));
}

/// A row's first step is this many times `lr`, since most rows get few.
inline constexpr std::int64_t row_rate_factor = 8;

/// For reference/row_update.hpp. The rows' own steps fall, so no schedule applies.
inline update_step row_step_for(const optimizer_options& options, std::uint64_t step,
                                const parameter& spec) {
  return {.rule = update_rule::sgd,
          .number = step,
          .rate = min(row_rate_factor * to_q16(options.lr) * to_q16(spec.lr_scale) >> 8,
                      int8_limit * q24_one),
          .shrink = to_q16(options.weight_decay) * to_q16(spec.decay_scale)};
}

/// `gain`, in Q16, multiplies the gradients that were accumulated before the step's end.
inline update_step step_for(const optimizer_options& options, std::uint64_t step,
                            const parameter& spec, std::int64_t gain = q16_one) {
  const tensor_info info = tensor_for(options, spec);
  if (info.source == gradient_source::row_credits) return row_step_for(options, step, spec);
  std::int64_t deviation = gradient_deviation(options, info);
  if (info.source != gradient_source::noise) deviation = deviation * q16_one / gain;
  // The gradient of a parameter that is not perturbed is pure noise.
  const double lr_scale = spec.sigma_scale == 0 ? 0 : spec.lr_scale;
  update_step result{.rule = options.rule, .number = step};
  if (options.average > 0) {
    // 1 / (1 + average · step), so that the window grows with the run.
    const int128 window = q16_one + int128{to_q16(options.average)} * step;
    result.average_share = static_cast<std::int64_t>(max<int128>((int128{1} << 40) / window, 1));
  }
  if (options.rule == update_rule::threshold) {
    result.threshold = lr_scale == 0 ? INT64_MAX : gradient_threshold(options, step, deviation);
    return result;
  }
  result.per_deviation = (std::int64_t{1} << 56) / deviation;
  result.rate = step_rate(options, step, lr_scale);
  const int128 decay = int128{to_q16(options.weight_decay)} * to_q16(spec.decay_scale);
  result.shrink = static_cast<std::int64_t>(min((result.rate * decay) >> 32, int128{1} << 32));
  result.momentum_share = running_share(options.beta1, step);
  result.variance_share = running_share(options.beta2, step);
  return result;
}

}  // namespace egg::detail::inline EGG_TARGET
