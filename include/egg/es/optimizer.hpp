#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "egg/core/digest.hpp"
#include "egg/es/fitness.hpp"
#include "egg/es/observations.hpp"
#include "egg/es/optimizer_state.hpp"
#include "egg/es/population.hpp"
#include "egg/es/saved.hpp"
#include "egg/reference/noise.hpp"
#include "egg/reference/update.hpp"
#include "egg/runtime/backend.hpp"
#include "egg/runtime/native.hpp"

namespace egg {

namespace detail::inline EGG_TARGET {
struct optimizer_access;
}  // namespace detail::inline EGG_TARGET

/// EGGROLL. Add parameters; then `ask` for a population, score its members, and `tell` the scores.
/// Fitness is any contiguous range of integers or floating-point numbers, of any scale. Higher is
/// better, and −infinity marks a member that failed. A call that throws `error` changes nothing.
class optimizer {
 public:
  template <class Arch = arch::preferred>
  EGG_PER_TARGET explicit optimizer(const optimizer_options& options,
                                    const backend& where = preferred_backend<Arch>())
      : state_{validated(options), detail::backend_access::open(where)} {}

  EGG_PER_TARGET parameter_id add(parameter spec) {
    using detail::operator+;
    if (spec.name.empty()) spec.name = "parameter." + std::to_string(state_.parameters.size());
    detail::require_valid(spec, state_.options);
    if (std::ranges::count(state_.parameters, spec.name, &parameter::name) != 0) {
      throw error("add: there is a parameter '" + spec.name + "' already: choose another name");
    }
    detail::require(state_.is_between_steps(),
                    "add: some members have been told: finish the step first");
    std::vector<std::int8_t> values(spec.rows * spec.cols, static_cast<std::int8_t>(spec.mean));
    const std::uint64_t stream = detail::random_stream(
        state_.options.seed, detail::purpose::initial_weights, 0, state_.parameters.size());
    const std::int64_t deviation = detail::to_q16(spec.deviation);
    for (std::size_t i = 0; i < values.size() && (deviation != 0 || !spec.values.empty()); ++i) {
      values[i] = spec.values.empty()
                      ? detail::reference::initial_weight(stream, i, spec.mean, deviation)
                      : spec.values[i];
    }
    const parameter_id id = state_.store->add(detail::tensor_for(state_.options, spec));
    state_.start_at(id, values);
    spec.values = {};
    state_.parameters.push_back(std::move(spec));
    return id;
  }

  /// This step's members. Asking again gives the same ones, until the step ends.
  [[nodiscard]] EGG_PER_TARGET population ask() const {
    return {*state_.store, state_.options, state_.noise()};
  }

  /// Takes every member's fitness, moves the weights, and ends the step.
  template <detail::fitness_range Range>
  EGG_PER_TARGET void tell(const Range& fitness) {
    detail::require_fitness_count(std::ranges::size(fitness), state_.options.population);
    tell_slice(0, fitness);
    finish_step();
  }

  /// Takes the fitness of the members from `first` on. Slices may come in any order, and from
  /// several threads at once if they do not overlap.
  template <detail::fitness_range Range>
  EGG_PER_TARGET void tell_slice(std::size_t first, const Range& fitness) {
    detail::require(state_.has_pairs(), "tell: estimator nodes has no pairs: use `tell_outputs`");
    detail::require(state_.options.estimator == estimator_kind::plain,
                    "tell: this estimator needs to see what the members read: give `tell_slice` "
                    "their observations");
    state_.fitness.enter(first, fitness);
  }

  /// The same for members whose reads were recorded, which any estimator accepts.
  template <detail::fitness_range Range>
  EGG_PER_TARGET void tell_slice(const observations& seen, const Range& fitness) {
    require_complete(seen);
    detail::require_fitness_count(std::ranges::size(fitness), seen.count_);
    const auto entered = state_.fitness.enter(seen.origin_.first, fitness);
    if (state_.options.estimator == estimator_kind::plain) return;
    seen.reads_.accumulate(seen.origin_, state_.noise(), shaped(entered));
  }

  /// The same for the first members of a block, which records their reads itself.
  template <detail::fitness_range Range>
  EGG_PER_TARGET void tell_slice(experimental::block& block, const Range& fitness) {
    require_current(block.origin);
    detail::require(
        std::ranges::size(fitness) % 2 == 0 && std::ranges::size(fitness) <= block.members(),
        "tell: give the fitness of whole pairs, and no more than the block holds");
    const auto entered = state_.fitness.enter(block.origin.first, fitness);
    if (state_.options.estimator != estimator_kind::plain) block.accumulate(shaped(entered));
  }

