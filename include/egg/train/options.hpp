// Everything that decides a training run's weights, and the presets.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "egg/core/error.hpp"
#include "egg/es/options.hpp"
#include "egg/io/printable.hpp"
#include "egg/models/gru.hpp"

namespace egg {

/// The defaults stay as they are; a preset may be retuned.
struct train_options {
  model_options model{};
  optimizer_options optimizer{};
  std::size_t tokens = 8;     ///< that each member reads in a step
  std::size_t group = 2;      ///< members that share one stream of text; even
  bool shared_state = false;  ///< a pair's members start each step from the mean of their states
};

/// "small" learns fastest on a laptop, "paper" is the recipe of arXiv 2511.16652, and "tiny" is for
/// parity checks.
inline train_options preset(std::string_view name) {
  train_options options = {.model = {.width = 64,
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
  if (name == "paper") {
    options = {.model = {.width = 256,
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
  } else if (name == "tiny") {
    options.model.width = 32;
    options.model.layers = 2;
    options.optimizer.population = 4;
    options.tokens = 8;
  } else if (name != "small") {
    throw option_error("there is no preset '" + detail::printable(name, false) +
                       "': choose small, paper or tiny");
  }
  return options;
}

namespace detail {

// Each enumeration's names, in the order of its values.
constexpr auto names_of(model_kind /*type*/) { return std::array{"gru"}; }
constexpr auto names_of(activation /*type*/) { return std::array{"clip", "relu"}; }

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
  visit("layers", "GRU and MLP layers", all.model.layers...);
  visit("activation", "The MLP's non-linearity", all.model.mlp_activation...);
  visit("head-bias", "Give the head a bias, started at byte frequencies", all.model.head_bias...);
  visit("int8-logits", "Clip logits to int8", all.model.int8_logits...);
  visit("forget-bias", "First value of the forget gate's bias", all.model.forget_bias...);
  visit("forget-deviation", "Deviation of the forget gate's first weights",
        all.model.forget_deviation...);
  visit("input-deviation", "The same for the candidate's matrix on the input",
        all.model.input_deviation...);
  visit("state-deviation", "The same for its matrix on the state", all.model.state_deviation...);
  visit("head-deviation", "The same for the head", all.model.head_deviation...);
  visit("embedding-scale", "Multiplies sigma and lr for the embedding",
        all.model.embedding_scale...);
  visit("forget-scale", "Multiplies sigma and lr for the forget gate", all.model.forget_scale...);
  visit("vector-scale", "Multiplies sigma and lr for gains and biases", all.model.vector_scale...);
  visit("tokens", "Tokens that each member reads in a step", all.tokens...);
  visit("group", "Members that share one stream of text, an even number", all.group...);
  visit("shared-state", "Start each step with a pair's mean state in both members",
        all.shared_state...);
  for_each_optimizer_option(visit, all.optimizer...);
}

inline void require_valid(const train_options& options) {
  require_valid(options.model);
  require_valid(options.optimizer);
  require_in_range(
      "sigma times the largest of embedding-scale, forget-scale and vector-scale",
      options.optimizer.sigma * std::max({options.model.embedding_scale, options.model.forget_scale,
                                          options.model.vector_scale}),
      0.0, largest_sigma);
  require_in_range<std::size_t>("tokens", options.tokens, 1, 16'384);
  require_in_range<std::size_t>("group", options.group, 2, max_population);
  require_even("group", options.group);
}

}  // namespace detail
}  // namespace egg
