// All that `egg train` decides and checks before its first step: options, texts and output files.
#pragma once

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <ctime>
#include <filesystem>
#include <string>
#include <system_error>
#include <vector>

#include "cli/output_files.hpp"
#include "cli/requests.hpp"
#include "cli/token_files.hpp"
#include "cli/training_log.hpp"
#include "egg/io/atomic_file.hpp"
#include "egg/io/corpus.hpp"
#include "egg/io/file_error.hpp"
#include "egg/train/checkpoint.hpp"
#include "egg/train/memory.hpp"
#include "egg/train/options_json.hpp"

namespace egg::cli {

/// `base`, with the options that were given as flags or in the config file.
inline train_options with_flags(train_options base, const train_request& request) {
  detail::for_each_option(
      [&](const char* name, const char* /*description*/, auto& field, const auto& flag) {
        if (request.given.contains(name)) field = flag;
      },
      base, request.flags);
  return base;
}

inline std::optional<model_kind> named_model(const train_request& request) {
  return request.given.contains("model") ? std::optional(request.flags.model.kind) : std::nullopt;
}

/// A resumed run keeps its checkpoint's options, and the command line may only repeat them.
inline train_options resumed_options(const train_request& request, const std::string& checkpoint,
                                     const train_options& stored) {
  train_options base = request.preset ? preset(*request.preset, stored.model.kind) : stored;
  base.optimizer.seed = stored.optimizer.seed;  // no preset chooses a seed
  const train_options asked = with_flags(base, request);
  detail::for_each_option(
      [&](const char* name, const char* /*description*/, const auto& was, const auto& now) {
        if (was == now) return;
        throw option_error(fmt::format(
            "{} was trained with {} {}, not {}: leave out --{} to resume it", checkpoint, name,
            detail::option_to_json(was).dump(), detail::option_to_json(now).dump(),
            request.given.contains(name) ? name : "preset"));
      },
      stored, asked);
  return stored;
}

/// All that decides a run's model.
struct run_plan {
  train_options options;
  vocabulary vocab;
};

inline run_plan resolve_plan(const train_request& request) {
  if (request.seconds) detail::require_in_range("seconds", *request.seconds, 0.0, 1e9);
  if (request.save_every == 0) throw option_error("save-every is 0: choose 1 or more");
  if (request.resume) {
    const detail::checkpoint file(*request.resume);
    return {resumed_options(request, *request.resume, file.options()),
            resolve_vocabulary(request, file.vocab())};
  }
  const train_options options =
      with_flags(preset(request.preset.value_or("small"), named_model(request)), request);
  detail::require_valid(options);
  return {options, resolve_vocabulary(request, {})};
}

inline std::vector<fs::path> corpus_paths(const train_request& request) {
  if (std::vector<fs::path> named = named_inputs(request); !named.empty()) return named;
  for (const char* name : {"input.txt.zst", "input.txt"}) {
    if (fs::exists(name)) return {name};
  }
  throw error("there is no ./input.txt.zst or ./input.txt: name the text to train on");
}

struct texts {
  corpus training;
  corpus held_out;
};

inline texts load_texts(const train_request& request, const run_plan& plan) {
  const std::vector<fs::path> paths = corpus_paths(request);
  const corpus whole = corpus::load(paths, plan.vocab);
  const std::uint64_t least = std::max<std::uint64_t>(100, 2 * plan.options.tokens);
  if (whole.size() < least) {
    detail::throw_file_error(
        paths.front() == "-" ? "standard input" : paths.front(),
        fmt::format("the corpus is too short, at {} {}: give at least {}", whole.size(),
                    plan.vocab.is_bytes() ? "bytes" : "tokens", least));
  }
  if (!request.valid.empty()) {
    return {whole, corpus::load({request.valid.begin(), request.valid.end()}, plan.vocab)};
  }
  const std::uint64_t held_out = whole.size() / 20;
  const std::uint64_t kept = whole.size() - held_out;
  return {whole.slice(0, kept), whole.slice(kept, held_out)};
}

inline std::vector<fs::path> files_read(const train_request& request, const texts& inputs) {
  std::vector<fs::path> files = inputs.training.files();
  files.insert(files.end(), inputs.held_out.files().begin(), inputs.held_out.files().end());
  if (request.config) files.emplace_back(*request.config);
  if (request.vocab) files.emplace_back(*request.vocab);
  return files;
}

inline fs::path new_checkpoint_name() {
  const fs::path folder = "checkpoints";
  std::error_code failure;
  fs::create_directories(folder, failure);
  if (failure) detail::throw_system_error(folder, "create the folder for --out", failure.value());
  // The process number keeps runs that start in the same second apart.
  const std::time_t now = std::time(nullptr);
  const std::string stem = fmt::format("egg-{:%Y%m%d-%H%M%S}-{}", *std::localtime(&now), getpid());
  fs::path name = folder / (stem + ".safetensors");
  for (int copy = 2; fs::exists(name); ++copy)
    name = folder / fmt::format("{}-{}.safetensors", stem, copy);
  return name;
}

/// Where the run will be saved. Throws if saving there would fail, or would harm a file.
inline fs::path checked_output(const train_request& request, const run_plan& plan,
                               const texts& inputs) {
  const std::optional<std::string>& named = request.out ? request.out : request.resume;
  fs::path out = named ? fs::path(*named) : new_checkpoint_name();
  refuse_input_as_output("--out", out, files_read(request, inputs));
  const std::vector<parameter> all = detail::parameters_of(plan.options, plan.vocab);
  const std::uint64_t header_bytes = 8192 + 1024 * all.size();
  detail::require_writable(out, detail::parameter_bytes(plan.options, all) +
                                    detail::state_bytes(plan.options) + plan.vocab.stored().size() +
                                    header_bytes);
  if (fs::exists(out) && !request.force && !(request.resume && same_file(out, *request.resume))) {
    refuse_to_replace("--out", out, ": continue it with --resume,");
  }
  return out;
}

/// `continues` is whether a log that is there may be this run's own.
inline void check_log(const fs::path& log, const train_request& request, const texts& inputs,
                      bool continues) {
  refuse_input_as_output("--log", log, files_read(request, inputs));
  if ((request.out && same_file(log, *request.out)) ||
      (request.resume && same_file(log, *request.resume))) {
    detail::throw_file_error(log, "--log is this run's checkpoint: choose another file");
  }
  std::error_code ignored;
  if (!fs::exists(log, ignored)) detail::require_writable(log, 0);
  if (request.force || !fs::is_regular_file(log, ignored) || fs::file_size(log) == 0) return;
  if (!continues || !training_log::is_log(log)) refuse_to_replace("--log", log);
}

/// What is allowed, but is unlikely to be what was meant.
inline std::vector<std::string> warnings(const train_request& request, const train_options& options,
                                         const fs::path& out) {
  std::vector<std::string> found;
  const auto warn_unless = [&](bool applies, const char* name, const char* needs) {
    if (applies || !request.given.contains(name)) return;
    found.push_back(fmt::format("--{} has no effect without {}", name, needs));
  };
  const model_options& model = options.model;
  const auto needing = [&](model_kind kind, const char* needs) {
    return [&, kind, needs](const char* name, const char* /*description*/) {
      warn_unless(model.kind == kind, name, needs);
    };
  };
  detail::for_each_gru_option(needing(model_kind::gru, "--model gru"));
  detail::for_each_transformer_option(needing(model_kind::transformer, "--model transformer"));
  warn_unless(model.kind == model_kind::gru, "shared-state", "--model gru");
  warn_unless(model.positions == position_kind::rope, "rope-base", "--positions rope");
  warn_unless(model.transform.kind != experimental::transform_kind::none, "transform-span",
              "--transform");
  const update_rule rule = options.optimizer.rule;
  for (const char* name : {"lr", "schedule", "decay-steps", "warmup-steps", "weight-decay"}) {
    warn_unless(rule != update_rule::threshold, name, "--optimizer sgd, momentum or adamw");
  }
  warn_unless(rule == update_rule::threshold, "alpha", "--optimizer threshold");
  warn_unless(rule == update_rule::momentum || rule == update_rule::adamw, "beta1",
              "--optimizer momentum or adamw");
  warn_unless(rule == update_rule::adamw, "beta2", "--optimizer adamw");
  warn_unless(options.optimizer.fitness == fitness_shaping::dead_zone, "dead-zone",
              "--fitness dead-zone");
  const auto warn_of_zero = [&](const char* name, double value) {
    if (value == 0 || detail::to_q16(value) != 0) return;
    found.push_back(
        fmt::format("--{} {} rounds to 0, since options count in 1/65536", name, value));
  };
  warn_of_zero("lr", options.optimizer.lr);
  warn_of_zero("weight-decay", options.optimizer.weight_decay);
  std::vector<fs::path> outputs = {out};
  if (request.log) outputs.emplace_back(*request.log);
  for (const fs::path& folder : named_inputs(request)) {
    for (const fs::path& output : outputs) {
      std::error_code ignored;
      const fs::path inside = fs::relative(fs::absolute(output), folder, ignored);
      if (fs::is_directory(folder, ignored) && !inside.empty() &&
          !inside.native().starts_with('.')) {
        found.push_back(
            fmt::format("{} is inside {}, where a later run would read it as input: move it out "
                        "before resuming",
                        output.native(), folder.native()));
      }
    }
  }
  return found;
}

}  // namespace egg::cli
