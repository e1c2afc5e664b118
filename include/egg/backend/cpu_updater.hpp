#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "egg/backend/cpu_ballots.hpp"
#include "egg/backend/cpu_tensor.hpp"
#include "egg/backend/device.hpp"
#include "egg/backend/kernel_table.hpp"
#include "egg/backend/parallel.hpp"
#include "egg/core/aligned_buffer.hpp"
#include "egg/core/tasks.hpp"
#include "egg/reference/projection.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Shares the votes and the update among threads, in bounded memory. Parameters are cut into
/// tiles, and the pairs into shares so that a small model still has work for every thread. A wave
/// of tiles gets one int64 sum for each share; these are added, in any order, before the update.
class cpu_updater {
 public:
  cpu_updater(const kernel_table& kernels, int threads)
      : kernels_(kernels), threads_(threads), workers_(static_cast<std::size_t>(threads)) {}

  struct election {
    std::span<const std::int8_t> fitness;
    std::uint64_t first_pair;
    bool fills_pool;  ///< and moves no weight
  };

  void run(std::span<cpu_tensor> tensors, ballot_box& box,
           std::span<const parameter_update> updates, const election& held, vote_pool pool) {
    const std::size_t shares = std::clamp<std::size_t>(
        divide_up(held.fitness.size(), vote_chunk_pairs), 1, std::min(workers_.size(), max_shares));
    std::size_t used = 0;
    wave_.clear();
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      const tensor_info& info = tensors[i].info;
      const std::span<std::int64_t> pooled = pool.next(info);
      if (held.fills_pool && pooled.empty()) continue;
      if (has_slot(info, slot::input_mean)) {
        count_inputs(tensors[i], box.tallies(i), updates[i].step.number, held, pooled);
      }
      vote_source source = info.credit == credit_kind::noise ? by_noise : by_tallies;
      if (!held.fills_pool && !pooled.empty()) source = by_pool;
      const std::size_t tile_rows = source == by_noise ? vote_tile_size : tallied_rows;
      const std::size_t copies = source == by_noise ? shares : 1;
      for (std::size_t row = 0; row < info.rows; row += tile_rows) {
        for (std::size_t col = 0; col < info.cols; col += vote_tile_size) {
          const std::size_t rows = std::min(tile_rows, info.rows - row);
          const std::size_t cols = std::min(vote_tile_size, info.cols - col);
          if (used + copies * rows * cols > wave_capacity) {
            run_wave(held, shares, std::exchange(used, 0));
          }
          wave_.push_back({&tensors[i], &updates[i], source, box.tallies(i), pooled, row, rows, col,
                           cols, used});
          used += copies * rows * cols;
        }
      }
    }
    run_wave(held, shares, used);
  }

 private:
  static constexpr std::size_t tallied_rows = 64;
  static constexpr std::size_t max_shares = 32;
  static constexpr std::size_t wave_capacity = max_shares * vote_tile_size * vote_tile_size;

  enum vote_source : std::uint8_t { by_noise, by_tallies, by_pool };

  struct vote_tile {
    cpu_tensor* tensor;
    const parameter_update* update;
    vote_source source;
    std::span<tally> tallies;
    std::span<std::int64_t> pooled;
    std::size_t first_row;
    std::size_t rows;
    std::size_t first_col;
    std::size_t cols;
    std::size_t first_sum;
  };

  struct worker {
    vote_scratch scratch;
    std::int32_t votes[vote_tile_size * vote_tile_size];
  };

  void run_wave(const election& held, std::size_t shares, std::size_t size) {
    const std::span<const std::int8_t> fitness = held.fitness;
    if (sums_.size() < size) {
      sums_ = aligned_buffer<std::int64_t>();  // growing in place would hold both copies at once
      sums_.resize(size);
    }
    // Large tiles first, so that the last tasks are short.
    std::ranges::sort(wave_, std::greater{}, [](const vote_tile& t) { return t.rows * t.cols; });
    const std::size_t share_pairs = round_up(divide_up(fitness.size(), shares), feature_unit);
    parallel_for(
        threads_, wave_.size() * shares,
        [&](std::size_t task, std::size_t thread) {
          if (wave_[task / shares].source != by_noise) return;
          if (!workers_[thread]) workers_[thread] = std::make_unique_for_overwrite<worker>();
          const std::size_t share = task % shares;
          const std::size_t end = std::min((share + 1) * share_pairs, fitness.size());
          sum_votes(wave_[task / shares], share, {fitness.first(end), held.first_pair, false},
                    share * share_pairs, *workers_[thread]);
        },
        1);
    parallel_for(
        threads_, wave_.size(),
        [&](std::size_t index, std::size_t /*thread*/) {
          apply(wave_[index], shares, held.fills_pool);
        },
        1);
    wave_.clear();
  }

  void sum_votes(const vote_tile& part, std::size_t share, const election& held,
                 std::size_t first_pair, worker& memory) {
    const std::span<const std::int8_t> fitness = held.fitness;
    std::int64_t* sums = &sums_[part.first_sum + share * part.rows * part.cols];
    std::fill_n(sums, part.rows * part.cols, 0);
    for (std::size_t pair = first_pair; pair < fitness.size(); pair += vote_task_pairs) {
      kernels_.votes({part.update->noise, part.tensor->info.is_vector, &fitness[pair],
                      held.first_pair + pair, std::min(vote_task_pairs, fitness.size() - pair),
                      part.first_row, part.rows, part.first_col, part.cols, memory.votes,
                      &memory.scratch});
      for (std::size_t row = 0; row < part.rows; ++row) {
        add(sums + row * part.cols, memory.votes + row * vote_stride(part.cols), part.cols);
      }
    }
  }

  void apply(const vote_tile& part, std::size_t shares, bool fills_pool) {
    const std::size_t size = part.rows * part.cols;
    std::int64_t* sums = &sums_[part.first_sum];
    if (part.source == by_noise) {
      for (std::size_t share = 1; share < shares; ++share) add(sums, sums + share * size, size);
    } else if (part.source == by_tallies) {
      std::fill_n(sums, size, 0);
      take_tallies(part, credit_kind::rows, sums);
      take_tallies(part, credit_kind::inputs, sums);
    }
    cpu_tensor& tensor = *part.tensor;
    for (std::size_t row = 0; row < part.rows; ++row) {
      const std::size_t at = (part.first_row + row) * tensor.info.cols + part.first_col;
      const std::int64_t* votes =
          part.source == by_pool ? &part.pooled[at] : sums + row * part.cols;
      if (fills_pool) {
        std::copy_n(votes, part.cols, &part.pooled[at]);
        continue;
      }
      kernels_.update({part.update->step, votes, part.cols,
                       tensor.values<std::int8_t>(slot::weights, at),
                       tensor.values<std::int16_t>(slot::fractions, at),
                       tensor.values<std::int32_t>(slot::momentum, at),
                       tensor.values<std::int32_t>(slot::variance, at),
                       tensor.values<std::int32_t>(slot::average, at)});
    }
  }

  /// Moves a tile's votes for one kind of use from the tallies to `sums`, a line at a time.
  static void take_tallies(const vote_tile& part, credit_kind use, std::int64_t* sums) {
    const tensor_info& info = part.tensor->info;
    if (!has_credit(info.credit, use)) return;
    const bool is_transposed = use == credit_kind::inputs;
    const std::int64_t weight =
        info.credit == credit_kind::both && use == credit_kind::rows ? tied_row_weight : 1;
    const std::size_t length = is_transposed ? part.rows : part.cols;
    for (std::size_t line = 0; line < part.rows * part.cols / length; ++line) {
      const std::size_t at =
          is_transposed ? (part.first_col + line) * vote_stride(info.rows) + part.first_row
                        : (part.first_row + line) * vote_stride(info.cols) + part.first_col;
      std::int32_t total[vote_tile_size];
      std::fill_n(total, length, 0);
      for (tally& each : part.tallies) {
        aligned_buffer<std::int32_t>& all = is_transposed ? each.of_inputs : each.of_rows;
        if (all.empty()) continue;
        std::int32_t* votes = &all[at];
        for (std::size_t i = 0; i < length; ++i) total[i] += std::exchange(votes[i], 0);
      }
      std::int64_t* out = sums + (is_transposed ? line : line * part.cols);
      const std::size_t stride = is_transposed ? part.cols : 1;
      for (std::size_t i = 0; i < length; ++i) out[i * stride] += weight * total[i];
    }
  }

  /// Moves the inputs' mean, or puts what would move it into the pool.
  void count_inputs(cpu_tensor& tensor, std::span<tally> tallies, std::uint64_t step,
                    const election& held, std::span<std::int64_t> pooled) {
    const std::size_t cols = tensor.info.cols;
    input_sums_.resize(cols + 1);
    const std::span<std::int64_t> sums = pooled.empty() ? input_sums_ : pooled.last(cols + 1);
    if (pooled.empty() || held.fills_pool) std::ranges::fill(sums, 0);
    for (tally& each : tallies) {
      add(sums.data(), each.input_sums.data(), each.input_sums.size());
      each.input_sums.clear();
      sums[cols] += std::exchange(each.inputs, 0);
    }
    if (held.fills_pool || sums[cols] == 0) return;
    auto* mean = tensor.values<std::int16_t>(slot::input_mean);
    for (std::size_t k = 0; k < cols; ++k) {
      mean[k] = reference::next_input_mean(mean[k], static_cast<std::int32_t>(sums[k]),
                                           static_cast<std::int32_t>(sums[cols]), step);
    }
  }

  template <class T>
  static void add(std::int64_t* sums, const T* terms, std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) sums[i] += terms[i];
  }

  kernel_table kernels_;
  int threads_;
  std::vector<std::unique_ptr<worker>> workers_;
  std::vector<vote_tile> wave_;
  aligned_buffer<std::int64_t> sums_;
  aligned_buffer<std::int64_t> input_sums_;
};

}  // namespace egg::detail::inline EGG_TARGET
