// The parameters on a device, their votes, and their update.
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

#include "egg/backend/device.hpp"
#include "gpu/host/queue.hpp"

namespace egg::detail::gpu {

struct tensor {
  tensor_info info;
  std::array<array<std::byte>, all_slots.size()> slots{};
  array<std::int64_t> votes{};  ///< empty until a run or a vote needs them
  array<std::int32_t> input_sums{};
  u32 inputs = 0;  ///< in those sums

  template <class T>
  [[nodiscard]] T* values(slot part) const {
    return reinterpret_cast<T*>(slots[static_cast<std::size_t>(part)].data());
  }
  [[nodiscard]] std::int8_t* weights() const { return values<std::int8_t>(slot::weights); }
};

/// Some consecutive pairs, as they vote on one parameter.
struct voters {
  noise_source source;
  std::size_t rank;
  std::size_t pairs;
  const std::int8_t* fitness;
  const std::int16_t* projections = nullptr;  ///< b̃, for the projected estimator
  std::int16_t credit_scale = 0;
};

/// Shared by a device and its blocks, any of which may be the last to go.
class parameters {
 public:
  parameters(std::unique_ptr<runtime> stream, atom_kind atom) : work(std::move(stream), atom) {}

  queue work;
  std::deque<tensor> tensors;
  std::uint64_t updates_made = 0;

  std::int64_t* votes_of(tensor& voted) {
    return voted.votes.reserve(work, voted.info.rows * voted.info.cols);
  }

  /// Adds Σ credit · bᵀ, as a product whose depth is the pairs and their terms.
  void cast_votes(tensor& voted, const voters& all) {
    const std::size_t rows = smaller(larger(voted.info.rows, voted.info.cols), ballot_rows);
    const std::size_t most = ballot_bytes / rows / all.rank / unit * unit;
    for (std::size_t done = 0; done < all.pairs; done += most) {
      voters some = all;
      some.source.first_pair += done;
      some.pairs = smaller(most, all.pairs - done);
      some.fitness += done;
      if (all.projections != nullptr) {
        some.projections += done * all.rank * round_up(voted.info.cols, unit);
      }
      cast_ballots(voted, some);
    }
  }

  /// `fitness` is on the device.
  void update(std::span<const parameter_update> updates, const std::int8_t* fitness,
              std::size_t pairs, vote_pool pool) {
    const parameter_update* sent = updates_.assign(work, updates);
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      tensor& moved = tensors[i];
      const tensor_info& info = moved.info;
      if (const std::span<const std::int64_t> pooled = pool.next(info); !pooled.empty()) {
        give_votes(moved, pooled);
      } else if (info.credit == credit_kind::noise) {
        cast_votes(moved, {{&sent[i].noise, 0}, updates[i].noise.rank, pairs, fitness});
      }
      if (moved.inputs > 0) {
        work.add(input_mean_task{&sent[i].step, moved.input_sums.data(),
                                 moved.values<std::int16_t>(slot::input_mean),
                                 std::exchange(moved.inputs, 0), narrow(info.cols)},
                 info.cols);
      }
      work.add(move_task{&sent[i].step, info.rows * info.cols, votes_of(moved), moved.weights(),
                         moved.values<std::int16_t>(slot::fractions),
                         moved.values<std::int32_t>(slot::momentum),
                         moved.values<std::int32_t>(slot::variance),
                         moved.values<std::int32_t>(slot::average)},
               info.rows * info.cols);
    }
    ++updates_made;
  }

  /// As `device::take_votes`. `fitness` is on the device.
  void take_votes(std::span<const parameter_update> updates, const std::int8_t* fitness,
                  member_range pairs, vote_pool pool) {
    const parameter_update* sent = updates_.assign(work, updates);
    for (std::size_t i = 0; pool.with_noise && i < tensors.size(); ++i) {
      if (tensors[i].info.credit != credit_kind::noise) continue;
      cast_votes(tensors[i],
                 {{&sent[i].noise, pairs.first}, updates[i].noise.rank, pairs.count, fitness});
    }
    for (tensor& voted : tensors) {
      const std::span<std::int64_t> pooled = pool.next(voted.info);
      if (pooled.empty()) continue;
      const std::size_t size = voted.info.rows * voted.info.cols;
      work.read<std::int64_t>(pooled.first(size), votes_of(voted));
      work.clear(voted.votes.data(), size);
      if (pooled.size() == size) continue;
      std::vector<std::int32_t> sums(voted.info.cols);
      work.read<std::int32_t>(sums, voted.input_sums.reserve(work, sums.size()));
      work.clear(voted.input_sums.data(), sums.size());
      std::ranges::copy(sums, pooled.subspan(size).begin());
      pooled.back() = std::exchange(voted.inputs, 0);
    }
  }

 private:
  void give_votes(tensor& voted, std::span<const std::int64_t> pooled) {
    const std::size_t size = voted.info.rows * voted.info.cols;
    work.write(votes_of(voted), pooled.first(size));
    if (pooled.size() == size) return;
    std::vector<std::int32_t> sums(voted.info.cols);
    for (std::size_t k = 0; k < sums.size(); ++k)
      sums[k] = static_cast<std::int32_t>(pooled[size + k]);
    voted.input_sums.assign(work, sums);
    voted.inputs = static_cast<u32>(pooled.back());
  }

  static constexpr std::size_t ballot_bytes = std::size_t{64} << 20;
  static constexpr std::size_t ballot_rows = 2048;

  static std::size_t depth_of(const voters& some) { return some.rank * round_up(some.pairs, unit); }

  /// The fitness goes with a, or with b̃ if there is one.
  const std::int8_t* fill_ballot(const voters& some, factor side, std::size_t start,
                                 std::size_t count) {
    const bool is_credit = (side == factor::b) == (some.projections != nullptr);
    std::int8_t* out =
        ballots_[static_cast<std::size_t>(side)].reserve(work, count * depth_of(some));
    work.add(ballot_task{some.source, is_credit ? some.fitness : nullptr,
                         is_credit ? some.projections : nullptr, out, narrow(some.pairs),
                         static_cast<u32>(side), narrow(start), narrow(count), some.credit_scale},
             divide_up(count, unit) * (depth_of(some) / 4));
    return out;
  }

  void cast_ballots(tensor& voted, const voters& some) {
    const tensor_info& info = voted.info;
    const std::size_t depth = depth_of(some);
    for (std::size_t col = 0; col < info.cols; col += ballot_rows) {
      const std::size_t cols = smaller(ballot_rows, info.cols - col);
      const std::int8_t* b = fill_ballot(some, factor::b, col, cols);
      std::int64_t* votes = votes_of(voted) + col;
      if (info.is_vector) {
        const vector_vote_task task{fill_ballot(some, factor::a, col, cols), b, votes, narrow(cols),
                                    narrow(depth)};
        work.add(task, cols * task.parts() * lanes_for(task.depth));
        continue;
      }
      for (std::size_t row = 0; row < info.rows; row += ballot_rows) {
        const std::size_t rows = smaller(ballot_rows, info.rows - row);
        product_task task = plain_product({fill_ballot(some, factor::a, row, rows), depth},
                                          {b, depth}, rows, cols, depth);
        // Most matrices are only a few tiles, so groups share the depth as well.
        task.split_depth = vote_part;
        task.output = product_output::votes;
        task.out = votes + row * info.cols;
        task.out_stride = info.cols;
        work.multiply(task);
      }
    }
  }

  std::array<array<std::int8_t>, 2> ballots_;
  array<parameter_update> updates_;
};

}  // namespace egg::detail::gpu
