#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "egg/es/robust_shaping.hpp"
#include "egg/es/schedule.hpp"
#include "egg/es/scoreboard.hpp"
#include "egg/es/shaping.hpp"
#include "egg/runtime/reducer.hpp"

namespace egg::detail::inline EGG_TARGET {

/// What an optimiser is made of, and the end of its step. That is the same for a user's fitness and
/// for a language model's losses, on a CPU or a GPU, in one process or in many.
struct optimizer_state {
  optimizer_options options;
  std::unique_ptr<device> store;
  scoreboard fitness{options.population};  ///< as users tell it
  aligned_buffer<parameter> parameters{};
  std::uint64_t steps = 0;
  int128 scale = 0;  ///< a packed `fitness_scale`, of the last step that had one

  /// This step's, for each parameter.
  [[nodiscard]] std::vector<noise_spec> noise() const {
    std::vector<noise_spec> specs;
    specs.reserve(parameters.size());
    for (const parameter& spec : parameters)
      specs.push_back(noise_for(options, steps, specs.size(), spec));
    return specs;
  }

  [[nodiscard]] std::vector<parameter_update> updates(std::int64_t gain = q16_one) const {
    std::vector<parameter_update> all;
    all.reserve(parameters.size());
    for (const noise_spec& spec : noise()) {
      all.push_back({spec, step_for(options, steps, parameters[all.size()], gain)});
    }
    return all;
  }

  /// Estimates the gradient from the pairs' weights, moves the parameters, and ends the step.
  /// `gain` is as in `shaped_step`.
  void apply(const pair_weights& weights, reducer& ranks, std::int64_t gain = q16_one) {
    const std::vector<parameter_update> all = updates(gain);
    const member_range shard = ranks.shard();
    const pair_weights own{
        weights.values.subspan(shard.first / 2 - weights.first_pair, shard.count / 2),
        shard.first / 2, weights.are_on_device};
    store->update(all, weights, ranks.sum_gradient(all, own));
    ++steps;
    ++store->epoch;
  }

  /// A step in which all pairs tie has no scale.
  void keep_scale(int128 packed) {
    if (packed != 0) scale = packed;
  }

  /// Ends a step with the fitness that was told for this process's shard.
  void finish_step(std::span<const fitness_key> told, reducer& ranks) {
    ranks.sum({});
    const shaped_step step = shape_all(told, ranks);
    apply({step.weights}, ranks, step.gain);
    keep_scale(step.scale.packed());
  }

  /// Every pair's weight. Ranks and outliers depend on all pairs, and signs on none but their own.
  [[nodiscard]] shaped_step shape_all(std::span<const fitness_key> told, reducer& ranks) const {
    if (options.fitness == fitness_shaping::rank) {
      return {shape_ranks<fitness_key>(ranks.gather(std::vector(told.begin(), told.end()), 1))};
    }
    const fitness_scale last = fitness_scale::unpacked(scale);
    if (options.fitness == fitness_shaping::sign) {
      return {ranks.gather_signs(shape_step(pair_differences(told), options, last).weights)};
    }
    return shape_step(ranks.gather(pair_differences(told), 2), options, last);
  }
};

}  // namespace egg::detail::inline EGG_TARGET
