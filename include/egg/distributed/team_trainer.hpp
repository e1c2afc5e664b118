#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "egg/distributed/driver.hpp"
#include "egg/train/trainer.hpp"

namespace egg {
namespace experimental {

/// A rank's part in the last step.
struct rank_part {
  std::size_t members = 0;
  std::uint64_t bytes_sent = 0;  ///< for fitness and gradients
  exchange_kind exchange = exchange_kind::fitness;
};

}  // namespace experimental

/// A `trainer` whose population is shared among a team, with the same results. Every rank makes the
/// same calls, and gets the same answers.
class team_trainer {
 public:
  template <class Arch = arch::preferred>
  EGG_PER_TARGET team_trainer(const train_options& options, const corpus& text, team ranks,
                              const backend& where = preferred_backend<Arch>(),
                              const team_driver_options& sharing = {})
      : team_trainer(std::move(ranks), options, text, where) {
    start(sharing, zero_states());
  }

  /// As `trainer::start_from`. Every rank reads the file.
  template <class Arch = arch::preferred>
  EGG_PER_TARGET static team_trainer start_from(const std::filesystem::path& path,
                                                const train_options& options, const corpus& text,
                                                team ranks,
                                                const backend& where = preferred_backend<Arch>(),
                                                const team_driver_options& sharing = {}) {
    const detail::checkpoint file(path);
    team_trainer started(std::move(ranks), detail::options_to_start_from(file, options), text,
                         where);
    started.run_->start_from(file, path);
    started.start(sharing, started.zero_states(), file.checksum());
    return started;
  }

  /// Every rank reads the file, which any number of ranks may have written.
  template <class Arch = arch::preferred>
  EGG_PER_TARGET static team_trainer load(const std::filesystem::path& path, const corpus& text,
                                          team ranks,
                                          const backend& where = preferred_backend<Arch>(),
                                          const team_driver_options& sharing = {}) {
    const auto file = std::make_shared<const detail::checkpoint>(path);
    team_trainer resumed(std::move(ranks), file->options(), text, where);
    resumed.run_->restore_weights(*file, path);
    resumed.start(
        sharing,
        [file, size = resumed.state_size()](detail::member_range members) {
          return file->states_of(members, size);
        },
        file->checksum());
    if (!resumed.driver_) resumed.run_->restore_states(*file);
    return resumed;
  }

  EGG_PER_TARGET step_statistics step() { return run_steps(1).front(); }

  /// As `trainer::run_steps`. Several ranks wait for each other in every step.
  EGG_PER_TARGET std::vector<step_statistics> run_steps(std::size_t count) {
    if (!driver_) return run_->run_steps(count);
    std::vector<step_statistics> all(count);
    for (step_statistics& each : all) {
      driver_->step(work());
      each = last_step_;
    }
    return all;
  }

  /// Each rank scores a part of the text, which must be the same on all. `progress` hears of this
  /// rank's part.
  [[nodiscard]] EGG_PER_TARGET evaluation evaluate(const corpus& text,
                                                   std::uint64_t max_tokens = whole_text,
                                                   const progress_callback& progress = {}) {
    if (!driver_) return model().evaluate(text, max_tokens, progress);
    const detail::evaluation_chunks sample(text.size(), max_tokens);
    detail::session& session = detail::team_access::of(ranks_);
    detail::reading_totals all;
    session.reliably([&] {
      detail::compare(session.ranks,
                      {{"a text of length", std::to_string(text.size())},
                       {"a token limit of", std::to_string(max_tokens)}},
                      "evaluate the same on every rank");
      const detail::reading_totals own =
          run_->state().score(text, sample, driver_->part_of(sample.count()), progress);
      all = {};
      for (const detail::reading_totals& each : detail::gather_values(session.ranks, own))
        all += each;
    });
    return detail::evaluation_of(all, text, sample);
  }

  /// The rank that leads writes it, and needs the memory for all members' states to do so.
  EGG_PER_TARGET void save(const std::filesystem::path& path) {
    with_checkpoint([&](const detail::checkpoint_writer& write) {
      detail::atomic_file file(path, run_->source_access());
      write(file);
      file.commit([&] { detail::team_access::of(ranks_).ranks.require_present(); });
    });
  }

  /// Calls `use` on the rank that leads, which may write the run's state to any number of files.
  /// Whatever `use` throws ends the team.
  EGG_PER_TARGET void with_checkpoint(
      const std::function<void(const detail::checkpoint_writer&)>& use) {
    if (!driver_) {
      use([&](detail::atomic_file& file) { run_->write_to(file, run_->states()); });
      return;
    }
    driver_->with_all_states(work(), [&](std::span<const std::int8_t> states) {
      use([&](detail::atomic_file& file) { run_->write_to(file, states); });
    });
  }

  [[nodiscard]] EGG_PER_TARGET const language_model& model() const { return run_->model(); }
  [[nodiscard]] EGG_PER_TARGET std::uint64_t steps() const { return model().optimizer().steps(); }
  [[nodiscard]] EGG_PER_TARGET std::string weights_hash() const {
    return model().optimizer().weights_hash();
  }

  [[nodiscard]] EGG_PER_TARGET experimental::rank_part own_part() const {
    if (!driver_) return {model().options().optimizer.population};
    return {driver_->shard().count, driver_->step_bytes(), driver_->exchange()};
  }

  EGG_MOVABLE(team_trainer);

 private:
  EGG_PER_TARGET team_trainer(team ranks, const train_options& options, const corpus& text,
                              const backend& where)
      : ranks_(std::move(ranks)),
        run_(std::make_unique<detail::training_run>(
            options, text, where,
            detail::round_up(options.optimizer.population / ranks_.size(), 2))) {}

  /// A rank that started alone just trains.
  EGG_PER_TARGET void start(const team_driver_options& sharing, detail::first_states origin,
                            const std::string& checkpoint = "none") {
    detail::session& session = detail::team_access::of(ranks_);
    if (session.ranks.first_size() == 1) return;
    detail::fingerprint_fields own = {
        {"numerics version", std::to_string(detail::numerics_version)}};
    detail::for_each_option(detail::listing_in(own), model().options());
    own.emplace_back("corpus fingerprint", run_->fingerprint());
    own.emplace_back("checkpoint", checkpoint);
    session.require_same(own, "give every rank the same options and files");
    driver_ = std::make_unique<detail::driver>(run_->state().search, ranks_, sharing, state_size(),
                                               std::move(origin));
  }

  [[nodiscard]] EGG_PER_TARGET detail::first_states zero_states() const {
    return [size = state_size()](detail::member_range members) {
      return detail::state_buffer(members.count * size);
    };
  }

  [[nodiscard]] EGG_PER_TARGET std::size_t state_size() const {
    return run_->state().model.state_size();
  }

  [[nodiscard]] EGG_PER_TARGET detail::workload work() {
    return {[this](detail::reducer& ranks) { last_step_ = run_->step(ranks); },
            [this]() -> auto& { return run_->states(); },
            [this](detail::member_range shard) { run_->set_shard(shard); }};
  }

  team ranks_;
  std::unique_ptr<detail::training_run> run_;
  step_statistics last_step_;
  std::unique_ptr<detail::driver> driver_;
};

}  // namespace egg
