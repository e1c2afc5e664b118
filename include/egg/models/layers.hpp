// The parts that the language models share: norms, products, the MLP and the head.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "egg/core/extent.hpp"
#include "egg/core/fixed_point.hpp"
#include "egg/es/options.hpp"
#include "egg/models/options.hpp"
#include "egg/runtime/device.hpp"

namespace egg::detail::inline EGG_TARGET {

inline constexpr std::size_t mlp_ratio = 4;

/// All that a model is made from.
struct model_plan {
  model_options options;
  std::size_t classes = 256;
  std::size_t window = 1;            ///< the tokens that a transformer sees at once
  bool zero_starts_document = true;  ///< whether token 0 resets a recurrent state
  bool uses_rows_estimator = false;  ///< whether the estimator credits only rows that were read
  double sigma = 1;                  ///< the optimiser's
  std::span<const std::int8_t> head_bias{};  ///< its first values, one for each of `rows`; or none

  /// Of the embedding and the head. Those beyond the classes are padding.
  [[nodiscard]] std::size_t rows() const { return round_up(classes, feature_unit); }
};

/// Takes a model's parameters, in order: an optimiser, or something that only counts them.
using parameter_sink = std::function<parameter_id(const parameter&)>;

/// Calls `visit(piece, its start)` for each `length` positions of a run.
template <class Visit>
void in_pieces(activations run, std::size_t length, const Visit& visit) {
  for (std::size_t t = 0; t < run.positions; t += length) visit(run.part(t, length), t);
}

struct norm_layer {
  parameter_id gain;
  std::optional<parameter_id> bias;

  void operator()(block& members, activations out, activations in) const {
    members.normalize(out, in, gain, bias);
  }
};

struct linear_layer {
  parameter_id weights;
  scale divisor;
  std::optional<parameter_id> bias{};

  void operator()(block& members, activations out, activations in,
                  matmul_options options = {}) const {
    options.divisor = divisor;
    options.bias = bias;
    members.product(out, in, weights, options);
  }
};

struct mlp_layer {
  norm_layer norm;
  linear_layer up;
  linear_layer down;

  /// x += down·function(up·norm(x)), if the block can do that in one kernel.
  [[nodiscard]] bool run_fused(block& members, activations x, activation function) const {
    return !norm.bias && !up.bias && !down.bias &&
           members.fused_mlp(x, {norm.gain, up.weights, down.weights, function});
  }
};

/// What a table's sigma and lr are divided by.
struct damping {
  double sigma = 1;
  double lr = 1;
};

/// Makes layers, and adds their parameters. Braces evaluate in order, so a layer's fields do too.
class layer_maker {
 public:
  layer_maker(const model_options& options, parameter_sink add, bool biases)
      : options_(options), add_(std::move(add)), biases_(biases) {}

  [[nodiscard]] parameter_id vector(const std::string& name, std::size_t size, int value,
                                    std::span<const std::int8_t> values = {}) const {
    return add_({.name = name,
                 .kind = parameter_kind::vector,
                 .cols = size,
                 .values = values,
                 .mean = value,
                 .deviation = 0,
                 .sigma_scale = options_.vector_scale,
                 .lr_scale = options_.vector_scale,
                 .decay_scale = 0});
  }

  [[nodiscard]] parameter_id table(const std::string& name, std::size_t rows, double deviation,
                                   parameter_kind kind = parameter_kind::embedding,
                                   damping divisors = {}) const {
    // A tied table is mostly a head, and is perturbed as one.
    const double speed = kind == parameter_kind::tied ? 1 : options_.embedding_scale;
    return add_({.name = name,
                 .kind = kind,
                 .rows = rows,
                 .cols = options_.width,
                 .deviation = deviation,
                 .sigma_scale = speed / divisors.sigma,
                 .lr_scale = speed / divisors.lr,
                 .decay_scale = 0});
  }

  /// `speed` multiplies sigma and lr.
  [[nodiscard]] linear_layer matrix(const std::string& name, std::size_t rows, std::size_t cols,
                                    double deviation = q4_one, double speed = 1) const {
    return {add_({.name = name,
                  .rows = rows,
                  .cols = cols,
                  .deviation = deviation,
                  .sigma_scale = speed,
                  .lr_scale = speed}),
            unit_variance(cols)};
  }

