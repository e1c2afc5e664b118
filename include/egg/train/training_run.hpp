#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "egg/io/atomic_file.hpp"
#include "egg/io/file_access.hpp"
#include "egg/train/baselines.hpp"
#include "egg/train/host_batch_store.hpp"
#include "egg/train/initial_weights.hpp"
#include "egg/train/language_model.hpp"
#include "egg/train/node_runner.hpp"
#include "egg/train/text_length.hpp"

namespace egg {

struct step_statistics {
  /// The mean over the perturbed members, on the text that they read. NaN if the training text has
  /// a token whose length is unknown.
  double bits_per_byte = 0;
  double bits_per_token = 0;
};

namespace detail::inline EGG_TARGET {

/// One process's part of a training run, which `trainer` and `team_trainer` both drive.
class training_run {
 public:
  /// Its shard is at first that many members from member 0.
  training_run(const train_options& options, const corpus& text, const backend& where,
               std::size_t members)
      : training_run(new_model(options, text, where), text, members) {}

  step_statistics step(reducer& ranks) {
    queue_step(ranks, 0);
    std::vector<step_statistics> one;
    await_steps(one);
    return one.back();
  }

  /// For a process that has all members. A GPU takes several steps before the host waits for it.
  std::vector<step_statistics> run_steps(std::size_t count) {
    reducer alone(state_->options.optimizer.population);
    std::vector<step_statistics> all;
    while (all.size() < count) {
      const std::size_t together = min(count - all.size(), store_->most_queued());
      for (std::size_t i = 0; i < together; ++i) queue_step(alone, i);
      await_steps(all);
    }
    return all;
  }

  [[nodiscard]] const language_model& model() const { return model_; }
  [[nodiscard]] model_state& state() const { return *state_; }
  [[nodiscard]] const std::string& fingerprint() const { return fingerprint_; }

  /// As in `batch_store`.
  state_buffer& states() { return store_->states(); }
  void set_shard(member_range shard) {
    runners_.resize(shard.count);
    if (nodes_) nodes_->runners.resize(shard.count);
    store_->set_shard(shard);
  }

  void restore_weights(const checkpoint& file, const std::filesystem::path& path) {
    if (fingerprint_ != file.corpus_fingerprint()) throw_other_corpus(path);
    file.restore(state_->search);
    origin_ = file.origin();
    source_access_ = file_access::of(path);
  }

  /// Before the first step, with options from `options_to_start_from`.
  void start_from(const checkpoint& file, const std::filesystem::path& path) {
    take_weights(*state_, file);
    origin_ = file.checksum();
    source_access_ = file_access::of(path);
  }

  /// For a process that has all members.
  void restore_states(const checkpoint& file) {
    const member_range all{0, state_->options.optimizer.population};
    state_buffer& kept = states();
    kept = state_buffer();  // so that the stored ones do not come on top of these
    kept = file.states_of(all, state_->model.state_size());
    set_shard(all);
  }

  /// A resumed run's file is as private as the one that it came from.
  [[nodiscard]] const std::optional<file_access>& source_access() const { return source_access_; }

  void write_to(atomic_file& file, std::span<const std::int8_t> all_states) const {
    write_checkpoint(file, state_->options, state_->search, all_states, fingerprint_, text_.vocab(),
                     origin_);
  }

 private:
  struct node_passes {
    node_passes(const model_state& state, const parameter_store& store, std::size_t members)
        : passes(state.model.flow, state.options.tokens, state.options.draws,
                 store.blocks().fits_request),
          // Gains and credits take up to as much again as the passes.
          runners(passes, store,
                  {.members = members,
                   .positions = state.options.tokens,
                   .member_bytes = 2 * passes.bytes()}) {}

    node_plan passes;
    runner_pool<node_runner, node_plan> runners;
  };

  training_run(std::unique_ptr<model_state> made, const corpus& text, std::size_t members)
      : text_(text),
        state_(made.get()),
        model_(std::move(made)),
        search_(&optimizer_access::of(state_->search)),
        fingerprint_(text.fingerprint()),
        has_known_length_(has_known_length(text)),
        store_(new_store(members)),
        runners_(
            state_->model, *search_->store,
            request_for(state_->model, {members, state_->options.tokens}, search_->options.rank)) {
    if (!search_->has_pairs())
      nodes_ = std::make_unique<node_passes>(*state_, *search_->store, members);
  }

