#pragma once

#include <cstddef>

#include "egg/train/trainer.hpp"

namespace egg::test {

/// Short enough for an emulated GPU.
inline train_options brief_run(model_kind kind, std::size_t population) {
  train_options options = preset("tiny", kind);
  options.model.layers = 1;
  options.optimizer.population = population;
  options.tokens = 3;
  return options;
}

}  // namespace egg::test
