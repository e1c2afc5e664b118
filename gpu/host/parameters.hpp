// The parameters on a device, their gradients, and their update.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "egg/reference/update.hpp"
#include "gpu/host/table_records.hpp"

namespace egg::detail::gpu {

/// Some consecutive pairs, as they add to one parameter's gradient.
struct weighted_pairs {
  noise_source source;
  std::size_t rank;
  std::size_t pairs;
  const std::int8_t* fitness;
  const std::int16_t* projections = nullptr;  ///< b̃, for the projected estimator
  std::int16_t projection_scale = 0;
};

/// Shared by a device and its blocks, any of which may be the last to go.
class parameters {
 public:
  parameters(std::unique_ptr<runtime> stream, atom_kind atom) : work(std::move(stream), atom) {}

  queue work;
  std::deque<tensor> tensors;
  table_records records{work};
  std::uint64_t updates_made = 0;

  std::int64_t* gradient_of(tensor& target) {
    return target.gradient.reserve(work, target.info.rows * target.info.cols);
  }

  /// Adds Σ (fitness · a) bᵀ, as a matmul whose depth is the pairs and their terms.
  void add_gradient(tensor& target, const weighted_pairs& all) {
    const std::size_t rows = min(max(target.info.rows, target.info.cols), staging_rows);
    const std::size_t most = staging_bytes / rows / all.rank / unit * unit;
    for (std::size_t done = 0; done < all.pairs; done += most) {
      weighted_pairs some = all;
      some.source.first_pair += done;
      some.pairs = min(most, all.pairs - done);
      some.fitness += done;
      if (all.projections != nullptr) {
        some.projections += done * all.rank * round_up(target.info.cols, unit);
      }
      multiply_staged(target, some);
    }
  }

  /// `fitness` is on the device.
  void update(std::span<const parameter_update> updates, const std::int8_t* fitness,
              std::size_t pairs, gradient_sums pool) {
    const bool reads_updates = std::ranges::any_of(tensors, [](const tensor& each) {
      return !each.is_table() && each.info.source != gradient_source::credits;
    });
    const parameter_update* sent = reads_updates ? updates_.assign(work, updates) : nullptr;
    std::vector<applied_tensor> applied;
    u64 groups = 0;
    const auto apply = [&] {
      work.add(apply_task{work.stage<applied_tensor>(applied), applied.size()},
               std::exchange(groups, 0) * group_threads);
      applied.clear();
    };
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      tensor& moved = tensors[i];
      if (moved.is_table()) continue;
      const tensor_info& info = moved.info;
      const update_step& step = updates[i].step;
      if (const std::span<const std::int64_t> pooled = pool.next(info); !pooled.empty()) {
        upload_gradient(moved, pooled);
      } else if (info.source == gradient_source::noise) {
        add_gradient(moved, {{&sent[i].noise, 0}, updates[i].noise.rank, pairs, fitness});
      }
      if (moved.inputs > 0) {
        work.add(input_mean_task{&sent[i].step, moved.input_sums.data(),
                                 moved.values<std::int16_t>(slot::input_mean),
                                 std::exchange(moved.inputs, 0), narrow(info.cols)},
                 info.cols);
      }
      const u64 own_groups = ceil_div(moved.size(), group_threads);
      if (applied.size() == tensors_together || groups + own_groups > groups_together) apply();
      const bool is_credited = info.source == gradient_source::credits;
      applied.push_back(
          {step, groups, moved.size(),
           is_credited ? reference::credit_gradient_limit(step) : INT64_MAX, gradient_of(moved),
           moved.weights(), moved.values<std::int16_t>(slot::master_bits),
           moved.values<std::int32_t>(slot::momentum), moved.values<std::int32_t>(slot::variance),
           moved.values<std::int32_t>(slot::average)});
      groups += own_groups;
    }
    apply();
    records.update(tensors, updates, pool.records);
    ++updates_made;
  }