  /// For the estimator `nodes`: credits a matrix with scored draws on its outputs, where `x` has
  /// each member's input. The same draws may be told for each parameter that adds to those outputs.
  /// Calls may come in any order, and from several threads.
  EGG_PER_TARGET void tell_outputs(const output_draws& draws, parameter_id matrix,
                                   matrix_view<const std::int8_t> x) {
    const parameter& spec = parameter_at(matrix);
    detail::require(spec.kind == parameter_kind::matrix || spec.kind == parameter_kind::tied,
                    "tell_outputs: only a matrix has inputs: give an embedding its rows");
    detail::require_shape("tell_outputs: x", x, draws.count_, spec.cols);
    credit(draws, spec.rows, {detail::layer_credit::outputs, {&matrix.index, 1}, {}, x});
  }

  /// The same for an embedding, with the row that each member looked up.
  EGG_PER_TARGET void tell_outputs(const output_draws& draws, parameter_id embedding,
                                   std::span<const std::uint32_t> rows) {
    const parameter& spec = parameter_at(embedding);
    detail::require(spec.kind == parameter_kind::embedding || spec.kind == parameter_kind::tied,
                    "tell_outputs: only an embedding has rows: give a matrix its inputs");
    detail::require_indices("tell_outputs: rows", rows, draws.count_, spec.rows);
    credit(draws, spec.cols,
           {detail::layer_credit::looked_up,
            {&embedding.index, 1},
            {},
            {},
            {rows.data(), 1, rows.size()}});
  }

  /// The same for a bias.
  EGG_PER_TARGET void tell_outputs(const output_draws& draws, parameter_id bias) {
    const parameter& spec = parameter_at(bias);
    detail::require(spec.kind == parameter_kind::vector,
                    "tell_outputs: give a matrix its inputs, and an embedding its rows");
    credit(draws, spec.cols, {detail::layer_credit::outputs, {&bias.index, 1}, {}});
  }

  /// Once every member has been told, or under `nodes` any draws, moves the weights toward those of
  /// higher fitness.
  EGG_PER_TARGET void finish_step() {
    detail::reducer alone(state_.options.population);
    if (!state_.has_pairs()) {
      state_.finish_draws(alone);
      return;
    }
    state_.finish_step(state_.fitness.all(), alone);
    state_.fitness.clear();
  }

  [[nodiscard]] EGG_PER_TARGET const optimizer_options& options() const { return state_.options; }
  /// Steps completed.
  [[nodiscard]] EGG_PER_TARGET std::uint64_t steps() const { return state_.steps; }
  /// What was added, in order, without the initial values.
  [[nodiscard]] EGG_PER_TARGET std::span<const parameter> parameters() const {
    return state_.parameters;
  }

  /// The unperturbed weights, valid until the next `add` or the end of the step.
  [[nodiscard]] EGG_PER_TARGET matrix_view<const std::int8_t> weights(parameter_id id) const {
    const parameter& spec = parameter_at(id);
    return {state_.store->weights(id).data(), spec.rows, spec.cols};
  }

  /// The weights to evaluate, row-major: their average where one is kept, and else as they are.
  [[nodiscard]] EGG_PER_TARGET std::vector<std::int8_t> averaged_weights(parameter_id id) const {
    const matrix_view<const std::int8_t> now = weights(id);
    std::vector<std::int8_t> values(now.data(), now.data() + now.rows() * now.cols());
    const auto average = state_.store->values<std::int32_t>(id, detail::slot::average);
    for (std::size_t i = 0; i < average.size(); ++i) {
      values[i] = detail::reference::averaged_weight(average[i]);
    }
    return values;
  }

  /// Sixteen hexadecimal digits that depend on every weight.
  [[nodiscard]] EGG_PER_TARGET std::string weights_hash() const {
    detail::digest hash;
    for (std::size_t i = 0; i < state_.parameters.size(); ++i)
      hash.add(std::as_bytes(state_.store->weights({i})));
    return hash.hex();
  }

  /// A block over the parameters added so far, for one thread. The optimiser must outlive it.
  [[nodiscard]] EGG_PER_TARGET std::unique_ptr<experimental::block> make_block(
      const experimental::block_request& request = {}) const {
    std::unique_ptr<experimental::block> made = state_.store->make_block(request);
    made->origin.owner = state_.store.get();
    return made;
  }
  /// Blocks that can usefully run at once.
  [[nodiscard]] EGG_PER_TARGET int threads() const { return state_.store->threads(); }

