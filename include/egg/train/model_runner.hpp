#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "egg/core/aligned_buffer.hpp"
#include "egg/core/reading_totals.hpp"
#include "egg/es/optimizer.hpp"
#include "egg/io/corpus.hpp"
#include "egg/models/network.hpp"
#include "egg/runtime/parallel.hpp"

namespace egg::detail::inline EGG_TARGET {

/// For `members` that each read `tokens`.
inline block_request request_for(const network& model, const optimizer& weights,
                                 std::size_t members, std::size_t tokens) {
  // However few positions a block takes together, a reader keeps a run of its residual stream.
  std::size_t bytes =
      model.memory_bytes() + 2 * model.head().position_bytes() + 2 * tokens * sizeof(std::uint32_t);
  for (const parameter& spec : weights.parameters()) {
    // A pair has a, b and the int16 b̃; a member its copy of a vector, or the rows that it read.
    const std::size_t rows =
        spec.rows > class_slice && spec.rows == round_up(model.head().classes(), feature_unit)
            ? class_slice
            : spec.rows;
    bytes += weights.options().rank * (rows + 3 * spec.cols) / 2;
    if (spec.kind != parameter_kind::matrix && spec.kind != parameter_kind::vector) {
      bytes += 2 * tokens * sizeof(std::uint32_t);
    }
  }
  return {members, tokens, bytes, model.head().position_bytes(), model.fused_width()};
}

/// One thread's block, with room for a model's activations and for the text that it reads.
class alignas(cache_line) model_runner {
 public:
  model_runner(const network& model, const optimizer& weights, std::size_t members,
               std::size_t tokens)
      : head_(&model.head()),
        block_(weights.make_block(request_for(model, weights, members, tokens))),
        size_(block_->members()),
        reader_(model.make_reader(*block_)),
        at_(head_->allocate(*block_)),
        held_inputs_(block_->allocate_tokens(tokens)),
        held_targets_(block_->allocate_tokens(tokens)),
        run_(2 * tokens),
        fitness_(size_) {}

  [[nodiscard]] block& members() { return *block_; }
  [[nodiscard]] std::size_t size() const { return size_; }

  [[nodiscard]] seated_members seated(std::size_t first, std::size_t count) {
    return {block_.get(), first, count, held_inputs_, held_targets_, reader_->states()};
  }

  /// Gives the `count` members from `first` the `length` tokens from `position` on.
  void assign_text(std::size_t first, std::size_t count, const corpus& text, std::uint64_t position,
                   std::size_t length) {
    // Only now, since a device that holds the text never needs them.
    inputs_.resize(held_inputs_.positions * size_);
    targets_.resize(inputs_.size());
    const std::span<std::uint32_t> inputs = std::span(run_).first(length);
    const std::span<std::uint32_t> targets = std::span(run_).last(length);
    text.read(position, inputs, targets);
    for (std::size_t t = 0; t < length; ++t) {
      std::fill_n(&inputs_[t * size_ + first], count, inputs[t]);
      std::fill_n(&targets_[t * size_ + first], count, targets[t]);
    }
    if (const vocabulary& vocab = text.vocab(); !vocab.is_bytes()) {
      for (const std::uint32_t token : targets) totals_.bytes += count * vocab.text(token).size();
    } else {
      totals_.bytes += count * length;
    }
  }

  /// Hands the block the text that was assigned.
  void send_text() {
    block_->write(held_inputs_, inputs_);
    block_->write(held_targets_, targets_);
  }

  /// Every member reads its text's tokens from `first` to before `end`, and adds its loss on the
  /// next after each.
  void score_tokens(std::size_t first, std::size_t end) {
    while (first < end) {
      const activations run = reader_->read(held_inputs_.part(first, end - first), {});
      head_->add_losses(*block_, at_, run, held_targets_.part(first, run.positions));
      first += run.positions;
    }
  }

