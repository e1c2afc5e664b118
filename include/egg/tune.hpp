// Fine-tunes a pretrained model by evolution strategies, on a reward for its replies or on the
// likelihood of right answers. Link the CMake target egg::llm.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "egg/es/real/optimizer.hpp"
#include "egg/llm.hpp"
#include "egg/tune/ranks.hpp"
#include "egg/tune/state.hpp"

namespace egg {

/// Each matrix W that writes to the residual stream in the upper layers becomes W + B A. A is fixed
/// at the start, and a `real_optimizer` trains B from zero. In int8, the examples and options
/// decide every bit of the result, whatever the processor, the threads, the ranks and the
/// interruptions.
class tuner {
 public:
  /// The model must stay where it is while the tuner lives. With `saved`, it continues that run,
  /// which must have had the same model, examples and options.
  EGG_PER_TARGET tuner(pretrained_model& model, std::span<const tune_example> examples,
                       const tune_options& options, std::span<const std::byte> saved = {},
                       const std::function<void()>& poll = {})
      : model_(&model),
        network_(&detail::pretrained_access::network(model)),
        options_(options),
        task_(model, examples, options),
        plan_(options, network_->config().layers, task_.member_tokens()),
        base_changes_(network_->changes()),
        revision_(network_->revision()),
        search_(start(saved, poll)),
        drift_(*network_, state_.other_text, first_matrix() / 2, plan_.max_drift) {
    for (std::size_t i = 0; i < state_.bases.size(); ++i) {
      terms_.emplace_back(network_->engine(), network_->weights().output_matrix(first_matrix() + i),
                          state_.bases[i]);
    }
  }

  /// One step of the optimiser, after a check if one is due.
  EGG_PER_TARGET tune_step step(const tune_hooks& hooks = {}) {
    require_valid(hooks);
    return_to_base();
    if (!is_reward_confirmed_) rescore(hooks);
    is_reward_confirmed_ = true;
    tune_step report;
    if (steps() >= next_check()) report.check = record_check(hooks);
    const float restraint = next_restraint();
    const real_population<arch::portable> members = search_.ask();
    load(members);
    const detail::trial_results tried = run(step_trials(), hooks);
    report.score = mean_of(tried.scores);
    report.reply = tried.reply;
    report.preferences = tried.preferences.size();
    const std::vector<detail::trial> replays = replays_of(tried.preferences);
    const auto replayed = task_.has_reward() ? run(replays, hooks) : detail::trial_results{};

    // A hook that throws must leave the state as it was, so it changes only from here on.
    state_.restraint = restraint;
    state_.tokens += tried.tokens + replayed.tokens;
    if (task_.has_reward()) {
      const float signal =
          detail::divide(static_cast<float>(replays.size()), static_cast<float>(plan_.examples));
      update(members, replayed, signal);
      adapt_spread(tried);
    } else {
      update(members, tried, 1);
    }
    return report;
  }

  /// Checks the latest weights, and gives the model the best so far, whose check it returns. Later
  /// steps are as they would have been without it. They may have another reward.
  EGG_PER_TARGET tune_check finish(const tune_hooks& hooks = {}) {
    require_valid(hooks);
    return_to_base();
    if (!std::exchange(is_reward_confirmed_, false)) rescore(hooks);
    if (state_.checks == 0) record_check(hooks);
    if (steps() > 0) {
      detail::gain_list gains = state_.average;
      const tune_check latest = check(gains, hooks);
      if (is_best(latest)) return apply(gains, latest);
    }
    return apply(state_.best_gains, state_.best);
  }

  /// The same without a new check, for when the reward has failed. If only the base model has been
  /// checked, the model gets the latest weights.
  EGG_PER_TARGET void finish_unchecked() {
    return_to_base();
    if (state_.checks > 1) {
      apply(state_.best_gains, state_.best);
    } else if (steps() > 0) {
      detail::gain_list gains = state_.average;
      drift_.restrain(gains, terms_);
      apply(gains, {.step = steps()});
    }
  }

