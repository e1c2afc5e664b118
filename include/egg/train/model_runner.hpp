#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "egg/backend/parallel.hpp"
#include "egg/core/aligned_buffer.hpp"
#include "egg/es/optimizer.hpp"
#include "egg/io/corpus.hpp"
#include "egg/models/gru.hpp"

namespace egg::detail {

/// One thread's block, with room for a model's activations and for the text that it reads.
class alignas(cache_line) model_runner {
 public:
  model_runner(const gru_model& model, const optimizer& weights, std::size_t tokens)
      : model_(&model),
        block_(weights.make_block()),
        size_(block_->members()),
        at_(model.options(), *block_),
        inputs_(tokens * size_),
        targets_(tokens * size_),
        bytes_(2 * tokens),
        fitness_(size_) {}

  [[nodiscard]] block& members() { return *block_; }
  [[nodiscard]] std::size_t size() const { return size_; }

  /// Gives the `count` members from `first` the text from `position` on.
  void assign_text(std::size_t first, std::size_t count, const corpus& text,
                   std::uint64_t position) {
    const std::size_t tokens = bytes_.size() / 2;
    const std::uint8_t* bytes = bytes_.data();
    text.read(position, std::span(bytes_).first(tokens), std::span(bytes_).last(tokens));
    for (std::size_t t = 0; t < tokens; ++t) {
      const std::uint32_t input = bytes[t];
      const std::uint32_t target = bytes[tokens + t];
      for (std::size_t member = first; member < first + count; ++member) {
        inputs_[t * size_ + member] = input;
        targets_[t * size_ + member] = target;
      }
    }
  }

  /// Every member reads token `t` of its text, and adds its loss on the next.
  void score_token(std::size_t t) {
    model_->forward(*block_, at_, std::span(inputs_).subspan(t * size_, size_));
    block_->cross_entropy(at_.logits, std::span(targets_).subspan(t * size_, size_));
  }

  /// Minus the losses of the first `count` members, which also go toward `take_loss`.
  std::span<const std::int64_t> fitness(std::size_t count) {
    const std::span<const std::int64_t> losses = block_->losses();
    for (std::size_t m = 0; m < count; ++m) {
      fitness_[m] = -losses[m];
      loss_ += losses[m];
    }
    return std::span(fitness_).first(count);
  }

  int128 take_loss() { return std::exchange(loss_, 0); }

  /// The first member reads `token`. See `gru_model::forward` for `watch`.
  template <class... Watch>
  void read_token(std::uint8_t token, const Watch&... watch) {
    inputs_[0] = token;
    model_->forward(*block_, at_, std::span(inputs_).first(size_), watch...);
  }

  /// The same, and its logits for the next go to `logits`.
  void predict(std::uint8_t token, std::span<std::int16_t> logits) {
    read_token(token);
    block_->read(at_.logits, matrix_view<std::int16_t>(logits.data(), 1, logits.size()));
  }

  /// `states` has a row for each of the first members, with its layers end to end.
  void load_states(matrix_view<const std::int8_t> states) {
    for (std::size_t i = 0; i < at_.states.size(); ++i)
      block_->write(at_.states[i], layer_of(states, i));
  }

  void store_states(matrix_view<std::int8_t> states) {
    for (std::size_t i = 0; i < at_.states.size(); ++i)
      block_->read(at_.states[i], layer_of(states, i));
  }

  void clear_states() {
    const std::vector<std::uint32_t> document_starts(size_, 0);
    for (const activations state : at_.states) block_->reset(state, document_starts);
  }

 private:
  template <class T>
  matrix_view<T> layer_of(matrix_view<T> states, std::size_t layer) const {
    const std::size_t width = model_->options().width;
    return states.block(0, layer * width, states.rows(), width);
  }

  const gru_model* model_;
  std::unique_ptr<block> block_;
  std::size_t size_;
  gru_model::workspace at_;
  aligned_buffer<std::uint32_t> inputs_;  // tokens × members
  aligned_buffer<std::uint32_t> targets_;
  aligned_buffer<std::uint8_t> bytes_;
  aligned_buffer<std::int64_t> fitness_;
  int128 loss_ = 0;
};

/// A runner for each of an optimiser's threads, each made when it is first needed.
class runner_pool {
 public:
  runner_pool(const gru_model& model, const optimizer& weights, std::size_t tokens)
      : model_(&model),
        weights_(&weights),
        tokens_(tokens),
        runners_(static_cast<std::size_t>(weights.threads())) {}

  /// Calls `work(runner, first member, count)` until `members` are covered, in parallel.
  template <class Work>
  void cover(std::size_t members, const Work& work) {
    const std::size_t unit = of(0).size();
    parallel_for(weights_->threads(), divide_up(members, unit),
                 [&](std::size_t index, std::size_t thread) {
                   work(of(thread), index * unit, std::min(unit, members - index * unit));
                 });
  }

  /// The loss of all members whose fitness was taken since the last call.
  double take_bits() {
    int128 total = 0;
    for (const auto& runner : runners_) total += runner ? runner->take_loss() : 0;
    return static_cast<double>(total) / loss_units_per_bit;
  }

 private:
  model_runner& of(std::size_t thread) {
    if (!runners_[thread])
      runners_[thread] = std::make_unique<model_runner>(*model_, *weights_, tokens_);
    return *runners_[thread];
  }

  const gru_model* model_;
  const optimizer* weights_;
  std::size_t tokens_;
  std::vector<std::unique_ptr<model_runner>> runners_;
};

}  // namespace egg::detail
