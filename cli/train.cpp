// `egg train`: steps until a limit or a signal, with checks, samples and saves along the way.

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "cli/best_checkpoint.hpp"
#include "cli/checkpoint_output.hpp"
#include "cli/interruption.hpp"
#include "cli/layer_report.hpp"
#include "cli/loss_monitor.hpp"
#include "cli/progress.hpp"
#include "cli/ranks.hpp"
#include "cli/requests.hpp"
#include "cli/texts.hpp"
#include "cli/train_setup.hpp"
#include "cli/training_log.hpp"
#include "egg/distributed/team_trainer.hpp"
#include "egg/io/printable.hpp"
#include "egg/io/stopwatch.hpp"
#include "egg/train/baselines.hpp"

namespace egg::cli {
namespace {

/// Held-out tokens scored during training.
constexpr std::uint64_t check_tokens = 1 << 16;
constexpr std::size_t sample_tokens = 160;
/// Training runs this many times longer than each check, sample or save that follows it.
constexpr double work_per_pause = 40;

/// And at its end: 2²² bytes, and fewer tokens of a larger vocabulary, whose head takes longer.
std::uint64_t final_tokens(const corpus& text) {
  return std::clamp<std::uint64_t>((1U << 30) / text.vocab().size(), check_tokens, 1U << 22);
}

std::string format_length(const corpus& text, std::uint64_t tokens) {
  return text.vocab().is_bytes() ? detail::format_bytes(tokens) : fmt::format("{} tokens", tokens);
}

std::string model_name(const model_options& model) {
  if (model.layers == 0) return model.ngrams == 0 ? "embedding" : "n-gram tables";
  return model.kind == model_kind::gru ? "GRU" : detail::spelled(model.kind);
}

/// What is done between two steps. Clocks and signals differ among ranks, so they agree on it.
struct agenda {
  int signal = 0;
  bool stops = false;
  bool checks = false;
  bool saves = false;
};

/// Every rank runs one, and the rank that leads at the time shows and writes.
class session {
 public:
  session(const train_request& request, team ranks, team_trainer run, texts inputs, backend where,
          checkpoint_output& out, training_log& log)
      : request_(&request),
        ranks_(std::move(ranks)),
        run_(std::move(run)),
        inputs_(std::move(inputs)),
        where_(std::move(where)),
        out_(&out),
        log_(&log),
        display_(ranks_),
        best_(ranks_, out, inputs_, display_,
              [this](const fs::path& file) {
                return inputs_.bits_of(
                    language_model::load(file, where_).evaluate(inputs_.held_out, check_tokens));
              }),
        monitor_(run_.model().options()),
        first_step_(run_.steps()) {
    if (detail::is_switched_on("EGG_COMPARE_CPU")) {
      const backend cpu = find_backend("auto");
      const train_options& options = run_.model().options();
      if (request.resume) {
        on_cpu_ = trainer::load(*request.resume, inputs_.training, cpu);
      } else {
        on_cpu_ = request.init ? trainer::start_from(*request.init, options, inputs_.training, cpu)
                               : trainer(options, inputs_.training, cpu);
      }
    }
    log_->open(display_);
  }

