#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <utility>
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

  /// Under `nodes`: the differences of the draws that users have told in this step.
  struct told_draws {
    std::mutex lock;
    std::vector<difference_key> differences;
  };
  std::unique_ptr<told_draws> draws = std::make_unique<told_draws>();

  [[nodiscard]] bool has_pairs() const { return options.estimator != estimator_kind::nodes; }
  [[nodiscard]] bool is_between_steps() const {
    return fitness.is_empty() && draws->differences.empty();
  }

  /// Sets a new parameter's weights, and their average if it has one.
  void start_at(parameter_id id, std::span<const std::int8_t> values) const {
    store->assign_weights(id, values);
    if (!store->info(id).is_averaged) return;
    aligned_buffer<std::int32_t> average(values.begin(), values.end());
    for (std::int32_t& each : average) each *= 1 << 24;
    store->assign(id, slot::average, std::as_bytes(std::span(average)));
  }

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
    pair_weights own;
    if (has_pairs()) {
      own = {weights.values.subspan(shard.first / 2 - weights.first_pair, shard.count / 2),
             shard.first / 2, weights.are_on_device};
    }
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

  /// Credits a layer with a user's draws, whose differences are draws × members. They are shaped
  /// as pairs are, and scaled so that a credit's deviation is about `credit_unit`.
  void credit_draws(const node_noise& signs, std::span<const difference_key> differences,
                    std::pair<std::size_t, std::size_t> shape, layer_credit given) const {
    const auto [members, outputs] = shape;
    if (members == 0) return;
    const std::size_t count = differences.size() / members;
    aligned_buffer<std::int32_t> gains;
    for (const int weight :
         shape_by_last_scale(differences, options, fitness_scale::unpacked(scale)))
      gains.push_back(256 * weight);
    const std::int64_t spread = 256 * 5 / 4 * fitness_unit(options.fitness) * sqrt_q16(count);
    aligned_buffer<std::int16_t> credits(members * outputs);
    const matrix_view rows(credits.data(), members, outputs);
    store->host_kernels()->on_rows<node_credit_op>()(
        {signs, count, gains.data(),
         static_cast<std::int32_t>((std::int64_t{credit_unit} << 31) / spread), rows});
    given.credits = rows;
    store->make_block({})->credit(given);
    const std::scoped_lock guard(draws->lock);
    draws->differences.insert(draws->differences.end(), differences.begin(), differences.end());
  }

  /// Ends a step with the draws that were told.
  void finish_draws(reducer& ranks) {
    ranks.sum({});
    const std::vector<difference_key> all =
        ranks.concatenate(std::exchange(draws->differences, {}));
    require(!all.empty(), "finish_step: no draws have been told: call `tell_outputs` first");
    const shaped_step step = shape_step(all, options, fitness_scale::unpacked(scale));
    apply({}, ranks, step.gain);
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
