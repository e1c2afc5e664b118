#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <variant>
#include <vector>

#include "egg/core/parallel.hpp"
#include "egg/models/graph.hpp"
#include "egg/runtime/batch_store.hpp"
#include "egg/runtime/program.hpp"
#include "egg/train/ngram_hasher.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Fills in what a request's `members` need to run a model, by counting its buffers and its noise.
/// `rank` is that of their noise.
inline block_request request_for(const compiled_model& model, block_request request,
                                 std::size_t rank = 1) {
  const plan& steps = model.steps;
  if (model.window != 0) request.positions = model.window;
  request.ops = steps.ops;
  request.run_bytes = steps.bytes(lifetime::run);
  request.tile_bytes = steps.bytes(lifetime::tile) + steps.bytes(lifetime::attention_tile) +
                       ceil_div(steps.classes, class_slice) * sizeof(slice_terms);
  request.member_bytes =
      steps.bytes(lifetime::fixed) + request.positions * steps.bytes(lifetime::context);
  // A member has a copy of each vector. For a matrix a pair has a, b and the int16 b̃, and for a
  // table b and the rows that it read. Of a head, only one slice is held at a time.
  for (const operation& op : steps.ops) {
    for_each_operand<vector_part>(op, [&](const vector_part& part) {
      request.member_bytes += part.first == 0 ? part.size : 0;
    });
    if (!request.is_perturbed) continue;
    if (const auto* linear = std::get_if<linear_op>(&op);
        linear != nullptr && linear->weights.first == 0) {
      request.member_bytes += rank * (linear->out.features + 3 * linear->in.features) / 2;
    } else if (const auto* embed = std::get_if<embed_op>(&op)) {
      request.member_bytes +=
          rank * embed->out.features / 2 + 2 * request.positions * sizeof(std::uint32_t);
    }
  }
  return request;
}

/// A model on one thread's block.
class alignas(cache_line) model_runner {
 public:
  /// The model and the store must outlive it.
  model_runner(const compiled_model& model, const parameter_store& store,
               const block_request& request)
      : has_window_(model.window != 0),
        block_(store.make_block(request)),
        program_(model.steps, store, *block_, request.positions),
        hasher_(model.ngrams, block_->members()),
        window_(has_window_ ? 1 + model.ngrams.rows.size() : 0) {}

  [[nodiscard]] block& members() { return *block_; }
  [[nodiscard]] program& forward() { return program_; }

  [[nodiscard]] batch batch_of(member_range some) {
    return {block_.get(),           some, program_.inputs(), program_.targets(), program_.states(),
            program_.ngram_inputs()};
  }

  /// Makes the members unperturbed, with no losses, at the start of a text.
  void reset() {
    block_->begin({}, 0);
    seen_ = 0;
    hasher_.reset();
    for (const activations& state : program_.states()) {
      const std::vector<std::int8_t> zeros(block_->members() * state.features);
      block_->write(state, 0, {zeros.data(), block_->members(), state.features});
    }
  }

  /// The members read on, any number of positions. Both are positions × members. Without `targets`
  /// there are no losses.
  void read(std::span<const std::uint32_t> inputs, std::span<const std::uint32_t> targets = {},
            const value_watcher& watch = {}) {
    const std::size_t size = block_->members();
    const std::size_t context = program_.inputs().positions;
    for (std::size_t done = 0; done < inputs.size();) {
      if (seen_ == context) make_room();
      const position_range at{seen_, min(context - seen_, (inputs.size() - done) / size)};
      const auto next = inputs.subspan(done, at.count * size);
      hasher_.read(next);
      for (std::size_t i = 0; i <= program_.ngram_inputs().size(); ++i) {
        const std::span<const std::uint32_t> ids = i == 0 ? next : hasher_.rows(i - 1);
        block_->write(input(i), at, ids);
        if (!has_window_) continue;
        window_[i].resize(seen_ * size);
        window_[i].insert(window_[i].end(), ids.begin(), ids.end());
      }
      if (targets.empty()) {
        program_.read(at, watch);
      } else {
        block_->write(program_.targets(), at, targets.subspan(done, next.size()));
        program_.score(at);
      }
      seen_ = at.end();
      done += next.size();
    }
  }

  /// Every member reads these.
  void read_same(std::span<const std::uint32_t> tokens, const value_watcher& watch = {}) {
    if (block_->members() == 1) {
      read(tokens, {}, watch);
      return;
    }
    for (const std::uint32_t token : tokens) read(std::vector(block_->members(), token), {}, watch);
  }

  /// The first members' logits for the next token, a row for each.
  void predict(matrix_view<std::int16_t> logits) { program_.predict(seen_ - 1, logits); }

 private:
  /// The tokens, and then the rows of each n-gram table.
  [[nodiscard]] token_rows input(std::size_t index) const {
    return index == 0 ? program_.inputs() : program_.ngram_inputs()[index - 1];
  }

  /// A full window starts again with its later half, so that every position sees what it would in
  /// training, whichever way the model is told positions.
  void make_room() {
    seen_ = has_window_ ? seen_ / 2 : 0;
    if (seen_ == 0) return;
    for (std::size_t i = 0; i < window_.size(); ++i) {
      window_[i].erase(window_[i].begin(),
                       window_[i].end() - static_cast<std::ptrdiff_t>(seen_ * block_->members()));
      block_->write(input(i), {0, seen_}, window_[i]);
    }
    program_.read({0, seen_});
  }

  bool has_window_;
  std::unique_ptr<block> block_;
  program program_;
  ngram_hasher hasher_;
  std::size_t seen_ = 0;  // the positions of `inputs` that have been read
  std::vector<std::vector<std::uint32_t>>
      window_;  // each `input` at those, for a model that has a window
};

/// A runner for each of a store's threads, each made when it is first needed.
template <class Runner = model_runner, class Model = compiled_model>
class runner_pool {
 public:
  runner_pool(const Model& model, const parameter_store& store, const block_request& request)
      : model_(&model),
        store_(&store),
        request_(request),
        runners_(static_cast<std::size_t>(store.threads())) {}

  /// Calls `work(runner, some of the members)` until all are covered, in parallel.
  template <class Work>
  void cover(member_range all, const Work& work) {
    if (all.count == 0) return;
    const std::size_t unit = of(0).members().members();
    parallel_for(
        store_->threads(), ceil_div(all.count, unit), [&](std::size_t index, std::size_t thread) {
          work(of(thread),
               member_range{all.first + index * unit, min(unit, all.count - index * unit)});
        });
  }

  /// A GPU's block is as large as was asked for, so it is made again for another count of members.
  void resize(std::size_t members) {
    const block_traits blocks = store_->blocks();
    if (blocks.fits_request &&
        round_up(members, blocks.unit) != round_up(request_.members, blocks.unit)) {
      for (auto& runner : runners_) runner = nullptr;
    }
    request_.members = members;
  }

 private:
  Runner& of(std::size_t thread) {
    if (!runners_[thread]) runners_[thread] = std::make_unique<Runner>(*model_, *store_, request_);
    return *runners_[thread];
  }

  const Model* model_;
  const parameter_store* store_;
  block_request request_;
  std::vector<std::unique_ptr<Runner>> runners_;
};

}  // namespace egg::detail::inline EGG_TARGET
