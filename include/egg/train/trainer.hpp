#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "egg/core/aligned_buffer.hpp"
#include "egg/core/data_order.hpp"
#include "egg/io/atomic_file.hpp"
#include "egg/io/corpus.hpp"
#include "egg/io/file_access.hpp"
#include "egg/runtime/native.hpp"
#include "egg/train/baselines.hpp"
#include "egg/train/checkpoint.hpp"
#include "egg/train/language_model.hpp"
#include "egg/train/memory.hpp"
#include "egg/train/model_runner.hpp"
#include "egg/train/options.hpp"
#include "egg/train/text_length.hpp"

namespace egg {

struct step_statistics {
  /// The mean over the perturbed members, on the text that they read. NaN if the training text has
  /// a token whose length is unknown.
  double bits_per_byte = 0;
  double bits_per_token = 0;
};

/// Trains a language model. The options and the text alone decide the weights after any step.
class trainer {
 public:
  EGG_PER_TARGET trainer(const train_options& options, corpus text,
                         const backend& where = native_backend())
      : trainer(options, std::move(text), where, options.optimizer.population) {}

  /// Resumes a run exactly. `text` must be the text that it was trained on.
  EGG_PER_TARGET static trainer load(const std::filesystem::path& path, corpus text,
                                     const backend& where = native_backend()) {
    const detail::checkpoint file(path);
    trainer resumed(file.options(), std::move(text), where);
    resumed.restore_weights(file, path);
    resumed.restore_states(file);
    return resumed;
  }

  /// Every member reads its tokens; its fitness is minus its loss; the optimiser does the rest.
  EGG_PER_TARGET step_statistics step() {
    read_text(share_);
    return statistics_of(finish_step());
  }

  [[nodiscard]] EGG_PER_TARGET evaluation evaluate(const corpus& text,
                                                   std::uint64_t max_tokens = whole_text,
                                                   const progress_callback& progress = {}) const {
    return model_.evaluate(text, max_tokens, progress);
  }

  /// Replaces `path` in one step, so that a crash or a full disk leaves the old file whole. A
  /// resumed run's file is as private as the one that it came from.
  EGG_PER_TARGET void save(const std::filesystem::path& path) const {
    detail::atomic_file file(path, source_access_);
    write_to(file);
    file.commit();
  }

  [[nodiscard]] EGG_PER_TARGET const language_model& model() const { return model_; }
  [[nodiscard]] EGG_PER_TARGET std::uint64_t steps() const { return model_.optimizer().steps(); }
  [[nodiscard]] EGG_PER_TARGET std::string weights_hash() const {
    return model_.optimizer().weights_hash();
  }

  EGG_MOVABLE(trainer);

 private:
  friend class team_trainer;
  using state_buffer = detail::aligned_buffer<std::int8_t>;

  /// It holds the first `members`, which in a team are not all.
  EGG_PER_TARGET trainer(const train_options& options, corpus text, const backend& where,
                         std::size_t members)
      : text_(std::move(text)),
        model_(new_model(options, text_, where)),
        fingerprint_(text_.fingerprint()),
        has_known_length_(detail::has_known_length(text_)),
        share_{0, members},
        residence_(move_in(*model_.optimizer_, options, text_, members)),
        states_(residence_ ? 0 : members * detail::state_size(options)),
        runners_(*model_.network_, *model_.optimizer_, members, options.tokens) {
    model_.optimizer_->use_integer_scores();
  }

  EGG_PER_TARGET static language_model new_model(const train_options& options, const corpus& text,
                                                 const backend& where) {
    detail::require_valid(options);
    detail::require(text.size() > 0, "trainer: the corpus is empty");
    detail::require_memory(detail::training_bytes(options, text.vocab(), where.threads()));
    return {options, text.vocab(), where,
            options.model.head_bias ? detail::frequency_bias(text) : std::vector<std::int8_t>{}};
  }

  EGG_PER_TARGET static std::shared_ptr<detail::residence> move_in(const optimizer& search,
                                                                   const train_options& options,
                                                                   const corpus& text,
                                                                   std::size_t members) {
    std::vector<std::uint32_t> lengths(text.vocab().is_bytes() ? 0 : text.vocab().size());
    for (std::uint32_t id = 0; id < lengths.size(); ++id) {
      lengths[id] = static_cast<std::uint32_t>(text.vocab().text(id).size());
    }
    return search.device_->make_residence(
        {.population = members,
         .group = options.group,
         .state_size = detail::state_size(options),
         .shares_states = options.shared_state,
         .shaping = detail::shaping_of(options.optimizer),
         .ranks = options.optimizer.fitness == fitness_shaping::rank,
         .accumulates_by_block = options.optimizer.estimator != estimator_kind::plain},
        {text.size(), lengths, std::bind_front(&corpus::read, &text)});
  }

  EGG_PER_TARGET void restore_weights(const detail::checkpoint& file,
                                      const std::filesystem::path& path) {
    if (fingerprint_ != file.corpus_fingerprint()) detail::throw_other_corpus(path);
    file.restore(*model_.optimizer_);
    source_access_ = detail::file_access::of(path);
  }

