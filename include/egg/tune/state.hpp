// All that a tuning run keeps besides its optimiser, and how it starts. docs/checkpoints.md gives
// the format in which it is saved.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "egg/tune/basis.hpp"
#include "egg/tune/drift.hpp"
#include "egg/tune/task.hpp"

namespace egg::detail::inline EGG_TARGET {

struct tuning_state {
  std::string fingerprint;
  std::vector<weight_change> earlier;  ///< what other runs had added to the model of the file
  std::vector<aligned_buffer<float>> bases;
  std::vector<token_list> other_text;
  gain_list average;  ///< of the optimiser's recent weights, which is what checks score
  gain_list best_gains;
  tune_check first{};
  tune_check best{};
  std::uint64_t checks = 0;
  std::uint64_t tokens = 0;
  float restraint = 0;  ///< the share of each weight that a step takes away against drift
  float spread = 1;     ///< multiplies the perturbations

  template <class Archive, class State>
  static void transfer(Archive& archive, State& state) {
    const auto each = [&](auto&... fields) { (archive(fields), ...); };
    each(state.fingerprint, state.checks, state.tokens, state.restraint, state.spread);
    for (auto* check : {&state.first, &state.best})
      each(check->step, check->fitness, check->score, check->drift);
    for (auto* list : {&state.bases, &state.average, &state.best_gains}) archive.list(*list, each);
    archive.list(state.other_text, each);
    archive.list(state.earlier, [&](auto& own) { each(own.matrix, own.basis, own.gains); });
  }
};

/// The same only for the same weights, examples and options. Changes count as if they had been
/// saved.
inline std::string tuning_fingerprint(const llm_network& network,
                                      std::span<const weight_change> changes,
                                      const tuning_task& task, const tune_options& options,
                                      const tune_plan& plan) {
  digest hash;
  for (const tensor_record* tensor : network.file().tensors()) {
    if (!float_tensor::can_read(*tensor)) continue;
    const std::vector<float> values = network.floats_of(*tensor, changes);
    hash.add(std::as_bytes(std::span(values)));
  }
  task.add_to(hash);
  byte_writer out;
  [&](const auto&... fields) { (out(fields), ...); }(
      network.engine().is_int8(), options.objective, options.max_tokens, options.temperature,
      options.seed, plan.max_drift, plan.layers, plan.examples, plan.pairs, plan.sigma, plan.lr);
  hash.add(out.bytes);
  return hash.hex();
}

inline bool fit_the_network(std::span<const weight_change> changes, const llm_network& network) {
  return std::ranges::all_of(changes, [&](const weight_change& change) {
    if (change.matrix >= 2 * network.config().layers) return false;
    const packed_linear& layer = network.weights().output_matrix(change.matrix);
    return change.basis.size() == change_rank * layer.inputs &&
           change.gains.size() == layer.outputs * change_rank;
  });
}

/// An upper estimate, so that a run is refused at its start and not killed later.
inline void require_memory_to_tune(const llm_network& network, const tuning_task& task,
                                   const tune_plan& plan) {
  const llm_config& config = network.config();
  const std::size_t inputs = plan.layers * (config.heads * config.head_size + config.hidden);
  const std::size_t outputs = plan.layers * 2 * config.width;
  const std::size_t group =
      cache_bytes_of(network, {task.longest_prompt(), 0, 2 * plan.pairs}, task.member_tokens());
  const std::size_t caches = max(group, min(plan.examples * group, wave_cache_bytes));
  // Samples and bases; the optimiser, its saved copy and the noise; the logits.
  const std::size_t floats = inputs * (2 * input_sample::most_rows + 2 * change_rank) +
                             outputs * (24 * change_rank + plan.examples * plan.pairs) +
                             llm_network::logit_rows * config.vocabulary;
  const std::size_t needed = network.weights().bytes() + caches + floats * sizeof(float);
  if (needed <= usable_memory()) return;
  throw error("tuning needs about " + format_bytes(needed) + ", and this process may use " +
              format_bytes(usable_memory()) +
              ": choose a smaller model, fewer layers or a smaller population");
}

/// Runs the base model on some examples and on other text, and finds each matrix's basis.
inline tuning_state starting_state(const pretrained_model& model, const tuning_task& task,
                                   const tune_plan& plan, const std::function<void()>& poll) {
  llm_network& network = pretrained_access::network(model);
  const std::size_t first_layer = network.config().layers - plan.layers;
  const bool is_smoothed = network.engine().is_int8();
  std::vector<input_sample> own;
  own.reserve(2 * plan.layers);
  for (std::size_t i = 0; i < 2 * plan.layers; ++i)
    own.emplace_back(network.weights().output_matrix(2 * first_layer + i));
  std::vector<input_sample> other = own;

  tuning_state state;
  state.other_text = write_other_text(model, poll);
  const auto see_other = [&](const observed_rows& rows) {
    for (std::size_t row = 0; rows.matrix >= 2 * first_layer && row < rows.inputs.rows(); ++row) {
      if ((rows.first + row) % 2 == 0)
        other[rows.matrix - 2 * first_layer].add(rows, row, is_smoothed);
    }
  };
  states_of(network, state.other_text, {.observe = see_other, .poll = poll});

  // A reply's first tokens all count, and then ever fewer, so that the rows come from many
  // examples.
  const auto see_own = [&](std::size_t sequence, std::size_t step, const observed_rows& rows,
                           std::size_t row) {
    if (mix(sequence, step) % (step / 4 + 1) == 0)
      own[rows.matrix - 2 * first_layer].add(rows, row, is_smoothed);
  };
  // Replies are sampled, so they bring new rows even for the same example.
  const std::size_t most = task.has_reward() ? SIZE_MAX : task.training.size();
  for (std::size_t done = 0; done < most && own.front().size() < input_sample::most_rows;) {
    std::vector<trial> trials;
    for (; trials.size() < 32 && done < most; ++done)
      trials.push_back({.example = task.training[done % task.training.size()], .seed = done});
    task.rehearse({&network, first_layer, {}, see_own, poll}, trials);
  }

  // Independent perturbations add up as the root of their number.
  const float size =
      divide(static_cast<float>(plan.sigma), square_root(static_cast<float>(own.size())));
  state.bases.resize(own.size());
  parallel_for(network.engine().threads(), own.size(), [&](std::size_t i, std::size_t /*worker*/) {
    state.bases[i] = basis_for(std::move(own[i]), std::move(other[i]), size);
  });
  state.average.assign(own.size(), aligned_buffer<float>(network.config().width * change_rank));
  state.best_gains = state.average;
  return state;
}

}  // namespace egg::detail::inline EGG_TARGET
