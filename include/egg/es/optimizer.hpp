#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "egg/core/aligned_buffer.hpp"
#include "egg/core/digest.hpp"
#include "egg/es/fitness.hpp"
#include "egg/es/observations.hpp"
#include "egg/es/options.hpp"
#include "egg/es/population.hpp"
#include "egg/es/robust_shaping.hpp"
#include "egg/es/saved.hpp"
#include "egg/es/schedule.hpp"
#include "egg/es/scoreboard.hpp"
#include "egg/es/shaping.hpp"
#include "egg/reference/noise.hpp"
#include "egg/reference/update.hpp"
#include "egg/runtime/backend.hpp"
#include "egg/runtime/batch_store.hpp"
#include "egg/runtime/device.hpp"
#include "egg/runtime/native.hpp"

namespace egg {

class trainer;

namespace detail::inline EGG_TARGET {
class driver;
}  // namespace detail::inline EGG_TARGET

/// EGGROLL. Add parameters; then `ask` for a population, score its members, and `tell` the scores.
/// Fitness is any contiguous range of integers or floating-point numbers, of any scale. Higher is
/// better, and −infinity marks a member that failed. A call that throws `error` changes nothing.
class optimizer {
 public:
  EGG_PER_TARGET explicit optimizer(const optimizer_options& options,
                                    const backend& where = native_backend())
      : options_(validated(options)),
        device_(detail::backend_access::open(where)),
        fitness_(options.population),
        shaper_(detail::shaping_of(options), 0) {}

  EGG_PER_TARGET parameter_id add(parameter spec) {
    using detail::operator+;
    if (spec.name.empty()) spec.name = "parameter." + std::to_string(parameters_.size());
    detail::require_valid(spec, options_);
    if (std::ranges::count(parameters_, spec.name, &parameter::name) != 0) {
      throw error("add: there is a parameter '" + spec.name + "' already: choose another name");
    }
    detail::require(is_between_steps(), "add: some members have been told: finish the step first");
    std::vector<std::int8_t> values(spec.rows * spec.cols);
    const std::uint64_t stream = detail::random_stream(
        options_.seed, detail::purpose::initial_weights, 0, parameters_.size());
    const std::int64_t deviation = detail::to_q16(spec.deviation);
    for (std::size_t i = 0; i < values.size(); ++i) {
      values[i] = spec.values.empty()
                      ? detail::reference::initial_weight(stream, i, spec.mean, deviation)
                      : spec.values[i];
    }
    const parameter_id id = device_->add(detail::tensor_for(options_, spec));
    device_->assign_weights(id, values);
    if (options_.average > 0) {
      std::vector<std::int32_t> average(values.begin(), values.end());
      for (std::int32_t& each : average) each *= 1 << 24;
      device_->assign(id, detail::slot::average, std::as_bytes(std::span(average)));
    }
    spec.values = {};
    parameters_.push_back(std::move(spec));
    return id;
  }

  /// This step's members. Asking again gives the same ones, until the step ends.
  [[nodiscard]] EGG_PER_TARGET population ask() const {
    std::vector<detail::noise_spec> specs;
    specs.reserve(parameters_.size());
    for (const parameter& spec : parameters_) {
      specs.push_back(detail::noise_for(options_, steps_, specs.size(), spec));
    }
    return {*device_, options_, std::move(specs)};
  }

  /// Takes every member's fitness, moves the weights, and ends the step.
  template <detail::fitness_range Range>
  EGG_PER_TARGET void tell(const Range& fitness) {
    require_count(std::ranges::size(fitness), options_.population);
    tell_slice(0, fitness);
    finish_step();
  }

  /// Takes the fitness of the members from `first` on. Slices may come in any order, and from
  /// several threads at once if they do not overlap.
  template <detail::fitness_range Range>
  EGG_PER_TARGET void tell_slice(std::size_t first, const Range& fitness) {
    detail::require(options_.estimator == estimator_kind::plain,
                    "tell: this estimator needs to see what the members read: give `tell_slice` "
                    "their observations");
    fitness_.enter(first, fitness);
  }

