// A copy of what some pairs read, and its replay through a block. Each pair's gradient depends on
// its own reads alone, so not on which pairs share its slice, nor on how many products they made.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "egg/core/extent.hpp"
#include "egg/core/matrix_view.hpp"
#include "egg/core/tasks.hpp"
#include "egg/reference/projection.hpp"
#include "egg/runtime/device.hpp"

namespace egg::detail::inline EGG_TARGET {

class recorded_reads {
 public:
  explicit recorded_reads(std::size_t pairs) : pairs_(pairs) {}

  /// A pair whose two rows are zeros is left out: no perturbation can act on those.
  void add_inputs(parameter_id matrix, matrix_view<const std::int8_t> x) {
    input_record& record = inputs_[matrix.index];
    record.stride = round_up(x.cols(), feature_unit);
    record.counts.resize(pairs_);
    const auto is_zero = [&](std::size_t m) {
      return std::all_of(x.row(m), x.row(m) + x.cols(), [](int value) { return value == 0; });
    };
    for (std::size_t p = 0; p < pairs_; ++p) {
      if (is_zero(2 * p) && is_zero(2 * p + 1)) continue;
      if (record.counts[p] == record.in_order.size())
        record.in_order.emplace_back(2 * pairs_ * record.stride);
      std::vector<std::int8_t>& rows = record.in_order[record.counts[p]++];
      for (const std::size_t m : {2 * p, 2 * p + 1})
        std::copy_n(x.row(m), x.cols(), &rows[m * record.stride]);
    }
  }

  void add_rows(parameter_id embedding, std::span<const std::uint32_t> tokens) {
    rows_[embedding.index].emplace_back(tokens.begin(), tokens.end());
  }

  [[nodiscard]] bool covers(parameter_id id) const {
    return inputs_.contains(id.index) || rows_.contains(id.index);
  }

  /// Shows a block what was recorded, as if its members had read it there, and accumulates their
  /// gradient.
  void accumulate(const member_origin& origin, std::span<const noise_spec> noise,
                  std::span<const std::int8_t> weights) const {
    const auto members = origin.owner->make_block({.members = 2 * pairs_});
    const token_rows tokens = members->make_tokens(1);
    const std::size_t first_pair = origin.first / 2;
    bool shows_rows = true;
    for (const matrix_group& group : groups(*members)) {
      for (member_range some; some.end() < pairs_;) {
        some = next_pairs(group, first_pair, some.end(), members->members() / 2);
        members->begin(noise, first_pair + some.first);
        if (shows_rows) show_rows(*members, tokens, some);
        accumulate_by_count(*members, group, some, weights.subspan(some.first, some.count));
      }
      shows_rows = false;
    }
  }

 private:
  struct input_record {
    std::size_t stride = 0;
    std::vector<std::size_t> counts;                 // of each pair's inputs
    std::vector<std::vector<std::int8_t>> in_order;  // each member's first input, its second, …
  };

  /// Matrices for which each pair has equally many inputs, so that one `accumulate` serves them
  /// all.
  struct matrix_group {
    std::vector<std::size_t> counts;
    std::map<std::size_t, activations> staging{};  // by parameter
  };

  /// There is always one, which the embeddings' rows can go with.
  [[nodiscard]] std::vector<matrix_group> groups(block& members) const {
    std::vector<matrix_group> all;
    for (const auto& [index, record] : inputs_) {
      const auto same = std::ranges::find(all, record.counts, &matrix_group::counts);
      matrix_group& group =
          same != all.end() ? *same : all.emplace_back(matrix_group{record.counts});
      group.staging[index] = members.make_activations(record.stride);
    }
    if (all.empty()) all.push_back({std::vector<std::size_t>(pairs_)});
    return all;
  }

  /// Every `accumulate` adds the sampled pairs' first inputs to the running mean, whatever their
  /// weights. So a block that holds any of those may accumulate only once, and takes pairs of one
  /// count.
  [[nodiscard]] member_range next_pairs(const matrix_group& group, std::size_t first_pair,
                                        std::size_t done, std::size_t most) const {
    const std::size_t limit = std::min(most, pairs_ - done);
    if (first_pair + done >= reference::sampled_pairs) return {done, limit};
    std::size_t count = 1;
    while (count < limit && group.counts[done + count] == group.counts[done]) ++count;
    return {done, count};
  }

  void show_rows(block& members, token_rows held, member_range pairs) const {
    std::vector<std::uint32_t> tokens(members.members());
    for (const auto& [index, calls] : rows_) {
      for (const std::vector<std::uint32_t>& read : calls) {
        std::copy_n(&read[2 * pairs.first], 2 * pairs.count, tokens.begin());
        members.write(held, {}, tokens);
        members.observe(table_part{{index}}, held, {});
      }
    }
  }

  /// A block scales its gradient by the count of inputs that it has seen. So each pair is
  /// accumulated as soon as its own are through, and has a weight of 0 the other times.
  void accumulate_by_count(block& members, const matrix_group& group, member_range pairs,
                           std::span<const std::int8_t> weights) const {
    const auto counts = std::span(group.counts).subspan(pairs.first, pairs.count);
    const std::size_t longest = std::ranges::max(counts);
    std::vector<std::int8_t> due(pairs.count);
    for (std::size_t seen = 0;; ++seen) {
      if (std::ranges::count(counts, seen) != 0) {
        for (std::size_t p = 0; p < due.size(); ++p)
          due[p] = counts[p] == seen ? weights[p] : std::int8_t{0};
        members.accumulate(due);
      }
      if (seen == longest) return;
      for (const auto& [index, staging] : group.staging) {
        const input_record& record = inputs_.at(index);
        members.write(staging, 0,
                      {&record.in_order[seen][2 * pairs.first * record.stride], 2 * pairs.count,
                       record.stride});
        members.observe(matrix_part{{index, members.noise()[index].a_size}}, staging, {});
      }
    }
  }

  std::size_t pairs_;
  std::map<std::size_t, input_record> inputs_;
  std::map<std::size_t, std::vector<std::vector<std::uint32_t>>> rows_;
};

}  // namespace egg::detail::inline EGG_TARGET
