#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "egg/es/optimizer.hpp"
#include "egg/es/real/population.hpp"
#include "egg/es/real/state.hpp"

namespace egg {

/// EGGROLL on arrays of floats, with a population, noise and a learning rate that need no tuning.
/// `ask` for a population, score its members, and `tell` the scores. Fitness is as for `optimizer`.
/// A parameter's id is its place in the list. A call that throws `error` changes nothing.
template <class Arch = arch::preferred>
class real_optimizer {
 public:
  EGG_PER_TARGET real_optimizer(const std::vector<real_parameter>& parameters,
                                const real_options& options)
      : state_(parameters, options, preferred_backend<Arch>()) {}

  /// This step's members. Asking again gives the same ones, until the step ends.
  [[nodiscard]] EGG_PER_TARGET real_population<Arch> ask() const {
    return {state_.members, {0, state_.members->population}};
  }

  /// Takes every member's fitness, in place of any slices so far, and ends the step.
  template <detail::fitness_range Range>
  EGG_PER_TARGET void tell(const Range& fitness) {
    detail::require_fitness_count(std::ranges::size(fitness), ask().size());
    detail::scoreboard all(state_.members->population);
    all.enter(0, fitness);
    state_.fitness() = std::move(all);
    finish_step();
  }

  /// Takes the fitness of a slice of this step's members. Slices may come in any order, and from
  /// several threads if they do not overlap. One that ran in another process brings its inputs.
  template <detail::fitness_range Range>
  EGG_PER_TARGET void tell_slice(const real_population<Arch>& members, const Range& fitness) {
    detail::require_fitness_count(std::ranges::size(fitness), members.size());
    // It may come after the last of the others has ended the step.
    if (members.size() == 0) return;
    if (members.all_ != state_.members) observe(members.observations());
    state_.fitness().enter(members.first(), fitness);
  }

  /// Takes `real_population::observations` of this step's members, from another process.
  EGG_PER_TARGET void observe(std::span<const std::byte> observations) {
    ask().observe(observations);
  }

  /// Whether every member has been told, so that `finish_step` may be called.
  [[nodiscard]] EGG_PER_TARGET bool is_told() const { return state_.fitness().is_full(); }

  /// The numbers of the members whose fitness is still missing.
  [[nodiscard]] EGG_PER_TARGET std::vector<std::size_t> untold() const {
    return state_.fitness().untold_members();
  }

  /// Moves the weights toward those of higher fitness.
  EGG_PER_TARGET void finish_step() { state_.finish_step(); }

  /// The unperturbed weights, row-major, valid until the step ends.
  [[nodiscard]] EGG_PER_TARGET std::span<const float> weights(parameter_id id) const {
    return state_.members->at(id).values;
  }

  /// Steps completed.
  [[nodiscard]] EGG_PER_TARGET std::uint64_t steps() const { return state_.search.steps(); }

  /// The learning rate as it stands, in sigmas for each standard deviation of the gradient
  /// estimate.
  [[nodiscard]] EGG_PER_TARGET double lr() const { return state_.rate(); }

  /// For a schedule of your own: these replace the options of the same names, from this step on.
  EGG_PER_TARGET void set_lr(double lr) { state_.set_rate(lr); }
  EGG_PER_TARGET void set_weight_decay(double decay) { state_.set_weight_decay(decay); }

  /// Sixteen hexadecimal digits that depend on every bit of `weights`.
  [[nodiscard]] EGG_PER_TARGET std::string weights_hash() const {
    detail::digest hash;
    for (const detail::real_tensor& tensor : state_.members->tensors)
      hash.add(std::as_bytes(std::span(tensor.values)));
    return hash.hex();
  }

  /// All of its state, with the slices and the inputs of an unfinished step.
  [[nodiscard]] EGG_PER_TARGET std::vector<std::byte> save() const {
    return detail::write_sealed(magic, version, [&](detail::byte_writer& out) {
      out(state_.search.save());
      detail::real_state<Arch>::transfer(out, state_);
      out(state_.fitness().so_far());
      ask().write_uses(out);
    });
  }

  /// An optimiser that continues exactly as the saved one would. `threads` is as in the options.
  EGG_PER_TARGET static real_optimizer restore(std::span<const std::byte> bytes, int threads = 0) {
    detail::byte_reader in = detail::unsealed(magic, version, "a real optimiser", bytes);
    real_optimizer made(detail::real_state<Arch>(in, preferred_backend<Arch>(), threads));
    std::vector<detail::fitness_key> told;
    in(told);
    made.state_.fitness().resume(told);
    made.ask().read_uses(in);
    in.require_end();
    return made;
  }

  EGG_MOVABLE(real_optimizer);

 private:
  static constexpr std::string_view magic = "egg-real";
  static constexpr std::uint64_t version = 1;

  EGG_PER_TARGET explicit real_optimizer(detail::real_state<Arch> state)
      : state_(std::move(state)) {}

  detail::real_state<Arch> state_;
};

}  // namespace egg