  [[nodiscard]] linear_layer linear(const std::string& name, std::size_t rows,
                                    std::size_t cols) const {
    linear_layer made = matrix(name, rows, cols);
    made.bias = bias(name + "_bias", rows);
    return made;
  }

  [[nodiscard]] norm_layer norm(const std::string& prefix, int gain = q4_one) const {
    return {vector(prefix + "gain", options_.width, gain),
            bias(prefix + "norm_bias", options_.width)};
  }

  [[nodiscard]] mlp_layer mlp(const std::string& prefix) const {
    const std::size_t width = options_.width;
    return {norm(prefix), linear(prefix + "up", mlp_ratio * width, width),
            linear(prefix + "down", width, mlp_ratio * width)};
  }

 private:
  [[nodiscard]] std::optional<parameter_id> bias(const std::string& name, std::size_t size) const {
    return biases_ ? std::optional(vector(name, size, 0)) : std::nullopt;
  }

  model_options options_;
  parameter_sink add_;
  bool biases_;
};

/// From the last layer's output to logits, a slice of the classes at a time.
class output_head {
 public:
  struct workspace {
    activations normed;
    activations slice;
    activations last_slice;
  };

  output_head() = default;

  /// With `tied`, that table is the matrix, and the gain starts at `head_deviation` instead.
  output_head(const model_plan& plan, const layer_maker& make, std::optional<parameter_id> tied)
      : classes_(plan.classes),
        width_(plan.options.width),
        keeps_int16_(!plan.options.int8_logits) {
    const double deviation = plan.options.head_deviation;
    norm_ = make.norm("head.", tied ? static_cast<int>(deviation) : q4_one);
    product_ = tied ? linear_layer{*tied, unit_variance(width_)}
                    : make.matrix("head.weight", plan.rows(), width_, deviation);
    if (plan.options.head_bias)
      product_.bias = make.vector("head.bias", plan.rows(), 0, plan.head_bias);
  }

  [[nodiscard]] std::size_t classes() const { return classes_; }

  /// The most that a member's activations take at one position, the layers' included.
  [[nodiscard]] std::size_t position_bytes() const {
    return 20 * width_ + 4 * min(classes_, class_slice) +
           ceil_div(classes_, class_slice) * sizeof(slice_terms);
  }

  [[nodiscard]] workspace allocate(block& members) const {
    const auto run = [&](std::size_t features) {
      return members.allocate_run(features, members.positions_together());
    };
    return {run(width_), run(classes_ > class_slice ? class_slice : 0),
            run(round_up((classes_ - 1) % class_slice + 1, feature_unit))};
  }

  /// Calls `take(logits, class_range)` for each slice. `x` has no more positions than the block
  /// takes together.
  template <class Take>
  void for_each_slice(block& members, const workspace& at, activations x, Take take) const {
    const activations normed = at.normed.part(0, x.positions);
    norm_(members, normed, x);
    for (std::size_t first = 0; first < classes_; first += class_slice) {
      const class_range range{first, std::min(class_slice, classes_ - first), classes_};
      const activations logits =
          (first + range.count == classes_ ? at.last_slice : at.slice).part(0, x.positions);
      product_(members, logits, normed, {.keep_int16 = keeps_int16_, .first_row = first});
      take(logits, range);
    }
  }

  /// Adds each member's cross-entropy at every position of `run` to its loss.
  void add_losses(block& members, const workspace& at, activations run, token_rows targets) const {
    const head_weights all{norm_.gain, product_.weights, product_.bias, classes_, keeps_int16_};
    if (!norm_.bias && members.fused_head(run, all, targets)) return;
    in_pieces(run, at.normed.positions, [&](activations x, std::size_t start) {
      for_each_slice(members, at, x, [&](activations logits, const class_range& classes) {
        members.cross_entropy(logits, classes, targets.part(start, x.positions));
      });
    });
  }

 private:
  std::size_t classes_ = 0;
  std::size_t width_ = 0;
  bool keeps_int16_ = true;
  norm_layer norm_;
  linear_layer product_;
};

}  // namespace egg::detail::inline EGG_TARGET
