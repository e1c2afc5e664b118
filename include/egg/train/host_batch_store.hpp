#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "egg/es/shaping.hpp"
#include "egg/train/member_text.hpp"
#include "egg/train/ngram_hasher.hpp"

namespace egg::detail::inline EGG_TARGET {

/// The batch store of a CPU, and of a GPU whose memory is too small for one of its own.
class host_batch_store final : public batch_store {
 public:
  explicit host_batch_store(batch_plan plan)
      : plan_(std::move(plan)),
        shard_{0, plan_.members},
        states_(plan_.members * plan_.state_size),
        scores_(std::make_unique_for_overwrite<std::int64_t[]>(plan_.population)) {}

  state_buffer& states() override { return states_; }
  void set_shard(member_range shard) override { shard_ = shard; }

  void begin_step(const data_order& order, int128 last_scale, std::size_t /*queued*/) override {
    order_ = order;
    last_scale_ = last_scale;
    shaper_ = {plan_.shaping.rule, last_scale};
    bytes_ = 0;
  }

  void load(const batch& part) override {
    const std::size_t tokens = part.inputs.positions;
    const std::size_t size = part.executor->members();
    // The longest n-gram reaches this far back from a step's first token.
    const std::size_t history = plan_.ngrams.rows.size();
    const auto together = min<std::size_t>(plan_.group, 2);
    member_text text(size, history + tokens);
    std::uint64_t bytes = 0;
    for (std::size_t m = 0; m < part.members.count; m += together) {
      const std::span<const std::uint32_t> targets =
          text.assign({m, together}, position_of(part.members.first + m, history), plan_.read)
              .last(tokens);
      if (plan_.token_lengths.empty()) {
        bytes += tokens;
      } else {
        for (const std::uint32_t token : targets) bytes += plan_.token_lengths[token];
      }
    }
    bytes_ += together * bytes;
    part.executor->write(part.inputs, {0, tokens}, text.inputs().last(tokens * size));
    part.executor->write(part.targets, {0, tokens}, text.targets().last(tokens * size));
    if (history > 0) {
      ngram_hasher hasher(plan_.ngrams, size);
      hasher.read(text.inputs());
      for (std::size_t i = 0; i < history; ++i)
        part.executor->write(part.ngram_inputs[i], {0, tokens}, hasher.rows(i).last(tokens * size));
    }
    for (std::size_t i = 0; i < part.states.size(); ++i)
      part.executor->write(part.states[i], 0, state_of(part, i));
  }

  void save(const batch& part) override {
    for (std::size_t i = 0; i < part.states.size(); ++i) {
      const byte_rows kept = state_of(part, i);
      part.executor->read(part.states[i], 0, kept);
      if (plan_.shares_states) share_within_pairs(kept);
    }
    std::ranges::transform(part.executor->losses().first(part.members.count),
                           &scores_[part.members.first], std::negate{});
  }

  void accumulate(const batch& part) override {
    if (plan_.shaping.by_last_scale)
      part.executor->accumulate(shape_pairs(scores_of(part.members), shaper_));
  }

  pair_weights shape(reducer& ranks) override {
    const std::span<const std::int64_t> scores = scores_of(ranks.shard());
    if (plan_.group == 1) {
      shaped_.totals =
          ranks.sum({-std::accumulate(scores.begin(), scores.end(), int128{0}), 0, bytes_});
    } else {
      shaped_ = shape_scores(scores, bytes_, plan_.shaping, last_scale_, ranks);
    }
    return {shaped_.weights, shaped_.first_pair};
  }

  std::vector<step_totals> totals() override { return {shaped_.totals}; }

 private:
  /// `back` tokens before where a member starts this step.
  [[nodiscard]] std::uint64_t position_of(std::size_t member, std::size_t back) const {
    return order_.before(plan_.group == 1 ? order_.spaced_position(member, plan_.population)
                                          : order_.position(member / plan_.group),
                         back);
  }

  /// Both members of a pair take the mean of their states, in which their perturbations cancel.
  static void share_within_pairs(matrix_view<std::int8_t> states) {
    const std::size_t size = states.cols();
    for (std::size_t member = 0; member < states.rows(); member += 2) {
      std::int8_t* plus = states.row(member);
      std::int8_t* minus = states.row(member + 1);
      for (std::size_t k = 0; k < size; ++k) {
        plus[k] = minus[k] = static_cast<std::int8_t>((plus[k] + minus[k]) >> 1);
      }
    }
  }

  byte_rows state_of(const batch& part, std::size_t layer) {
    const std::size_t width = part.states[layer].features;
    return {states_.data() + (part.members.first - shard_.first) * plan_.state_size + layer * width,
            part.members.count, width, plan_.state_size};
  }

  [[nodiscard]] std::span<const std::int64_t> scores_of(member_range some) const {
    return {scores_.get() + some.first, some.count};
  }

  batch_plan plan_;
  member_range shard_;
  state_buffer states_;
  std::unique_ptr<std::int64_t[]>
      scores_;  // minus the losses, by member; only the shard's are touched
  data_order order_{0, 0, 0, 1};
  int128 last_scale_ = 0;
  fitness_shaper shaper_{plan_.shaping.rule, 0};
  std::atomic<std::uint64_t> bytes_ = 0;
  shaped_scores shaped_{};
};

}  // namespace egg::detail::inline EGG_TARGET