  /// The same for members whose reads were recorded, which any estimator accepts.
  template <detail::fitness_range Range>
  EGG_PER_TARGET void tell_slice(const observations& seen, const Range& fitness) {
    require_complete(seen);
    require_count(std::ranges::size(fitness), seen.count_);
    const auto entered = fitness_.enter(seen.origin_.first, fitness);
    if (options_.estimator == estimator_kind::plain) return;
    seen.reads_.accumulate(seen.origin_, ask().specs_, shaped(entered));
  }

  /// The same for the first members of a block, which records their reads itself.
  template <detail::fitness_range Range>
  EGG_PER_TARGET void tell_slice(experimental::block& block, const Range& fitness) {
    require_current(block.origin);
    detail::require(
        std::ranges::size(fitness) % 2 == 0 && std::ranges::size(fitness) <= block.members(),
        "tell: give the fitness of whole pairs, and no more than the block holds");
    const auto entered = fitness_.enter(block.origin.first, fitness);
    if (options_.estimator != estimator_kind::plain) block.accumulate(shaped(entered));
  }

  /// Once every member has been told, moves the weights toward those of higher fitness.
  EGG_PER_TARGET void finish_step() {
    const std::span<const detail::fitness_key> fitness = fitness_.all();
    apply(options_.fitness == fitness_shaping::rank
              ? detail::shaped_step{detail::shape_ranks(fitness)}
              : shape_step(detail::pair_differences(fitness)),
          {});
    fitness_.clear();
  }

  [[nodiscard]] EGG_PER_TARGET const optimizer_options& options() const { return options_; }
  /// Steps completed.
  [[nodiscard]] EGG_PER_TARGET std::uint64_t steps() const { return steps_; }
  /// What was added, in order, without the first values.
  [[nodiscard]] EGG_PER_TARGET std::span<const parameter> parameters() const { return parameters_; }

  /// The unperturbed weights, valid until the next `add` or the end of the step.
  [[nodiscard]] EGG_PER_TARGET matrix_view<const std::int8_t> weights(parameter_id id) const {
    detail::require(id.index < parameters_.size(), "optimizer: no such parameter");
    return {device_->weights(id).data(), parameters_[id.index].rows, parameters_[id.index].cols};
  }

  /// The weights to evaluate, row-major: their average where one is kept, and else as they are.
  [[nodiscard]] EGG_PER_TARGET std::vector<std::int8_t> averaged_weights(parameter_id id) const {
    const matrix_view<const std::int8_t> now = weights(id);
    std::vector<std::int8_t> values(now.data(), now.data() + now.rows() * now.cols());
    const auto average = device_->values<std::int32_t>(id, detail::slot::average);
    for (std::size_t i = 0; i < average.size(); ++i) {
      values[i] = detail::reference::averaged_weight(average[i]);
    }
    return values;
  }

  /// Sixteen hexadecimal digits that depend on every weight.
  [[nodiscard]] EGG_PER_TARGET std::string weights_hash() const {
    detail::digest hash;
    for (std::size_t i = 0; i < parameters_.size(); ++i)
      hash.add(std::as_bytes(device_->weights({i})));
    return hash.hex();
  }

  /// A block over the parameters added so far, for one thread. The optimiser must outlive it.
  [[nodiscard]] EGG_PER_TARGET std::unique_ptr<experimental::block> make_block(
      const experimental::block_request& request = {}) const {
    std::unique_ptr<experimental::block> made = device_->make_block(request);
    made->origin.owner = device_.get();
    return made;
  }
  /// Blocks that can usefully run at once.
  [[nodiscard]] EGG_PER_TARGET int threads() const { return device_->threads(); }

  /// Options, parameters and state as of the start of this step. They do not depend on the back
  /// end.
  [[nodiscard]] EGG_PER_TARGET std::vector<std::byte> save() const {
    return detail::write_saved(
        {options_, steps_, {parameters_.begin(), parameters_.end()}, state_views()});
  }