  void introduce() {
    const std::string workers = summarize_ranks(describe_ranks(ranks_, run_, where_));
    // Any rank may come to write the log.
    if (!ranks_.leads() && !request_->log) return;
    const train_options& options = run_.model().options();
    const baselines scores =
        score_baselines(inputs_.training, inputs_.held_out, final_tokens(inputs_.held_out));
    five_gram_bits_ = inputs_.is_per_token ? scores.five_gram_per_token : scores.five_gram;
    if (!ranks_.leads()) return;
    const std::size_t files = inputs_.training.files().size();
    display_.say(fmt::format("text     {} {}, {} to train on, {} held out", files,
                             files == 1 ? "file" : "files",
                             format_length(inputs_.training, inputs_.training.size()),
                             format_length(inputs_.held_out, inputs_.held_out.size())));
    display_.say(
        fmt::format("to beat  unigram {:.3f}, bigram {:.3f}, Kneser-Ney 5-gram {:.3f} bits per {}",
                    inputs_.is_per_token ? scores.unigram_per_token : scores.unigram,
                    inputs_.is_per_token ? scores.bigram_per_token : scores.bigram, five_gram_bits_,
                    inputs_.unit()));
    if (scores.five_gram_counted < inputs_.training.size()) {
      display_.say(fmt::format("         (the 5-gram counts {} of the text)",
                               format_length(inputs_.training, scores.five_gram_counted)));
    }
    if (inputs_.is_per_token) display_.say(fmt::format("         ({})", unknown_lengths));
    display_.say(fmt::format(
        "model    {}, width {}, layers {}, ngrams {}, vocabulary {}, parameters {}",
        model_name(options.model), options.model.width, options.model.layers, options.model.ngrams,
        run_.model().vocab().size(), run_.model().parameter_count()));
    display_.say(fmt::format("step     members {}, tokens {}, estimator {}, {}",
                             options.optimizer.population, options.tokens,
                             detail::spelled(options.optimizer.estimator), workers));
    display_.say("out      " + detail::printable(out_->path().native(), false));
    for (const std::string& warning : warnings(*request_, options)) display_.warn(warning);
    if (inputs_.trains_on_held_out) {
      display_.warn("this run trains on held-out text, so its held-out scores are too good");
    }
    if (!request_->steps && !request_->seconds) display_.say("Ctrl-C saves and stops.");
  }

  void train() {
    clock_ = {};
    for (agenda next = agree(); !next.stops; next = agree()) {
      out_->claim_if_leading();
      if (next.checks) {
        check();
      } else {
        set_step_aside();
      }
      if (ranks_.leads() && run_.steps() != first_step_) {
        if (clock_.seconds() >= next_sample_) show_sample();
        if (clock_.seconds() >= next_display_) show_progress();
      }
      try_logging([&] { write_row(); });
      if (next.saves) save();
      step();
    }
    save();
    try_logging([&] { log_->finish(); });
    // The save may have put a step that has diverged in the place of a better one.
    if (best_.has_candidate() || (best_.has_unscored() && !monitor_.is_learning()))
      score_check(true);
    best_.drop_unscored();
    if (log_failure_) std::rethrow_exception(log_failure_);
  }

  /// Saves the step that the other ranks reached, from their last snapshot, after one fell silent.
  void save_after_silence() {
    try_logging([&] { write_row(); });
    save();
    show_saved();
    // No rank may end the job before the leader has said where the run is.
    agree();
  }

  /// Returns the exit status.
  int conclude() {
    show_saved();
    out_->release_name();
    log_->release_name();
    interruption::stop_watching();
    agree();
    // After a signal, someone is waiting.
    const std::uint64_t limit = signal_ != 0 ? check_tokens : final_tokens(inputs_.held_out);
    display_.say(
        fmt::format("scoring {} of held-out text; Ctrl-C skips it",
                    format_length(inputs_.held_out, std::min(limit, inputs_.held_out.size()))));
    const bool repeats_check = std::min(limit, inputs_.held_out.size()) <= check_tokens;
    const evaluation score = last_check_ && repeats_check
                                 ? *last_check_
                                 : run_.evaluate(inputs_.held_out, limit, display_.scoring());
    const nlohmann::json workers = describe_ranks(ranks_, run_, where_);
    detail::team_access::of(ranks_).from_leader([&] {
      if (!std::exchange(has_shown_result_, true)) show_result(score, workers);
      return "";
    });
    out_->require_saved_in_place();
    return signal_ != 0 ? 128 + signal_ : 0;
  }

 private:
  void show_saved() const {
    display_.say(fmt::format("saved {} (weights {})",
                             detail::printable(out_->saved_path().native(), false),
                             run_.weights_hash()));
  }

