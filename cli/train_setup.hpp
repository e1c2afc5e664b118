// The options that `egg train` resolves and checks before its first step.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cli/requests.hpp"
#include "cli/token_files.hpp"
#include "egg/train/checkpoint.hpp"
#include "egg/train/initial_weights.hpp"
#include "egg/train/options_json.hpp"
#include "gpu/host/choice.hpp"

namespace egg::cli {

/// A resumed run keeps its checkpoint's options, and the command line may only repeat them.
inline train_options resumed_options(const train_request& request, const std::string& checkpoint,
                                     const train_options& stored) {
  train_options base = detail::base_options(request, stored);
  if (base.model.ngram_rows == 0) base.model.ngram_rows = stored.model.ngram_rows;
  base.optimizer.seed = stored.optimizer.seed;  // no preset chooses a seed
  const train_options asked = detail::with_flags(base, request);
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

/// All that decides a run's model, and for a resumed run, where it stands.
struct run_plan {
  train_options options;
  vocabulary vocab;
  std::uint64_t first_step = 0;
  std::string corpus_fingerprint{};
  std::string origin{};  ///< as `checkpoint::origin`
};

inline run_plan resolve_plan(const train_request& request) {
  if (request.seconds) detail::require_in_range("seconds", *request.seconds, 0.0, 1e9);
  if (request.save_every == 0) throw option_error("save-every is 0: choose 1 or more");
  if (request.resume) {
    const detail::checkpoint file(*request.resume);
    return {resumed_options(request, *request.resume, file.options()),
            resolve_vocabulary(request, file.vocab()), file.steps(), file.corpus_fingerprint(),
            file.origin()};
  }
  if (request.init) {
    const detail::checkpoint file(*request.init);
    return {detail::options_for_weights(file, request), resolve_vocabulary(request, file.vocab()),
            0, "", file.checksum()};
  }
  return {detail::options_for_new_run(request), resolve_vocabulary(request, {})};
}

/// What is allowed, but is unlikely to be what was meant.
inline std::vector<std::string> warnings(const train_request& request,
                                         const train_options& options) {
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
  detail::gru_model::for_each_option(needing(model_kind::gru, "--model gru"));
  detail::transformer_model::for_each_option(
      needing(model_kind::transformer, "--model transformer"));
  const auto needing_layers = [&](const char* name, const char* /*description*/) {
    warn_unless(model.layers > 0, name, "--layers 1 or more");
  };
  if (model.kind == model_kind::gru) detail::gru_model::for_each_option(needing_layers);
  warn_unless(model.layers > 0 || model.embedding_mlp, "activation", "--layers 1 or more");
  warn_unless(model.kind != model_kind::transformer, "shared-state", "--model gru");
  warn_unless(model.positions == position_kind::rope, "rope-base", "--positions rope");
  warn_unless(model.transform.kind != experimental::transform_kind::none, "transform-span",
              "--transform");
  const bool has_pairs = options.optimizer.estimator != estimator_kind::nodes;
  for (const char* name : {"group", "shared-state", "fitness", "dead-zone"})
    warn_unless(has_pairs, name, "--estimator plain, rows or projected");
  for (const char* name : {"draws", "discount", "ngram-decay"})
    warn_unless(!has_pairs, name, "--estimator nodes");
  for (const char* name : {"ngram-rows", "ngram-scale", "ngram-decay"})
    warn_unless(model.ngrams != 0, name, "--ngrams");
  const update_rule rule = options.optimizer.rule;
  constexpr const char* with_a_rate = "--optimizer sgd, momentum or adamw";
  for (const char* name : {"schedule", "decay-steps", "warmup-steps"})
    warn_unless(rule != update_rule::threshold, name, with_a_rate);
  // The rows of tables have a rule of their own, which takes these.
  for (const char* name : {"lr", "weight-decay"})
    warn_unless(rule != update_rule::threshold || !has_pairs, name, with_a_rate);
  warn_unless(!model.tied_head || model.head_norm, "head-deviation",
              "--head-norm or --no-tied-head");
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
  return found;
}

}  // namespace egg::cli
