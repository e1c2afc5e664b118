// How much memory a run takes, so that one that cannot fit is refused before it starts.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "egg/es/schedule.hpp"
#include "egg/io/system.hpp"
#include "egg/io/vocabulary.hpp"
#include "egg/train/model_runner.hpp"
#include "egg/train/node_plan.hpp"
#include "egg/train/options.hpp"

namespace egg::detail::inline EGG_TARGET {

/// It allocates nothing for the weights. `head_bias` must last until they have been made.
inline compiled_model model_for(const train_options& options, const vocabulary& vocab = {},
                                std::span<const std::int8_t> head_bias = {},
                                std::uint64_t text_size = 0) {
  return compile_model({.options = options.model,
                        .classes = vocab.size(),
                        .window = options.tokens,
                        .zero_starts_document = vocab.text(0) == std::string_view("\0", 1),
                        .optimizer = options.optimizer,
                        .head_bias = head_bias,
                        .text_size = text_size});
}

inline std::uint64_t weight_count(std::span<const parameter> all) {
  std::uint64_t count = 0;
  for (const parameter& spec : all) count += spec.rows * spec.cols;
  return count;
}

/// The weights and the optimiser's state for them.
inline std::uint64_t parameter_bytes(const train_options& options, std::span<const parameter> all) {
  std::uint64_t bytes = 0;
  for (const parameter& spec : all) {
    for (const slot part : all_slots)
      bytes += slot_bytes(tensor_for(options.optimizer, spec), part);
  }
  return bytes;
}

/// Of all members.
inline std::uint64_t state_bytes(const train_options& options, const compiled_model& model) {
  return options.optimizer.population * model.state_size();
}

/// A block on the widest lanes, which has 64 members, and 16 bits for an int8 value.
inline std::uint64_t block_bytes(const block_request& request) {
  const tiling tiles = lane_tiling(request.ops);
  return 64 * (request.member_bytes +
               2 * (tiles.run * request.run_bytes + tiles.attention * request.tile_bytes));
}

/// What a loaded model takes to read text: its arrays, their summaries or packed copies, and a
/// block.
inline std::uint64_t loaded_bytes(const train_options& options, const compiled_model& model) {
  return parameter_bytes(options, model.parameters) + weight_count(model.parameters) +
         block_bytes(request_for(model, {1, options.tokens, false}));
}

/// What node perturbation adds: the gradients, each token's record and its lists, and for each
/// thread a block with the rows that it reads out.
inline std::uint64_t node_bytes(const train_options& options, const compiled_model& model,
                                int threads) {
  std::uint64_t shared = 0;
  for (const parameter& spec : model.parameters)
    shared += accumulator_bytes({tensor_for(options.optimizer, spec).source, spec.rows, spec.cols});
  const node_plan passes(model.flow, options.tokens, options.draws);
  const std::uint64_t tokens = options.optimizer.population * options.tokens;
  std::uint64_t widest = 0;
  for (const node_site& site : passes.sites) {
    // A vector that grows may take twice its contents.
    if (!site.tables.empty()) shared += 2 * tokens * (2 * site.features + 4 * site.tables.size());
    widest = max<std::uint64_t>(widest, 3 * site.features + 4 * site.draws);
  }
  const std::uint64_t each =
      64 * (2 * passes.bytes() + 4 * passes.head.out.features + options.tokens * widest);
  return shared + static_cast<std::uint64_t>(threads) * (each + 56 * tokens);
}

/// All but the corpus.
inline std::uint64_t training_bytes(const train_options& options, const compiled_model& model,
                                    int threads) {
  const optimizer_options& search = options.optimizer;
  std::uint64_t shared = loaded_bytes(options, model) + state_bytes(options, model) +
                         kept_noise_bytes + cpu_updater::most_bytes;
  // Each member has a score and a flag, and is sorted for its rank. Averaged weights are copied.
  shared += (search.fitness == fitness_shaping::rank ? 30 : 10) * search.population;
  if (search.average > 0) shared += 2 * weight_count(model.parameters);
  if (search.estimator != estimator_kind::plain) shared += own_accumulator_bytes;
  if (search.estimator == estimator_kind::nodes)
    return shared + node_bytes(options, model, threads);
  std::uint64_t each = block_bytes(request_for(model, {0, options.tokens}, search.rank));
  std::uint64_t largest_noise = 0;
  for (const parameter& spec : model.parameters) {
    largest_noise = max<std::uint64_t>(largest_noise, search.rank * (spec.rows + spec.cols));
    const observed_tensor seen{tensor_for(search, spec).source, spec.rows, spec.cols};
    shared += accumulator_bytes(seen);
    each += staged_bytes(seen, search.rank, options.tokens);
  }
  // A block remakes the noise that it has no room to keep, for each of its 32 pairs.
  each += 32 * largest_noise;
  return shared + static_cast<std::uint64_t>(threads) * each;
}

inline void require_memory(std::uint64_t needed) {
  const std::uint64_t usable = usable_memory();
  if (needed <= usable) return;
  throw error("this size needs " + format_bytes(needed) + " of memory, and only " +
              format_bytes(usable) +
              " can be used here: lower width, layers, tokens, population or ngram-rows");
}

}  // namespace egg::detail::inline EGG_TARGET
