// How much memory a run takes, so that one that cannot fit is refused before it starts.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "egg/core/error.hpp"
#include "egg/es/schedule.hpp"
#include "egg/io/system.hpp"
#include "egg/runtime/cpu_device.hpp"
#include "egg/train/networks.hpp"
#include "egg/train/options.hpp"

namespace egg::detail::inline EGG_TARGET {

/// A thread's block is taken as this many members.
inline constexpr std::uint64_t widest_block = 64;

/// The weights and the optimiser's state for them.
inline std::uint64_t parameter_bytes(const train_options& options, std::span<const parameter> all) {
  std::uint64_t bytes = 0;
  for (const parameter& spec : all) {
    for (const slot part : all_slots)
      bytes += slot_bytes(tensor_for(options.optimizer, spec), part);
  }
  return bytes;
}

/// The tallies, and each thread's ballot and projections, of an estimator that votes by block.
inline std::uint64_t estimator_bytes(const train_options& options, std::span<const parameter> all,
                                     int threads) {
  if (options.optimizer.estimator == estimator_kind::plain) return 0;
  std::uint64_t accumulators = 0;
  std::uint64_t staging_buffer = 0;
  for (const parameter& spec : all) {
    const tensor_info info = tensor_for(options.optimizer, spec);
    accumulators += 4 * (accumulator_size(info, gradient_source::rows) +
                         accumulator_size(info, gradient_source::inputs));
    if (has_source(info.source, gradient_source::inputs))
      staging_buffer += 192 * options.optimizer.rank * spec.cols;
    if (has_source(info.source, gradient_source::rows)) staging_buffer += 4096 * options.tokens;
  }
  return accumulators + own_accumulator_bytes +
         static_cast<std::uint64_t>(threads) * staging_buffer;
}

/// The layers whose state a member carries between steps.
inline std::uint64_t state_layers(const train_options& options) {
  return options.model.kind == model_kind::gru ? options.model.layers : 0;
}

/// Of one member.
inline std::uint64_t state_size(const train_options& options) {
  return state_layers(options) * options.model.width;
}

inline std::uint64_t state_bytes(const train_options& options) {
  return options.optimizer.population * state_size(options);
}

/// A block's activations, its members' copies of the vectors, and its keys and values.
inline std::uint64_t reading_bytes(const train_options& options, std::span<const parameter> all) {
  const model_options& model = options.model;
  std::uint64_t features =
      (state_layers(options) + run_length(model) + 24) * model.width + 3 * class_slice;
  for (const parameter& spec : all)
    features += spec.kind == parameter_kind::vector && spec.name != "head.bias" ? spec.cols : 0;
  const std::uint64_t caches = model.kind == model_kind::gru
                                   ? 0
                                   : model.layers * cache_bytes(options.tokens + 1, model.width);
  return widest_block * (2 * features + caches + 24 * options.tokens) + (1 << 19);
}

/// What a loaded model takes to read text.
inline std::uint64_t loaded_bytes(const train_options& options, const vocabulary& vocab) {
  const std::vector<parameter> all = parameters_of(options, vocab);
  return parameter_bytes(options, all) + reading_bytes(options, all);
}

/// All but the corpus.
inline std::uint64_t training_bytes(const train_options& options, const vocabulary& vocab,
                                    int threads) {
  const std::vector<parameter> all = parameters_of(options, vocab);
  std::uint64_t noise = 0;  // of the largest tensor
  for (const parameter& spec : all) noise = std::max<std::uint64_t>(noise, spec.rows + spec.cols);
  const std::uint64_t block =
      widest_block / 2 * options.optimizer.rank * noise + reading_bytes(options, all);
  const std::uint64_t fitness = (options.optimizer.fitness == fitness_shaping::rank ? 22 : 10) *
                                std::uint64_t{options.optimizer.population};
  const std::uint64_t gradient = 1 << 24;
  const std::uint64_t summaries = weight_count(all) / 2;
  const std::uint64_t averaged = options.optimizer.average > 0 ? 3 * summaries : 0;
  return parameter_bytes(options, all) + estimator_bytes(options, all, threads) + averaged +
         summaries + state_bytes(options) + fitness + gradient + kept_noise_bytes +
         static_cast<std::uint64_t>(threads) * block;
}

inline void require_memory(std::uint64_t needed) {
  const std::uint64_t usable = usable_memory();
  if (needed <= usable) return;
  throw error("this size needs " + format_bytes(needed) + " of memory, and only " +
              format_bytes(usable) +
              " can be used here: lower width, layers, tokens or population");
}

}  // namespace egg::detail::inline EGG_TARGET
