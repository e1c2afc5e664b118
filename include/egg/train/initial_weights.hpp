// A new run that starts from a checkpoint's weights.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "egg/train/chosen_options.hpp"
#include "egg/train/model_state.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Whether an option decides what a model's weights compute, and not only how they are trained.
inline bool is_architecture(std::string_view option) {
  constexpr std::array names = {"model",
                                "width",
                                "layers",
                                "activation",
                                "head-bias",
                                "int8-logits",
                                "ngrams",
                                "ngram-rows",
                                "head-norm",
                                "heads",
                                "positions",
                                "rope-base",
                                "biases",
                                "embedding-mlp",
                                "tied-head",
                                "rescale-qkv",
                                "rescale-residual",
                                "transform",
                                "transform-span"};
  return std::ranges::count(names, option) != 0;
}

/// `options`, with the architecture of `stored`.
inline train_options with_architecture(train_options options, const train_options& stored) {
  for_each_option(
      [](const char* name, const char* /*description*/, auto& field, const auto& was) {
        if (is_architecture(name)) field = was;
      },
      options, stored);
  return options;
}

/// The options of a run that starts from that checkpoint. Throws unless they have its architecture.
inline train_options options_to_start_from(const checkpoint& file, train_options options) {
  const train_options& stored = file.options();
  if (options.model.ngram_rows == 0) options.model.ngram_rows = stored.model.ngram_rows;
  const bool has_positions = stored.model.kind == model_kind::transformer &&
                             stored.model.positions == position_kind::learned;
  for_each_option(
      [&](const char* name, const char* /*description*/, const auto& now, const auto& was) {
        if (was == now ||
            !(is_architecture(name) || (has_positions && name == std::string_view("tokens"))))
          return;
        throw option_error("the weights to start from have " + std::string(name) + " " +
                           option_to_json(was).dump() + ", not " + option_to_json(now).dump() +
                           ": change only how they are trained");
      },
      options, stored);
  return options;
}

/// The same for a user's choices, which start from the checkpoint's own options or from a preset.
inline train_options options_for_weights(const checkpoint& file, const option_choices& chosen) {
  const train_options& stored = file.options();
  const train_options options = options_to_start_from(
      file, with_flags(with_architecture(base_options(chosen, stored), stored), chosen));
  require_valid(options);
  return options;
}

/// Gives `fresh` the weights that read text in the checkpoint. The optimiser starts again, but a
/// table's rows keep their step sizes, or the first steps would undo what the common ones know.
inline void take_weights(model_state& fresh, const checkpoint& file) {
  require(
      fresh.vocab == file.vocab(),
      "the text does not have the vocabulary of the weights to start from: load it with theirs");
  const std::unique_ptr<model_state> stored = loaded_state(file, reference_backend());
  const device& from = *optimizer_access::of(stored->search).store;
  optimizer_state& to = optimizer_access::of(fresh.search);
  for (parameter_id id; id.index < from.parameter_count(); ++id.index) {
    to.start_at(id, stored->search.averaged_weights(id));
    if (!has_slot(from.info(id), slot::row_state) || !has_slot(to.store->info(id), slot::row_state))
      continue;
    to.store->assign(id, slot::master_bits, from.bytes(id, slot::master_bits));
    const auto words = from.values<std::int64_t>(id, slot::row_state);
    std::vector<row_state> states(words.size() / 2);
    for (std::size_t row = 0; row < states.size(); ++row) states[row].squares = words[2 * row];
    to.store->assign(id, slot::row_state, std::as_bytes(std::span(states)));
  }
}

}  // namespace egg::detail::inline EGG_TARGET
