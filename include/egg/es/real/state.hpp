// What a `real_optimizer` is made of, and the end of its step. An integer optimiser holds the
// weights, shapes the fitness, sums the weighted noise and makes the update. This gives each
// parameter its unit, and each step its direction and its length.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "egg/es/optimizer.hpp"
#include "egg/es/real/fixed_weights.hpp"
#include "egg/es/real/generation.hpp"
#include "egg/es/real/projection.hpp"
#include "egg/es/real/rate.hpp"
#include "egg/ops/steer.hpp"

namespace egg::detail::inline EGG_TARGET {

/// What is kept for a parameter besides its integer weights.
struct real_parameter_state {
  std::size_t rows = 0;  ///< 0 for a vector
  float sigma = 0;
  bool is_int8 = false;
  std::int64_t unit = 0;  ///< one step of the int8 weights is 2 to this power
  aligned_buffer<float> momentum{};
  aligned_buffer<float> path{};
  input_directions inputs{};
  /// The weights before the last move. Those of a frozen parameter stay here, with all their bits.
  aligned_buffer<float> before{};
};

/// Below this many weights, waking other threads takes about as long as their share of a step.
inline constexpr std::uint64_t least_weights_for_threads = 32'768;

inline backend backend_for_size(const backend& where, int threads, std::uint64_t weights) {
  if (threads != 0) return where.with_threads(threads);
  return where.with_threads(weights < least_weights_for_threads ? 1 : where.threads());
}

/// The weights that are not frozen.
inline std::uint64_t trained_weights(std::span<const real_parameter> parameters, double sigma) {
  require_valid_sigma("", sigma);
  std::uint64_t count = 0;
  for (const real_parameter& spec : parameters) {
    require_valid(spec, sigma);
    if (spec.sigma_scale != 0) count += spec.values.size();
  }
  require(count != 0, "there is no parameter to train: give at least one that is not frozen");
  return count;
}

template <class Arch>
struct real_state {
  real_state(std::span<const real_parameter> parameters, const real_options& options,
             const backend& where)
      : real_state(parameters, options, where, trained_weights(parameters, options.sigma)) {}

  /// From what `real_optimizer::save` wrote.
  real_state(byte_reader& in, const backend& where, int threads)
      : search(restored(in.take(in.word()), where, threads)) {
    transfer(in, *this);
    byte_reader::require_sound(states.size() == search.parameters().size());
    for (std::size_t i = 0; i < states.size(); ++i) {
      const std::size_t size = store().weights({i}).size();
      const real_parameter_state& own = states[i];
      byte_reader::require_sound(own.momentum.size() == size && own.path.size() == size &&
                                 own.before.size() == size &&
                                 own.inputs.rows.size() * max<std::size_t>(own.rows, 1) ==
                                     own.inputs.shares.size() * size);
    }
    make_members();
  }

  template <class Archive, class State>
  static void transfer(Archive& archive, State& state) {
    const auto each = [&](auto&... fields) { (archive(fields), ...); };
    auto& control = state.control;
    each(state.fixed_rate, state.weight_decay, control.prior, control.adapted, control.agreement,
         control.jitter, control.boost, control.spread, state.last_median);
    archive.list(state.states, [&](auto& own) {
      each(own.rows, own.sigma, own.is_int8, own.unit, own.momentum, own.path, own.inputs.rows,
           own.inputs.shares, own.before);
    });
  }

  [[nodiscard]] scoreboard& fitness() { return optimizer_access::of(search).fitness; }
  [[nodiscard]] const scoreboard& fitness() const { return optimizer_access::of(search).fitness; }

  [[nodiscard]] float rate() const {
    return fixed_rate != 0 ? fixed_rate : control.rate(search.steps());
  }

  /// At 0 it adapts.
  void set_rate(double lr) {
    if (lr != 0) require_in_range("lr", lr, 1e-6, 1e6);
    fixed_rate = static_cast<float>(lr);
  }

  void set_weight_decay(double decay) {
    require_in_range("weight_decay", decay, 0.0, 1.0);
    weight_decay = static_cast<float>(decay);
  }

  void finish_step() {
    optimizer_state& inner = optimizer_access::of(search);
    const std::span<const fitness_key> keys = fitness().all();
    const std::vector<difference_key> differences = pair_differences(keys);
    const std::vector<std::int8_t> weights =
        shape_step(differences, inner.options, {}, quartile::upper).weights;
    const bool all_tie = total_weight(weights) == 0;
    if (!all_tie) {
      const fitness_scale scale =
          scale_within(differences, outlier_cutoff(differences, quartile::upper));
      control.see_linearity(linearity(keys, scale), inner.steps);
      remember(keys);
      move_weights(weights);
    }
    if (all_tie && has_fallen(keys)) {
      retreat();
    } else {
      control.see_ties(all_tie);
    }
    ++inner.steps;
    fitness().clear();
    make_members();
  }