  /// The step of a CPU, of a GPU and of a team of ranks. A member's fitness is minus its loss.
  void queue_step(reducer& ranks, std::size_t queued) {
    const train_options& options = state_->options;
    // A checkpoint could hold any number as the scale.
    store_->begin_step({options.optimizer.seed, options.tokens, search_->steps, text_.size()},
                       std::clamp<int128>(search_->scale, 0, int128{1} << 96), queued);
    const auto score_all = [&](auto& runners, std::span<const noise_spec> noise,
                               const auto& score) {
      ranks.for_each_part([&](member_range part) {
        runners.cover(part, [&](auto& runner, member_range some) {
          const batch members = runner.batch_of(some);
          runner.members().begin(noise, some.first / 2);
          store_->load(members);
          score(runner, some);
          store_->save(members);
          store_->accumulate(members);
        });
      });
    };
    if (nodes_) {
      const draw_options draws{options.optimizer.seed, search_->steps,
                               whole_sigma(options.optimizer.sigma),
                               static_cast<std::int32_t>(to_q16(options.discount))};
      score_all(nodes_->runners, {},
                [&](node_runner& runner, member_range some) { runner.score(some, draws); });
    } else {
      score_all(runners_, search_->noise(), [&](model_runner& runner, member_range /*some*/) {
        runner.forward().score({0, options.tokens});
      });
    }
    search_->apply(store_->shape(ranks), ranks);
  }

  /// Appends the statistics of the steps that are queued.
  void await_steps(std::vector<step_statistics>& all) {
    const std::size_t population = state_->options.optimizer.population;
    for (const step_totals& totals : store_->totals()) {
      search_->keep_scale(mean_in_q32(totals.differences, population / 2));
      const reading_totals read{totals.loss, totals.bytes};
      all.push_back(
          {has_known_length_ ? read.bits_per(max<std::uint64_t>(read.bytes, 1)) : unknown_score,
           read.bits_per(population * state_->options.tokens)});
    }
  }

  static std::unique_ptr<model_state> new_model(const train_options& given, const corpus& text,
                                                const backend& where) {
    require_valid(given);
    const train_options options = sized_for(given, text.size());
    require(text.size() > 0, "trainer: the corpus is empty");
    require_memory(training_bytes(options, model_for(options, text.vocab()), where.threads()));
    const auto bias = options.model.head_bias ? frequency_bias(text) : std::vector<std::int8_t>{};
    return std::make_unique<model_state>(
        options, text.vocab(), model_for(options, text.vocab(), bias, text.size()), where);
  }

  [[nodiscard]] std::unique_ptr<batch_store> new_store(std::size_t members) const {
    const train_options& options = state_->options;
    const vocabulary& vocab = text_.vocab();
    batch_plan wanted{
        .population = options.optimizer.population,
        .members = members,
        .group = search_->has_pairs() ? options.group : 1,
        .state_size = state_->model.state_size(),
        .shares_states = options.shared_state && search_->has_pairs(),
        .shaping = loss_shaping_of(options.optimizer),
        .text_size = text_.size(),
        .token_lengths = std::vector<std::uint32_t>(vocab.is_bytes() ? 0 : vocab.size()),
        .read = std::bind_front(&corpus::read, text_),
        .ngrams = state_->model.ngrams};
    for (std::uint32_t id = 0; id < wanted.token_lengths.size(); ++id) {
      wanted.token_lengths[id] = static_cast<std::uint32_t>(vocab.text(id).size());
    }
    if (auto on_device = search_->store->make_batch_store(wanted)) return on_device;
    return std::make_unique<host_batch_store>(std::move(wanted));
  }

  corpus text_;
  model_state* state_;  // which `model_` owns
  language_model model_;
  optimizer_state* search_;
  std::string fingerprint_;
  std::string origin_;  // as `checkpoint::origin`
  bool has_known_length_;
  std::optional<file_access> source_access_;
  std::unique_ptr<batch_store> store_;
  runner_pool<> runners_;
  std::unique_ptr<node_passes> nodes_;  // in their place, under `nodes`
};

}  // namespace detail::inline EGG_TARGET
}  // namespace egg
