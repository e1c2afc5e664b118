#pragma once

#include <memory>
#include <utility>

#include "egg/es/optimizer.hpp"
#include "egg/train/checkpoint.hpp"
#include "egg/train/evaluation.hpp"
#include "egg/train/memory.hpp"

namespace egg::detail::inline EGG_TARGET {

/// A model with its weights, which a `language_model` shows and a trainer changes. Runners point
/// into it, so it must not move.
struct model_state {
  /// The model's parameters get their initial values.
  model_state(const train_options& chosen, vocabulary tokens, compiled_model compiled,
              backend place)
      : options(chosen),
        vocab(std::move(tokens)),
        where(std::move(place)),
        model(std::move(compiled)),
        search(chosen.optimizer, where) {
    for (parameter& spec : model.parameters) {
      require_storable(spec.name);
      search.add(spec);
      spec.values = {};
    }
  }

  /// The weights that read text: the optimiser's own, or a copy of their average where it keeps
  /// one.
  [[nodiscard]] std::shared_ptr<const parameter_store> evaluated() const {
    const parameter_store& trained = *optimizer_access::of(search).store;
    if (options.optimizer.average == 0) return {std::shared_ptr<void>(), &trained};
    std::shared_ptr<parameter_store> copy = backend_access::open(where);
    for (parameter_id id; id.index < trained.parameter_count(); ++id.index) {
      const tensor_info& info = trained.info(id);
      // A table stays one, so that it is not prepared for matmuls.
      const bool is_table = info.source == gradient_source::row_credits;
      const parameter_id added =
          copy->add({.name = info.name,
                     .rows = info.rows,
                     .cols = info.cols,
                     .is_vector = info.is_vector,
                     .source = is_table ? info.source : gradient_source::noise});
      if (is_table) {
        copy->assign_weights(added, trained.weights(id));
      } else {
        copy->assign_weights(added, search.averaged_weights(id));
      }
    }
    return copy;
  }

  /// One unperturbed member, at the start of a text. The weights must outlive it.
  [[nodiscard]] model_runner reader(const parameter_store& weights) const {
    model_runner runner(model, weights, request_for(model, {1, evaluated_together, false}));
    runner.reset();
    return runner;
  }

  void require_own_vocabulary(const corpus& text) const {
    require(text.size() == 0 || text.vocab() == vocab,
            "the text does not have the model's vocabulary: load it with `vocab()`");
  }

  [[nodiscard]] reading_totals score(const corpus& text, const evaluation_chunks& sample,
                                     member_range some, const progress_callback& progress) const {
    require_own_vocabulary(text);
    return score_chunks(model, *evaluated(), text, sample, some, progress);
  }

  train_options options;
  vocabulary vocab;
  backend where;
  compiled_model model;
  optimizer search;
};

inline std::unique_ptr<model_state> loaded_state(const checkpoint& file, const backend& where) {
  compiled_model model = model_for(file.options(), file.vocab());
  require_memory(loaded_bytes(file.options(), model));
  auto state = std::make_unique<model_state>(file.options(), file.vocab(), std::move(model), where);
  file.restore(state->search);
  return state;
}

}  // namespace egg::detail::inline EGG_TARGET