  void show_result(const evaluation& score, const nlohmann::json& workers) {
    show_lost_ranks();
    if (row_) row_->held_out_bits = inputs_.bits_of(score);
    write_row();
    const layer_report layers = inspect(request_->stats);
    const std::string speed = run_.steps() == first_step_
                                  ? "with no new step"
                                  : "at " + format_count(rate()) + " member-tokens a second";
    const std::string per_token = inputs_.held_out.vocab().is_bytes() || inputs_.is_per_token
                                      ? ""
                                      : fmt::format(" ({:.4f} per token)", score.bits_per_token);
    display_.say(fmt::format("step {}: {:.4f} held-out bits per {}{}, {}", run_.steps(),
                             inputs_.bits_of(score), inputs_.unit(), per_token, speed));
    if (const auto& best = best_.kept()) {
      // Its own check would flatter it, since the lowest of many noisy scores was picked.
      display_.say(
          fmt::format("step {} had the best check, and is kept as {}: score it on other text",
                      best->step, detail::printable(best_.path().native(), false)));
    }
    if (!request_->json) return;
    nlohmann::json result = {{"steps", run_.steps()},
                             {"member_tokens", run_.steps() * step_tokens()},
                             {"member_tokens_per_second", rate()},
                             {"validation_bits_per_byte", score.bits_per_byte},
                             {"validation_bytes", json_bytes(score)},
                             {"validation_bits_per_token", score.bits_per_token},
                             {"validation_tokens", score.tokens},
                             {"weights_hash", run_.weights_hash()},
                             {"parameters", run_.model().parameter_count()},
                             {"backend", where_.name()},
                             {"threads", where_.threads()},
                             {"files", inputs_.training.files().size()},
                             {"checkpoint", out_->saved_path().native()}};
    if (best_.kept()) result["best_checkpoint"] = best_.path().native();
    result["ranks"] = workers;
    result["ranks_lost"] = ranks_.lost_ranks().size();
    if (ranks_.size() > 1) result["exchange"] = detail::spelled(run_.own_part().exchange);
    if (request_->stats) result["statistics"] = layers.json();
    fmt::print("{}\n", result.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace));
    std::fflush(stdout);
  }

  /// Any rank's signal stops them all, as does a failed log, which must not cost the training so
  /// far.
  agenda agree() {
    const bool is_done = (request_->steps && run_.steps() >= *request_->steps) ||
                         (request_->seconds && clock_.seconds() >= *request_->seconds);
    const std::vector<agenda> wishes = ranks_.gather(
        agenda{interruption::signal(), is_done || log_failure_,
               // A resumed run's saves replace the step that it starts from, which may be its best.
               run_.steps() > 0 && clock_.seconds() >= next_check_, save_is_due()});
    agenda agreed = wishes.front();
    for (const agenda& each : wishes) {
      signal_ = signal_ != 0 ? signal_ : each.signal;
      agreed.stops = agreed.stops || each.stops || each.signal != 0;
    }
    show_lost_ranks();
    return agreed;
  }

  void show_lost_ranks() {
    for (; lost_ranks_shown_ < ranks_.lost_ranks().size(); ++lost_ranks_shown_) {
      display_.warn(
          fmt::format("{}; ranks left: {}", ranks_.lost_ranks()[lost_ranks_shown_], ranks_.size()));
    }
  }

  [[nodiscard]] std::uint64_t step_tokens() const {
    return run_.model().options().optimizer.population * run_.model().options().tokens;
  }

  /// Member-tokens a second, over whole steps alone.
  [[nodiscard]] double rate() const {
    const auto done = static_cast<double>((run_.steps() - first_step_) * step_tokens());
    return step_seconds_ > 0 ? done / step_seconds_ : 0;
  }

  /// When a pause that runs `member_tokens` on one thread may next be taken.
  [[nodiscard]] double affordable_at(std::uint64_t member_tokens, double least_wait) const {
    const double cost = static_cast<double>(member_tokens) * where_.threads() *
                        static_cast<double>(ranks_.size()) / rate();
    return clock_.seconds() + std::max(least_wait, work_per_pause * cost);
  }

  /// Each layer is warned of once.
  layer_report inspect(bool shows_table) {
    layer_report layers(run_.model(), inputs_.training, last_weights_);
    if (shows_table)
      display_.say(fmt::format("layers at step {}:\n{}", run_.steps(), layers.table()));
    for (const auto& [name, warning] : layers.warnings()) {
      if (warned_.insert(name).second) display_.warn(warning);
    }
    return layers;
  }

