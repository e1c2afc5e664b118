// What a user gives a `real_optimizer`, and the defaults that follow from the parameters' sizes.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <span>
#include <string>

#include "egg/es/options.hpp"
#include "egg/io/printable.hpp"

namespace egg {

enum class real_noise : std::uint8_t {
  automatic,  ///< `dense` up to 16,384 weights
  dense,    ///< each weight has its own, which is close to normal. It smooths a rough fitness best
  low_rank  ///< ±sigma, of rank 1 for a matrix, so that members can share their products
};

struct real_options {
  double sigma = 0;            ///< the standard deviation of a perturbation, in the weights' units
  std::size_t population = 0;  ///< members; even. By default the root of the number of weights
  std::uint64_t seed = 0;
  real_noise noise = real_noise::automatic;
  double lr = 0;            ///< a fixed learning rate, in sigmas. By default the rate adapts
  double weight_decay = 0;  ///< a step takes this times the learning rate of each weight away
  int threads = 0;          ///< by default all that may be used, or one for a small problem
};

struct real_parameter {
  std::string name{};               ///< unique
  std::span<const float> values{};  ///< the initial weights, row-major
  std::size_t rows = 0;             ///< of a matrix; 0 for a vector
  double sigma_scale = 1;           ///< multiplies `sigma`; at 0 the parameter is frozen
  bool is_int8 = false;             ///< it and its members hold whole numbers within ±127
};

namespace detail::inline EGG_TARGET {

/// The range in which neither a step nor a perturbation can overflow or underflow a float.
inline constexpr double least_real_sigma = 1e-15;
inline constexpr double largest_real_sigma = 1e15;
inline constexpr float largest_real_weight = 1e20F;

inline std::string about_parameter(const std::string& name) {
  return "parameter '" + printable(name, false) + "': ";
}

/// In as few digits as `%g` takes.
inline std::string short_number(double value) {
  char digits[32];
  std::snprintf(digits, sizeof(digits), "%g", value);
  return digits;
}

inline void require_valid_sigma(const std::string& prefix, double sigma) {
  if (is_finite(sigma) && sigma >= least_real_sigma && sigma <= largest_real_sigma) return;
  throw option_error(prefix + "sigma is " + short_number(sigma) +
                     ": choose a value from 1e-15 to 1e+15");
}

inline void require_valid(const real_parameter& spec, double sigma) {
  const std::string prefix = about_parameter(spec.name);
  if (spec.values.empty()) throw error(prefix + "it has no values");
  if (spec.rows != 0 && spec.values.size() % spec.rows != 0)
    throw error(prefix + "its values are no whole number of rows");
  if (!is_finite(spec.sigma_scale) || spec.sigma_scale != 0) {
    require_valid_sigma(prefix, sigma * spec.sigma_scale);
    if (spec.is_int8 && sigma * spec.sigma_scale < 0.5) {
      throw option_error(prefix + "int8 members would round a sigma of " +
                         short_number(sigma * spec.sigma_scale) + " away: give it 0.5 or more");
    }
  }
  const float limit = spec.is_int8 ? int8_limit : largest_real_weight;
  const auto bad = std::ranges::find_if(spec.values, [&](float value) {
    return magnitude_bits(value) > magnitude_bits(limit) ||
           (spec.is_int8 && value != static_cast<float>(static_cast<int>(value)));
  });
  if (bad == spec.values.end()) return;
  throw error(prefix + "value " + std::to_string(bad - spec.values.begin()) + " is " +
              short_number(*bad) + ": give " + (spec.is_int8 ? "whole" : "finite") +
              " numbers from " + short_number(-limit) + " to " + short_number(limit));
}

/// With √D members for D weights, successive gradient estimates agree about as well at any size,
/// which is what the learning rate adapts to.
inline std::size_t default_population(std::uint64_t weights) {
  return 2 * max<std::size_t>((integer_sqrt(weights) + 1) / 2, 4);
}

/// Up to here, sharing products saves little time. And dense noise gives even two weights many
/// different members, and is less likely to let a classifier lose a class for good.
inline constexpr std::uint64_t most_weights_for_dense_noise = 16'384;

/// For the integer optimiser that holds the weights.
inline optimizer_options integer_options(const real_options& options, std::uint64_t weights) {
  const bool is_dense = options.noise == real_noise::automatic
                            ? weights <= most_weights_for_dense_noise
                            : options.noise == real_noise::dense;
  return {.population = options.population != 0 ? options.population : default_population(weights),
          .seed = options.seed,
          .rank = is_dense ? 2U : 1U,
          .noise = is_dense ? noise_kind::uniform : noise_kind::sign};
}

/// One over the standard deviation of Σ a b. Two terms of uniform factors have √2 · 261.5.
inline float per_noise_deviation(const noise_spec& spec) {
  return spec.kind == noise_kind::sign ? 1 : 1 / 369.8F;
}

}  // namespace detail::inline EGG_TARGET
}  // namespace egg