  optimizer search;
  std::vector<real_parameter_state> states{};
  float fixed_rate = 0;
  float weight_decay = 0;
  rate_control control{};
  aligned_buffer<fitness_key> last_median{};  ///< of the step of the last move, until it is undone
  std::shared_ptr<generation<Arch>> members{};

 private:
  real_state(std::span<const real_parameter> parameters, const real_options& options,
             const backend& where, std::uint64_t weights)
      : search(integer_options(options, weights),
               backend_for_size(where, options.threads, weights)) {
    set_weight_decay(options.weight_decay);
    set_rate(options.lr);
    std::int64_t sizes = 0;
    for (const real_parameter& spec : parameters)
      sizes += add(spec, static_cast<float>(options.sigma * spec.sigma_scale));
    // A normal variable's root mean square is 5/4 of its mean magnitude.
    control = rate_control::initial(weights, sizes / static_cast<std::int64_t>(weights) * 5 / 4,
                                    search.options().population, default_population(weights));
    make_members();
  }

  static optimizer restored(std::span<const std::byte> bytes, const backend& where, int threads) {
    std::uint64_t weights = 0;
    for (const parameter& spec : read_saved(bytes).parameters) weights += spec.rows * spec.cols;
    return optimizer::restore<Arch>(bytes, backend_for_size(where, threads, weights));
  }

  [[nodiscard]] device& store() const { return *optimizer_access::of(search).store; }

  /// Returns the sum of the weights' magnitudes in sigmas, each at most 16, in Q16.
  std::int64_t add(const real_parameter& spec, float sigma) {
    const std::size_t size = spec.values.size();
    const float per_sigma = sigma == 0 ? 0 : divide(1.0F, sigma);
    float peak = 0;
    std::int64_t sizes = 0;
    for (const float value : spec.values) {
      peak = max(peak, magnitude(value));
      sizes +=
          static_cast<std::int64_t>(min(unfused(magnitude(value) * per_sigma), 16.0F) * q16_one);
    }
    // The last bit is at most 2⁻²¹ of the peak, and a step must be some of those.
    if (sigma != 0 && sigma < peak * 0x1p-18F) {
      throw option_error(about_parameter(spec.name) + "sigma is " + short_number(sigma) +
                         ", which 24 bits cannot resolve beside a value of " + short_number(peak) +
                         ": choose " + short_number(peak * 0x1p-17F) +
                         " or more, or give the large values a parameter of their own");
    }
    // The integer optimiser perturbs each weight of a vector on its own.
    const bool is_low_rank = spec.rows != 0 && search.options().noise == noise_kind::sign;
    const std::size_t rows = is_low_rank ? spec.rows : 1;
    const parameter_id id =
        search.add({.name = spec.name,
                    .kind = is_low_rank ? parameter_kind::matrix : parameter_kind::vector,
                    .rows = rows,
                    .cols = size / rows,
                    .deviation = 0});
    states.push_back({spec.rows, sigma, spec.is_int8, spec.is_int8 ? 0 : unit_for(max(peak, sigma)),
                      aligned_buffer<float>(size), aligned_buffer<float>(size)});
    states.back().before.assign(spec.values.begin(), spec.values.end());
    assign_reals(store(), id, spec.values, states.back().unit);
    return sizes;
  }

  /// A parameter's sigma in this step.
  [[nodiscard]] ordered<float> sigma_of(std::size_t index) const {
    return ordered{states[index].sigma} * exp2_of_q16(control.spread);
  }

  void make_members() {
    auto made = std::make_shared<generation<Arch>>();
    made->population = search.options().population;
    made->threads = search.threads();
    for (const noise_spec& noise : optimizer_access::of(search).noise()) {
      const parameter_id id{made->tensors.size()};
      const tensor_info& info = store().info(id);
      const real_parameter_state& own = states[id.index];
      ordered multiplier = sigma_of(id.index) * per_noise_deviation(noise);
      // A whole number, so that `linear` has the members that rounding gives.
      if (own.is_int8 && noise.kind == noise_kind::sign)
        multiplier.value = static_cast<float>(static_cast<std::int64_t>((multiplier + 0.5F).value));
      made->tensors.push_back(
          {info.name, own.rows, own.is_int8, !info.is_vector, multiplier.value, noise,
           own.sigma == 0 ? own.before : reals_of(store(), id, own.unit, own.is_int8)});
    }
    members = std::move(made);
  }

  void remember(std::span<const fitness_key> keys) {
    aligned_buffer<fitness_key> sorted(keys.begin(), keys.end());
    const auto median = sorted.begin() + std::ssize(sorted) / 2;
    std::ranges::nth_element(sorted, median);
    last_median = {*median};
    for (std::size_t i = 0; i < states.size(); ++i) states[i].before = members->tensors[i].values;
  }

