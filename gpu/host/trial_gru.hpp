// The model on which a device is checked and timed.
#pragma once

#include <cstddef>
#include <vector>

#include "egg/models/gru.hpp"
#include "egg/runtime/backend.hpp"

namespace egg::detail::gpu {

/// One layer, with arbitrary weights, which it adds to a device. Under `nodes` it has a table of
/// pairs, and otherwise a norm before its head.
struct trial_gru {
  compiled_model model;
  std::vector<noise_spec> noise;
  std::vector<parameter_update> updates;

  static compiled_model compiled(std::size_t width, estimator_kind estimator) {
    model_options options{.width = width};
    options.head_norm = estimator != estimator_kind::nodes;
    options.ngrams = estimator != estimator_kind::nodes ? 0 : 2;
    detail::graph recorded({.options = options, .optimizer = {.estimator = estimator}});
    return recorded.compile(gru_model::forward(recorded));
  }

  trial_gru(device& owner, std::size_t width, estimator_kind estimator)
      : model(compiled(width, estimator)) {
    for (const parameter& spec : model.parameters) {
      const bool is_vector = spec.kind == parameter_kind::vector;
      const parameter_id id =
          owner.add({spec.name, spec.rows, spec.cols, is_vector, update_rule::sgd, false,
                     source_for(estimator, spec.kind)});
      owner.assign_weights(id, scrambled_bytes(id.index, spec.rows * spec.cols, 2));
      noise.push_back({mix(11, id.index), noise_kind::gaussian, 1,
                       is_vector ? spec.cols : spec.rows, spec.cols, 1, 8});
      updates.push_back({noise.back(), {update_rule::sgd, 0, 0, 1 << 24, 1 << 24}});
    }
  }
};

}  // namespace egg::detail::gpu
