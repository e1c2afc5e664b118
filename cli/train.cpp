// `egg train`: steps until a limit or a signal, with checks, samples and saves along the way.

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "cli/interruption.hpp"
#include "cli/layer_report.hpp"
#include "cli/progress.hpp"
#include "cli/requests.hpp"
#include "cli/train_setup.hpp"
#include "cli/training_log.hpp"
#include "egg/io/printable.hpp"
#include "egg/train/baselines.hpp"
#include "egg/train/trainer.hpp"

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

class stopwatch {
 public:
  [[nodiscard]] double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

class session {
 public:
  session(const train_request& request, trainer run, texts inputs, backend where, fs::path out)
      : request_(&request),
        run_(std::move(run)),
        inputs_(std::move(inputs)),
        where_(std::move(where)),
        out_(std::move(out)),
        first_step_(run_.steps()) {
    if (detail::gpu::is_switched_on("EGG_COMPARE_CPU")) {
      const backend cpu = find_backend("auto");
      on_cpu_ = request.resume ? trainer::load(*request.resume, inputs_.training, cpu)
                               : trainer(run_.model().options(), inputs_.training, cpu);
    }
    if (request.log) log_.emplace(*request.log, first_step_);
  }

  void introduce() const {
    const train_options& options = run_.model().options();
    const baselines scores =
        score_baselines(inputs_.training, inputs_.held_out, final_tokens(inputs_.held_out));
    display_.say(fmt::format("text     {} to train on, {} held out",
                             format_length(inputs_.training, inputs_.training.size()),
                             format_length(inputs_.held_out, inputs_.held_out.size())));
    display_.say(fmt::format("to beat  unigram {:.3f}, bigram {:.3f} bits per byte", scores.unigram,
                             scores.bigram));
    display_.say(fmt::format("model    {}, width {}, layers {}, vocabulary {}, parameters {}",
                             options.model.kind == model_kind::gru ? "GRU" : "transformer",
                             options.model.width, options.model.layers, run_.model().vocab().size(),
                             run_.model().parameter_count()));
    display_.say(fmt::format("step     members {}, tokens {}, back end {}, threads {}",
                             options.optimizer.population, options.tokens, where_.name(),
                             where_.threads()));
    display_.say("out      " + detail::printable(out_.native(), false));
    for (const std::string& warning : warnings(*request_, options, out_)) {
      display_.say("warning  " + detail::printable(warning, false));
    }
    if (!request_->steps && !request_->seconds) display_.say("Ctrl-C saves and stops.");
  }

  void train() {
    clock_ = {};
    while (!finished()) {
      try {
        write_row();
      } catch (const error&) {
        run_.save(out_);  // a failed log must not cost the training so far
        throw;
      }
      if (save_is_due()) save();
      step();
      if (finished()) break;
      if (clock_.seconds() >= next_check_) check();
      if (clock_.seconds() >= next_sample_) show_sample();
      if (clock_.seconds() >= next_display_) show_progress();
    }
    save();
  }

  void conclude() {
    display_.say(fmt::format("saved {} (weights {})", detail::printable(out_.native(), false),
                             run_.weights_hash()));
    interruption::stop_watching();
    // After a signal, someone is waiting.
    const std::uint64_t limit =
        interruption::signal() != 0 ? check_tokens : final_tokens(inputs_.held_out);
    display_.say(
        fmt::format("scoring {} of held-out text; Ctrl-C skips it",
                    format_length(inputs_.held_out, std::min(limit, inputs_.held_out.size()))));
    const evaluation score = run_.evaluate(inputs_.held_out, limit);
    if (row_) row_->held_out_bits = score.bits_per_byte;
    write_row();
    const layer_report layers = inspect(request_->stats);
    const std::string speed = run_.steps() == first_step_
                                  ? "with no new step"
                                  : "at " + format_count(rate()) + " member-tokens a second";
    const std::string per_token = inputs_.held_out.vocab().is_bytes()
                                      ? ""
                                      : fmt::format(" ({:.4f} per token)", score.bits_per_token);
    display_.say(fmt::format("step {}: {:.4f} held-out bits per byte{}, {}", run_.steps(),
                             score.bits_per_byte, per_token, speed));
    if (!request_->json) return;
    nlohmann::json result = {{"steps", run_.steps()},
                             {"member_tokens", run_.steps() * step_tokens()},
                             {"member_tokens_per_second", rate()},
                             {"validation_bits_per_byte", score.bits_per_byte},
                             {"validation_bytes", score.bytes},
                             {"validation_bits_per_token", score.bits_per_token},
                             {"validation_tokens", score.tokens},
                             {"weights_hash", run_.weights_hash()},
                             {"parameters", run_.model().parameter_count()},
                             {"backend", where_.name()},
                             {"threads", where_.threads()},
                             {"checkpoint", out_.native()}};
    if (request_->stats) result["statistics"] = layers.json();
    fmt::print("{}\n", result.dump(-1, ' ', true, nlohmann::json::error_handler_t::replace));
  }