  /// Whether the last move has gone past a wall: all members failed, or got one penalty. No pair
  /// could show the way back from there.
  [[nodiscard]] bool has_fallen(std::span<const fitness_key> keys) const {
    return !last_median.empty() && std::ranges::count(keys, keys[0]) == std::ssize(keys) &&
           (keys[0] == failed_fitness || keys[0] < last_median[0]);
  }

  void retreat() {
    for (std::size_t i = 0; i < states.size(); ++i) {
      assign_reals(store(), {i}, states[i].before, states[i].unit);
      std::ranges::fill(states[i].momentum, 0);
    }
    last_median.clear();
    control.back_off();
  }

  void move_weights(std::span<const std::int8_t> weights) {
    std::vector<parameter_update> updates = optimizer_access::of(search).updates();
    const std::vector<steer_totals> totals = steer(updates, weights);
    ordered<float> along{0};
    ordered<float> square{0};
    for (const steer_totals& each : totals) {
      along = along + each.along_path;
      square = square + each.path_square;
    }
    if (square.value > 0) {
      const float cosine = clip(divide(along.value, square_root(square.value)), 3.0F);
      control.adapt(static_cast<std::int64_t>(cosine * q16_one));
    }
    for (std::size_t i = 0; i < states.size(); ++i) {
      real_parameter_state& own = states[i];
      const ordered length = sigma_of(i) * rate();
      if (!own.is_int8 && own.sigma != 0)
        own.unit = make_room(store(), {i}, own.unit, (length * totals[i].peak).value);
      // The direction is in Q16 already, and `update_op` takes rates of up to 2¹³ units.
      const float units = min((length * two_to(-own.unit)).value, 0x1p13F);
      updates[i].step = {.rule = update_rule::sgd,
                         .per_deviation = q24_one,
                         .rate = static_cast<std::int64_t>(units * q24_one)};
    }
    store().update(updates, {}, {sums_, true});
  }

  /// Estimates each parameter's gradient, and leaves the direction of its step in `sums_`.
  std::vector<steer_totals> steer(std::vector<parameter_update> updates,
                                  std::span<const std::int8_t> weights) {
    const std::scoped_lock guard(members->lock);
    aligned_buffer<std::uint8_t> projects;
    std::size_t size = 0;
    for (const real_tensor& tensor : members->tensors) {
      size += tensor.values.size();
      // A matrix's noise of rank 0 adds nothing, so no time goes on a sum that a projection
      // replaces.
      if (projects.emplace_back(can_project<Arch>(tensor)) != 0 && tensor.is_low_rank)
        updates[projects.size() - 1].noise.rank = 0;
    }
    sums_.resize(size);
    gradient_sums pool{sums_, true};
    store().take_gradient(updates, {weights}, pool);

    std::int64_t squares = 0;
    for (const int weight : weights) squares += weight * weight;
    const float per_weight = divide(1.0F, square_root(static_cast<float>(squares)));
    std::vector<steer_totals> totals(states.size());
    for (std::size_t i = 0; i < states.size(); ++i) {
      const real_tensor& tensor = members->tensors[i];
      const std::span<std::int64_t> sums = pool.next(store().info({i}));
      if (states[i].sigma == 0) continue;
      gradient_.resize(max(gradient_.size(), sums.size()));
      const matrix_view<float> gradient(gradient_.data(), tensor.matrix().rows(), tensor.cols());
      const ordered unit = ordered{per_weight} * per_noise_deviation(tensor.noise);
      if (projects[i] != 0) {
        projected_estimator<Arch>(tensor).estimate(weights, unit.value, states[i].inputs, gradient,
                                                   search.threads());
      } else {
        const float shifted =
            (unit * static_cast<float>(1 << weighting_shift(tensor.noise.kind))).value;
        for (std::size_t k = 0; k < sums.size(); ++k)
          gradient_[k] = static_cast<float>(sums[k]) * shifted;
      }
      // As a part of the gradient, so that the rate adapts to the balance of the two.
      if (weight_decay != 0) {
        const matrix_view<float> all(gradient.data(), 1, sums.size());
        run_kernel<combine_rows_op, Arch>(combination{all,
                                                      {all.data(), 0},
                                                      {tensor.values.data(), 1, sums.size()},
                                                      {},
                                                      -divide(weight_decay, sigma_of(i).value)});
      }
      // A weight that presses on its limit would make the rate grow for ever.
      for (std::size_t k = 0; tensor.is_int8 && k < sums.size(); ++k) {
        const float weight = tensor.values[k];
        if (magnitude(weight) == int8_limit && weight * gradient_[k] > 0) gradient_[k] = 0;
      }
      totals[i] =
          run_kernel<steer_op, Arch>(steer_task{gradient.data(), states[i].momentum.data(),
                                                states[i].path.data(), sums.data(), sums.size()});
    }
    return totals;
  }

  aligned_buffer<std::int64_t> sums_;
  aligned_buffer<float> gradient_;
};

}  // namespace egg::detail::inline EGG_TARGET
