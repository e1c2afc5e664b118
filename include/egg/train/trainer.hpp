#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "egg/backend/native.hpp"
#include "egg/core/aligned_buffer.hpp"
#include "egg/core/data_order.hpp"
#include "egg/io/corpus.hpp"
#include "egg/train/baselines.hpp"
#include "egg/train/checkpoint.hpp"
#include "egg/train/language_model.hpp"
#include "egg/train/memory.hpp"
#include "egg/train/model_runner.hpp"
#include "egg/train/options.hpp"

namespace egg {

struct step_statistics {
  double bits_per_byte = 0;  ///< the mean over the perturbed members, on the text that they read
  double bits_per_token = 0;
};

/// Trains a language model. The options and the text alone decide the weights after any step.
class trainer {
 public:
  trainer(const train_options& options, corpus text, const backend& where = native_backend())
      : text_(std::move(text)),
        model_(new_model(options, text_, where)),
        fingerprint_(text_.fingerprint()),
        residence_(move_in(*model_.optimizer_, options, text_)),
        states_(residence_ ? 0 : detail::state_bytes(options)),
        runners_(*model_.network_, *model_.optimizer_, options.optimizer.population,
                 options.tokens) {}

  /// Resumes a run exactly. `text` must be the text that it was trained on.
  static trainer load(const std::filesystem::path& path, corpus text,
                      const backend& where = native_backend()) {
    const detail::checkpoint file(path);
    trainer resumed(file.options(), std::move(text), where);
    if (resumed.fingerprint_ != file.corpus_fingerprint()) {
      detail::throw_file_error(path,
                               "it was trained on another corpus: give the same training text and "
                               "vocabulary, and hold out the same part");
    }
    file.restore(*resumed.model_.optimizer_);
    resumed.states_.resize(detail::state_bytes(file.options()));
    if (!resumed.states_.empty()) file.restore_states(resumed.states_.data());
    if (resumed.residence_) resumed.residence_->write_states(std::exchange(resumed.states_, {}));
    return resumed;
  }

  /// Every member reads its tokens; its fitness is minus its loss; the optimiser does the rest.
  step_statistics step() {
    const train_options& options = model_.options();
    const optimizer& search = *model_.optimizer_;
    const population members = search.ask();
    const detail::data_order order(options.optimizer.seed, options.tokens, steps(), text_.size());
    if (residence_) residence_->start_step(order, search.scale_);

    runners_.cover([&](detail::model_runner& runner, std::size_t first, std::size_t count) {
      members.load(runner.members(), first);
      deal(runner, order, first, count);
      runner.score_tokens(0, options.tokens);
      collect(runner, first, count);
    });

    const detail::reading_totals totals = finish_step();
    return {totals.bits_per(std::max<std::uint64_t>(totals.bytes, 1)),
            totals.bits_per(members.size() * options.tokens)};
  }

  [[nodiscard]] evaluation evaluate(const corpus& text,
                                    std::uint64_t max_tokens = whole_text) const {
    return model_.evaluate(text, max_tokens);
  }

  /// Replaces `path` in one step, so that a crash or a full disk leaves the old file whole.
  void save(const std::filesystem::path& path) const {
    detail::aligned_buffer<std::int8_t> fetched(residence_ ? detail::state_bytes(model_.options())
                                                           : 0);
    if (residence_) residence_->read_states(fetched);
    detail::save_checkpoint(path, model_.options(), model_.optimizer(),
                            residence_ ? fetched : states_, fingerprint_, text_.vocab());
  }

  [[nodiscard]] const language_model& model() const { return model_; }
  [[nodiscard]] std::uint64_t steps() const { return model_.optimizer().steps(); }
  [[nodiscard]] std::string weights_hash() const { return model_.optimizer().weights_hash(); }

 private:
  static language_model new_model(const train_options& options, const corpus& text,
                                  const backend& where) {
    detail::require_valid(options);
    detail::require(text.size() > 0, "trainer: the corpus is empty");
    detail::require_memory(detail::training_bytes(options, text.vocab(), where.threads()));
    return {options, text.vocab(), where,
            options.model.head_bias ? detail::frequency_bias(text) : std::vector<std::int8_t>{}};
  }

  static std::shared_ptr<detail::residence> move_in(const optimizer& search,
                                                    const train_options& options,
                                                    const corpus& text) {
    std::vector<std::uint32_t> lengths(text.vocab().is_bytes() ? 0 : text.vocab().size());
    for (std::uint32_t id = 0; id < lengths.size(); ++id) {
      lengths[id] = static_cast<std::uint32_t>(text.vocab().text(id).size());
    }
    return search.device_->make_residence(
        {.population = options.optimizer.population,
         .group = options.group,
         .state_size = detail::state_layers(options) * options.model.width,
         .shares_states = options.shared_state,
         .shaping = detail::shaping_of(options.optimizer),
         .ranks = options.optimizer.fitness == fitness_shaping::rank,
         .votes_by_block = options.optimizer.estimator != estimator_kind::plain},
        {text.size(), lengths, std::bind_front(&corpus::read, &text)});
  }

  matrix_view<std::int8_t> states_of(std::size_t first, std::size_t count) {
    const std::size_t size = detail::state_layers(model_.options()) * model_.options().model.width;
    return {states_.data() + first * size, count, size};
  }

  /// Gives some members their text and their states. A model that has no states starts afresh.
  void deal(detail::model_runner& runner, const detail::data_order& order, std::size_t first,
            std::size_t count) {
    const train_options& options = model_.options();
    if (detail::state_layers(options) == 0) runner.forget();
    if (residence_) {
      residence_->deal(runner.seated(first, count));
      return;
    }
    for (std::size_t m = 0; m < count; m += 2) {
      runner.assign_text(m, 2, text_, order.position((first + m) / options.group), options.tokens);
    }
    runner.send_text();
    runner.load_states(states_of(first, count));
  }

  /// Takes their states back, and tells the optimiser their fitness.
  void collect(detail::model_runner& runner, std::size_t first, std::size_t count) {
    if (residence_) {
      residence_->collect(runner.seated(first, count));
      return;
    }
    runner.store_states(states_of(first, count));
    if (model_.options().shared_state) detail::share_within_pairs(states_of(first, count));
    model_.optimizer_->tell_slice(runner.members(), runner.fitness(count));
  }

  detail::reading_totals finish_step() {
    if (!residence_) {
      model_.optimizer_->finish_step();
      return runners_.take_totals();
    }
    const train_options& options = model_.options();
    const detail::step_totals totals = model_.optimizer_->finish_step_in(*residence_);
    return {totals.loss, text_.vocab().is_bytes() ? options.optimizer.population * options.tokens
                                                  : totals.bytes};
  }

  corpus text_;
  language_model model_;
  std::string fingerprint_;
  std::shared_ptr<detail::residence> residence_;  // if there is one, it holds the states
  detail::aligned_buffer<std::int8_t> states_;    // members × layers × width
  detail::runner_pool runners_;
};

}  // namespace egg