  [[nodiscard]] EGG_PER_TARGET std::uint64_t steps() const { return search_.steps(); }
  /// Of the steps' prompts, and of each member's reply or choices.
  [[nodiscard]] EGG_PER_TARGET std::uint64_t tokens() const { return state_.tokens; }
  /// The check of the base model, once there has been a step.
  [[nodiscard]] EGG_PER_TARGET const tune_check& first_check() const { return state_.first; }
  /// False if the examples are so few that the checks use those which are tuned on.
  [[nodiscard]] EGG_PER_TARGET bool holds_some_out() const { return task_.holds_some_out(); }
  /// Of the optimiser's weights.
  [[nodiscard]] EGG_PER_TARGET std::string weights_hash() const { return search_.weights_hash(); }

  /// All of its state, but not the model or the examples.
  [[nodiscard]] EGG_PER_TARGET std::vector<std::byte> save() const {
    return detail::write_sealed(magic, version, [&](detail::byte_writer& out) {
      detail::tuning_state::transfer(out, state_);
      out(search_.save());
    });
  }

  EGG_MOVABLE(tuner);

 private:
  using search = real_optimizer<arch::portable>;
  static constexpr std::string_view magic = "egg-tune";
  static constexpr std::uint64_t version = 1;
  /// Of an example's pairs, those that write whole replies for a reward.
  static constexpr std::size_t writing_pairs = 4;

  [[nodiscard]] EGG_PER_TARGET std::size_t first_matrix() const {
    return 2 * (network_->config().layers - plan_.layers);
  }

  EGG_PER_TARGET void require_valid(const tune_hooks& hooks) const {
    detail::require(task_.has_reward() == static_cast<bool>(hooks.reward),
                    "tune: give a reward for the objective `reward`, and for no other");
    detail::require(
        hooks.ranks.index < hooks.ranks.count && (hooks.ranks.count == 1 || hooks.ranks.all_gather),
        "tune: ranks need an index below their count, and an all_gather");
  }

  EGG_PER_TARGET search start(std::span<const std::byte> saved, const std::function<void()>& poll) {
    detail::require_memory_to_tune(*network_, task_, plan_);
    const std::string fingerprint = fingerprint_with(base_changes_);
    const int threads = network_->engine().threads();
    if (!saved.empty()) {
      detail::byte_reader in = detail::unsealed(magic, version, "a tuning run", saved);
      detail::tuning_state::transfer(in, state_);
      search restored = search::restore(in.take(in.word()), threads);
      if (state_.fingerprint != fingerprint) adopt_earlier_changes();
      return restored;
    }
    state_ = detail::starting_state(*model_, task_, plan_, poll);
    state_.fingerprint = fingerprint;
    state_.earlier = base_changes_;
    std::vector<real_parameter> parameters;
    for (const auto& zeros : state_.average)
      parameters.push_back({std::to_string(parameters.size()), zeros, network_->config().width});
    return {parameters,
            {.sigma = 1,
             .population = 2 * plan_.examples * plan_.pairs,
             .seed = options_.seed,
             .noise = real_noise::low_rank,
             .lr = plan_.lr,
             .threads = threads}};
  }

  [[nodiscard]] EGG_PER_TARGET std::string fingerprint_with(
      std::span<const detail::weight_change> changes) const {
    return detail::tuning_fingerprint(*network_, changes, task_, options_, plan_);
  }

  /// A saved run that followed other runs also resumes on the model as it was before those.
  EGG_PER_TARGET void adopt_earlier_changes() {
    if (!base_changes_.empty() || !detail::fit_the_network(state_.earlier, *network_) ||
        fingerprint_with(state_.earlier) != state_.fingerprint) {
      throw mismatch_error(
          "tune: the saved run had another model, other examples or other options: "
          "give the same ones, or choose another checkpoint");
    }
    base_changes_ = state_.earlier;
    set_base_changes();
  }

  EGG_PER_TARGET void return_to_base() {
    if (network_->revision() != revision_) set_base_changes();
  }

  EGG_PER_TARGET void set_base_changes() {
    set_changes(base_changes_);
    revision_ = network_->revision();
  }

  EGG_PER_TARGET void set_changes(std::vector<detail::weight_change> changes) {
    model_->rewind();
    network_->set_changes(std::move(changes));
  }

  EGG_PER_TARGET tune_check apply(const detail::gain_list& gains, const tune_check& of_gains) {
    std::vector<detail::weight_change> changes = base_changes_;
    for (std::size_t i = 0; i < gains.size() && of_gains.step > 0; ++i)
      changes.push_back({first_matrix() + i, state_.bases[i], gains[i]});
    set_changes(std::move(changes));
    return of_gains;
  }