  /// Minus the losses of the first `count` members, which also go toward `take_totals`.
  std::span<const std::int64_t> fitness(std::size_t count) {
    const std::span<const std::int64_t> losses = block_->losses();
    for (std::size_t m = 0; m < count; ++m) {
      fitness_[m] = -losses[m];
      totals_.loss += losses[m];
    }
    return std::span(fitness_).first(count);
  }

  void count_loss(std::size_t member) { totals_.loss += block_->losses()[member]; }
  reading_totals take_totals() { return std::exchange(totals_, {}); }

  /// The first member reads `token`.
  void read_token(std::uint32_t token, const layer_watcher& watch = {}) {
    inputs_.assign(size_, token);
    block_->write(held_inputs_.at(0), inputs_);
    output_ = reader_->read(held_inputs_.at(0), watch);
  }

  /// Its logits for the token after that, one for each class.
  void predict(std::span<std::int16_t> logits) {
    head_->for_each_slice(
        *block_, at_, output_, [&](activations slice, const class_range& classes) {
          std::int16_t padded[class_slice];
          block_->read(slice,
                       matrix_view<std::int16_t>(padded, 1, round_up(classes.count, feature_unit)));
          std::copy_n(padded, classes.count, &logits[classes.first]);
        });
  }

  /// `states` has a row for each of the first members, with its layers end to end.
  void load_states(matrix_view<const std::int8_t> states) {
    const std::span<const activations> layers = reader_->states();
    for (std::size_t i = 0; i < layers.size(); ++i) block_->write(layers[i], layer_of(states, i));
  }

  void store_states(matrix_view<std::int8_t> states) {
    const std::span<const activations> layers = reader_->states();
    for (std::size_t i = 0; i < layers.size(); ++i) block_->read(layers[i], layer_of(states, i));
  }

  void forget() { reader_->forget(); }

 private:
  template <class T>
  matrix_view<T> layer_of(matrix_view<T> states, std::size_t layer) const {
    const std::size_t width = states.cols() / reader_->states().size();
    return states.block(0, layer * width, states.rows(), width);
  }

  const output_head* head_;
  std::unique_ptr<block> block_;
  std::size_t size_;
  std::unique_ptr<reader> reader_;
  output_head::workspace at_;
  activations output_;
  token_rows held_inputs_;
  token_rows held_targets_;
  aligned_buffer<std::uint32_t> inputs_;  // tokens × members
  aligned_buffer<std::uint32_t> targets_;
  aligned_buffer<std::uint32_t> run_;
  aligned_buffer<std::int64_t> fitness_;
  reading_totals totals_;
};

/// A runner for each of an optimiser's threads, each made when it is first needed.
class runner_pool {
 public:
  runner_pool(const network& model, const optimizer& weights, std::size_t members,
              std::size_t tokens)
      : model_(&model),
        weights_(&weights),
        members_(members),
        tokens_(tokens),
        runners_(static_cast<std::size_t>(weights.threads())) {}

  /// Calls `work(runner, first member, count)` until the members are covered, in parallel.
  template <class Work>
  void cover(member_range all, const Work& work) {
    if (all.count == 0) return;
    const std::size_t unit = of(0).size();
    parallel_for(
        weights_->threads(), ceil_div(all.count, unit), [&](std::size_t index, std::size_t thread) {
          work(of(thread), all.first + index * unit, std::min(unit, all.count - index * unit));
        });
  }

  /// Over all runners, since the last call.
  reading_totals take_totals() {
    reading_totals all;
    for (const auto& runner : runners_) {
      if (runner) all += runner->take_totals();
    }
    return all;
  }

 private:
  model_runner& of(std::size_t thread) {
    if (!runners_[thread])
      runners_[thread] = std::make_unique<model_runner>(*model_, *weights_, members_, tokens_);
    return *runners_[thread];
  }

  const network* model_;
  const optimizer* weights_;
  std::size_t members_;
  std::size_t tokens_;
  std::vector<std::unique_ptr<model_runner>> runners_;
};

}  // namespace egg::detail::inline EGG_TARGET
