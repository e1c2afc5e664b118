// Every model: those of the library, and those that a program has registered.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "egg/models/gru.hpp"
#include "egg/models/transformer.hpp"

namespace egg {
namespace detail::inline EGG_TARGET {

/// Each has a `name`, `for_each_option`, `require_valid` and `forward`. A `model_kind` is a place
/// in this list, or after it.
using builtin_models = type_list<gru_model, transformer_model>;

struct registered_model {
  std::string name;
  std::function<tensor(graph&)> forward;
  registered_model* next = nullptr;
};

}  // namespace detail::inline EGG_TARGET

/// One list for the whole program, whatever flags its files have. It is never freed.
namespace detail::registry {
inline constinit registered_model* first = nullptr;
}  // namespace detail::registry

namespace detail::inline EGG_TARGET {

inline std::vector<const char*> names_of(model_kind /*type*/) {
  std::vector<const char*> names;
  builtin_models::for_each(
      [&]<class Model>(std::type_identity<Model> /*model*/) { names.push_back(Model::name); });
  for (const registered_model* each = registry::first; each != nullptr; each = each->next)
    names.push_back(each->name.c_str());
  return names;
}

inline void require_valid(const model_options& options) {
  if (static_cast<std::size_t>(options.kind) >= names_of(options.kind).size()) {
    throw option_error("the model's kind is unknown: use one that `register_model` returned");
  }
  require_in_range<std::size_t>("width", options.width, feature_unit, 8192);
  if (options.width % feature_unit != 0) {
    throw option_error("width is " + std::to_string(options.width) + ": choose a multiple of 16");
  }
  require_in_range<std::size_t>("layers", options.layers, 0, 256);
  if (options.ngrams == 1 || options.ngrams > max_ngram) {
    throw option_error("ngrams is " + std::to_string(options.ngrams) +
                       ": choose 2 to 16, or 0 for none");
  }
  if (options.ngram_rows != 0)
    require_in_range("ngram-rows", options.ngram_rows, fewest_ngram_rows, max_parameter_side);
  require_in_range("ngram-scale", options.ngram_scale, 1.0 / 16, 1.0);
  require_in_range("ngram-decay", options.ngram_decay, 0.0, 64.0);
  require_in_range("head-deviation", options.head_deviation, 0.0, 127.0);
  require_in_range("embedding-scale", options.embedding_scale, 1.0 / 16, 16.0);
  require_in_range("vector-scale", options.vector_scale, 1.0 / 16, 16.0);
  builtin_models::for_each(
      [&]<class Model>(std::type_identity<Model> /*model*/) { Model::require_valid(options); });
}

/// The options must be valid.
inline compiled_model compile_model(const model_context& context) {
  graph recorded(context);
  tensor logits;
  auto place = static_cast<int>(context.options.kind);
  builtin_models::for_each([&]<class Model>(std::type_identity<Model> /*model*/) {
    if (place-- == 0) logits = Model::forward(recorded);
  });
  for (const registered_model* each = registry::first; each != nullptr; each = each->next) {
    if (place-- == 0) logits = each->forward(recorded);
  }
  if (context.options.ngrams != 0 && recorded.flow().ngram_inputs.empty()) {
    throw option_error(
        "ngrams is set, but this model has no tables: call `with_ngrams` in it, or start from the "
        "preset layers");
  }
  return recorded.compile(logits);
}

}  // namespace detail::inline EGG_TARGET

namespace experimental {

using detail::embedding_layer;
using detail::graph;
using detail::head;
using detail::linear_layer;
using detail::norm_layer;
using detail::rescaled;
using detail::tensor;
using detail::with_ngrams;

/// Adds a language model of your own, and returns the value for `model_options::kind`. `forward`
/// returns the logits. Checkpoints store the name, so register it before you load one. No other
/// thread may be making or saving a model meanwhile.
EGG_PER_TARGET inline model_kind register_model(const std::string& name,
                                                std::function<tensor(graph&)> forward) {
  const std::vector<const char*> names = detail::names_of(model_kind{});
  detail::require(!name.empty() && std::count(names.begin(), names.end(), name) == 0,
                  "register_model: give a name that no other model has");
  detail::require(forward && names.size() <= UINT8_MAX,
                  "register_model: give a function, for 254 models at most");
  detail::registered_model** last = &detail::registry::first;
  while (*last != nullptr) last = &(*last)->next;
  *last = new detail::registered_model{name, std::move(forward)};
  return static_cast<model_kind>(names.size());
}

}  // namespace experimental
}  // namespace egg
