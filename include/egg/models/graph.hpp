// What a model is written with. Its forward pass is an ordinary function of tensors, which runs
// once: that records its parameters and its operations. Executors then tile and fuse those as suits
// them.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "egg/es/options.hpp"
#include "egg/models/options.hpp"
#include "egg/runtime/batch_store.hpp"
#include "egg/runtime/plan.hpp"

namespace egg::detail::inline EGG_TARGET {

/// All that a model is made from.
struct model_context {
  model_options options;
  std::size_t classes = 256;
  std::size_t window = 1;            ///< the tokens that a model with no state sees at once
  bool zero_starts_document = true;  ///< whether token 0 resets a recurrent state
  optimizer_options optimizer{};
  std::span<const std::int8_t>
      head_bias{};              ///< its initial values, one for each of `rows`; or none
  std::uint64_t text_size = 0;  ///< of the training text, if there is one

  /// Of the embedding and the head. Those beyond the classes are padding.
  [[nodiscard]] std::size_t rows() const { return round_up(classes, feature_unit); }
};

class graph;

/// A vector of activations in Q4, for each member and position.
struct tensor {
  graph* owner = nullptr;
  activations values{};

  [[nodiscard]] std::size_t features() const { return values.features; }
  [[nodiscard]] graph& recorder() const {
    if (owner == nullptr) throw error("a tensor was used before it was given a value");
    return *owner;
  }
};

/// An id below `end`, for each member and position.
struct token_ids {
  graph* owner;
  token_rows ids;
  std::size_t end;
};

/// A model as executors take it.
struct compiled_model {
  std::vector<parameter> parameters;
  dataflow flow;
  plan steps;
  std::size_t window;  ///< 0 for a model that neither attends nor counts positions
  ngram_tables ngrams;
  std::vector<std::shared_ptr<const void>> constants;  ///< that its operations point to

  /// What a member carries from one training step to the next, in bytes.
  [[nodiscard]] std::size_t state_size() const {
    return steps.states.empty() ? 0 : steps.states.size() * steps.states.front().features;
  }
};

class graph {
 public:
  explicit graph(const model_context& given) : context_(given) {
    flow_.inputs = {new_value({buffer_kind::tokens, 0, 1})};
    flow_.classes = given.classes;
  }

  [[nodiscard]] const model_context& context() const { return context_; }
  [[nodiscard]] const model_options& options() const { return context_.options; }

  /// The tokens that the members read.
  [[nodiscard]] token_ids tokens() { return {this, flow_.inputs, context_.classes}; }

  /// The rows that a hash of the latest 2 tokens names in a table of that many. Each further call
  /// takes one more token.
  token_ids ngram_ids(std::size_t rows) {
    ngram_rows_.push_back(static_cast<std::uint32_t>(rows));
    flow_.ngram_inputs.push_back({new_value({buffer_kind::tokens, 0, 1})});
    return {this, flow_.ngram_inputs.back(), rows};
  }

  /// Parameters are numbered in the order of these calls, and their noise depends on that number.
  parameter_part add(const parameter& spec) {
    parameters_.push_back(spec);
    return {parameters_.size() - 1, spec.kind == parameter_kind::vector ? spec.cols : spec.rows};
  }

  /// A layer keeps this, to show that it is being called in the graph that has its parameters.
  [[nodiscard]] std::uint64_t serial() const { return serial_; }
  [[nodiscard]] const parameter& parameter_of(const parameter_part& part,
                                              std::uint64_t made_in) const {
    require(made_in == serial_,
            "a layer was kept from an earlier call of the model's function: make it in each call");
    return parameters_[part.parameter];
  }

  /// `width` values that a member carries from each position to the next, and from step to step.
  /// They are zero at the start of a document.
  tensor state() {
    const tensor made = output(options().width);
    flow_.states.push_back(made.values);
    if (context_.zero_starts_document) record(reset_op{made.values, flow_.inputs});
    return made;
  }

