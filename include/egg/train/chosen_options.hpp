// From the options that a user named, as flags, in a config file or from Python, to all of a run's.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "egg/train/options.hpp"

namespace egg::detail::inline EGG_TARGET {

struct option_choices {
  std::optional<std::string> preset;
  train_options flags = egg::preset("small");  ///< only the fields named in `given` mean anything
  std::set<std::string> given;
};

/// Options that estimator nodes has no use for, and the update rules, which it is not tuned for.
inline constexpr std::array pair_options = {"int8-logits", "group",     "shared-state",
                                            "noise",       "rank",      "fitness",
                                            "dead-zone",   "optimizer", "alpha"};

/// `base`, with the options that were given by name.
inline train_options with_flags(train_options base, const option_choices& chosen) {
  for_each_option(
      [&](const char* name, const char* /*description*/, auto& field, const auto& flag) {
        if (chosen.given.contains(name)) field = flag;
      },
      base, chosen.flags);
  return base;
}

inline std::optional<model_kind> named_model(const option_choices& chosen) {
  return chosen.given.contains("model") ? std::optional(chosen.flags.model.kind) : std::nullopt;
}

/// The preset that the flags start from. `small` is tuned for tables and for estimator nodes, so
/// flags that turn from either get the preset that suits them.
inline train_options base_options(const option_choices& chosen, std::optional<model_kind> model,
                                  std::size_t ngrams) {
  const std::string name = chosen.preset.value_or("small");
  if (name != "small") return preset(name, model);
  const auto is_given = [&](const char* option) { return chosen.given.contains(option); };
  bool has_pairs = false;
  const train_options usual = preset(name, model);
  for_each_option(
      [&](std::string_view option, const char* /*description*/, const auto& flag,
          const auto& field) {
        const bool decides = is_given("estimator") ? option == "estimator"
                                                   : std::ranges::count(pair_options, option) != 0;
        has_pairs =
            has_pairs || (decides && chosen.given.contains(std::string(option)) && flag != field);
      },
      chosen.flags, usual);
  // Tables are of little use to pairs.
  has_pairs =
      has_pairs && (is_given("estimator") || !is_given("ngrams") || chosen.flags.model.ngrams == 0);
  if (has_pairs) return preset("pairs", model);
  return preset((is_given("ngrams") ? chosen.flags.model.ngrams : ngrams) == 0 ? "layers" : name,
                model);
}

inline train_options options_for_new_run(const option_choices& chosen) {
  const train_options options =
      with_flags(base_options(chosen, named_model(chosen), preset("small").model.ngrams), chosen);
  require_valid(options);
  return options;
}

/// What the flags start from, where there is a checkpoint with the options `stored`.
inline train_options base_options(const option_choices& chosen, const train_options& stored) {
  return chosen.preset ? base_options(chosen, stored.model.kind, stored.model.ngrams) : stored;
}

}  // namespace egg::detail::inline EGG_TARGET
