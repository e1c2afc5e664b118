// Everything that decides a training run's weights, and the presets.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "egg/core/error.hpp"
#include "egg/es/options.hpp"
#include "egg/io/printable.hpp"
#include "egg/models/registry.hpp"

namespace egg {

/// The defaults stay as they are; a preset may be retuned.
struct train_options {
  model_options model{};
  optimizer_options optimizer{};
  std::size_t tokens = 8;     ///< that each member reads in a step; a transformer's window
  std::size_t group = 2;      ///< members that share one stream of text; even
  bool shared_state = false;  ///< a pair's members start each step from the mean of their states
  // For the estimator `nodes`.
  std::size_t draws = 16;  ///< for each token, on the head's input; dearer layers get fewer
  double discount = 0.5;   ///< of a token's loss, for each position that it lies after a draw
};

namespace detail::inline EGG_TARGET {

inline train_options pairs_gru() {
  return {.model = {.width = 64,
                    .layers = 1,
                    .forget_bias = 110,
                    .forget_deviation = 4,
                    .input_deviation = 26,
                    .state_deviation = 9,
                    .head_deviation = 10,
                    .embedding_scale = 2,
                    .forget_scale = 0.4,
                    .vector_scale = 1.0 / 3},
          .optimizer = {.population = 16'384,
                        .sigma = 3,
                        .estimator = estimator_kind::projected,
                        .lr = 1,
                        .decay_steps = 25,
                        .average = 0.1},
          .tokens = 2,
          .shared_state = true};
}

inline train_options pairs_transformer() {
  train_options options = pairs_gru();
  options.model.kind = model_kind::transformer;
  options.model.width = 32;
  options.model.mlp_activation = activation::gelu;
  options.model.rope_base = 10;  // so that every pair of features turns within so short a window
  options.optimizer.population = 2048;
  options.optimizer.lr = 0.2;
  options.optimizer.decay_steps = 400;
  options.tokens = 16;
  return options;
}

/// Node perturbation on a layer of either model, without tables.
inline train_options layers_recipe(model_kind kind) {
  train_options options = kind == model_kind::transformer ? pairs_transformer() : pairs_gru();
  options.model.width = 32;
  options.model.embedding_scale = 0.5;
  options.model.forget_scale = options.model.vector_scale = 1;
  options.model.ngram_scale = 0.75;
  options.model.ngram_decay = 24;
  options.model.head_norm = false;
  options.tokens = kind == model_kind::transformer ? 16 : 8;
  options.optimizer = {.population = 4096 / options.tokens,
                       .sigma = 4,
                       .estimator = estimator_kind::nodes,
                       .rule = update_rule::adamw,
                       .lr = 1.5,
                       .decay_steps = 100,
                       .weight_decay = 0.25,
                       // A layer's weights wander, so their mean over a longer time scores worse.
                       .average = 0.01};
  options.shared_state = false;
  options.discount = 0.625;
  return options;
}

/// Beside the tables, layers cost more time than they gain. A transformer keeps its own.
inline train_options small_recipe(model_kind kind) {
  train_options options = layers_recipe(kind);
  options.model.layers = kind == model_kind::transformer ? 1 : 0;
  options.model.ngrams = 8;
  return options;
}

inline train_options paper_recipe() {
  return {.model = {.width = 256,
                    .layers = 6,
                    .mlp_activation = activation::clip,
                    .head_bias = false,
                    .int8_logits = true,
                    .head_deviation = 16,
                    .embedding_scale = 1,
                    .vector_scale = 1},
          .optimizer = {.population = 1024,
                        .noise = noise_kind::gaussian,
                        .sigma = 1,
                        .fitness = fitness_shaping::sign,
                        .rule = update_rule::threshold},
          .tokens = 100};
}

inline train_options d_eggs_recipe() {
  return {.model = {.kind = model_kind::transformer,
                    .width = 256,
                    .layers = 4,
                    .mlp_activation = activation::gelu,
                    .heads = 4,
                    .biases = true,
                    .embedding_mlp = true,
                    .tied_head = true,
                    .rescale_qkv = true,
                    .rescale_residual = true},
          .optimizer = {.population = 1024, .sigma = 2, .rule = update_rule::adamw},
          .tokens = 64};
}

}  // namespace detail::inline EGG_TARGET

/// "small" learns fastest on a laptop, with n-gram tables. "layers" has a layer in their place, and
/// "pairs" is such a model under weight perturbation. Those have settings for each model. "paper"
/// is the GRU of arXiv 2511.16652, "d-eggs" is the transformer of the d-eggs program, and "tiny" is
/// for parity checks. `model` replaces the preset's own.
EGG_PER_TARGET inline train_options preset(std::string_view name,
                                           std::optional<model_kind> model = {}) {
  train_options options =
      model == model_kind::transformer ? detail::pairs_transformer() : detail::pairs_gru();
  // A model of the user's own need not add tables.
  if (name == "small" && model <= model_kind::transformer) {
    options = detail::small_recipe(options.model.kind);
  } else if (name == "small" || name == "layers") {
    options = detail::layers_recipe(options.model.kind);
  } else if (name == "paper") {
    options = detail::paper_recipe();
  } else if (name == "d-eggs") {
    options = detail::d_eggs_recipe();
  } else if (name == "tiny") {
    options.model.width = 32;
    options.model.layers = 2;
    options.optimizer.population = 4;
    options.tokens = 8;
  } else if (name != "pairs") {
    throw option_error("there is no preset '" + detail::printable(name, false) +
                       "': choose small, layers, pairs, paper, d-eggs or tiny");
  }
  options.model.kind = model.value_or(options.model.kind);
  return options;
}

namespace detail::inline EGG_TARGET {

template <class Enum>
Enum enum_named(const std::string& option, std::string_view name) {
  const auto names = names_of(Enum{});
  std::string choices;
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (name == names[i]) return static_cast<Enum>(i);
    choices += (i == 0 ? "" : ", ") + std::string(names[i]);
  }
  throw option_error(option + " is '" + printable(name, false) + "': choose from " + choices);
}

/// The one list of options, from which flags, config keys and checkpoint metadata all come. Calls
/// `visit(name, description, field of each of all...)`.
template <class Visit, class... Options>
void for_each_option(Visit visit, Options&... all) {
  visit("model", "The architecture", all.model.kind...);
  visit("width", "Features in each layer, a multiple of 16", all.model.width...);
  visit("layers", "Layers, each a GRU or attention, and an MLP", all.model.layers...);
  visit("activation", "The MLP's non-linearity", all.model.mlp_activation...);
  visit("head-bias", "Give the head a bias, started at token frequencies", all.model.head_bias...);
  visit("int8-logits", "Clip logits to int8", all.model.int8_logits...);
  visit("head-deviation", "Standard deviation of the head's initial weights",
        all.model.head_deviation...);
  visit("embedding-scale", "Multiplies sigma and lr for the embedding",
        all.model.embedding_scale...);
  visit("vector-scale", "Multiplies sigma and lr for gains and biases", all.model.vector_scale...);
  visit("ngrams", "Hashed tables for the latest 2 to N tokens; 0 for none", all.model.ngrams...);
  visit("ngram-rows", "Rows of the largest table; 0 sizes them from the text",
        all.model.ngram_rows...);
  visit("ngram-scale", "Each table's lr is this times that of the one before",
        all.model.ngram_scale...);
  visit("ngram-decay", "Multiplies weight-decay for the tables and the head",
        all.model.ngram_decay...);
  visit("head-norm", "Normalise the head's input", all.model.head_norm...);
  builtin_models::for_each([&]<class Model>(std::type_identity<Model> /*model*/) {
    Model::for_each_option(visit, all.model...);
  });
  visit("tokens", "Tokens that each member reads in a step; a transformer's window", all.tokens...);
  visit("group", "Members that share one stream of text, an even number", all.group...);
  visit("shared-state", "GRU: start each step with a pair's mean state in both members",
        all.shared_state...);
  visit("draws", "nodes: draws for each token on the head's input; dearer layers get fewer",
        all.draws...);
  visit("discount", "nodes: weight of the next position's loss in a draw's credit",
        all.discount...);
  for_each_optimizer_option(visit, all.optimizer...);
}

/// With the tables' size filled in, for a training text of that many tokens.
inline train_options sized_for(train_options options, std::uint64_t tokens) {
  if (options.model.ngrams != 0 && options.model.ngram_rows == 0)
    options.model.ngram_rows =
        ngram_rows_for(tokens, options.model.width, options.optimizer.estimator);
  return options;
}

inline void require_valid(const train_options& options) {
  require_valid(options.model);
  require_valid(options.optimizer);
  require_in_range(
      "sigma times the largest of embedding-scale, forget-scale and vector-scale",
      options.optimizer.sigma * std::max({options.model.embedding_scale, options.model.forget_scale,
                                          options.model.vector_scale}),
      0.0, largest_sigma);
  require_in_range<std::size_t>("tokens", options.tokens, 1,
                                options.model.kind == model_kind::gru ? 16'384 : max_window);
  require_in_range<std::size_t>("group", options.group, 2, max_population);
  require_even("group", options.group);
  require_in_range<std::size_t>("draws", options.draws, 1, max_draws);
  if (options.model.int8_logits && options.optimizer.estimator == estimator_kind::nodes) {
    throw option_error(
        "estimator nodes scores its draws on unclipped logits: turn off int8-logits, or choose "
        "another estimator");
  }
  require_in_range("discount", options.discount, 0.0, 0.99);
}

}  // namespace detail::inline EGG_TARGET
}  // namespace egg