  /// From here on the state has this value, and the next position starts with it.
  tensor update(const tensor& state, const tensor& value) {
    require(
        std::ranges::count(flow_.states, state.values) == 1 && value.features() == state.features(),
        "update: give a tensor that `state` returned, and a value as wide");
    require(std::ranges::count(moved_, state.values, &moved_value::second) == 0,
            "update: a state takes only one");
    // An elementwise operation may overwrite any input, so it can write the state itself.
    const bool is_redirected = !flow_.ops.empty() &&
                               std::ranges::count(flow_.states, value.values) == 0 &&
                               std::visit(
                                   [&](auto& last) {
                                     if constexpr (requires { last.is_elementwise; }) {
                                       if (last.out != value.values) return false;
                                       last.out = state.values;
                                       return true;
                                     }
                                     return false;
                                   },
                                   flow_.ops.back());
    if (!is_redirected) record(copy_op{state.values, {value.values}});
    moved_.emplace_back(is_redirected ? value.values : state.values, state.values);
    return state;
  }

  /// Names the latest operation's result, for `language_model::activities`.
  void label(std::string name) { flow_.labels[flow_.ops.size() - 1] = std::move(name); }

  // These are for writing new layers: make an output, and record the descriptor that fills it.

  tensor output(std::size_t features, buffer_kind kind = buffer_kind::bytes) {
    if (features == 0 || features % feature_unit != 0) {
      throw error("a layer has " + std::to_string(features) +
                  " outputs: a model's widths must be multiples of 16");
    }
    return {this, {new_value({kind, 0, features})}};
  }
  token_ids output_ids(std::size_t end) {
    has_window_ = true;
    return {this, {new_value({buffer_kind::tokens, 0, 1})}, end};
  }
  kv_cache cache(std::size_t width) {
    has_window_ = true;
    return {new_value(block::cache_shape(context_.window, width))};
  }

  /// Keeps it for as long as the model lives.
  template <class T>
  const T& constant(T value) {
    const auto kept = std::make_shared<const T>(std::move(value));
    constants_.push_back(kept);
    return *kept;
  }

  void record(operation op) {
    const buffer out = output_of(op);
    for_each_operand<activations>(op, [&](activations& each) {
      require(!each.is_wide() || each.index == out.index || std::holds_alternative<rescale_op>(op),
              "int16 values can only be rescaled, or be the logits");
      const auto moved = std::ranges::find(moved_, each, &moved_value::first);
      if (moved != moved_.end()) each = moved->second;
    });
    flow_.ops.push_back(op);
  }

  /// What has been recorded so far.
  [[nodiscard]] const dataflow& flow() const { return flow_; }

  /// It leaves the graph empty.
  compiled_model compile(const tensor& logits) {
    const auto* last = flow_.ops.empty() ? nullptr : std::get_if<linear_op>(&flow_.ops.back());
    require(last != nullptr && last->out == logits.values && !last->addend &&
                logits.features() == context_.rows(),
            "a model must end with the linear layer that gives its logits: return what `head` "
            "gives, and record nothing after it");
    require(flow_.states.empty() || !has_window_,
            "a model with recurrent states cannot also attend or count positions");
    require(moved_.size() == flow_.states.size(),
            "a state is never updated, so it would always be zero: call `update`");
    plan steps(flow_);
    return {std::move(parameters_),
            std::move(flow_),
            std::move(steps),
            has_window_ ? context_.window : 0,
            {std::move(ngram_rows_), context_.zero_starts_document},
            std::move(constants_)};
  }

 private:
  using moved_value = std::pair<activations, activations>;  // and the state that now holds it

  buffer new_value(buffer shape) {
    shape.index = flow_.values++;
    return shape;
  }

  static std::uint64_t next_serial() {
    static std::atomic<std::uint64_t> count = 0;
    return ++count;
  }

  std::uint64_t serial_ = next_serial();
  model_context context_;
  dataflow flow_;
  std::vector<parameter> parameters_;
  std::vector<moved_value> moved_;
  std::vector<std::shared_ptr<const void>> constants_;
  std::vector<std::uint32_t> ngram_rows_;
  bool has_window_ = false;
};

}  // namespace egg::detail::inline EGG_TARGET