 private:
  [[nodiscard]] bool finished() const {
    return interruption::signal() != 0 || (request_->steps && run_.steps() >= *request_->steps) ||
           (request_->seconds && clock_.seconds() >= *request_->seconds);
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
    const double cost = static_cast<double>(member_tokens) * where_.threads() / rate();
    return clock_.seconds() + std::max(least_wait, work_per_pause * cost);
  }

  /// Each layer is warned of once.
  layer_report inspect(bool shows_table) {
    layer_report layers(run_.model(), inputs_.training, last_weights_);
    if (shows_table)
      display_.say(fmt::format("layers at step {}:\n{}", run_.steps(), layers.table()));
    for (const auto& [name, warning] : layers.warnings()) {
      if (warned_.insert(name).second) display_.say("warning  " + warning);
    }
    return layers;
  }

  void step() {
    if (request_->stats) last_weights_ = copy_weights(run_.model().optimizer());
    const stopwatch timer;
    const double bits = run_.step().bits_per_byte;
    step_seconds_ += timer.seconds();
    if (on_cpu_) compare_with(*on_cpu_, bits);
    recent_bits_ += bits;
    ++recent_steps_;
    row_ = {run_.steps(), clock_.seconds(), run_.steps() * step_tokens(), rate(), bits, {}};
    if (run_.steps() == first_step_ + 1) {
      next_check_ = affordable_at(check_tokens, 0.5);
      next_sample_ = affordable_at(32 * sample_tokens, 5);
    }
  }

  /// Throws before the step can be saved.
  void compare_with(trainer& cpu, double bits) const {
    if (cpu.step().bits_per_byte == bits && cpu.weights_hash() == run_.weights_hash()) return;
    throw error(fmt::format(
        "EGG_COMPARE_CPU: step {} on {} differs from the CPU's: run it with EGG_PARITY_TRACE=1 to "
        "find the operation, or else `egg parity`, and report this",
        run_.steps(), where_.name()));
  }

  void check() {
    const stopwatch timer;
    held_out_bits_ = run_.evaluate(inputs_.held_out, check_tokens).bits_per_byte;
    if (row_) row_->held_out_bits = held_out_bits_;
    inspect(false);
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
    display_.show({run_.steps(), bits, held_out_bits_, rate(), clock_.seconds(), seconds_left()});
    next_display_ = clock_.seconds() + display_.interval(clock_.seconds());
  }

  /// A step's row waits until it is known whether a held-out score goes with it.
  void write_row() {
    if (log_ && row_) log_->add(*row_);
    row_.reset();
  }

  [[nodiscard]] bool save_is_due() const {
    if (run_.steps() == first_step_) return false;
    return request_->save_every ? run_.steps() % *request_->save_every == 0
                                : clock_.seconds() >= next_save_;
  }

  void save() {
    const stopwatch timer;
    run_.save(out_);
    next_save_ = clock_.seconds() + std::max(60.0, work_per_pause * timer.seconds());
  }

  const train_request* request_;
  trainer run_;
  std::optional<trainer> on_cpu_;
  texts inputs_;
  backend where_;
  fs::path out_;
  progress_display display_;
  std::optional<training_log> log_;
  std::optional<training_log::row> row_;
  weight_copies last_weights_;
  std::set<std::string> warned_;

  std::uint64_t first_step_;
  stopwatch clock_;
  double step_seconds_ = 0;
  double recent_bits_ = 0;
  int recent_steps_ = 0;
  std::optional<double> held_out_bits_;
  double next_display_ = 0;
  double next_check_ = 0;
  double next_sample_ = 0;
  double next_save_ = 60;
};

}  // namespace

int run(const train_request& request) {
  const run_plan plan = resolve_plan(request);
  const backend where = request.backend.open();
  detail::require_memory(detail::training_bytes(plan.options, plan.vocab, where.threads()));
  const texts inputs = load_texts(request, plan);
  if (request.log) check_log(*request.log, request, inputs);
  const fs::path out = checked_output(request, plan, inputs);

  session active(request,
                 request.resume ? trainer::load(*request.resume, inputs.training, where)
                                : trainer(plan.options, inputs.training, where),
                 inputs, where, out);
  interruption::watch();
  active.introduce();
  active.train();
  active.conclude();
  return interruption::signal() != 0 ? 128 + interruption::signal() : 0;
}

}  // namespace egg::cli
