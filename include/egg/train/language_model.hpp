#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "egg/backend/native.hpp"
#include "egg/es/optimizer.hpp"
#include "egg/io/corpus.hpp"
#include "egg/models/gru.hpp"
#include "egg/train/activity.hpp"
#include "egg/train/checkpoint.hpp"
#include "egg/train/evaluation.hpp"
#include "egg/train/memory.hpp"
#include "egg/train/model_runner.hpp"
#include "egg/train/options.hpp"
#include "egg/train/sampling.hpp"

namespace egg {

class trainer;

/// A model's unperturbed weights, from a checkpoint or inside a trainer. Where the run keeps
/// averaged weights, those are the ones that read text here.
class language_model {
 public:
  static language_model load(const std::filesystem::path& path,
                             const backend& where = native_backend()) {
    const detail::checkpoint file(path);
    detail::require_memory(detail::parameter_bytes(file.options()));
    language_model model(file.options(), where, {});
    file.restore(*model.optimizer_);
    return model;
  }

  [[nodiscard]] const train_options& options() const { return options_; }
  /// The tensors, their hash and the steps that trained them.
  [[nodiscard]] const egg::optimizer& optimizer() const { return *optimizer_; }
  [[nodiscard]] std::uint64_t parameter_count() const {
    return detail::gru_model::parameter_count(options_.model);
  }

  /// Cross-entropy on `text`, cut into stretches of 2,048 bytes that each start from a zero state.
  /// Beyond `max_bytes`, evenly spaced stretches stand for the rest.
  [[nodiscard]] evaluation evaluate(const corpus& text,
                                    std::uint64_t max_bytes = whole_text) const {
    return detail::evaluate(*network_, *evaluated(), text, max_bytes);
  }

  /// 256 logits, in sixteenths of a bit, for each byte of a document, given the bytes before it.
  [[nodiscard]] std::vector<std::int16_t> logits(std::string_view document) const {
    const auto weights = evaluated();
    detail::model_runner runner = reader(*weights);
    std::vector<std::int16_t> result(document.size() * detail::byte_values);
    for (std::size_t i = 0; i < document.size(); ++i) {
      runner.predict(static_cast<std::uint8_t>(i == 0 ? '\0' : document[i - 1]),
                     std::span(result).subspan(i * detail::byte_values, detail::byte_values));
    }
    return result;
  }

  /// The bytes that follow the prompt, which starts a document.
  [[nodiscard]] std::string sample(const sample_options& options = {}) const {
    detail::require_valid(options);
    const auto weights = evaluated();
    detail::model_runner runner = reader(*weights);
    std::array<std::int16_t, detail::byte_values> next{};
    runner.predict(0, next);
    for (const char byte : options.prompt) runner.predict(static_cast<std::uint8_t>(byte), next);
    std::string text;
    while (text.size() < options.length) {
      const auto token = static_cast<std::uint8_t>(detail::draw_token(next, options, text.size()));
      text += static_cast<char>(token);
      runner.predict(token, next);
    }
    return text;
  }

  /// Each layer's state, hidden values and output, over the first 256 bytes of `text`.
  [[nodiscard]] std::vector<activity> activities(const corpus& text) const {
    const auto weights = evaluated();
    detail::model_runner runner = reader(*weights);
    return detail::measure_activity(runner, text);
  }

 private:
  friend trainer;

  language_model(const train_options& options, const backend& where,
                 std::span<const std::int8_t> head_bias)
      : options_(options),
        where_(where),
        optimizer_(std::make_unique<egg::optimizer>(options.optimizer, where)),
        network_(std::make_unique<detail::gru_model>(options.model, *optimizer_, head_bias)) {}

  /// The optimiser itself, or one that holds only a copy of its averaged weights.
  [[nodiscard]] std::shared_ptr<const egg::optimizer> evaluated() const {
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

  [[nodiscard]] detail::model_runner reader(const egg::optimizer& weights) const {
    detail::model_runner runner(*network_, weights, 1);
    runner.members().begin({}, 0);
    return runner;
  }

  train_options options_;
  backend where_;
  // Runners point to both, so they must not move.
  std::unique_ptr<egg::optimizer> optimizer_;
  std::unique_ptr<detail::gru_model> network_;
};

}  // namespace egg
