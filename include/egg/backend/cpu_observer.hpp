#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "egg/backend/cpu_ballots.hpp"
#include "egg/backend/cpu_tensor.hpp"
#include "egg/backend/kernel_table.hpp"
#include "egg/core/aligned_buffer.hpp"
#include "egg/core/tasks.hpp"
#include "egg/reference/projection.hpp"

namespace egg::detail::inline EGG_TARGET {

/// What one block's pairs have read since it began, until they vote.
class cpu_observer {
 public:
  cpu_observer(const kernel_table& kernels, std::span<const cpu_tensor> tensors,
               std::shared_ptr<ballot_box> box)
      : kernels_(kernels), box_(std::move(box)), factors_(kernels.block_pairs) {
    for (const cpu_tensor& tensor : tensors) {
      records_.push_back(
          {tensor.info.credit, tensor.info.cols, tensor.centre.data(),
           reference::projection_root(std::min(tensor.info.cols, max_perturbed_depth))});
    }
  }

  /// With no noise there is nothing to credit, and nothing is recorded.
  void begin(std::span<const noise_spec> noise, std::uint64_t first_pair) {
    first_pair_ = first_pair;
    is_on_ = !noise.empty();
    for (std::size_t i = 0; is_on_ && i < records_.size(); ++i) {
      record& each = records_[i];
      each.spec = noise[i];
      each.inputs = 0;
      each.tokens.clear();
      if (!has_credit(each.credit, credit_kind::inputs)) continue;
      each.sums.assign(each.spec.rank * each.cols * pairs(), 0);
      scratch_.resize(std::max(scratch_.size(), each.cols * pairs()));
    }
  }

  [[nodiscard]] bool wants(std::size_t parameter, credit_kind credit) const {
    return is_on_ && is_credited(records_[parameter].credit, credit);
  }

  void see_inputs(std::size_t parameter, const block_weights& weights, const std::int16_t* in,
                  std::size_t features) {
    record& each = records_[parameter];
    kernels_.project(
        {in, features, &weights, each.centre, each.root, each.sums.data(), scratch_.data()});
    if (each.inputs++ > 0 || first_pair_ >= reference::sampled_pairs) return;
    each.sample.resize(2 * pairs() * features);
    kernels_.read(in, features, {each.sample.data(), features}, 2 * pairs());
  }

  void see_rows(std::size_t parameter, std::span<const std::uint32_t> tokens) {
    std::vector<std::uint32_t>& seen = records_[parameter].tokens;
    seen.insert(seen.end(), tokens.begin(), tokens.end());
  }

  void vote(std::span<const std::int8_t> fitness) {
    if (!ballot_) ballot_ = box_->lend();
    if (ballot_->pairs.size() + pairs() > vote_chunk_pairs) box_->count(*ballot_);
    for (std::size_t i = 0; i < records_.size(); ++i) {
      ballot::entry& entry = ballot_->entries[i];
      entry.spec = records_[i].spec;
      if (has_credit(records_[i].credit, credit_kind::rows))
        credit_rows(records_[i], fitness, entry);
      if (has_credit(records_[i].credit, credit_kind::inputs))
        credit_inputs(records_[i], fitness, entry);
    }
    for (std::size_t p = 0; p < fitness.size(); ++p) ballot_->pairs.push_back(first_pair_ + p);
  }

 private:
  struct record {
    credit_kind credit;
    std::size_t cols;
    const std::int16_t* centre;
    std::uint32_t root;
    noise_spec spec{};
    std::uint64_t inputs = 0;
    aligned_buffer<std::int16_t> sums{};    // b̃
    aligned_buffer<std::int16_t> sample{};  // the first input, a row for each member
    std::vector<std::uint32_t> tokens{};    // look-ups × members
    std::vector<std::uint8_t> credited{};   // for each row, while one pair is credited
    std::uint64_t scaled_inputs = 0;        // what `scale` is for; its root is slow
    std::int16_t scale = 0;
  };

  [[nodiscard]] std::size_t pairs() const { return kernels_.block_pairs; }

  /// A row counts once for a pair, however often and by whichever member it was read.
  void credit_rows(record& seen, std::span<const std::int8_t> fitness, ballot::entry& entry) const {
    seen.credited.resize(seen.spec.a_size);
    for (std::size_t p = 0; p < fitness.size(); ++p) {
      const std::size_t first = entry.rows.size();
      for (std::size_t at = 2 * p; at < seen.tokens.size(); at += 2 * pairs()) {
        for (const std::uint32_t row : {seen.tokens[at], seen.tokens[at + 1]}) {
          if (seen.credited[row] == 0) entry.rows.push_back({first_pair_ + p, row, fitness[p]});
          seen.credited[row] = 1;
        }
      }
      for (std::size_t i = first; i < entry.rows.size(); ++i) seen.credited[entry.rows[i].row] = 0;
    }
  }

  void credit_inputs(record& seen, std::span<const std::int8_t> fitness, ballot::entry& entry) {
    if (seen.scaled_inputs != seen.inputs) {
      seen.scale = reference::credit_scale(seen.inputs, seen.cols);
      seen.scaled_inputs = seen.inputs;
    }
    for (std::size_t p = 0; p < fitness.size(); ++p) {
      factors_[p] = static_cast<std::int16_t>(fitness[p] * seen.scale);
    }
    const std::size_t count = seen.spec.rank * seen.cols;
    entry.credits.resize(count * vote_chunk_pairs);
    kernels_.credit(seen.sums.data(), count, factors_.data(),
                    &entry.credits[ballot_->pairs.size()]);

    const std::size_t features = seen.sample.size() / (2 * pairs());
    for (std::size_t p = 0;
         seen.inputs > 0 && p < fitness.size() && first_pair_ + p < reference::sampled_pairs; ++p) {
      entry.input_sums.resize(seen.cols);
      const std::int16_t* plus = &seen.sample[2 * p * features];
      for (std::size_t k = 0; k < seen.cols; ++k) {
        entry.input_sums[k] += reference::centred_input(plus[k], plus[features + k], 0);
      }
      ++entry.inputs;
    }
  }

  kernel_table kernels_;
  std::shared_ptr<ballot_box> box_;  // a block may be destroyed after its device
  ballot_box::loan ballot_;
  std::vector<record> records_;
  aligned_buffer<std::int16_t> scratch_;
  aligned_buffer<std::int16_t> factors_;
  std::uint64_t first_pair_ = 0;
  bool is_on_ = false;
};

}  // namespace egg::detail::inline EGG_TARGET
