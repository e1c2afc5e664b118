// How much memory a run takes, so that one that cannot fit is refused before it starts.
#pragma once

#include <cstdint>
#include <string>

#include "egg/backend/cpu_device.hpp"
#include "egg/core/error.hpp"
#include "egg/io/system.hpp"
#include "egg/models/gru.hpp"
#include "egg/train/options.hpp"

namespace egg::detail {

/// The weights and the optimiser's state for them: what a checkpoint stores.
inline std::uint64_t parameter_bytes(const train_options& options) {
  const tensor_info one_weight = {
      "", 1, 1, false, options.optimizer.rule, options.optimizer.average > 0};
  std::uint64_t bytes = 0;
  for (const slot part : all_slots) bytes += slot_bytes(one_weight, part);
  return gru_model::parameter_count(options.model) * bytes;
}

/// The tallies, and each thread's ballot and projections, of an estimator that votes by block.
inline std::uint64_t ballot_bytes(const train_options& options, int threads) {
  if (options.optimizer.estimator == estimator_kind::plain) return 0;
  const std::uint64_t inputs = (9 * options.model.layers + 1) * options.model.width;
  const std::uint64_t ballot = 192 * options.optimizer.rank * inputs + 4096 * options.tokens;
  return 4 * gru_model::parameter_count(options.model) + own_tally_bytes +
         static_cast<std::uint64_t>(threads) * ballot;
}

inline std::uint64_t state_bytes(const train_options& options) {
  return std::uint64_t{options.optimizer.population} * options.model.layers * options.model.width;
}

/// All but the corpus. A thread's block is taken as 32 pairs.
inline std::uint64_t training_bytes(const train_options& options, int threads) {
  const std::uint64_t width = options.model.width;
  const std::uint64_t layers = options.model.layers;
  const std::uint64_t noise = options.optimizer.rank * (5 * width + 512);  // of one tensor
  const std::uint64_t features = (5 * layers + 13) * width + 512;
  const std::uint64_t block = 32 * noise + 128 * features + 512 * options.tokens + (1 << 19);
  const std::uint64_t fitness = (options.optimizer.fitness == fitness_shaping::rank ? 22 : 10) *
                                std::uint64_t{options.optimizer.population};
  const std::uint64_t votes = 1 << 24;
  const std::uint64_t summaries = gru_model::parameter_count(options.model) / 2;
  const std::uint64_t averaged = options.optimizer.average > 0 ? 3 * summaries : 0;
  return parameter_bytes(options) + ballot_bytes(options, threads) + averaged + summaries +
         state_bytes(options) + fitness + votes + kept_noise_bytes +
         static_cast<std::uint64_t>(threads) * block;
}

inline void require_memory(std::uint64_t needed) {
  const std::uint64_t usable = usable_memory();
  if (needed <= usable) return;
  throw error("this size needs " + format_bytes(needed) + " of memory, and only " +
              format_bytes(usable) + " can be used here: lower width, layers or population");
}

}  // namespace egg::detail
