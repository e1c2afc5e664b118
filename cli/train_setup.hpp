// The options that `egg train` resolves and checks before its first step.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/requests.hpp"
#include "cli/token_files.hpp"
#include "egg/train/checkpoint.hpp"
#include "egg/train/initial_weights.hpp"
#include "egg/train/options_json.hpp"
#include "gpu/host/choice.hpp"

namespace egg::cli {

/// Options that estimator nodes has no use for, and the update rules, which it is not tuned for.
inline constexpr std::array pair_options = {"int8-logits", "group",     "shared-state",
                                            "noise",       "rank",      "fitness",
                                            "dead-zone",   "optimizer", "alpha"};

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

/// The preset that the flags start from. `small` is tuned for tables and for estimator nodes, so
/// flags that turn from either get the preset that suits them.
inline train_options base_options(const train_request& request, std::optional<model_kind> model,
                                  std::size_t ngrams) {
  const std::string name = request.preset.value_or("small");
  if (name != "small") return preset(name, model);
  const auto is_given = [&](const char* option) { return request.given.contains(option); };
  bool has_pairs = false;
  const train_options usual = preset(name, model);
  detail::for_each_option(
      [&](std::string_view option, const char* /*description*/, const auto& flag,
          const auto& field) {
        const bool decides = is_given("estimator") ? option == "estimator"
                                                   : std::ranges::count(pair_options, option) != 0;
        has_pairs =
            has_pairs || (decides && request.given.contains(std::string(option)) && flag != field);
      },
      request.flags, usual);
  // Tables are of little use to pairs.
  has_pairs = has_pairs &&
              (is_given("estimator") || !is_given("ngrams") || request.flags.model.ngrams == 0);
  if (has_pairs) return preset("pairs", model);
  return preset((is_given("ngrams") ? request.flags.model.ngrams : ngrams) == 0 ? "layers" : name,
                model);
}

/// A resumed run keeps its checkpoint's options, and the command line may only repeat them.
inline train_options resumed_options(const train_request& request, const std::string& checkpoint,
                                     const train_options& stored) {
  train_options base =
      request.preset ? base_options(request, stored.model.kind, stored.model.ngrams) : stored;
  // In release 0.1.0 that name was the preset that is now `pairs`.
  if (request.preset == "small" && stored.optimizer.estimator != estimator_kind::nodes)
    base = preset("pairs", stored.model.kind);
  if (base.model.ngram_rows == 0) base.model.ngram_rows = stored.model.ngram_rows;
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
    const train_options& stored = file.options();
    const train_options base =
        request.preset ? base_options(request, stored.model.kind, stored.model.ngrams) : stored;
    const train_options options = detail::options_to_start_from(
        file, with_flags(detail::with_architecture(base, stored), request));
    detail::require_valid(options);
    return {options, resolve_vocabulary(request, file.vocab()), 0, "", file.checksum()};
  }
  const train_options options = with_flags(
      base_options(request, named_model(request), preset("small").model.ngrams), request);
  detail::require_valid(options);
  return {options, resolve_vocabulary(request, {})};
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