  EGG_PER_TARGET void restore_states(const detail::checkpoint& file) {
    states_ = state_buffer();  // so that the stored ones do not come on top of these
    states_ = stored_states(file, share_);
    hold(share_);
  }

  EGG_PER_TARGET static state_buffer stored_states(const detail::checkpoint& file,
                                                   detail::member_range members) {
    state_buffer states(members.count * detail::state_size(file.options()));
    if (!states.empty()) file.restore_states(states.data(), members);
    return states;
  }

  EGG_PER_TARGET void write_to(detail::atomic_file& file) const {
    if (residence_) {
      write_to(file, resident_states());
    } else {
      write_to(file, states_);
    }
  }

  EGG_PER_TARGET void write_to(detail::atomic_file& file,
                               std::span<const std::int8_t> states) const {
    detail::write_checkpoint(file, model_.options(), model_.optimizer(), states, fingerprint_,
                             text_.vocab());
  }

  /// Takes on other members, whose states are in `states_`.
  EGG_PER_TARGET void hold(detail::member_range share) {
    const detail::block_traits blocks = model_.optimizer_->device_->blocks();
    if (blocks.fits_request &&
        detail::round_up(share.count, blocks.unit) != detail::round_up(share_.count, blocks.unit)) {
      runners_ = {*model_.network_, *model_.optimizer_, share.count, model_.options().tokens};
    }
    share_ = share;
    if (!residence_) return;
    residence_->hold(share);
    residence_->write_states(std::exchange(states_, {}));
  }

  [[nodiscard]] EGG_PER_TARGET state_buffer resident_states() const {
    state_buffer fetched(share_.count * detail::state_size(model_.options()));
    residence_->read_states(fetched);
    return fetched;
  }

  EGG_PER_TARGET state_buffer& host_states() {
    if (residence_) states_ = resident_states();
    return states_;
  }

  EGG_PER_TARGET matrix_view<std::int8_t> states_of(std::size_t first, std::size_t count) {
    const std::size_t size = detail::state_size(model_.options());
    return {states_.data() + (first - share_.first) * size, count, size};
  }

  /// Those members each read this step's tokens. With a residence, they are all that are held.
  EGG_PER_TARGET void read_text(detail::member_range some) {
    const train_options& options = model_.options();
    const optimizer& search = *model_.optimizer_;
    const population members = search.ask();
    const detail::data_order order(options.optimizer.seed, options.tokens, steps(), text_.size());
    if (residence_) residence_->start_step(order, search.scale_);

    runners_.cover(some, [&](detail::model_runner& runner, std::size_t first, std::size_t count) {
      members.load(runner.members(), first);
      deal(runner, order, first, count);
      runner.score_tokens(0, options.tokens);
      collect(runner, first, count);
    });
  }

  /// Gives some members their text and their states. A model that has no states starts afresh.
  EGG_PER_TARGET void deal(detail::model_runner& runner, const detail::data_order& order,
                           std::size_t first, std::size_t count) {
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
  EGG_PER_TARGET void collect(detail::model_runner& runner, std::size_t first, std::size_t count) {
    if (residence_) {
      residence_->collect(runner.seated(first, count));
      return;
    }
    runner.store_states(states_of(first, count));
    if (model_.options().shared_state) detail::share_within_pairs(states_of(first, count));
    model_.optimizer_->tell_scores(runner.members(), runner.fitness(count));
  }

  EGG_PER_TARGET detail::reading_totals finish_step() {
    if (!residence_) {
      model_.optimizer_->finish_scored_step();
      return runners_.take_totals();
    }
    const detail::step_totals totals = model_.optimizer_->finish_step_in(*residence_);
    return resident_totals(totals.loss, totals.bytes);
  }

  /// In place of that, for a share: leaves its fitness with the optimiser.
  EGG_PER_TARGET detail::reading_totals finish_share() {
    if (!residence_) return runners_.take_totals();
    std::vector<std::int64_t> scores(share_.count);
    const std::uint64_t bytes = residence_->hand_over(scores);
    detail::int128 loss = 0;
    for (std::int64_t& score : scores) loss += std::exchange(score, -score);
    model_.optimizer_->scores_.enter(share_.first, scores);
    return resident_totals(loss, bytes);
  }

  [[nodiscard]] EGG_PER_TARGET detail::reading_totals resident_totals(detail::int128 loss,
                                                                      std::uint64_t bytes) const {
    return {loss, text_.vocab().is_bytes() ? share_.count * model_.options().tokens : bytes};
  }

  [[nodiscard]] EGG_PER_TARGET step_statistics
  statistics_of(const detail::reading_totals& totals) const {
    return {has_known_length_ ? totals.bits_per(std::max<std::uint64_t>(totals.bytes, 1))
                              : detail::unknown_score,
            totals.bits_per(model_.options().optimizer.population * model_.options().tokens)};
  }

  corpus text_;
  language_model model_;
  std::string fingerprint_;
  bool has_known_length_;
  std::optional<detail::file_access> source_access_;
  detail::member_range share_;
  std::shared_ptr<detail::residence> residence_;  // if there is one, it holds the states
  state_buffer states_;                           // members × layers × width
  detail::runner_pool runners_;
};

}  // namespace egg
