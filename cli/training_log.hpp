// `--log`: which file a run may write its rows to, and which rank writes them.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "cli/log_contents.hpp"
#include "cli/log_writer.hpp"
#include "cli/output_files.hpp"
#include "cli/progress.hpp"
#include "cli/requests.hpp"
#include "cli/texts.hpp"
#include "cli/train_setup.hpp"
#include "egg/core/digest.hpp"
#include "egg/distributed/team.hpp"
#include "egg/distributed/team_trainer.hpp"
#include "egg/io/atomic_file.hpp"
#include "egg/io/output_lock.hpp"
#include "egg/io/stopwatch.hpp"
#include "egg/train/options_json.hpp"
#include "report/log_format.hpp"

namespace egg::cli {

/// Every rank has one, with or without `--log`, and makes the same calls. Each row names its run.
/// Rows of release 0.1.0 do not, but training is exact, so they are likely this run's if running
/// their steps again gives their losses.
class training_log {
 public:
  training_log(const train_request& request, const run_plan& plan, const texts& inputs, team ranks,
               const std::string& run_id)
      : path_(request.log.value_or("")),
        request_(&request),
        inputs_(&inputs),
        ranks_(std::move(ranks)),
        header_(inputs.is_per_token ? report::token_log_header : report::log_header),
        run_(request.log ? name_of(plan, inputs) : ""),
        first_step_(plan.first_step),
        step_tokens_(plan.options.optimizer.population * plan.options.tokens),
        lock_(path_, run_id) {}

  /// Throws if writing the file would fail, or would harm it. Changes nothing in it. `make_run`
  /// gives a trainer at the checkpoint, or else at step 0.
  void prepare(const std::function<team_trainer(bool at_checkpoint)>& make_run) {
    detail::session& session = detail::team_access::of(ranks_);
    const std::string start = session.from_leader([&] {
      if (request_->log) claim();
      const auto earlier = request_->resume ? read() : std::nullopt;
      const auto step =
          earlier && earlier->has_unnamed_rows() ? replay_start(*earlier) : std::nullopt;
      return step ? std::to_string(*step) : "";
    });
    if (!start.empty()) {
      const bool at_checkpoint = std::stoull(start) > 0;
      team_trainer run = make_run(at_checkpoint);
      // Two schedules share their first rate, so their losses differ only from the third step.
      for (std::ptrdiff_t steps = 0; steps < kept_rows; ++steps) {
        const double bits = inputs_->bits_of(run.step());
        known_.push_back({.step = run.steps(), .training_bits = bits});
      }
    }
    session.from_leader([&] {
      own_contents(request_->resume.has_value(), first_step_);
      return "";
    });
  }

  /// Before the first step.
  void open(const progress_display& display) {
    display_ = &display;
    if (!request_->log || !ranks_.leads()) return;
    claim();
    log_writer file(path_, run_);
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
    if (std::ssize(known_) == 2 * kept_rows) known_.erase(known_.begin() + kept_rows);
    known_.push_back(row);
    follow_replacement();
  }

  /// After the last step, when there is no more time to wait for an editor.
  void finish() {
    is_finished_ = true;
    follow_replacement();
  }

  /// From here on a signal may end the process, which would leave the lock's file behind.
  void release_name() { lock_.release(); }

 private:
  /// This many of the earliest rows, and of the latest, are enough to know a log by.
  static constexpr std::ptrdiff_t kept_rows = 4;
  /// An editor has finished writing a file whose size has stood for this long.
  static constexpr double settling_seconds = 0.25;

