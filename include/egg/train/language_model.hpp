#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "egg/io/corpus.hpp"
#include "egg/runtime/native.hpp"
#include "egg/train/activity.hpp"
#include "egg/train/checkpoint.hpp"
#include "egg/train/model_state.hpp"
#include "egg/train/options.hpp"
#include "egg/train/sampling.hpp"

namespace egg {

/// A model's unperturbed weights, from a checkpoint or inside a trainer. Where the run keeps
/// averaged weights, those are the ones that read text here.
class language_model {
 public:
  template <class Arch = arch::preferred>
  EGG_PER_TARGET static language_model load(const std::filesystem::path& path,
                                            const backend& where = preferred_backend<Arch>()) {
    return language_model(detail::loaded_state(detail::checkpoint(path), where));
  }

  EGG_PER_TARGET explicit language_model(std::unique_ptr<detail::model_state> state)
      : state_(std::move(state)) {}

  [[nodiscard]] EGG_PER_TARGET const train_options& options() const { return state_->options; }
  /// The tensors, their hash and the steps that trained them.
  [[nodiscard]] EGG_PER_TARGET const egg::optimizer& optimizer() const { return state_->search; }
  [[nodiscard]] EGG_PER_TARGET const vocabulary& vocab() const { return state_->vocab; }
  [[nodiscard]] EGG_PER_TARGET std::uint64_t parameter_count() const {
    return detail::weight_count(state_->search.parameters());
  }

  /// Cross-entropy on `text`, cut into chunks of 2,048 tokens that are each read afresh. Beyond
  /// `max_tokens`, evenly spaced chunks stand for the rest.
  [[nodiscard]] EGG_PER_TARGET evaluation evaluate(const corpus& text,
                                                   std::uint64_t max_tokens = whole_text,
                                                   const progress_callback& progress = {}) const {
    const detail::evaluation_chunks sample(text.size(), max_tokens);
    return detail::evaluation_of(state_->score(text, sample, {0, sample.count()}, progress), text,
                                 sample);
  }

  /// For each token of a document, a logit for each class, given the tokens before it. They are in
  /// sixteenths of a bit.
  [[nodiscard]] EGG_PER_TARGET std::vector<std::int16_t> logits(
      std::span<const std::uint32_t> document) const {
    const std::size_t classes = state_->vocab.size();
    detail::require(std::ranges::all_of(document, [&](std::uint32_t id) { return id < classes; }),
                    "logits: a token is outside the vocabulary");
    const auto weights = state_->evaluated();
    detail::model_runner runner = state_->reader(*weights);
    std::vector<std::int16_t> result(document.size() * classes);
    for (std::size_t i = 0; i < document.size(); ++i) {
      const std::uint32_t before = i == 0 ? 0 : document[i - 1];
      runner.read_same({&before, 1});
      runner.predict({&result[i * classes], 1, classes});
    }
    return result;
  }

  /// The same for the tokens that `vocab().encode` gives.
  [[nodiscard]] EGG_PER_TARGET std::vector<std::int16_t> logits(std::string_view document) const {
    return logits(state_->vocab.encode(document));
  }

  /// Hands `take` the text of each token that follows the prompt, as soon as it is drawn. The
  /// prompt starts a document.
  EGG_PER_TARGET void sample(const sample_options& options,
                             const std::function<void(std::string_view)>& take) const {
    detail::require_valid(options);
    const std::vector<std::uint32_t> prompt = state_->vocab.encode(options.prompt);
    const auto weights = state_->evaluated();
    detail::model_runner runner = state_->reader(*weights);
    detail::sampler dice(options, state_->vocab.size());
    std::vector<std::uint32_t> unread = {0};
    unread.insert(unread.end(), prompt.begin(), prompt.end());
    for (const std::uint32_t token : prompt) dice.see(token);
    std::vector<std::int16_t> next(state_->vocab.size());
    for (std::size_t position = 0; position < options.length; ++position) {
      runner.read_same(unread);
      runner.predict({next.data(), 1, next.size()});
      unread = {dice.draw(next, position)};
      dice.see(unread.front());
      take(state_->vocab.text(unread.front()));
    }
  }

  /// All of that text at once.
  [[nodiscard]] EGG_PER_TARGET std::string sample(const sample_options& options = {}) const {
    std::string text;
    sample(options, [&](std::string_view piece) { text += piece; });
    return text;
  }

  /// What each layer computes over the first 256 tokens of `text`.
  [[nodiscard]] EGG_PER_TARGET std::vector<experimental::activity> activities(
      const corpus& text) const {
    state_->require_own_vocabulary(text);
    const auto weights = state_->evaluated();
    detail::model_runner runner = state_->reader(*weights);
    return detail::measure_activity(runner, text);
  }

  EGG_MOVABLE(language_model);

 private:
  std::unique_ptr<detail::model_state> state_;
};

}  // namespace egg