  /// A GPU takes up to a twentieth of a second of steps before the host waits for it. A power of
  /// two seldom changes, so its graph is seldom captured again.
  [[nodiscard]] std::size_t steps_together() const {
    if (!detail::gpu::names_a_gpu(where_.name()) || ranks_.size() > 1 || on_cpu_ || request_->stats)
      return 1;
    const double in_time = 0.05 * rate() / static_cast<double>(step_tokens());
    std::uint64_t count =
        std::bit_floor(static_cast<std::uint64_t>(std::clamp(in_time, 1.0, 64.0)));
    if (request_->steps) count = std::min(count, *request_->steps - run_.steps());
    if (const auto every = request_->save_every)
      count = std::min(count, *every - run_.steps() % *every);
    return count;
  }

  void step() {
    if (request_->stats) last_weights_ = copy_weights(run_.model().optimizer());
    std::uint64_t number = run_.steps();
    const detail::stopwatch timer;
    const std::vector<step_statistics> done = run_.run_steps(steps_together());
    last_check_.reset();
    step_seconds_ += timer.seconds();
    if (number == first_step_) {
      next_check_ = affordable_at(check_tokens, 0.5);
      next_sample_ = affordable_at(32 * sample_tokens, 5);
    }
    for (const step_statistics& each : done) {
      const double bits = inputs_.bits_of(each);
      if (on_cpu_) compare_with(*on_cpu_, bits);
      recent_bits_ += bits;
      ++recent_steps_;
      ++number;
      try_logging([&] { write_row(); });
      row_ = {number, clock_.seconds(), number * step_tokens(), rate(), bits, {}, five_gram_bits_};
      if (monitor_.turns_upward(bits)) next_check_ = 0;
    }
  }

  /// Throws before the step can be saved.
  void compare_with(trainer& cpu, double bits) const {
    if (inputs_.bits_of(cpu.step()) == bits && cpu.weights_hash() == run_.weights_hash()) return;
    throw error(fmt::format(
        "EGG_COMPARE_CPU: step {} on {} differs from the CPU's: run it with EGG_PARITY_TRACE=1 to "
        "find the operation, or else `egg parity`, and report this",
        run_.steps(), where_.name()));
  }

  void score_check(bool is_last) {
    last_check_ = run_.evaluate(inputs_.held_out, check_tokens, display_.scoring());
    held_out_bits_ = inputs_.bits_of(*last_check_);
    if (monitor_.has_risen() || best_.is_clearly_worse(*held_out_bits_) ||
        (first_step_ == 0 && !monitor_.beats_start(*held_out_bits_))) {
      best_.score_unscored(run_);
    }
    best_.drop_unscored();
    best_.note(run_, *held_out_bits_, is_last);
  }

  /// A check comes too late for a run that has diverged, so step 0 and some lows of the training
  /// loss are kept for it to look back on. They grow rarer as the run goes on.
  void set_step_aside() {
    const std::uint64_t done = run_.steps() - first_step_;
    if (run_.steps() > 0 && (!monitor_.is_at_low() || done < next_aside_)) return;
    const detail::stopwatch timer;
    best_.set_aside(run_);
    next_aside_ = done + done / 2;
    // The time comes out of the checks' share.
    if (done > 0) next_check_ += work_per_pause * timer.seconds();
  }

  void check() {
    const detail::stopwatch timer;
    score_check(false);
    if (row_) row_->held_out_bits = held_out_bits_;
    if (ranks_.leads()) inspect(false);
    next_check_ = clock_.seconds() + std::max(1.0, work_per_pause * timer.seconds());
  }

  void show_sample() {
    const std::string text = run_.model().sample({.length = sample_tokens, .seed = run_.steps()});
    // The margin keeps a sample from passing for one of egg's own lines.
    std::string quoted = "  | ";
    for (const char byte : detail::printable(text, true))
      quoted += byte == '\n' ? "\n  | " : std::string(1, byte);
    display_.say(fmt::format("sample at step {}:\n{}", run_.steps(), quoted));
    if (request_->stats) inspect(true);
    next_sample_ = affordable_at(32 * sample_tokens, std::clamp(clock_.seconds(), 15.0, 600.0));
  }

