#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "egg/backend/cpu_block.hpp"
#include "egg/backend/device.hpp"
#include "egg/backend/kernel_table.hpp"
#include "egg/backend/parallel.hpp"
#include "egg/core/aligned_buffer.hpp"
#include "egg/core/tasks.hpp"

namespace egg::detail {

/// Shares the votes and the update among threads, in bounded memory. Parameters are cut into
/// tiles, and the pairs into shares so that a small model still has work for every thread. A wave
/// of tiles gets one int64 sum for each share; these are added, in any order, before the update.
class cpu_updater {
 public:
  cpu_updater(const kernel_table& kernels, int threads)
      : kernels_(kernels), threads_(threads), workers_(static_cast<std::size_t>(threads)) {}

  void run(std::span<cpu_tensor> tensors, std::span<const parameter_update> updates,
           std::span<const std::int8_t> fitness) {
    const std::size_t shares =
        std::min({workers_.size(), divide_up(fitness.size(), vote_chunk_pairs), max_shares});
    std::size_t used = 0;
    wave_.clear();
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      const tensor_info& info = tensors[i].info;
      for (std::size_t row = 0; row < info.rows; row += vote_tile_size) {
        for (std::size_t col = 0; col < info.cols; col += vote_tile_size) {
          const std::size_t rows = std::min(vote_tile_size, info.rows - row);
          const std::size_t cols = std::min(vote_tile_size, info.cols - col);
          if (used + shares * rows * cols > wave_capacity) {
            run_wave(fitness, shares, std::exchange(used, 0));
          }
          wave_.push_back({&tensors[i], &updates[i], row, rows, col, cols, used});
          used += shares * rows * cols;
        }
      }
    }
    run_wave(fitness, shares, used);
  }

 private:
  static constexpr std::size_t max_shares = 32;
  static constexpr std::size_t wave_capacity = max_shares * vote_tile_size * vote_tile_size;

  struct vote_tile {
    cpu_tensor* tensor;
    const parameter_update* update;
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

  void run_wave(std::span<const std::int8_t> fitness, std::size_t shares, std::size_t size) {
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
          if (!workers_[thread]) workers_[thread] = std::make_unique_for_overwrite<worker>();
          const std::size_t share = task % shares;
          const std::size_t end = std::min((share + 1) * share_pairs, fitness.size());
          sum_votes(wave_[task / shares], share, fitness.first(end), share * share_pairs,
                    *workers_[thread]);
        },
        1);
    parallel_for(
        threads_, wave_.size(),
        [&](std::size_t index, std::size_t /*thread*/) { apply(wave_[index], shares); }, 1);
    wave_.clear();
  }

  void sum_votes(const vote_tile& part, std::size_t share, std::span<const std::int8_t> fitness,
                 std::size_t first_pair, worker& memory) {
    std::int64_t* sums = &sums_[part.first_sum + share * part.rows * part.cols];
    std::fill_n(sums, part.rows * part.cols, 0);
    for (std::size_t pair = first_pair; pair < fitness.size(); pair += vote_task_pairs) {
      kernels_.votes({part.update->noise, part.tensor->info.is_vector, &fitness[pair], pair,
                      std::min(vote_task_pairs, fitness.size() - pair), part.first_row, part.rows,
                      part.first_col, part.cols, memory.votes, &memory.scratch});
      for (std::size_t row = 0; row < part.rows; ++row) {
        add(sums + row * part.cols, memory.votes + row * vote_stride(part.cols), part.cols);
      }
    }
  }

  void apply(const vote_tile& part, std::size_t shares) {
    const std::size_t size = part.rows * part.cols;
    std::int64_t* sums = &sums_[part.first_sum];
    for (std::size_t share = 1; share < shares; ++share) add(sums, sums + share * size, size);
    cpu_tensor& tensor = *part.tensor;
    for (std::size_t row = 0; row < part.rows; ++row) {
      const std::size_t at = (part.first_row + row) * tensor.info.cols + part.first_col;
      kernels_.update({&tensor.weights[at],
                       tensor.fractions.empty() ? nullptr : &tensor.fractions[at],
                       sums + row * part.cols, part.cols, part.update->amount});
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
};

}  // namespace egg::detail