  /// From all that decides the run's weights, so a checkpoint gives the same name.
  static std::string name_of(const run_plan& plan, const texts& inputs) {
    const std::string options = detail::options_to_json(plan.options).dump();
    const std::string fingerprint =
        plan.corpus_fingerprint.empty() ? inputs.training.fingerprint() : plan.corpus_fingerprint;
    detail::digest name;
    name.add(std::as_bytes(std::span(options)));
    name.add(std::as_bytes(std::span(fingerprint)));
    if (!plan.origin.empty()) name.add(std::as_bytes(std::span(plan.origin)));
    return report::run_name(name.hex());
  }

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
    if (log.runs().size() > (log.runs().contains(run_) ? 1U : 0U)) return false;
    // A log that starts beyond the next step was begun from a later checkpoint.
    if (!log.has_unnamed_rows()) return log.rows().empty() || log.rows().front().step <= step + 1;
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
      if (earlier->has_unnamed_rows(step)) keep_copy(step);
      file.resume(*earlier, first_step_, step);
    } else {
      file.start(header_);
    }
    file_ = std::move(file);
  }

  /// Equal losses do not prove that rows are this run's: `--average`, for one, changes none.
  void keep_copy(std::uint64_t step) const {
    const fs::path copy = unused_name(path_, "uncut");
    if (std::error_code failure; !fs::copy_file(path_, copy, failure)) {
      detail::throw_system_error(copy, "copy the log's later rows to it", failure.value());
    }
    display_->warn(fmt::format("the log's rows after step {} name no run, so they are kept in {}",
                               step, copy.native()));
  }

  /// Most editors save a new file in the old one's place. Rows go on to the old file until the new
  /// one is whole, and are then copied over.
  void follow_replacement() {
    if (!file_ || !ranks_.leads() || !file_->is_replaced()) return;
    const fs::path path = file_->path();
    std::error_code missing;
    if (!fs::is_directory(detail::folder_of(path), missing)) return;
    const std::uintmax_t size = fs::file_size(path, missing);
    if (std::exchange(replacement_size_, size) != size) replacement_age_ = {};
    if (!is_finished_ && replacement_age_.seconds() < settling_seconds) return;
    replacement_size_.reset();

    detail::team_access::of(ranks_).ranks.require_present();
    const std::uint64_t step = previous_ ? previous_->step : first_step_;
    const bool is_empty = missing || size == 0;
    const auto there = is_empty ? std::nullopt : log_contents::read(path, header_);
    if (is_empty || (there && there->last_step() <= step && is_own(*there, step))) {
      if (log_writer file(path, run_); file.lock()) {
        move_to(std::move(file), there, step);
        return;
      }
    }
    const fs::path beside = unused_name(path_, "rescued");
    move_to(log_writer(beside, run_), std::nullopt, step);
    display_->warn(fmt::format("another file has replaced {}, so the log goes on as {}",
                               path.native(), beside.native()));
  }

  void move_to(log_writer file, const std::optional<log_contents>& there, std::uint64_t step) {
    if (there) {
      file.resume(*there, first_step_, step);
    } else {
      file.start(header_);
    }
    if (file_) file.catch_up(*file_, there ? there->last_step() : 0);
    file_ = std::move(file);
  }

  /// This rank's host may hold another file under that name. The rank that led before may still
  /// hold the file's lock, and may have been lost with a row unwritten.
  void take_over(std::uint64_t step) {
    claim();
    const std::optional<log_contents> earlier = own_contents(true, step);
    log_writer file(path_, run_);
    static_cast<void>(file.lock());
    begin(std::move(file), earlier, step);
    if (previous_ && file_) file_->add(*previous_);
  }

  fs::path path_;
  const train_request* request_;
  const texts* inputs_;
  team ranks_;
  std::string_view header_;
  std::string run_;
  std::uint64_t first_step_;
  std::uint64_t step_tokens_;
  detail::output_lock lock_;
  std::optional<log_writer> file_;
  const progress_display* display_ = nullptr;
  std::optional<std::uintmax_t> replacement_size_;
  detail::stopwatch replacement_age_;
  bool is_finished_ = false;
  std::optional<log_row> previous_;
  std::vector<log_row> known_;  // rows that this run is known to have
};

}  // namespace egg::cli
