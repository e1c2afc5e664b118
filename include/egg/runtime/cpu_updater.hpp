#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "egg/core/aligned_buffer.hpp"
#include "egg/core/parallel.hpp"
#include "egg/core/tasks.hpp"
#include "egg/estimators/accumulators.hpp"
#include "egg/ops/kernel_table.hpp"
#include "egg/reference/projection.hpp"
#include "egg/runtime/cpu_tensor.hpp"
#include "egg/runtime/device.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Shares the gradient and the update among threads, in bounded memory. Parameters are cut into
/// tiles, and the pairs into shares so that a small model still has work for every thread. A wave
/// of tiles gets one int64 sum for each share; these are added, in any order, before the update.
class cpu_updater {
 public:
  static constexpr std::size_t max_shares = 32;
  static constexpr std::size_t wave_capacity = max_shares * gradient_tile_size * gradient_tile_size;
  static constexpr std::size_t most_bytes = wave_capacity * sizeof(std::int64_t);

  cpu_updater(const kernel_table& kernels, int threads)
      : kernels_(&kernels), threads_(threads), workers_(static_cast<std::size_t>(threads)) {}

  struct update_arguments {
    std::span<const std::int8_t> fitness;
    std::uint64_t first_pair;
    bool fills_pool;  ///< and moves no weight
  };

