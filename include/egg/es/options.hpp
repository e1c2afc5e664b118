#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "egg/core/error.hpp"
#include "egg/core/operands.hpp"
#include "egg/core/seed_law.hpp"
#include "egg/estimators/estimators.hpp"

namespace egg {

/// What is kept of the difference between the fitnesses of a pair's members.
enum class fitness_shaping : std::uint8_t {
  sign,
  magnitude,  ///< the difference over the mean one
  dead_zone,  ///< the sign, or nothing for a small difference
  rank        ///< `magnitude`, of the members' ranks in the whole population
};

/// How the rate falls with the step s, where N is `decay_steps`.
enum class lr_schedule : std::uint8_t {
  inverse_sqrt,  ///< 1 / √(1 + s / N), which needs no known end
  linear         ///< to a twentieth at N, where it stays
};

inline constexpr std::size_t max_population = std::size_t{1} << 24;

/// Real-valued options are rounded to multiples of 2⁻¹⁶ before they touch a weight.
struct optimizer_options {
  std::size_t population = 2048;  ///< members; even
  std::uint64_t seed = 0;
  std::size_t rank = 1;
  noise_kind noise = noise_kind::sign;
  double sigma = 3;  ///< the deviation of a weight's perturbation, in weight units
  estimator_kind estimator = estimator_kind::plain;
  fitness_shaping fitness = fitness_shaping::magnitude;
  double dead_zone = 0.5;         ///< its width, as a share of the mean absolute difference
  std::size_t fitness_bits = 32;  ///< saved and restored, but has no effect
  update_rule rule = update_rule::sgd;
  double lr = 0.6;  ///< in int8 steps per standard deviation of the gradient estimate
  lr_schedule schedule = lr_schedule::inverse_sqrt;
  std::uint64_t decay_steps = 120;  ///< 0 keeps the rate
  std::uint64_t warmup_steps = 0;   ///< over which the rate rises from zero
  double beta1 = 0.9;               ///< momentum, adamw: what the mean gradient keeps in each step
  double beta2 = 0.99;              ///< adamw: the same for the mean square
  double weight_decay = 0;          ///< a step takes rate · this / 256 of each weight away
  double alpha = 0;                 ///< threshold: 0 means 1 / (0.015 · step + 1)
  double average = 0;  ///< the latest share of the run that averaged weights span; 0 keeps none
};

struct parameter {
  std::string name{};  ///< unique; by default "parameter." and its number
  parameter_kind kind = parameter_kind::matrix;
  std::size_t rows = 1;  ///< one for a vector
  std::size_t cols = 0;
  /// The initial weights, row-major and within ±127. Without them, each is
  /// mean + round(deviation · N(0, 1)).
  std::span<const std::int8_t> values{};
  int mean = 0;
  double deviation = 16;
  double sigma_scale = 1;  ///< multiplies `sigma`; at 0 the parameter is frozen
  double lr_scale = 1;     ///< multiplies `lr` for this parameter
  double decay_scale = 1;  ///< multiplies `weight_decay`
};

namespace detail::inline EGG_TARGET {

// Each enumeration's names, in the order of its values.
constexpr auto names_of(noise_kind /*type*/) { return std::array{"sign", "uniform", "gaussian"}; }
constexpr auto names_of(estimator_kind /*type*/) {
  return std::array{"plain", "rows", "projected", "nodes"};
}
constexpr auto names_of(fitness_shaping /*type*/) {
  return std::array{"sign", "magnitude", "dead-zone", "rank"};
}
constexpr auto names_of(update_rule /*type*/) {
  return std::array{"threshold", "sgd", "momentum", "adamw"};
}
constexpr auto names_of(lr_schedule /*type*/) { return std::array{"inverse-sqrt", "linear"}; }
constexpr auto names_of(parameter_kind /*type*/) {
  return std::array{"matrix", "embedding", "vector", "tied"};
}

/// Calls `visit(name, description, field of each of all...)`, for all but `fitness_bits`. A saved
/// optimiser stores them in this order.
template <class Visit, class... Options>
void for_each_optimizer_option(Visit visit, Options&... all) {
  visit("population", "Members, an even number", all.population...);
  visit("noise", "Distribution of the noise factors", all.noise...);
  visit("sigma", "Deviation of a perturbation, in int8 steps", all.sigma...);
  visit("rank", "Rank of a perturbation", all.rank...);
  visit("estimator",
        "The gradient estimator; nodes perturbs outputs, and the others weights in pairs",
        all.estimator...);
  visit("fitness", "What is kept of a pair's difference", all.fitness...);
  visit("dead-zone", "Its width, as a share of the mean absolute difference", all.dead_zone...);
  visit("optimizer", "The update rule", all.rule...);
  visit("lr", "Learning rate, in int8 steps per standard deviation of the gradient estimate",
        all.lr...);
  visit("schedule", "lr falls as 1/sqrt(1 + step/N), or to a twentieth at N", all.schedule...);
  visit("decay-steps", "The schedule's N; 0 keeps lr", all.decay_steps...);
  visit("warmup-steps", "Steps over which lr rises from zero", all.warmup_steps...);
  visit("beta1", "momentum, adamw: what the mean gradient keeps in a step", all.beta1...);
  visit("beta2", "adamw: what the mean square keeps in a step", all.beta2...);
  visit("weight-decay", "A step takes lr X/256 of each weight away", all.weight_decay...);
  visit("alpha", "threshold: share of weights moved in a step; 0 is 1/(0.015 step + 1)",
        all.alpha...);
  visit("average", "Latest share of the run that evaluated weights average; 0 for none",
        all.average...);
  visit("seed", "Decides initial weights, data order and noise", all.seed...);
}

inline constexpr double largest_sigma = 64;
inline constexpr double largest_scale = 64;
inline constexpr std::size_t max_parameter_side = std::size_t{1} << 24;
/// Far beyond any run, and low enough that no schedule overflows.
inline constexpr std::uint64_t max_steps = std::uint64_t{1} << 48;

inline void require_even(const std::string& option, std::size_t value) {
  if (value % 2 == 0) return;
  throw option_error(option + " is " + std::to_string(value) +
                     ": members come in pairs, so choose an even number");
}

inline void require_valid_estimator(const optimizer_options& options) {
  if (options.estimator == estimator_kind::plain) return;
  const std::string name =
      names_of(options.estimator).at(static_cast<std::size_t>(options.estimator));
  const auto refuse_if = [&](bool condition, const char* cause) {
    if (condition) throw option_error("estimator " + name + cause + ", or estimator plain");
  };
  refuse_if(options.estimator == estimator_kind::nodes && options.rank != 1,
            " perturbs outputs, which have no rank: choose rank 1");
  refuse_if(options.fitness == fitness_shaping::rank,
            " weighs pairs before all members are scored, so it cannot rank them: choose another "
            "fitness");
  refuse_if(options.noise != noise_kind::sign, " needs noise of ±1: choose noise sign");
  // Terms of up to 127 from each pair and term then fit int32.
  refuse_if(options.population * options.rank > 2 * max_population,
            " allows population x rank up to 33554432: choose less");
}

inline void require_valid(const optimizer_options& options) {
  constexpr std::uint64_t longest = std::uint64_t{1} << 40;
  require_in_range<std::size_t>("population", options.population, 2, max_population);
  require_even("population", options.population);
  require_in_range<std::size_t>("rank", options.rank, 1, max_rank);
  require_in_range("sigma", options.sigma, 1.0 / 16, largest_sigma);
  require_in_range("dead-zone", options.dead_zone, 0.0, 4.0);
  require_in_range("lr", options.lr, 0.0, 128.0);
  require_in_range<std::uint64_t>("decay-steps", options.decay_steps, 0, longest);
  require_in_range<std::uint64_t>("warmup-steps", options.warmup_steps, 0, longest);
  require_in_range("beta1", options.beta1, 0.0, 0.999);
  require_in_range("beta2", options.beta2, 0.0, 0.999);
  require_in_range("weight-decay", options.weight_decay, 0.0, 16.0);
  require_in_range("alpha", options.alpha, 0.0, 1.0);
  require_in_range("average", options.average, 0.0, 1.0);
  require_valid_estimator(options);
}

inline void require_valid(const parameter& spec, const optimizer_options& options) {
  const std::string prefix = "parameter '" + spec.name + "': ";
  const bool has_narrow_rows =
      spec.kind == parameter_kind::embedding
          ? options.estimator == estimator_kind::nodes
          : spec.kind != parameter_kind::vector && options.estimator == estimator_kind::projected;
  require_in_range<std::size_t>(prefix + "rows", spec.rows, 1,
                                spec.kind == parameter_kind::vector ? 1 : max_parameter_side);
  require_in_range<std::size_t>(prefix + "cols", spec.cols, 1,
                                has_narrow_rows ? max_perturbed_depth : max_parameter_side);
  require_in_range(prefix + "mean", spec.mean, -int8_limit, int8_limit);
  require_in_range(prefix + "deviation", spec.deviation, 0.0, 127.0);
  require_in_range(prefix + "sigma", spec.sigma_scale * options.sigma, 0.0, largest_sigma);
  require_in_range(prefix + "lr_scale", spec.lr_scale, 0.0, largest_scale);
  require_in_range(prefix + "decay_scale", spec.decay_scale, 0.0, largest_scale);
  if (!spec.values.empty() && spec.values.size() != spec.rows * spec.cols) {
    throw error(prefix + "give rows x cols values, or none");
  }
  const auto lowest = std::ranges::find(spec.values, INT8_MIN);
  if (lowest != spec.values.end()) {
    throw error(prefix + "value " + std::to_string(lowest - spec.values.begin()) +
                " is -128, but weights lie from -127 to 127: clamp the values to that range");
  }
}

}  // namespace detail::inline EGG_TARGET
}  // namespace egg