  [[nodiscard]] std::optional<double> seconds_left() const {
    const double elapsed = clock_.seconds();
    std::optional<double> left;
    if (request_->seconds) left = std::max(*request_->seconds - elapsed, 0.0);
    if (request_->steps) {
      const double by_steps = elapsed * static_cast<double>(*request_->steps - run_.steps()) /
                              static_cast<double>(run_.steps() - first_step_);
      left = std::min(left.value_or(by_steps), by_steps);
    }
    return left;
  }

  void show_progress() {
    const double bits = std::exchange(recent_bits_, 0) / std::exchange(recent_steps_, 0);
    display_.show({run_.steps(), bits, held_out_bits_, rate(), clock_.seconds(), seconds_left(),
                   inputs_.unit()});
    next_display_ = clock_.seconds() + display_.interval(clock_.seconds());
  }

  template <class Write>
  void try_logging(const Write& write) {
    try {
      if (!log_failure_) write();
    } catch (const error&) {
      log_failure_ = std::current_exception();
    }
  }

  /// A step's row waits until it is known whether a held-out score goes with it.
  void write_row() {
    const std::optional<log_row> row = std::exchange(row_, std::nullopt);
    if (row && !log_failure_) log_->add(*row);
  }

  [[nodiscard]] bool save_is_due() const {
    if (run_.steps() == first_step_) return false;
    return request_->save_every ? run_.steps() % *request_->save_every == 0
                                : clock_.seconds() >= next_save_;
  }

  void save() {
    const detail::stopwatch timer;
    out_->save(run_, display_);
    next_save_ = clock_.seconds() + std::max(60.0, work_per_pause * timer.seconds());
  }

  const train_request* request_;
  team ranks_;
  team_trainer run_;
  std::optional<trainer> on_cpu_;
  texts inputs_;
  backend where_;
  checkpoint_output* out_;
  training_log* log_;
  progress_display display_;
  best_checkpoint best_;
  loss_monitor monitor_;
  std::optional<log_row> row_;
  std::optional<evaluation> last_check_;  // if it is of the present step
  weight_copies last_weights_;
  std::exception_ptr log_failure_;
  std::set<std::string> warned_;
  std::size_t lost_ranks_shown_ = 0;
  bool has_shown_result_ = false;
  int signal_ = 0;

  std::uint64_t first_step_;
  detail::stopwatch clock_;
  double step_seconds_ = 0;
  double recent_bits_ = 0;
  int recent_steps_ = 0;
  std::optional<double> held_out_bits_;
  double five_gram_bits_ = 0;
  double next_display_ = 0;
  double next_check_ = 0;
  std::uint64_t next_aside_ = 0;  // in steps since the first
  double next_sample_ = 0;
  double next_save_ = 60;
};

}  // namespace

int run(const train_request& request, const team& ranks) {
  refuse_standard_input(request, ranks);
  run_plan plan = resolve_plan(request);
  const backend where = open_among(ranks, request.backend, plan.options, plan.vocab);
  detail::require_memory(detail::training_bytes(
      plan.options, detail::model_for(plan.options, plan.vocab), where.threads()));
  const texts inputs = text_loader(request, plan).load();
  plan.options = detail::sized_for(plan.options, inputs.training.size());
  const auto make_run = [&](bool at_checkpoint) {
    const team_driver_options sharing = {.exchange = request.exchange};
    if (request.init) {
      return team_trainer::start_from(*request.init, plan.options, inputs.training, ranks, where,
                                      sharing);
    }
    return request.resume && at_checkpoint
               ? team_trainer::load(*request.resume, inputs.training, ranks, where, sharing)
               : team_trainer(plan.options, inputs.training, ranks, where, sharing);
  };

  const std::string run_id = detail::team_access::of(ranks).from_leader(detail::random_digits);
  require_same_request(request, inputs, ranks);
  training_log log(request, plan, inputs, ranks, run_id);
  log.prepare(make_run);
  checkpoint_output out(request, plan, inputs, ranks, run_id);
  session active(request, ranks, make_run(true), inputs, where, out, log);
  interruption::watch();
  active.introduce();
  try {
    active.train();
  } catch (const detail::silence_error&) {
    active.save_after_silence();
    throw;
  }
  return active.conclude();
}

}  // namespace egg::cli
