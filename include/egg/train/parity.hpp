// Short training runs with the reference beside every operation.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "egg/core/mix.hpp"
#include "egg/io/corpus.hpp"
#include "egg/runtime/backend.hpp"
#include "egg/train/trainer.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Between them: every kind of noise, estimator, rule and shaping, ranks above one, divisors that
/// are and are not powers of two, and a last block that is partly empty.
inline std::vector<train_options> parity_cases() {
  std::vector<train_options> cases = {preset("tiny"), preset("paper"), preset("pairs"),
                                      preset("pairs")};
  cases[1].model.width = 64;
  cases[1].model.layers = 1;
  cases[1].optimizer.population = 38;
  cases[1].tokens = 5;
  cases[2].model.width = 16;
  cases[2].optimizer = {.population = 70,
                        .rank = 3,
                        .noise = noise_kind::uniform,
                        .fitness = fitness_shaping::rank,
                        .rule = update_rule::momentum};
  cases[2].group = 6;
  cases[3].model.width = 16;
  cases[3].optimizer = {.population = 70,
                        .rank = 2,
                        .estimator = estimator_kind::projected,
                        .fitness = fitness_shaping::dead_zone,
                        .rule = update_rule::adamw,
                        .warmup_steps = 2,
                        .weight_decay = 1,
                        .average = 0.5};

  // The transformer, with each of its options both ways.
  cases.push_back(preset("tiny", model_kind::transformer));
  cases.back().model.layers = 1;
  cases.back().model.tied_head = true;
  cases.back().tokens = 5;
  cases.push_back(cases[2]);
  cases.back().model = {.kind = model_kind::transformer,
                        .positions = position_kind::learned,
                        .biases = true,
                        .embedding_mlp = true,
                        .rescale_qkv = true,
                        .rescale_residual = true,
                        .transform = {transform_kind::ntt65537, 2}};

  // An embedding whose gradient comes from the rows that were read, beside matrices whose gradient
  // comes from their whole noise.
  cases.push_back(cases[0]);
  cases.back().model.width = 16;
  cases.back().model.layers = 1;
  cases.back().optimizer.estimator = estimator_kind::rows;
  cases.back().tokens = 3;

  // Node perturbation, with tables: through a state, and through keys and values.
  for (const model_kind kind : {model_kind::gru, model_kind::transformer}) {
    train_options& options = cases.emplace_back(preset("small", kind));
    options.model.width = 16;
    options.model.layers = 1;
    options.model.ngrams = 3;
    options.optimizer.population = 6;
    options.tokens = 3;
    options.draws = 2;
  }
  return cases;
}

/// Returns a digest of the weights that the cases end with. Throws at the first operation that
/// differs from the reference, and names it.
inline std::string check_parity(const backend& tested, const parity_observer& observer) {
  // Sixty-four letters, one of them the zero byte that resets the state.
  std::string bytes;
  for (std::uint64_t i = 0; i < 4096; ++i) bytes += static_cast<char>(mix(1, i) % 64 * 4);
  const corpus text = corpus::from_bytes(bytes);

  self_test_device(backend_access::open(tested), observer);
  digest all;
  for (const train_options& options : parity_cases()) {
    trainer run(options, text, backend_access::shadowed(tested, observer));
    for (int step = 0; step < 3; ++step) run.step();
    static_cast<void>(run.evaluate(text.slice(0, 8)));
    const std::string hash = run.weights_hash();
    // Beside the reference, a GPU takes one operation at a time, with text and fitness from the
    // host.
    trainer alone(options, text, tested);
    alone.run_steps(3);
    require(alone.weights_hash() == hash,
            "every operation matches the reference, but whole steps do not: the fault lies in the "
            "text, the states, the fitness or the graph");
    all.add(std::as_bytes(std::span(hash)));
  }
  return all.hex();
}

}  // namespace egg::detail::inline EGG_TARGET