  /// An optimiser that continues exactly as the saved one would, with the same parameter ids.
  EGG_PER_TARGET static optimizer restore(std::span<const std::byte> bytes,
                                          const backend& where = native_backend()) {
    const detail::saved_optimizer saved = detail::read_saved(bytes);
    optimizer restored(saved.options, where);
    for (const parameter& spec : saved.parameters) restored.add(spec);
    restored.set_state(saved.steps, saved.arrays);
    return restored;
  }

  /// For a file format of your own: views of all that steps change. They are no snapshot, and are
  /// valid until the optimiser changes or moves.
  [[nodiscard]] EGG_PER_TARGET std::vector<state_view> state_views() const {
    using detail::operator+;
    detail::aligned_buffer<state_view> arrays;
    for_each_slot([&](parameter_id id, detail::slot part) {
      const detail::slot_traits& traits = detail::traits_of(part);
      arrays.push_back({traits.prefix + parameters_[id.index].name, traits.element_size,
                        detail::slot_shape(device_->info(id), part), device_->bytes(id, part)});
    });
    if (options_.estimator != estimator_kind::plain) {
      arrays.push_back({"optimizer.fitness_scale", 8, {2}, std::as_bytes(std::span(&scale_, 1))});
    }
    return {arrays.begin(), arrays.end()};
  }

  /// Takes arrays with the names, shapes and order that `state_views` gives, between two steps.
  EGG_PER_TARGET void set_state(std::uint64_t steps, std::span<const state_view> arrays) {
    using detail::operator+;
    detail::require(is_between_steps(), "set_state: some members have been told: finish the step");
    detail::require(steps <= detail::max_steps, "set_state: the step is out of range");
    const std::vector<state_view> own = state_views();
    detail::require(arrays.size() == own.size(),
                    "set_state: give as many arrays as `state_views` does");
    for (std::size_t i = 0; i < own.size(); ++i) {
      if (arrays[i].name != own[i].name || arrays[i].shape != own[i].shape ||
          arrays[i].element_size != own[i].element_size ||
          arrays[i].bytes.size() != own[i].bytes.size()) {
        throw error("'" + own[i].name + "' is missing, or has the wrong type or shape");
      }
    }
    auto next = arrays.begin();
    for_each_slot(
        [&](parameter_id id, detail::slot part) { device_->assign(id, part, next++->bytes); });
    if (next != arrays.end()) {
      detail::int128 scale = 0;
      std::memcpy(&scale, next->bytes.data(), sizeof(scale));
      set_scale(scale);
    }
    steps_ = steps;
    ++device_->epoch;
  }

  EGG_MOVABLE(optimizer);

 private:
  friend trainer;
  friend detail::driver;

  [[nodiscard]] EGG_PER_TARGET std::vector<detail::parameter_update> updates(
      std::int64_t gain = detail::q16_one) const {
    const population members = ask();
    std::vector<detail::parameter_update> all;
    all.reserve(parameters_.size());
    for (const parameter& spec : parameters_) {
      all.push_back({members.specs_[all.size()], detail::step_for(options_, steps_, spec, gain)});
    }
    return all;
  }

  [[nodiscard]] EGG_PER_TARGET detail::shaped_step shape_step(
      std::span<const detail::difference_key> differences) const {
    return detail::shape_step(differences, options_, detail::fitness_scale::unpacked(scale_));
  }

  EGG_PER_TARGET void apply(const detail::shaped_step& step, detail::gradient_sums pool) {
    device_->update(updates(step.gain), step.weights, pool);
    end_step(step.scale.packed());
  }

  /// From now on it takes integer scores in place of fitness, and shapes them by their plain mean,
  /// as a GPU does with the losses that stay on it.
  EGG_PER_TARGET void use_integer_scores() {
    fitness_ = detail::scoreboard<detail::fitness_key>(0);
    scores_ = detail::scoreboard<std::int64_t>(options_.population);
  }
  [[nodiscard]] EGG_PER_TARGET bool uses_integer_scores() const { return scores_.size() != 0; }

  EGG_PER_TARGET void tell_scores(experimental::block& block,
                                  std::span<const std::int64_t> scores) {
    require_current(block.origin);
    scores_.enter(block.origin.first, scores);
    if (options_.estimator != estimator_kind::plain) block.accumulate(shaped(scores));
  }

