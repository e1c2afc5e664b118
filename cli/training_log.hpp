// `--log`: which file a run may write its rows to, and which rank writes them.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "bench/report/log_format.hpp"
#include "cli/log_contents.hpp"
#include "cli/log_writer.hpp"
#include "cli/output_files.hpp"
#include "cli/requests.hpp"
#include "cli/texts.hpp"
#include "cli/train_setup.hpp"
#include "egg/io/atomic_file.hpp"
#include "egg/io/output_lock.hpp"
#include "egg/team/team.hpp"
#include "egg/train/team_trainer.hpp"

namespace egg::cli {

/// Every rank has one, with or without `--log`, and makes the same calls. A log holds no name of
/// its run, and needs none: training is exact, so a row is this run's if running its step again
/// gives its loss.
class training_log {
 public:
  training_log(const train_request& request, const run_plan& plan, const texts& inputs, team ranks,
               const std::string& run_id)
      : path_(request.log.value_or("")),
        request_(&request),
        inputs_(&inputs),
        ranks_(std::move(ranks)),
        header_(inputs.is_per_token ? report::token_log_header : report::log_header),
        first_step_(plan.first_step),
        step_tokens_(plan.options.optimizer.population * plan.options.tokens),
        lock_(path_, run_id) {}

  /// Throws if writing the file would fail, or would harm it. Changes nothing in it. `make_run`
  /// gives a trainer at the checkpoint, or else at step 0.
  void prepare(const std::function<team_trainer(bool at_checkpoint)>& make_run) {
    detail::crew& crew = detail::team_access::of(ranks_);
    const std::string start = crew.from_leader([&] {
      if (request_->log) claim();
      const auto earlier = request_->resume ? read() : std::nullopt;
      const auto step = earlier ? replay_start(*earlier) : std::nullopt;
      return step ? std::to_string(*step) : "";
    });
    if (!start.empty()) {
      const bool at_checkpoint = std::stoull(start) > 0;
      team_trainer run = make_run(at_checkpoint);
      // The first step of all comes before any update, so it cannot tell two rates apart.
      for (int steps = at_checkpoint ? 1 : 2; steps > 0; --steps) {
        const double bits = inputs_->bits_of(run.step());
        known_.push_back({.step = run.steps(), .training_bits = bits});
      }
    }
    crew.from_leader([&] {
      own_contents(request_->resume.has_value(), first_step_);
      return "";
    });
  }

  /// Before the first step.
  void open() {
    if (!request_->log || !ranks_.leads()) return;
    claim();
    log_writer file(path_);
    if (!file.lock()) detail::output_lock::throw_busy(path_);
    begin(std::move(file), own_contents(request_->resume.has_value(), first_step_), first_step_);
  }

  void add(const log_row& row) {
    if (request_->log && ranks_.leads()) {
      detail::team_access::of(ranks_).ranks.require_present();
      if (!file_) take_over(previous_.value_or(row).step - 1);
      if (file_) file_->add(row);
    }
    previous_ = row;
    // The earliest rows and the latest ones are enough to know the log by.
    constexpr std::ptrdiff_t kept = 4;
    if (std::ssize(known_) == 2 * kept) known_.erase(known_.begin() + kept);
    known_.push_back(row);
  }

  /// From here on a signal may end the process, which would leave the lock's file behind.
  void release_name() { lock_.release(); }

 private:
  [[nodiscard]] bool has_contents() const {
    std::error_code ignored;
    return fs::is_regular_file(path_, ignored) && fs::file_size(path_, ignored) > 0;
  }

  void claim() {
    if (has_contents()) refuse_input_as_output("--log", path_, files_read(*request_, *inputs_));
    if ((request_->out && same_file(path_, *request_->out)) ||
        (request_->resume && same_file(path_, *request_->resume))) {
      detail::throw_file_error(path_, "--log is this run's checkpoint: choose another file");
    }
    if (std::error_code ignored; !fs::exists(path_, ignored)) detail::require_writable(path_, 0);
    lock_.claim();
  }

  [[nodiscard]] std::optional<log_contents> read() const {
    return has_contents() ? log_contents::read(path_, header_) : std::nullopt;
  }

  /// The step from which the next ones can be run again and compared with rows of `log`.
  [[nodiscard]] std::optional<std::uint64_t> replay_start(const log_contents& log) const {
    if (log.find(first_step_ + 1) != nullptr) return first_step_;
    if (log.last_step() <= first_step_ && log.find(1) != nullptr) return 0;
    return std::nullopt;
  }

  /// Rows after `step` are about to go, so for those it is not enough that nothing disagrees.
  [[nodiscard]] bool is_own(const log_contents& log, std::uint64_t step) const {
    const auto counts_as_this_run = [&](const log_contents::row& row) {
      const double expected = static_cast<double>(row.step) * static_cast<double>(step_tokens_);
      // A spreadsheet writes a long number as 1.23E+11.
      return std::abs(row.member_tokens - expected) <= expected / 100;
    };
    bool is_confirmed = false;
    for (const log_row& known : known_) {
      const log_contents::row* logged = log.find(known.step);
      if (logged == nullptr) continue;
      if (!logged->has_bits(known.training_bits)) return false;
      is_confirmed = true;
    }
    return std::ranges::all_of(log.rows(), counts_as_this_run) &&
           (is_confirmed || log.last_step() <= step);
  }

  /// What the run can go on from after `step`. Nothing if it may start the file afresh, and
  /// otherwise an error.
  std::optional<log_contents> own_contents(bool may_continue, std::uint64_t step) const {
    std::optional<log_contents> log = may_continue ? read() : std::nullopt;
    if (log && is_own(*log, step)) return log;
    if (request_->force || !has_contents()) return std::nullopt;
    if (log) refuse_to_replace("--log", path_, ", and is another run's log:");
    refuse_to_replace("--log", path_,
                      may_continue ? ", without this run's columns and rising steps:" : ":");
  }

  void begin(log_writer file, const std::optional<log_contents>& earlier, std::uint64_t step) {
    if (earlier) {
      file.resume(*earlier, first_step_, step);
    } else {
      file.start(header_);
    }
    file_ = std::move(file);
  }

  /// This rank's host may hold another file under that name. The rank that led before may still
  /// hold the file's lock, and may have been lost with a row unwritten.
  void take_over(std::uint64_t step) {
    claim();
    const std::optional<log_contents> earlier = own_contents(true, step);
    log_writer file(path_);
    static_cast<void>(file.lock());
    begin(std::move(file), earlier, step);
    if (previous_ && file_) file_->add(*previous_);
  }

  fs::path path_;
  const train_request* request_;
  const texts* inputs_;
  team ranks_;
  std::string_view header_;
  std::uint64_t first_step_;
  std::uint64_t step_tokens_;
  detail::output_lock lock_;
  std::optional<log_writer> file_;
  std::optional<log_row> previous_;
  std::vector<log_row> known_;  // rows that this run is known to have
};

}  // namespace egg::cli
