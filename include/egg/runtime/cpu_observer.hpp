#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "egg/core/aligned_buffer.hpp"
#include "egg/core/tasks.hpp"
#include "egg/reference/projection.hpp"
#include "egg/runtime/accumulators.hpp"
#include "egg/runtime/cpu_tensor.hpp"
#include "egg/runtime/kernel_table.hpp"

namespace egg::detail::inline EGG_TARGET {

/// What one block's pairs have read since it began, until they vote.
class cpu_observer {
 public:
  cpu_observer(const kernel_table& kernels, std::span<const cpu_tensor> tensors,
               std::shared_ptr<accumulator_pool> box)
      : kernels_(kernels), box_(std::move(box)), factors_(kernels.block_pairs) {
    for (const cpu_tensor& tensor : tensors) {
      records_.push_back(
          {tensor.info.source, tensor.info.cols, tensor.centre.data(),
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
      if (!has_source(each.source, gradient_source::inputs)) continue;
      each.sums.assign(each.spec.rank * each.cols * pairs(), 0);
      scratch_.resize(std::max(scratch_.size(), each.cols * pairs()));
    }
  }

  [[nodiscard]] bool wants(std::size_t parameter, gradient_source source) const {
    return is_on_ && is_observed(records_[parameter].source, source);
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

  void accumulate(std::span<const std::int8_t> fitness) {
    if (!staging_) staging_ = box_->lend();
    if (staging_->pairs.size() + pairs() > gradient_chunk_pairs) box_->count(*staging_);
    for (std::size_t i = 0; i < records_.size(); ++i) {
      staging_buffer::entry& entry = staging_->entries[i];
      entry.spec = records_[i].spec;
      if (has_source(records_[i].source, gradient_source::rows))
        weigh_rows(records_[i], fitness, entry);
      if (has_source(records_[i].source, gradient_source::inputs))
        weigh_inputs(records_[i], fitness, entry);
    }
    for (std::size_t p = 0; p < fitness.size(); ++p) staging_->pairs.push_back(first_pair_ + p);
  }

 private:
  struct record {
    gradient_source source;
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
  void weigh_rows(record& seen, std::span<const std::int8_t> fitness,
                  staging_buffer::entry& entry) const {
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

  void weigh_inputs(record& seen, std::span<const std::int8_t> fitness,
                    staging_buffer::entry& entry) {
    if (seen.scaled_inputs != seen.inputs) {
      seen.scale = reference::projection_scale(seen.inputs, seen.cols);
      seen.scaled_inputs = seen.inputs;
    }
    for (std::size_t p = 0; p < fitness.size(); ++p) {
      factors_[p] = static_cast<std::int16_t>(fitness[p] * seen.scale);
    }
    const std::size_t count = seen.spec.rank * seen.cols;
    entry.weighted.resize(count * gradient_chunk_pairs);
    kernels_.weighted_noise(seen.sums.data(), count, factors_.data(),
                            &entry.weighted[staging_->pairs.size()]);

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
  std::shared_ptr<accumulator_pool> box_;  // a block may be destroyed after its device
  accumulator_pool::loan staging_;
  std::vector<record> records_;
  aligned_buffer<std::int16_t> scratch_;
  aligned_buffer<std::int16_t> factors_;
  std::uint64_t first_pair_ = 0;
  bool is_on_ = false;
};

}  // namespace egg::detail::inline EGG_TARGET