  EGG_PER_TARGET void load(const real_population<arch::portable>& members) {
    const std::size_t pairs = members.size() / 2;
    const std::size_t width = network_->config().width;
    for (std::size_t i = 0; i < terms_.size(); ++i) {
      detail::low_rank_term& term = terms_[i];
      term.set_gains(network_->engine(), search_.weights({i}));
      term.noise_a.resize(pairs * width);
      term.noise_b.resize(pairs * detail::change_rank);
      for (std::size_t pair = 0; pair < pairs; ++pair) {
        members.factors({i}, pair, {&term.noise_a[pair * width], width},
                        {&term.noise_b[pair * detail::change_rank], detail::change_rank});
      }
      for (float& each : term.noise_b) each *= state_.spread;
    }
  }

  [[nodiscard]] EGG_PER_TARGET std::vector<detail::trial> step_trials() const {
    using detail::purpose;
    const std::uint64_t order =
        detail::random_stream(options_.seed, purpose::data_order, steps(), 0);
    const std::uint64_t draws = detail::random_stream(options_.seed, purpose::sampling, steps(), 0);
    const std::size_t members =
        2 * (task_.has_reward() ? std::min(plan_.pairs, writing_pairs) : plan_.pairs);
    // An explorer's reply tends to be long, so only every other step has some.
    const std::size_t explorers = task_.has_reward() && members > 2 && steps() % 2 == 0 ? 2 : 0;
    std::vector<detail::trial> trials;
    trials.reserve(plan_.examples);
    for (std::size_t i = 0; i < plan_.examples; ++i) {
      trials.push_back({task_.training[detail::mix(order, i) % task_.training.size()], members * i,
                        members, detail::mix(draws, i), explorers});
    }
    return trials;
  }

  /// Shares the population among the preferences, by their gains.
  [[nodiscard]] EGG_PER_TARGET std::vector<detail::trial> replays_of(
      std::span<const detail::preference> preferences) const {
    const std::uint64_t bits =
        detail::random_stream(options_.seed, detail::purpose::draws, steps(), 0);
    const std::vector<std::size_t> counts = detail::draw_by_gain(preferences, plan_.examples, bits);
    std::vector<detail::trial> trials;
    for (std::size_t i = 0, first = 0; i < counts.size(); ++i) {
      if (counts[i] == 0) continue;
      trials.push_back(
          {preferences[i].example, first, 2 * plan_.pairs * counts[i], 0, 0, &preferences[i]});
      first += trials.back().members;
    }
    return trials;
  }

  EGG_PER_TARGET detail::trial_results run(std::span<const detail::trial> trials,
                                           const tune_hooks& hooks) {
    const detail::decoding_setup setup{network_, first_matrix() / 2, terms_, {}, hooks.poll};
    return detail::run_on_ranks(hooks.ranks, trials, state_.fingerprint + std::to_string(steps()),
                                [&](auto own) { return task_.run(setup, own, hooks); });
  }

  EGG_PER_TARGET static double mean_of(std::span<const double> values) {
    detail::ordered total{0.0};
    for (const double value : values) total = total + value;
    return detail::divide(total.value, static_cast<double>(values.size()));
  }

  /// A step with few preferences knows less, so its length goes as the root of `signal`, which is
  /// their share of the most there can be. The rate also falls as 1 / √(1 + steps / 100), and the
  /// average spans the last eighth of the run.
  EGG_PER_TARGET void update(const real_population<arch::portable>& members,
                             const detail::trial_results& results, float signal) {
    using detail::divide;
    using detail::ordered;
    using detail::square_root;
    const float* inputs = results.inputs.data();
    for (std::size_t pair = 0; pair < results.input_counts.size(); ++pair) {
      const std::size_t count = results.input_counts[pair];
      for (std::size_t i = 0; i < terms_.size(); ++i, inputs += count * detail::change_rank)
        members.record({i}, pair, {inputs, count, detail::change_rank});
    }
    std::vector<double> fitness = results.fitness;
    fitness.resize(members.size());
    const auto age = static_cast<float>(steps());
    const float slowing = divide(signal, 1 + divide(age, 100.0F));
    search_.set_lr(std::max((ordered{plan_.lr} * double{square_root(slowing)}).value, 1e-6));
    search_.set_weight_decay(std::min(divide(double{state_.restraint}, search_.lr()) + 0.003, 1.0));
    search_.tell(fitness);
    const float share = divide(1.0F, 1 + age * 0.125F);
    for (std::size_t i = 0; i < state_.average.size(); ++i) {
      const std::span<const float> weights = search_.weights({i});
      detail::aligned_buffer<float>& mean = state_.average[i];
      for (std::size_t k = 0; k < mean.size(); ++k)
        mean[k] = ((ordered<float>{weights[k]} - mean[k]) * share + mean[k]).value;
    }
  }

