#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "egg/runtime/batch_store.hpp"
#include "gpu/host/gpu_block.hpp"

namespace egg::detail::gpu {

class gpu_batch_store final : public residence {
 public:
  /// All that it allocates, give or take a few bytes.
  static std::uint64_t bytes_for(const residence_plan& plan, const resident_text& text) {
    return text.size * token_bytes(text) + text.size / 8 +
           plan.population * (plan.state_size + (plan.ranks ? 25 : 9));
  }

  gpu_batch_store(std::shared_ptr<parameters> shared, const residence_plan& plan,
                  const resident_text& text)
      : shared_(std::move(shared)),
        work_(&shared_->work),
        plan_(plan),
        token_bytes_(token_bytes(text)),
        report_(*work_, 1),
        mean_(*work_, 1) {
    hold({0, plan.population});
    send_text(text);
  }

  void hold(member_range share) override {
    const auto guard = work_->lock();
    first_ = share.first;
    plan_.population = share.count;
    states_.reserve(*work_, share.count * plan_.state_size);
    losses_.reserve(*work_, share.count);
    fitness_.reserve(*work_, share.count / 2);
  }

  void start_step(const data_order& order, int128 scale) override {
    const auto guard = work_->lock();
    order_.assign(*work_, {&order, 1});
    mean_.assign(*work_, {&scale, 1});
    work_->clear(report_.data(), 1);
  }

  void deal(const seated_members& seated) override {
    const auto guard = work_->lock();
    const auto& members = static_cast<gpu_block&>(*seated.members);
    work_->add(load_task{{tokens_.data(), token_bytes_, follows_zero_.data(), text_bytes_.data()},
                         order_.data(),
                         members.data(seated.inputs),
                         members.data(seated.targets),
                         &report_.data()->bytes,
                         narrow(seated.first),
                         narrow(seated.count),
                         narrow(members.members()),
                         narrow(seated.inputs.positions),
                         plan_.group},
               members.members());
    for_each_state(seated, [&](rows_out held, rows_out kept) {
      work_->copy(held, {kept.data, kept.stride}, seated.count, held.stride);
    });
  }

  void collect(const seated_members& seated) override {
    const auto guard = work_->lock();
    auto& members = static_cast<gpu_block&>(*seated.members);
    const std::size_t first = seated.first - first_;
    for_each_state(seated, [&](rows_out held, rows_out kept) {
      work_->copy(kept, {held.data, held.stride}, seated.count, held.stride);
    });
    if (plan_.shares_states) {
      const row_shape shape = shape_of(seated.count, seated.count, plan_.state_size);
      work_->add(share_task{shape, states_.data() + first * plan_.state_size},
                 unit_threads(shape) / 2);
    }
    work_->copy(losses_.data() + first, members.losses_on_device(), seated.count);
    if (!plan_.accumulates_by_block) return;
    shape_pairs(losses_.data(), first / 2, seated.count / 2);
    members.accumulate_on_device(fitness_.data() + first / 2, seated.count / 2);
  }

  step_totals finish_step(std::span<const parameter_update> updates) override {
    const auto guard = work_->lock();
    const std::size_t pairs = plan_.population / 2;
    add_up(losses_.data(), &report_.data()->of_losses);
    if (!plan_.accumulates_by_block) {
      const std::int64_t* scores = plan_.ranks ? ranks() : losses_.data();
      loss_totals* totals = plan_.ranks ? &report_.data()->of_ranks : &report_.data()->of_losses;
      if (plan_.ranks) add_up(scores, totals);
      work_->add(mean_task{totals, mean_.data(), pairs}, 1);
      shape_pairs(scores, 0, pairs);
    }
    shared_->update(updates, fitness_.data(), pairs, {});
    work_->flush_as_graph();
    report told{};
    work_->read<report>({&told, 1}, report_.data());
    return {told.of_losses.losses.value(), told.of_losses.differences.value(),
            static_cast<std::uint64_t>(told.bytes)};
  }

  std::uint64_t hand_over(std::span<std::int64_t> losses) override {
    const auto guard = work_->lock();
    work_->flush_as_graph();
    work_->read<std::int64_t>(losses, losses_.data());
    std::int64_t bytes = 0;
    work_->read<std::int64_t>({&bytes, 1}, &report_.data()->bytes);
    return static_cast<std::uint64_t>(bytes);
  }