  /// As `device::take_gradient`. `fitness` is on the device.
  void take_gradient(std::span<const parameter_update> updates, const std::int8_t* fitness,
                     member_range pairs, gradient_sums pool) {
    const parameter_update* sent = updates_.assign(work, updates);
    for (std::size_t i = 0; pool.with_noise && i < tensors.size(); ++i) {
      if (tensors[i].info.source != gradient_source::noise) continue;
      add_gradient(tensors[i],
                   {{&sent[i].noise, pairs.first}, updates[i].noise.rank, pairs.count, fitness});
    }
    for (tensor& target : tensors) {
      const std::span<std::int64_t> pooled = pool.next(target.info);
      if (pooled.empty()) continue;
      const std::size_t size = target.info.rows * target.info.cols;
      work.read<std::int64_t>(pooled.first(size), gradient_of(target));
      work.clear(target.gradient.data(), size);
      if (pooled.size() == size) continue;
      std::vector<std::int32_t> sums(target.info.cols);
      work.read<std::int32_t>(sums, target.input_sums.reserve(work, sums.size()));
      work.clear(target.input_sums.data(), sums.size());
      std::ranges::copy(sums, pooled.subspan(size).begin());
      pooled.back() = std::exchange(target.inputs, 0);
    }
  }

 private:
  void upload_gradient(tensor& target, std::span<const std::int64_t> pooled) {
    const std::size_t size = target.info.rows * target.info.cols;
    work.write(gradient_of(target), pooled.first(size));
    if (pooled.size() == size) return;
    std::vector<std::int32_t> sums(target.info.cols);
    for (std::size_t k = 0; k < sums.size(); ++k)
      sums[k] = static_cast<std::int32_t>(pooled[size + k]);
    target.input_sums.assign(work, sums);
    target.inputs = static_cast<u32>(pooled.back());
  }

  // In one launch of the optimiser step.
  static constexpr std::size_t tensors_together = 1024;
  static constexpr u64 groups_together = 1 << 22;

  static constexpr std::size_t staging_bytes = std::size_t{64} << 20;
  static constexpr std::size_t staging_rows = 2048;

  static std::size_t depth_of(const weighted_pairs& some) {
    return some.rank * round_up(some.pairs, unit);
  }

  /// The fitness goes with a, or with b̃ if there is one.
  const std::int8_t* stage(const weighted_pairs& some, factor side, std::size_t start,
                           std::size_t count) {
    const bool is_weighted = (side == factor::b) == (some.projections != nullptr);
    std::int8_t* out =
        staging_[static_cast<std::size_t>(side)].reserve(work, count * depth_of(some));
    work.add(
        stage_task{some.source, is_weighted ? some.fitness : nullptr,
                   is_weighted ? some.projections : nullptr, out, narrow(some.pairs),
                   static_cast<u32>(side), narrow(start), narrow(count), some.projection_scale},
        ceil_div(count, unit) * (depth_of(some) / 4));
    return out;
  }

  void multiply_staged(tensor& target, const weighted_pairs& some) {
    const tensor_info& info = target.info;
    const std::size_t depth = depth_of(some);
    for (std::size_t col = 0; col < info.cols; col += staging_rows) {
      const std::size_t cols = min(staging_rows, info.cols - col);
      const std::int8_t* b = stage(some, factor::b, col, cols);
      std::int64_t* gradient = gradient_of(target) + col;
      if (info.is_vector) {
        const vector_gradient_task task{stage(some, factor::a, col, cols), b, gradient,
                                        narrow(cols), narrow(depth)};
        work.add(task, cols * task.parts() * lanes_for(task.depth));
        continue;
      }
      for (std::size_t row = 0; row < info.rows; row += staging_rows) {
        const std::size_t rows = min(staging_rows, info.rows - row);
        matmul_task task =
            plain_matmul({stage(some, factor::a, row, rows), depth}, {b, depth}, rows, cols, depth);
        // Most matrices are only a few tiles, so groups share the depth as well.
        task.split_depth = gradient_part;
        task.output = matmul_output::gradient;
        task.out = gradient + row * info.cols;
        task.out_stride = info.cols;
        work.multiply(task);
      }
    }
  }

  std::array<array<std::int8_t>, 2> staging_;
  array<parameter_update> updates_;
};

}  // namespace egg::detail::gpu
