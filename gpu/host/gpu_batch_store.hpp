#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "egg/es/shaping.hpp"
#include "gpu/host/gpu_executor.hpp"

namespace egg::detail::gpu {

class gpu_batch_store final : public batch_store {
 public:
  /// All that it allocates, give or take a few bytes.
  static std::uint64_t bytes_for(const batch_plan& plan) {
    return plan.text_size * token_bytes(plan) + plan.text_size / 8 +
           plan.members * (plan.state_size + (plan.shaping.by_rank ? 25 : 9));
  }

  gpu_batch_store(std::shared_ptr<parameters> shared, const batch_plan& plan)
      : shared_(std::move(shared)),
        work_(&shared_->work),
        plan_(plan),
        token_bytes_(token_bytes(plan)),
        reports_(*work_, most_steps),
        mean_(*work_, 1) {
    reserve({0, plan.members});
    send_text();
  }

  state_buffer& states() override {
    const auto guard = work_->lock();
    host_states_.resize(shard_.count * plan_.state_size);
    work_->read<std::int8_t>(host_states_, states_.data());
    return host_states_;
  }

  void set_shard(member_range shard) override {
    const auto guard = work_->lock();
    reserve(shard);
    work_->write<std::int8_t>(states_.data(), std::exchange(host_states_, {}));
  }

  [[nodiscard]] std::size_t most_queued() const override { return most_steps; }

  void begin_step(const data_order& order, int128 last_scale, std::size_t queued) override {
    const auto guard = work_->lock();
    last_scale_ = last_scale;
    tokens_read_ = 0;
    on_host_.reset();
    order_ = order;
    queued_ = queued;
    if (queued == 0) work_->clear(reports_.data(), most_steps);
    if (!plan_.shaping.by_last_scale) return;
    if (queued == 0) {
      mean_.assign(*work_, {&last_scale, 1});
    } else {
      work_->add(
          mean_task{&(own_report() - 1)->of_losses, mean_.data(), narrow(shard_.count / 2), 1}, 1);
    }
  }

  void load(const batch& part) override {
    const auto guard = work_->lock();
    const gpu_executor& members = executor_of(part);
    const std::size_t tables = part.ngram_inputs.size();
    std::vector<hashed_rows> rows(tables);
    for (std::size_t i = 0; i < tables; ++i)
      rows[i] = {members.data<u32>(part.ngram_inputs[i]), plan_.ngrams.rows[i]};
    if (rows != sent_rows_) hashed_.assign(*work_, sent_rows_ = rows);
    work_->add(load_task{{tokens_.data(), token_bytes_, follows_zero_.data(), text_bytes_.data()},
                         work_->stage_one(order_),
                         members.data<u32>(part.inputs),
                         members.data<u32>(part.targets),
                         &own_report()->bytes,
                         narrow(part.members.first),
                         narrow(part.members.count),
                         narrow(members.members()),
                         narrow(part.inputs.positions),
                         narrow(plan_.group),
                         narrow(plan_.population),
                         hashed_.data(),
                         narrow(tables),
                         plan_.ngrams.zero_starts_document ? 1U : 0U},
               members.members() * (1 + tables * part.inputs.positions));
    tokens_read_ += part.members.count * part.inputs.positions;
    for_each_state(part, [&](rows_out held, rows_out kept) {
      work_->copy(held, kept, part.members.count, held.stride);
    });
  }

  void save(const batch& part) override {
    const auto guard = work_->lock();
    const std::size_t first = part.members.first - shard_.first;
    const std::size_t count = part.members.count;
    for_each_state(
        part, [&](rows_out held, rows_out kept) { work_->copy(kept, held, count, held.stride); });
    if (plan_.shares_states) {
      const row_shape rows = shape_of(count, count, plan_.state_size);
      work_->add(share_task{rows, states_.data() + first * plan_.state_size},
                 unit_threads(rows) / 2);
    }
    work_->copy(losses_.data() + first, executor_of(part).losses_on_device(), count);
  }

  void accumulate(const batch& part) override {
    if (!plan_.shaping.by_last_scale) return;
    const auto guard = work_->lock();
    const std::size_t first = (part.members.first - shard_.first) / 2;
    shape_on_device(losses_.data(), first, part.members.count / 2);
    executor_of(part).accumulate_on_device(weights_.data() + first, part.members.count / 2);
  }