  EGG_PER_TARGET void finish_scored_step() {
    const std::span<const std::int64_t> scores = scores_.all();
    if (options_.estimator == estimator_kind::plain) {
      device_->update(updates(), detail::shape_fitness(scores, options_), {});
      end_step(0);
    } else {
      device_->update(updates(), shaped(scores), {});
      end_step(detail::mean_difference(scores));
    }
    scores_.clear();
  }

  /// For a step whose losses stayed on the device.
  EGG_PER_TARGET detail::step_totals finish_step_in(detail::residence& home) {
    const detail::step_totals totals = home.finish_step(updates());
    end_step(detail::mean_in_q32(totals.differences, options_.population / 2));
    return totals;
  }

  [[nodiscard]] EGG_PER_TARGET bool is_between_steps() const {
    return fitness_.is_empty() && scores_.is_empty();
  }

  EGG_PER_TARGET void end_step(detail::int128 scale) {
    if (scale != 0) set_scale(scale);
    ++steps_;
    ++device_->epoch;
  }

  EGG_PER_TARGET static optimizer_options validated(const optimizer_options& options) {
    detail::require_valid(options);
    return options;
  }

  EGG_PER_TARGET static void require_count(std::size_t fitnesses, std::size_t members) {
    if (fitnesses == members) return;
    throw error("tell: got " + std::to_string(fitnesses) + " fitnesses for " +
                std::to_string(members) + " members: give one for each");
  }

  EGG_PER_TARGET void require_current(const detail::member_origin& origin) const {
    detail::require(origin.owner == device_.get() && origin.epoch == device_->epoch,
                    "tell: these members are of another step or optimiser, or were never loaded");
  }

  EGG_PER_TARGET void require_complete(const observations& seen) const {
    using detail::operator+;
    require_current(seen.origin_);
    for (std::size_t i = 0; i < parameters_.size(); ++i) {
      const detail::gradient_source source = device_->info({i}).source;
      if (source == detail::gradient_source::noise || seen.reads_.covers({i})) continue;
      throw error("tell: parameter '" + parameters_[i].name + "' was not observed: call `" +
                  (source == detail::gradient_source::rows
                       ? "rows` for each use of it"
                       : "inputs` for each use of it, or once with zeros if there is none"));
    }
  }

  /// By the last step's scale, since this one's is not known until all have voted.
  [[nodiscard]] EGG_PER_TARGET std::vector<std::int8_t> shaped(
      std::span<const detail::fitness_key> keys) const {
    return detail::shape_by_last_scale(detail::pair_differences(keys), options_,
                                       detail::fitness_scale::unpacked(scale_));
  }
  [[nodiscard]] EGG_PER_TARGET std::vector<std::int8_t> shaped(
      std::span<const std::int64_t> scores) const {
    return detail::shape_pairs(scores, shaper_);
  }

  EGG_PER_TARGET void set_scale(detail::int128 scale) {
    scale_ = scale;
    if (!uses_integer_scores()) return;
    scale_ = std::clamp<detail::int128>(scale, 0, detail::int128{1} << 96);
    shaper_ = {detail::shaping_of(options_), scale_};
  }

  template <class Visit>
  EGG_PER_TARGET void for_each_slot(Visit visit) const {
    for (std::size_t i = 0; i < parameters_.size(); ++i) {
      for (const detail::slot part : detail::all_slots) {
        if (detail::has_slot(device_->info({i}), part)) visit(parameter_id{i}, part);
      }
    }
  }

  optimizer_options options_;
  std::unique_ptr<detail::device> device_;
  detail::aligned_buffer<parameter> parameters_;
  std::uint64_t steps_ = 0;
  detail::scoreboard<detail::fitness_key> fitness_;
  detail::scoreboard<std::int64_t> scores_{0};
  detail::int128 scale_ = 0;       // a packed `fitness_scale`, of the last step that had one
  detail::fitness_shaper shaper_;  // of integer scores, by that scale
};

}  // namespace egg
