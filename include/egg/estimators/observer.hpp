#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "egg/estimators/accumulators.hpp"
#include "egg/reference/projection.hpp"

namespace egg::detail::inline EGG_TARGET {

/// What one block's pairs have read since it began, until their fitness is known.
class read_observer {
 public:
  read_observer(const kernel_table& kernels, std::shared_ptr<accumulator_pool> pool,
                std::size_t pair_count)
      : kernels_(&kernels), pool_(std::move(pool)), factors_(pair_count) {
    for (const observed_tensor& tensor : pool_->tensors()) {
      records_.push_back({tensor.source, tensor.cols, tensor.centre,
                          reference::projection_root(min(tensor.cols, max_perturbed_depth))});
    }
  }

  /// Unperturbed members have no gradient, so nothing is recorded for them.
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
    }
  }

  [[nodiscard]] bool wants(std::size_t parameter, gradient_source source) const {
    return is_on_ && is_observed(records_[parameter].source, source);
  }

  /// Counts one more input of a matrix, and gives the sums to which `project_op` must add it.
  projection_sums see_input(std::size_t parameter) {
    record& each = records_[parameter];
    ++each.inputs;
    return {each.sums.data(), each.centre, each.root};
  }

  /// The rows to which the caller must copy that input, if it goes toward the inputs' running mean.
  std::optional<byte_rows> sample_of(std::size_t parameter, std::size_t features) {
    record& each = records_[parameter];
    if (each.inputs > 1 || first_pair_ >= reference::sampled_pairs) return std::nullopt;
    each.sample.resize(2 * pairs() * features);
    return byte_rows(each.sample.data(), 2 * pairs(), features);
  }

  void see_rows(std::size_t parameter, std::span<const std::uint32_t> tokens) {
    std::vector<std::uint32_t>& seen = records_[parameter].tokens;
    seen.insert(seen.end(), tokens.begin(), tokens.end());
  }

  void accumulate(std::span<const std::int8_t> weights) {
    if (!staging_) staging_ = pool_->lend();
    if (staging_->pairs.size() + pairs() > gradient_chunk_pairs) pool_->flush(*staging_);
    for (std::size_t i = 0; i < records_.size(); ++i) {
      staging_buffer::entry& entry = staging_->entries[i];
      entry.spec = records_[i].spec;
      if (has_source(records_[i].source, gradient_source::rows))
        weigh_rows(records_[i], weights, entry);
      if (has_source(records_[i].source, gradient_source::inputs))
        weigh_inputs(records_[i], weights, entry);
    }
    for (std::size_t p = 0; p < weights.size(); ++p) staging_->pairs.push_back(first_pair_ + p);
  }

  void credit(const layer_credit& given) {
    if (!staging_) staging_ = pool_->lend();
    pool_->credit(*staging_, given);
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
    aligned_buffer<std::int8_t> sample{};   // the first input, a row for each member
    std::vector<std::uint32_t> tokens{};    // look-ups × members
    std::vector<std::uint8_t> is_listed{};  // for each row, while one pair's rows are listed
    std::uint64_t scaled_inputs = 0;        // what `scale` is for; its root is slow
    std::int16_t scale = 0;
  };

  [[nodiscard]] std::size_t pairs() const { return factors_.size(); }

  /// A row counts once for a pair, however often and by whichever member it was read.
  void weigh_rows(record& seen, std::span<const std::int8_t> weights,
                  staging_buffer::entry& entry) const {
    seen.is_listed.resize(seen.spec.a_size);
    for (std::size_t p = 0; p < weights.size(); ++p) {
      const std::size_t first = entry.rows.size();
      for (std::size_t at = 2 * p; at < seen.tokens.size(); at += 2 * pairs()) {
        for (const std::uint32_t row : {seen.tokens[at], seen.tokens[at + 1]}) {
          if (seen.is_listed[row] == 0) entry.rows.push_back({first_pair_ + p, row, weights[p]});
          seen.is_listed[row] = 1;
        }
      }
      for (std::size_t i = first; i < entry.rows.size(); ++i) seen.is_listed[entry.rows[i].row] = 0;
    }
  }

  void weigh_inputs(record& seen, std::span<const std::int8_t> weights,
                    staging_buffer::entry& entry) {
    if (seen.scaled_inputs != seen.inputs) {
      seen.scale = reference::projection_scale(seen.inputs, seen.cols);
      seen.scaled_inputs = seen.inputs;
    }
    for (std::size_t p = 0; p < weights.size(); ++p) {
      factors_[p] = static_cast<std::int16_t>(weights[p] * seen.scale);
    }
    const std::size_t count = seen.spec.rank * seen.cols;
    entry.weighted.resize(count * gradient_chunk_pairs);
    kernels_->on_rows<weigh_projection_op>()(seen.sums.data(), count, pairs(), factors_.data(),
                                             &entry.weighted[staging_->pairs.size()]);

    const std::size_t features = seen.sample.size() / (2 * pairs());
    for (std::size_t p = 0;
         seen.inputs > 0 && p < weights.size() && first_pair_ + p < reference::sampled_pairs; ++p) {
      entry.input_sums.resize(seen.cols);
      const std::int8_t* plus = &seen.sample[2 * p * features];
      for (std::size_t k = 0; k < seen.cols; ++k) {
        entry.input_sums[k] += reference::centred_input(plus[k], plus[features + k], 0);
      }
      ++entry.inputs;
    }
  }

  const kernel_table* kernels_;
  std::shared_ptr<accumulator_pool> pool_;  // a block may be destroyed after its device
  accumulator_pool::loan staging_;
  std::vector<record> records_;
  aligned_buffer<std::int16_t> factors_;
  std::uint64_t first_pair_ = 0;
  bool is_on_ = false;
};

}  // namespace egg::detail::inline EGG_TARGET