  /// Other processes can only be reached from the host.
  pair_weights shape(reducer& others) override {
    const auto guard = work_->lock();
    if (plan_.group == 1) {
      add_up(losses_.data(), &own_report()->of_losses);
      if (!others.is_local()) on_host_ = {{}, 0, others.sum(totals().back())};
      return {.are_on_device = true};
    }
    if (!others.is_local()) {
      const std::uint64_t bytes = totals().back().bytes;
      std::vector<std::int64_t> scores(shard_.count);
      work_->read<std::int64_t>(scores, losses_.data());
      for (std::int64_t& score : scores) score = -score;
      on_host_ = shape_scores(scores, bytes, plan_.shaping, last_scale_, others);
      return {on_host_->weights, on_host_->first_pair};
    }
    const std::size_t pairs = shard_.count / 2;
    add_up(losses_.data(), &own_report()->of_losses);
    if (!plan_.shaping.by_last_scale) {
      const bool by_rank = plan_.shaping.by_rank;
      const std::int64_t* scores = by_rank ? ranks() : losses_.data();
      loss_totals* sums = by_rank ? &own_report()->of_ranks : &own_report()->of_losses;
      if (by_rank) add_up(scores, sums);
      work_->add(mean_task{sums, mean_.data(), narrow(pairs), 0}, 1);
      shape_on_device(scores, 0, pairs);
    }
    return {{weights_.data(), pairs}, 0, true};
  }

  std::vector<step_totals> totals() override {
    if (on_host_) return {on_host_->totals};
    const auto guard = work_->lock();
    work_->flush_as_graph();
    std::vector<report> told(queued_ + 1);
    work_->read<report>(told, reports_.data());
    std::vector<step_totals> all;
    all.reserve(told.size());
    for (const report& each : told) {
      all.push_back({each.of_losses.losses.value(),
                     plan_.group == 1 ? 0 : each.of_losses.differences.value(),
                     token_bytes_ == 1 ? tokens_read_ : static_cast<std::uint64_t>(each.bytes)});
    }
    return all;
  }

 private:
  /// All that a step sends back.
  struct report {
    loss_totals of_losses;
    loss_totals of_ranks;
    std::int64_t bytes;
  };

  static constexpr std::size_t most_steps = 64;

  [[nodiscard]] report* own_report() const { return reports_.data() + queued_; }

  static std::size_t token_bytes(const batch_plan& plan) {
    return plan.token_lengths.empty() ? 1 : sizeof(u32);
  }
  static gpu_executor& executor_of(const batch& part) {
    return static_cast<gpu_executor&>(*part.executor);
  }

  void reserve(member_range shard) {
    shard_ = shard;
    states_.reserve(*work_, shard.count * plan_.state_size);
    losses_.reserve(*work_, shard.count);
    weights_.reserve(*work_, shard.count / 2);
  }

  void send_text() {
    constexpr std::size_t piece = 1 << 20;
    tokens_.reserve(*work_, plan_.text_size * token_bytes_);
    follows_zero_.reserve(*work_, ceil_div(plan_.text_size, 32));
    text_bytes_.assign(*work_, plan_.token_lengths);
    for (std::uint64_t first = 0; first < plan_.text_size; first += piece) {
      std::vector<u32> inputs(min<std::uint64_t>(piece, plan_.text_size - first));
      std::vector<u32> targets(inputs.size());
      plan_.read(first, inputs, targets);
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
  void for_each_state(const batch& part, const Visit& visit) const {
    std::size_t at = (part.members.first - shard_.first) * plan_.state_size;
    for (const activations& layer : part.states) {
      visit(executor_of(part).bytes(layer), rows_out{states_.data() + at, plan_.state_size});
      at += layer.features;
    }
  }

  void add_up(const std::int64_t* scores, loss_totals* totals) {
    const std::size_t pairs = shard_.count / 2;
    work_->add(total_task{scores, totals, pairs}, ceil_div(pairs, pairs_per_total));
  }

  void shape_on_device(const std::int64_t* scores, std::size_t first, std::size_t pairs) {
    work_->add(shape_task{plan_.shaping.rule, mean_.data(), scores + 2 * first,
                          weights_.data() + first, pairs},
               pairs);
  }

  /// A bitonic merge of runs of `size` first meets each value with its mirror image.
  const std::int64_t* ranks() {
    const std::size_t count = shard_.count;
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
  batch_plan plan_;
  member_range shard_;
  std::size_t token_bytes_;
  array<std::uint8_t> tokens_;
  array<u32> follows_zero_;
  array<u32> text_bytes_;
  array<std::int8_t> states_;
  array<std::int64_t> losses_;
  array<std::int64_t> sorted_;
  array<std::int64_t> ranks_;
  array<std::int8_t> weights_;
  data_order order_{0, 0, 0, 1};
  array<report> reports_;   // one for each queued step
  std::size_t queued_ = 0;  // before this step
  array<int128> mean_;
  array<hashed_rows> hashed_;
  std::vector<hashed_rows> sent_rows_;  // what that holds
  state_buffer host_states_;
  int128 last_scale_ = 0;
  std::uint64_t tokens_read_ = 0;
  std::optional<shaped_scores> on_host_;
};

}  // namespace egg::detail::gpu