  void read_states(std::span<std::int8_t> states) const override {
    const auto guard = work_->lock();
    work_->read(states, states_.data());
  }

  void write_states(std::span<const std::int8_t> states) override {
    const auto guard = work_->lock();
    work_->write(states_.data(), states);
  }

 private:
  /// All that a step sends back.
  struct report {
    loss_totals of_losses;
    loss_totals of_ranks;
    std::int64_t bytes;
  };

  static std::size_t token_bytes(const resident_text& text) {
    return text.token_lengths.empty() ? 1 : sizeof(u32);
  }

  void send_text(const resident_text& text) {
    constexpr std::size_t piece = 1 << 20;
    tokens_.reserve(*work_, text.size * token_bytes_);
    follows_zero_.reserve(*work_, ceil_div(text.size, 32));
    text_bytes_.assign(*work_, text.token_lengths);
    for (std::uint64_t first = 0; first < text.size; first += piece) {
      std::vector<u32> inputs(min<std::uint64_t>(piece, text.size - first));
      std::vector<u32> targets(inputs.size());
      text.read(first, inputs, targets);
      std::vector<u32> bits(ceil_div(inputs.size(), 32));
      for (std::size_t i = 0; i < inputs.size(); ++i)
        bits[i / 32] |= u32{inputs[i] == 0} << (i % 32);
      work_->write<u32>(follows_zero_.data() + first / 32, bits);
      if (token_bytes_ == 1) {
        work_->write<std::uint8_t>(tokens_.data() + first,
                                   std::vector<std::uint8_t>(targets.begin(), targets.end()));
      } else {
        work_->write<u32>(reinterpret_cast<u32*>(tokens_.data()) + first, targets);
      }
    }
    work_->flush();
  }

  /// Calls `visit(a layer's state in the block, its place among the kept ones)`.
  template <class Visit>
  void for_each_state(const seated_members& seated, const Visit& visit) const {
    std::size_t at = (seated.first - first_) * plan_.state_size;
    for (const activations layer : seated.states) {
      const rows_out held = static_cast<gpu_block&>(*seated.members).bytes(layer);
      visit(held, rows_out{states_.data() + at, plan_.state_size});
      at += held.stride;
    }
  }

  void add_up(const std::int64_t* scores, loss_totals* totals) {
    const std::size_t pairs = plan_.population / 2;
    work_->add(total_task{scores, totals, pairs}, ceil_div(pairs, pairs_per_total));
  }

  void shape_pairs(const std::int64_t* scores, std::size_t first, std::size_t pairs) {
    work_->add(
        shape_task{plan_.shaping, mean_.data(), scores + 2 * first, fitness_.data() + first, pairs},
        pairs);
  }

  /// A bitonic merge of runs of `size` first meets each value with its mirror image.
  const std::int64_t* ranks() {
    const std::size_t count = plan_.population;
    std::int64_t* sorted = sorted_.reserve(*work_, count);
    work_->copy<std::int64_t>(sorted, losses_.data(), count);
    for (std::size_t size = 1; size < count; size *= 2) {
      work_->add(sort_task{sorted, count, 2 * size - 1}, count);
      for (std::size_t gap = size / 2; gap > 0; gap /= 2)
        work_->add(sort_task{sorted, count, gap}, count);
    }
    work_->add(rank_task{losses_.data(), sorted, ranks_.reserve(*work_, count), count}, count);
    return ranks_.data();
  }

  std::shared_ptr<parameters> shared_;
  queue* work_;
  residence_plan plan_;
  std::size_t first_ = 0;  // of the members that are held
  std::size_t token_bytes_;
  array<std::uint8_t> tokens_;
  array<u32> follows_zero_;
  array<u32> text_bytes_;
  array<std::int8_t> states_;
  array<std::int64_t> losses_;
  array<std::int64_t> sorted_;
  array<std::int64_t> ranks_;
  array<std::int8_t> fitness_;
  array<data_order> order_;
  array<report> report_;
  array<int128> mean_;
};

}  // namespace egg::detail::gpu