  /// Equal replies teach nothing, and replies that all part at once are mostly noise. So the
  /// perturbations grow or shrink until three pairs in five part.
  EGG_PER_TARGET void adapt_spread(const detail::trial_results& results) {
    const std::size_t pairs = results.scores.size() / 2;
    const float parted =
        detail::divide(static_cast<float>(results.parted), static_cast<float>(pairs));
    const detail::ordered lack = detail::ordered{0.6F} - parted;
    state_.spread = std::clamp(((lack * 0.25F + 1.0F) * state_.spread).value, 0.25F, 8.0F);
  }

  /// Checks take about a twentieth of the time.
  [[nodiscard]] EGG_PER_TARGET std::uint64_t next_check() const {
    return state_.checks * (16 + 2 * task_.held_out.size() / plan_.examples);
  }

  EGG_PER_TARGET float next_restraint() {
    if (steps() == 0 || steps() % detail::drift_guard::interval != 0) return state_.restraint;
    detail::gain_list gains;
    for (std::size_t i = 0; i < terms_.size(); ++i)
      gains.emplace_back(search_.weights({i}).begin(), search_.weights({i}).end());
    return drift_.next_restraint(state_.restraint, gains, terms_);
  }

  EGG_PER_TARGET tune_check check(detail::gain_list& gains, const tune_hooks& hooks) {
    const float drift = drift_.restrain(gains, terms_);
    std::vector<detail::trial> trials;
    trials.reserve(task_.held_out.size());
    for (const std::size_t example : task_.held_out) trials.push_back({example});
    const detail::trial_results results = run(trials, hooks);
    return {steps(), mean_of(results.fitness), mean_of(results.scores), drift};
  }

  [[nodiscard]] EGG_PER_TARGET bool is_best(const tune_check& latest) const {
    return state_.checks == 0 || latest.fitness >= state_.best.fitness;
  }

  /// The reward may have been mended during a pause. Checks by the old one would then outrank the
  /// new.
  EGG_PER_TARGET void rescore(const tune_hooks& hooks) {
    if (!task_.has_reward() || state_.checks == 0) return;
    tune_check best = check(state_.best_gains, hooks);
    if (best.fitness == state_.best.fitness) return;
    best.step = state_.best.step;
    detail::gain_list zeros = state_.best_gains;
    for (auto& matrix : zeros) std::ranges::fill(matrix, 0);
    state_.first = check(zeros, hooks);
    state_.first.step = 0;
    state_.best = best.fitness > state_.first.fitness ? best : state_.first;
    if (state_.best.step == 0) state_.best_gains = std::move(zeros);
  }

  EGG_PER_TARGET tune_check record_check(const tune_hooks& hooks) {
    detail::gain_list gains = state_.average;
    const tune_check latest = check(gains, hooks);
    if (is_best(latest)) {
      state_.best = latest;
      state_.best_gains = std::move(gains);
    }
    if (state_.checks++ == 0) state_.first = latest;
    return latest;
  }

  pretrained_model* model_;
  detail::llm_network* network_;
  tune_options options_;
  detail::tuning_task task_;
  detail::tune_plan plan_;
  std::vector<detail::weight_change> base_changes_;
  std::uint64_t revision_;  // at which the network had only those
  detail::tuning_state state_;
  search search_;
  detail::drift_guard drift_;
  std::vector<detail::low_rank_term> terms_;
  bool is_reward_confirmed_ = false;  // to be that of the checks so far
};

}  // namespace egg