  void run(std::deque<cpu_tensor>& tensors, accumulator_pool& totals,
           std::span<const parameter_update> updates, const update_arguments& given,
           gradient_sums pool) {
    const std::size_t shares =
        std::clamp<std::size_t>(ceil_div(given.fitness.size(), gradient_chunk_pairs), 1,
                                std::min(workers_.size(), max_shares));
    std::size_t used = 0;
    wave_.clear();
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      const tensor_info& info = tensors[i].info;
      const std::span<std::int64_t> pooled = pool.next(info);
      if (info.source == gradient_source::row_credits || (given.fills_pool && pooled.empty()))
        continue;
      if (has_slot(info, slot::input_mean)) {
        count_inputs(tensors[i], totals.accumulators(i), updates[i].step.number, given, pooled);
      }
      tile_source source = info.source == gradient_source::noise ? by_noise : by_accumulators;
      if (!given.fills_pool && !pooled.empty()) source = by_pool;
      const std::size_t tile_rows = source == by_noise ? gradient_tile_size : accumulated_rows;
      const std::size_t copies = source == by_noise ? shares : 1;
      for (std::size_t row = 0; row < info.rows; row += tile_rows) {
        for (std::size_t col = 0; col < info.cols; col += gradient_tile_size) {
          const std::size_t rows = std::min(tile_rows, info.rows - row);
          const std::size_t cols = std::min(gradient_tile_size, info.cols - col);
          if (used + copies * rows * cols > wave_capacity) {
            run_wave(given, shares, std::exchange(used, 0));
          }
          wave_.push_back({&tensors[i], &updates[i], source, totals.accumulators(i), pooled, row,
                           rows, col, cols, used});
          used += copies * rows * cols;
        }
      }
    }
    run_wave(given, shares, used);
  }

 private:
  static constexpr std::size_t accumulated_rows = 64;

  enum tile_source : std::uint8_t { by_noise, by_accumulators, by_pool };

  struct gradient_tile {
    cpu_tensor* tensor;
    const parameter_update* update;
    tile_source source;
    std::span<accumulator> accumulators;
    std::span<std::int64_t> pooled;
    std::size_t first_row;
    std::size_t rows;
    std::size_t first_col;
    std::size_t cols;
    std::size_t first_sum;
  };

  struct worker {
    gradient_scratch scratch;
    std::int32_t gradient[gradient_tile_size * gradient_tile_size];
  };

  void run_wave(const update_arguments& given, std::size_t shares, std::size_t size) {
    const std::span<const std::int8_t> fitness = given.fitness;
    if (sums_.size() < size) {
      sums_ = aligned_buffer<std::int64_t>();  // growing in place would hold both copies at once
      sums_.resize(size);
    }
    // Large tiles first, so that the last tasks are short.
    std::ranges::sort(wave_, std::greater{},
                      [](const gradient_tile& t) { return t.rows * t.cols; });
    const std::size_t share_pairs = round_up(ceil_div(fitness.size(), shares), feature_unit);
    parallel_for(
        threads_, wave_.size() * shares,
        [&](std::size_t task, std::size_t thread) {
          if (wave_[task / shares].source != by_noise) return;
          if (!workers_[thread]) workers_[thread] = std::make_unique_for_overwrite<worker>();
          const std::size_t share = task % shares;
          const std::size_t end = std::min((share + 1) * share_pairs, fitness.size());
          sum_gradient(wave_[task / shares], share, {fitness.first(end), given.first_pair, false},
                       share * share_pairs, *workers_[thread]);
        },
        task_order::as_numbered);
    parallel_for(
        threads_, wave_.size(),
        [&](std::size_t index, std::size_t /*thread*/) {
          apply(wave_[index], shares, given.fills_pool);
        },
        task_order::as_numbered);
    wave_.clear();
  }

  void sum_gradient(const gradient_tile& part, std::size_t share, const update_arguments& given,
                    std::size_t first_pair, worker& memory) {
    const std::span<const std::int8_t> fitness = given.fitness;
    std::int64_t* sums = &sums_[part.first_sum + share * part.rows * part.cols];
    std::fill_n(sums, part.rows * part.cols, 0);
    for (std::size_t pair = first_pair; pair < fitness.size(); pair += gradient_task_pairs) {
      kernels_->on_rows<gradient_op>()(
          {part.update->noise, part.tensor->info.is_vector, &fitness[pair], given.first_pair + pair,
           std::min(gradient_task_pairs, fitness.size() - pair), part.first_row, part.rows,
           part.first_col, part.cols, memory.gradient, &memory.scratch});
      for (std::size_t row = 0; row < part.rows; ++row) {
        add(sums + row * part.cols, memory.gradient + row * gradient_stride(part.cols), part.cols);
      }
    }
  }

  void apply(const gradient_tile& part, std::size_t shares, bool fills_pool) {
    const std::size_t size = part.rows * part.cols;
    std::int64_t* sums = &sums_[part.first_sum];
    if (part.source == by_noise) {
      for (std::size_t share = 1; share < shares; ++share) add(sums, sums + share * size, size);
    } else if (part.source == by_accumulators) {
      std::fill_n(sums, size, 0);
      take_accumulators(part, gradient_source::rows, sums);
      take_accumulators(part, gradient_source::inputs, sums);
      take_credits(part, sums);
    }
    cpu_tensor& tensor = *part.tensor;
    for (std::size_t row = 0; row < part.rows; ++row) {
      const std::size_t at = (part.first_row + row) * tensor.info.cols + part.first_col;
      std::int64_t* gradient = part.source == by_pool ? &part.pooled[at] : sums + row * part.cols;
      if (fills_pool) {
        std::copy_n(gradient, part.cols, &part.pooled[at]);
        continue;
      }
      if (tensor.info.source == gradient_source::credits) {
        const std::int64_t limit = reference::credit_gradient_limit(part.update->step);
        for (std::size_t k = 0; k < part.cols; ++k) gradient[k] = clip(gradient[k], limit);
      }
      kernels_->on_rows<update_op>()({part.update->step, gradient, part.cols,
                                      tensor.values<std::int8_t>(slot::weights, at),
                                      tensor.values<std::int16_t>(slot::master_bits, at),
                                      tensor.values<std::int32_t>(slot::momentum, at),
                                      tensor.values<std::int32_t>(slot::variance, at),
                                      tensor.values<std::int32_t>(slot::average, at)});
    }
  }

  /// Moves a tile's gradient for one kind of use from the accumulators to `sums`, a line at a time.
  static void take_accumulators(const gradient_tile& part, gradient_source use,
                                std::int64_t* sums) {
    const tensor_info& info = part.tensor->info;
    if (!has_source(info.source, use)) return;
    const bool is_transposed = use == gradient_source::inputs;
    const std::int64_t weight =
        info.source == gradient_source::both && use == gradient_source::rows ? tied_row_weight : 1;
    const std::size_t length = is_transposed ? part.rows : part.cols;
    for (std::size_t line = 0; line < part.rows * part.cols / length; ++line) {
      const std::size_t at =
          is_transposed ? (part.first_col + line) * gradient_stride(info.rows) + part.first_row
                        : (part.first_row + line) * gradient_stride(info.cols) + part.first_col;
      std::int32_t total[gradient_tile_size];
      std::fill_n(total, length, 0);
      for (accumulator& each : part.accumulators) {
        aligned_buffer<std::int32_t>& all = is_transposed ? each.of_inputs : each.of_rows;
        if (all.empty()) continue;
        std::int32_t* gradient = &all[at];
        for (std::size_t i = 0; i < length; ++i) total[i] += std::exchange(gradient[i], 0);
      }
      std::int64_t* out = sums + (is_transposed ? line : line * part.cols);
      const std::size_t stride = is_transposed ? part.cols : 1;
      for (std::size_t i = 0; i < length; ++i) out[i * stride] += weight * total[i];
    }
  }

  static void take_credits(const gradient_tile& part, std::int64_t* sums) {
    for (accumulator& each : part.accumulators) {
      for (std::size_t row = 0; row < part.rows && !each.of_credits.empty(); ++row) {
        std::int64_t* gradient =
            &each.of_credits[(part.first_row + row) * part.tensor->info.cols + part.first_col];
        add(sums + row * part.cols, gradient, part.cols);
        std::fill_n(gradient, part.cols, 0);
      }
    }
  }

  /// Moves the inputs' mean, or puts what would move it into the pool.
  void count_inputs(cpu_tensor& tensor, std::span<accumulator> accumulators, std::uint64_t step,
                    const update_arguments& given, std::span<std::int64_t> pooled) {
    const std::size_t cols = tensor.info.cols;
    input_sums_.resize(cols + 1);
    const std::span<std::int64_t> sums = pooled.empty() ? input_sums_ : pooled.last(cols + 1);
    if (pooled.empty() || given.fills_pool) std::ranges::fill(sums, 0);
    for (accumulator& each : accumulators) {
      add(sums.data(), each.input_sums.data(), each.input_sums.size());
      each.input_sums.clear();
      sums[cols] += std::exchange(each.inputs, 0);
    }
    if (given.fills_pool || sums[cols] == 0) return;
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

  const kernel_table* kernels_;
  int threads_;
  std::vector<std::unique_ptr<worker>> workers_;
  std::vector<gradient_tile> wave_;
  aligned_buffer<std::int64_t> sums_;
  aligned_buffer<std::int64_t> input_sums_;
};

}  // namespace egg::detail::inline EGG_TARGET
