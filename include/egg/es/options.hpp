#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "egg/core/error.hpp"
#include "egg/core/operands.hpp"
#include "egg/core/seed_law.hpp"

namespace egg {

enum class update_rule : std::uint8_t {
  threshold,  ///< a weight moves one unit where its vote is among the strongest `alpha`
  sgd         ///< every weight moves by `lr` times its vote, in hidden fractional bits
};

/// What is kept of the difference between the fitnesses of a pair's members.
enum class fitness_shaping : std::uint8_t { sign, magnitude };

inline constexpr std::size_t max_population = std::size_t{1} << 24;

/// Real-valued options are rounded to multiples of 2⁻¹⁶ before they touch a weight.
struct optimizer_options {
  std::size_t population = 2048;  ///< members; even
  std::uint64_t seed = 0;
  std::size_t rank = 1;
  noise_kind noise = noise_kind::sign;
  double sigma = 3;  ///< the deviation of a weight's perturbation, in weight units
  fitness_shaping fitness = fitness_shaping::magnitude;
  update_rule rule = update_rule::sgd;
  double lr = 0.6;                  ///< sgd: weight units for each deviation of the vote
  std::uint64_t decay_steps = 120;  ///< sgd: the rate is lr / √(1 + step / decay_steps); 0 keeps it
  double alpha = 0;                 ///< threshold: 0 means 1 / (0.015 · step + 1)
};

/// How a parameter is perturbed: a matrix or an embedding by a bᵀ, a vector by a · b element by
/// element.
enum class parameter_kind : std::uint8_t { matrix, embedding, vector };

struct parameter {
  std::string name{};
  parameter_kind kind = parameter_kind::matrix;
  std::size_t rows = 1;  ///< one for a vector
  std::size_t cols = 0;
  /// The first weights, row-major. Without them, each is mean + round(deviation · N(0, 1)).
  std::span<const std::int8_t> values{};
  int mean = 0;
  double deviation = 16;
  double sigma_scale = 1;  ///< multiplies `sigma`; with both scales 0 a parameter is frozen
  double lr_scale = 1;     ///< multiplies `lr` for this parameter
};

namespace detail {

inline constexpr double largest_sigma = 64;
inline constexpr std::size_t max_parameter_side = std::size_t{1} << 24;

inline void require_even(const std::string& option, std::size_t value) {
  if (value % 2 == 0) return;
  throw option_error(option + " is " + std::to_string(value) +
                     ": members come in pairs, so choose an even number");
}

inline void require_valid(const optimizer_options& options) {
  require_in_range<std::size_t>("population", options.population, 2, max_population);
  require_even("population", options.population);
  require_in_range<std::size_t>("rank", options.rank, 1, max_rank);
  require_in_range("sigma", options.sigma, 1.0 / 16, largest_sigma);
  require_in_range("lr", options.lr, 0.0, 128.0);
  require_in_range<std::uint64_t>("decay-steps", options.decay_steps, 0, std::uint64_t{1} << 40);
  require_in_range("alpha", options.alpha, 0.0, 1.0);
}

inline void require_valid(const parameter& spec, const optimizer_options& options) {
  const std::string prefix = "parameter '" + spec.name + "': ";
  require_in_range<std::size_t>(prefix + "rows", spec.rows, 1,
                                spec.kind == parameter_kind::vector ? 1 : max_parameter_side);
  require_in_range<std::size_t>(prefix + "cols", spec.cols, 1, max_parameter_side);
  require_in_range(prefix + "mean", spec.mean, -int8_limit, int8_limit);
  require_in_range(prefix + "deviation", spec.deviation, 0.0, 127.0);
  require_in_range(prefix + "sigma", spec.sigma_scale * options.sigma, 0.0, largest_sigma);
  require_in_range(prefix + "lr_scale", spec.lr_scale, 0.0, 64.0);
  if (!spec.values.empty() && spec.values.size() != spec.rows * spec.cols) {
    throw error(prefix + "give rows x cols values, or none");
  }
}

}  // namespace detail
}  // namespace egg
