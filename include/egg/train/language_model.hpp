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

#include "egg/es/optimizer.hpp"
#include "egg/io/corpus.hpp"
#include "egg/runtime/native.hpp"
#include "egg/train/activity.hpp"
#include "egg/train/checkpoint.hpp"
#include "egg/train/evaluation.hpp"
#include "egg/train/memory.hpp"
#include "egg/train/model_runner.hpp"
#include "egg/train/networks.hpp"
#include "egg/train/options.hpp"
#include "egg/train/sampling.hpp"

namespace egg {

class team_trainer;
class trainer;

/// A model's unperturbed weights, from a checkpoint or inside a trainer. Where the run keeps
/// averaged weights, those are the ones that read text here.
class language_model {
 public:
  EGG_PER_TARGET static language_model load(const std::filesystem::path& path,
                                            const backend& where = native_backend()) {
    const detail::checkpoint file(path);
    detail::require_memory(detail::loaded_bytes(file.options(), file.vocab()));
    language_model model(file.options(), file.vocab(), where, {});
    file.restore(*model.optimizer_);
    return model;
  }

  [[nodiscard]] EGG_PER_TARGET const train_options& options() const { return options_; }
  /// The tensors, their hash and the steps that trained them.
  [[nodiscard]] EGG_PER_TARGET const egg::optimizer& optimizer() const { return *optimizer_; }
  [[nodiscard]] EGG_PER_TARGET const vocabulary& vocab() const { return vocab_; }
  [[nodiscard]] EGG_PER_TARGET std::uint64_t parameter_count() const {
    return detail::weight_count(optimizer_->parameters());
  }

  /// Cross-entropy on `text`, cut into stretches of 2,048 tokens that are each read afresh. Beyond
  /// `max_tokens`, evenly spaced stretches stand for the rest.
  [[nodiscard]] EGG_PER_TARGET evaluation evaluate(const corpus& text,
                                                   std::uint64_t max_tokens = whole_text,
                                                   const progress_callback& progress = {}) const {
    const detail::evaluation_chunks sample(text.size(), max_tokens);
    return detail::evaluation_of(score(text, sample, {0, sample.count()}, progress), text, sample);
  }

  /// For each token of a document, a logit for each class, given the tokens before it. They are in
  /// sixteenths of a bit.
  [[nodiscard]] EGG_PER_TARGET std::vector<std::int16_t> logits(
      std::span<const std::uint32_t> document) const {
    const std::size_t classes = vocab_.size();
    detail::require(std::ranges::all_of(document, [&](std::uint32_t id) { return id < classes; }),
                    "logits: a token is outside the vocabulary");
    const auto weights = evaluated();
    detail::model_runner runner = reader(*weights);
    std::vector<std::int16_t> result(document.size() * classes);
    for (std::size_t i = 0; i < document.size(); ++i) {
      runner.read_token(i == 0 ? 0 : document[i - 1]);
      runner.predict(std::span(result).subspan(i * classes, classes));
    }
    return result;
  }

  /// The same for the tokens that `vocab().encode` gives.
  [[nodiscard]] EGG_PER_TARGET std::vector<std::int16_t> logits(std::string_view document) const {
    return logits(vocab_.encode(document));
  }

  /// Hands `take` the text of each token that follows the prompt, as soon as it is drawn. The
  /// prompt starts a document.
  EGG_PER_TARGET void sample(const sample_options& options,
                             const std::function<void(std::string_view)>& take) const {
    detail::require_valid(options);
    const std::vector<std::uint32_t> prompt = vocab_.encode(options.prompt);
    const auto weights = evaluated();
    detail::model_runner runner = reader(*weights);
    detail::sampler dice(options, vocab_.size());
    std::uint32_t last = 0;
    for (const std::uint32_t token : prompt) {
      runner.read_token(std::exchange(last, token));
      dice.see(token);
    }
    std::vector<std::int16_t> next(vocab_.size());
    for (std::size_t position = 0; position < options.length; ++position) {
      runner.read_token(last);
      runner.predict(next);
      last = dice.draw(next, position);
      dice.see(last);
      take(vocab_.text(last));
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
    require_own_vocabulary(text);
    const auto weights = evaluated();
    detail::model_runner runner = reader(*weights);
    return detail::measure_activity(runner, text);
  }

  EGG_MOVABLE(language_model);

 private:
  friend team_trainer;
  friend trainer;

  EGG_PER_TARGET language_model(const train_options& options, vocabulary vocab,
                                const backend& where, std::span<const std::int8_t> head_bias)
      : options_(options),
        vocab_(std::move(vocab)),
        where_(where),
        optimizer_(std::make_unique<egg::optimizer>(options.optimizer, where)),
        network_(detail::make_network(options, vocab_, detail::adding_to(*optimizer_), head_bias)) {
  }

  EGG_PER_TARGET void require_own_vocabulary(const corpus& text) const {
    detail::require(text.size() == 0 || text.vocab() == vocab_,
                    "the text does not have the model's vocabulary: load it with `vocab()`");
  }

  [[nodiscard]] EGG_PER_TARGET detail::reading_totals score(
      const corpus& text, const detail::evaluation_chunks& sample, detail::member_range some,
      const progress_callback& progress) const {
    require_own_vocabulary(text);
    return detail::score_chunks(*network_, *evaluated(), text, sample, some, progress);
  }

  /// The optimiser itself, or one that holds only a copy of its averaged weights.
  [[nodiscard]] EGG_PER_TARGET std::shared_ptr<const egg::optimizer> evaluated() const {
    if (options_.optimizer.average == 0) return {std::shared_ptr<void>(), optimizer_.get()};
    auto copy = std::make_shared<egg::optimizer>(
        optimizer_options{.population = 2, .rule = update_rule::threshold}, where_);
    for (std::size_t i = 0; i < optimizer_->parameters().size(); ++i) {
      const parameter& spec = optimizer_->parameters()[i];
      const std::vector<std::int8_t> values = optimizer_->averaged_weights({i});
      copy->add({spec.name, spec.kind, spec.rows, spec.cols, values});
    }
    return copy;
  }

  [[nodiscard]] EGG_PER_TARGET detail::model_runner reader(const egg::optimizer& weights) const {
    detail::model_runner runner(*network_, weights, 1, 1);
    runner.members().begin({}, 0);
    return runner;
  }

  train_options options_;
  vocabulary vocab_;
  backend where_;
  // Runners point to both, so they must not move.
  std::unique_ptr<egg::optimizer> optimizer_;
  std::unique_ptr<detail::network> network_;
};

}  // namespace egg