  /// Options, parameters and state as of the start of this step. They do not depend on the back
  /// end.
  [[nodiscard]] EGG_PER_TARGET std::vector<std::byte> save() const {
    return detail::write_saved({state_.options,
                                state_.steps,
                                {state_.parameters.begin(), state_.parameters.end()},
                                state_views()});
  }

  /// An optimiser that continues exactly as the saved one would, with the same parameter ids.
  template <class Arch = arch::preferred>
  EGG_PER_TARGET static optimizer restore(std::span<const std::byte> bytes,
                                          const backend& where = preferred_backend<Arch>()) {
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
      arrays.push_back({traits.prefix + state_.parameters[id.index].name, traits.element_size,
                        detail::slot_shape(state_.store->info(id), part),
                        state_.store->bytes(id, part)});
    });
    if (state_.options.estimator != estimator_kind::plain) {
      arrays.push_back(
          {"optimizer.fitness_scale", 8, {2}, std::as_bytes(std::span(&state_.scale, 1))});
    }
    return {arrays.begin(), arrays.end()};
  }

  /// Takes arrays with the names, shapes and order that `state_views` gives, between two steps.
  EGG_PER_TARGET void set_state(std::uint64_t steps, std::span<const state_view> arrays) {
    using detail::operator+;
    detail::require(state_.is_between_steps(),
                    "set_state: some members have been told: finish the step");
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
        [&](parameter_id id, detail::slot part) { state_.store->assign(id, part, next++->bytes); });
    if (next != arrays.end()) std::memcpy(&state_.scale, next->bytes.data(), sizeof(state_.scale));
    state_.steps = steps;
    ++state_.store->epoch;
  }

  EGG_MOVABLE(optimizer);

 private:
  friend detail::optimizer_access;

  EGG_PER_TARGET static optimizer_options validated(const optimizer_options& options) {
    detail::require_valid(options);
    return options;
  }

  [[nodiscard]] EGG_PER_TARGET const parameter& parameter_at(parameter_id id) const {
    detail::require(id.index < state_.parameters.size(), "optimizer: no such parameter");
    return state_.parameters[id.index];
  }

  /// `given` lacks only its credits.
  EGG_PER_TARGET void credit(const output_draws& draws, std::size_t outputs,
                             const detail::layer_credit& given) {
    require_current(draws.origin_);
    detail::require(std::ranges::count(draws.is_scored_, 0) == 0,
                    "tell_outputs: a draw has no fitness: call `score` for each");
    detail::require(draws.outputs_ == outputs,
                    "tell_outputs: the draws are for a layer with another number of outputs");
    state_.credit_draws(draws.noise_, draws.differences_, {draws.count_, outputs}, given);
  }

  EGG_PER_TARGET void require_current(const detail::member_origin& origin) const {
    detail::require(origin.owner == state_.store.get() && origin.epoch == state_.store->epoch,
                    "tell: these members are of another step or optimiser, or were never loaded");
  }

  EGG_PER_TARGET void require_complete(const observations& seen) const {
    using detail::operator+;
    require_current(seen.origin_);
    for (std::size_t i = 0; i < state_.parameters.size(); ++i) {
      const detail::gradient_source source = state_.store->info({i}).source;
      if (source == detail::gradient_source::noise || seen.reads_.covers({i})) continue;
      throw error("tell: parameter '" + state_.parameters[i].name + "' was not observed: call `" +
                  (source == detail::gradient_source::rows
                       ? "rows` for each use of it"
                       : "inputs` for each use of it, or once with zeros if there is none"));
    }
  }

  /// By the last step's scale, since this one's is not known until every slice has been told.
  [[nodiscard]] EGG_PER_TARGET std::vector<std::int8_t> shaped(
      std::span<const detail::fitness_key> keys) const {
    return detail::shape_by_last_scale(detail::pair_differences(keys), state_.options,
                                       detail::fitness_scale::unpacked(state_.scale));
  }

  template <class Visit>
  EGG_PER_TARGET void for_each_slot(Visit visit) const {
    for (std::size_t i = 0; i < state_.parameters.size(); ++i) {
      for (const detail::slot part : detail::all_slots) {
        if (detail::has_slot(state_.store->info({i}), part)) visit(parameter_id{i}, part);
      }
    }
  }

  detail::optimizer_state state_;
};

namespace detail::inline EGG_TARGET {

struct optimizer_access {
  static optimizer_state& of(optimizer& search) { return search.state_; }
  static const optimizer_state& of(const optimizer& search) { return search.state_; }
};

}  // namespace detail::inline EGG_TARGET
}  // namespace egg
