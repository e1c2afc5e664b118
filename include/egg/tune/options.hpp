// What a user gives a tuner, and what it reports.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "egg/arch/float_formulas.hpp"
#include "egg/core/error.hpp"
#include "egg/core/fixed_point.hpp"

namespace egg {

struct tune_example {
  std::string prompt;
  std::string answer{};  ///< a reward needs none
};

enum class tune_objective : std::uint8_t {
  reward,   ///< the caller's, for a reply that the member writes
  choices,  ///< the log-probability of the answer among the choices
  answers   ///< the mean log-probability of the answer's tokens, and of the end after them
};

/// A setting that is left out gets the default for the kind of task.
struct tune_options {
  tune_objective objective = tune_objective::reward;
  std::vector<std::string> choices{};
  bool is_templated = false;    ///< a chat template wrote the prompts, with any start token
  std::size_t max_tokens = 32;  ///< of a reply
  double temperature = 0;       ///< of the members' replies; checks are greedy
  std::uint64_t seed = 0;
  /// How many of the last examples only serve the checks. By default some are drawn from all.
  std::optional<std::size_t> held_out{};
  /// The share by which the perplexity of other text may rise.
  std::optional<double> max_drift{};
  std::optional<std::size_t> layers{};  ///< the upper ones, which are tuned
  std::optional<std::size_t> examples_per_step{};
  std::optional<std::size_t> pairs_per_example{};
  std::optional<double> sigma{};  ///< of all perturbations together, as a share of a state's size
  std::optional<double> lr{};     ///< at the start, in sigmas
};

/// A saved run had another model, other examples or other options.
class mismatch_error : public error {
 public:
  using error::error;
};

/// Processes that share each step. All give the same model, examples and options, and make the same
/// calls.
struct tune_ranks {
  std::size_t index = 0;
  std::size_t count = 1;
  /// Returns every rank's bytes, in the order of the ranks.
  std::function<std::vector<std::vector<std::byte>>(std::span<const std::byte>)> all_gather{};
};

/// Each is called on the caller's thread. If one throws, the step has changed nothing.
struct tune_hooks {
  /// Higher is better. It is called once for equal replies to one example in a step.
  std::function<double(std::size_t example, std::string_view reply)> reward{};
  std::function<void()> poll{};  ///< between batches
  tune_ranks ranks{};
};

/// Of the unperturbed model, on the held-out examples.
struct tune_check {
  std::uint64_t step = 0;
  double fitness = 0;  ///< the mean of the objective
  double score = 0;    ///< the mean reward, or the share of right choices or replies
  double drift = 0;    ///< from the base model on other text, in nats for each token
};

struct tune_step {
  double score = 0;  ///< as in `tune_check`: the members' mean, or for answers the model's own
  /// The places at which replies parted and then got different rewards.
  std::size_t preferences = 0;
  std::string reply{};                ///< one member's
  std::optional<tune_check> check{};  ///< of the weights before this step, if one was due
};

namespace detail::inline EGG_TARGET {

/// So that the pairs cost about as much as what they share: a prompt, with its replies or its
/// answer. A member costs `member_tokens` in the upper layers for choices, and otherwise one.
inline std::size_t default_pairs(tune_objective objective, std::size_t member_tokens) {
  if (objective != tune_objective::choices) return 64;
  return max<std::size_t>(64 / (member_tokens + 1), 4);
}

inline float default_lr(tune_objective objective, std::size_t pairs_in_step) {
  const float per_pair = objective == tune_objective::answers ? 0x1p-12F : 0x1p-10F;
  return square_root(static_cast<float>(pairs_in_step) * per_pair);
}

/// The options with their defaults filled in. docs/tuning.md has the sweeps behind those.
struct tune_plan {
  tune_plan(const tune_options& options, std::size_t model_layers, std::size_t member_tokens)
      : layers(options.layers.value_or(ceil_div(2 * model_layers, 5))),
        examples(options.examples_per_step.value_or(8)),
        pairs(options.pairs_per_example.value_or(default_pairs(options.objective, member_tokens))),
        sigma(options.sigma.value_or(0.2)),
        lr(options.lr.value_or(default_lr(options.objective, examples * pairs))),
        max_drift(options.max_drift.value_or(0.03)) {
    require_in_range<std::size_t>("layers", layers, 1, model_layers);
    require_in_range<std::size_t>("examples_per_step", examples, 1, 4096);
    require_in_range<std::size_t>("pairs_per_example", pairs, 1, 256);
    require_in_range("sigma", sigma, 1e-4, 100.0);
    require_in_range("lr", lr, 1e-4, 100.0);
    require_in_range("temperature", options.temperature, 0.0, 100.0);
    require_in_range("max_drift", max_drift, 1e-3, 1e6);
  }

  std::size_t layers;
  std::size_t examples;
  std::size_t pairs;
  double sigma;
  double lr;
  double max_drift;
};

}  // namespace detail::inline EGG_TARGET
}  // namespace egg
