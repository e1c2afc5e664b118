// The step with the best held-out score, for a run that later gets worse.
#pragma once

#include <fmt/format.h>

#include <bit>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "cli/checkpoint_output.hpp"
#include "cli/output_files.hpp"
#include "cli/progress.hpp"
#include "cli/texts.hpp"
#include "egg/distributed/team.hpp"
#include "egg/distributed/team_trainer.hpp"
#include "egg/io/atomic_file.hpp"
#include "egg/io/output_lock.hpp"
#include "egg/train/checkpoint.hpp"
#include "egg/train/options_json.hpp"

namespace egg::cli {

/// Each new best is written to a temporary file, which is neither synced nor named, and so costs
/// little more than a copy in memory. It gets a name once a check is clearly worse, and from then
/// on that file is kept up to date. A step between checks can be set aside in the same way, and is
/// scored only if the run goes wrong. Every rank has one, and makes the same calls.
class best_checkpoint {
 public:
  struct scored_step {
    std::uint64_t step = 0;
    double bits = 0;
  };

  /// `rescore` gives a checkpoint's score as a check would.
  best_checkpoint(team ranks, checkpoint_output& out, const texts& inputs,
                  const progress_display& display, std::function<double(const fs::path&)> rescore)
      : ranks_(std::move(ranks)),
        out_(&out),
        inputs_(&inputs),
        display_(&display),
        rescore_(std::move(rescore)) {}

  [[nodiscard]] bool has_candidate() const { return best_.has_value(); }
  [[nodiscard]] bool is_clearly_worse(double bits) const {
    return best_ && bits > best_->bits * tolerated_ratio;
  }
  /// What `path()` holds, once this rank has had reason to keep it.
  [[nodiscard]] const std::optional<scored_step>& kept() const { return kept_; }
  [[nodiscard]] const fs::path& path() const { return path_; }

  /// Keeps the present step without scoring it, in the place of any earlier such step but step 0.
  void set_aside(team_trainer& run) {
    if (!unscored_.empty() && unscored_.back().step > 0) unscored_.pop_back();
    unscored_.push_back({run.steps(), nullptr});
    run.with_checkpoint([&](const detail::checkpoint_writer& write) {
      // Whatever fails here fails for the next check too, which says so.
      failure_of([&] { unscored_.back().file = write_temporary(run, write); });
    });
  }

  [[nodiscard]] bool has_unscored() const { return !unscored_.empty(); }
  void drop_unscored() { unscored_.clear(); }

  /// Lets the steps that were set aside compete with the checks.
  void score_unscored(const team_trainer& run) {
    for (unscored_step& each : std::exchange(unscored_, {})) {
      const std::string score = detail::team_access::of(ranks_).from_leader([&] {
        std::string found;
        if (!each.file) return found;
        failure_of([&] {
          found =
              std::to_string(std::bit_cast<std::uint64_t>(rescore_(each.file->temporary_path())));
        });
        return found;
      });
      if (score.empty()) continue;
      const auto bits = std::bit_cast<double>(std::stoull(score));
      if (best_ && bits >= best_->bits) continue;
      best_ = {each.step, bits};
      staged_ = std::move(each.file);
      if (staged_) path_ = staged_->target();
      if (kept_) attempt([&] { publish(run); });
    }
  }

  /// Takes the score of a check. After the last one, no temporary file is left.
  void note(team_trainer& run, double bits, bool is_last) {
    if (!best_ || bits < best_->bits) {
      best_ = {run.steps(), bits};
      run.with_checkpoint([&](const detail::checkpoint_writer& write) {
        staged_.reset();
        if (is_last && !kept_) return;
        attempt([&] {
          staged_ = write_temporary(run, write);
          if (kept_) publish(run);
        });
      });
    } else if (staged_ && is_clearly_worse(bits)) {
      attempt([&] { publish(run); });
      if (kept_) {
        display_->warn(
            fmt::format("the held-out score has risen from {:.4f} to {:.4f}: step {} is kept as {}",
                        kept_->bits, bits, kept_->step, path_.native()));
      }
    }
    if (is_last) staged_.reset();
  }

 private:
  struct unscored_step {
    std::uint64_t step = 0;
    std::unique_ptr<detail::atomic_file> file;  // on the rank that led
  };

  /// A healthy run's checks wobble by less.
  static constexpr double tolerated_ratio = 1.02;

  /// The run itself matters more, so a failure here only warns, and only once.
  void attempt(const std::function<void()>& work) {
    const std::optional<std::string> failure = failure_of(work);
    if (!failure) return;
    staged_.reset();
    path_.clear();
    kept_.reset();
    if (!std::exchange(has_failed_, true)) display_->warn("the best step is not kept: " + *failure);
  }

  /// The step of the checkpoint at `path`, if it is one of this run.
  [[nodiscard]] std::optional<std::uint64_t> own_step(const fs::path& path,
                                                      const team_trainer& run) const {
    try {
      const detail::checkpoint file(path);
      if (detail::options_to_json(file.options()) ==
              detail::options_to_json(run.model().options()) &&
          file.corpus_fingerprint() == inputs_->training.fingerprint() &&
          file.origin() == out_->origin()) {
        return file.steps();
      }
      return std::nullopt;
    } catch (const error&) {
      return std::nullopt;
    }
  }

  /// A name that is free, or that an earlier part of this run has used.
  [[nodiscard]] fs::path choose_path(const team_trainer& run) const {
    fs::path name = with_tag(out_->path(), best_tag);
    std::error_code ignored;
    for (int copy = 2; fs::exists(name, ignored) && !own_step(name, run); ++copy) {
      name = with_tag(out_->path(), fmt::format("{}-{}", best_tag, copy));
    }
    return name;
  }

  std::unique_ptr<detail::atomic_file> write_temporary(const team_trainer& run,
                                                       const detail::checkpoint_writer& write) {
    if (path_.empty()) path_ = choose_path(run);
    auto file = std::make_unique<detail::atomic_file>(path_, out_->access());
    // It must not take the room of the next save.
    file->require_room(out_->bytes(), 2);
    write(*file);
    return file;
  }

  void publish(const team_trainer& run) {
    if (!staged_ || !best_) return;
    detail::output_lock lock(path_, out_->run_id());
    lock.claim();
    if (std::error_code ignored; !kept_ && fs::exists(path_, ignored)) {
      const std::optional<std::uint64_t> step = own_step(path_, run);
      if (!step) detail::throw_file_error(path_, "another file has taken this name");
      kept_ = {*step, rescore_(path_)};
    }
    if (!kept_ || best_->bits < kept_->bits) {
      out_->commit(*staged_);
      kept_ = best_;
    }
    staged_.reset();
  }

  team ranks_;
  checkpoint_output* out_;
  const texts* inputs_;
  const progress_display* display_;
  std::function<double(const fs::path&)> rescore_;
  std::optional<scored_step> best_;  // of this process's checks; the same on every rank
  std::unique_ptr<detail::atomic_file> staged_;
  std::vector<unscored_step> unscored_;
  fs::path path_;
  std::optional<scored_step> kept_;
  bool has_failed_ = false;
};

}  // namespace egg::cli
