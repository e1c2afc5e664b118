// The GRU language model over bytes, written once against the block operations.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "egg/backend/device.hpp"
#include "egg/core/fixed_point.hpp"
#include "egg/core/operands.hpp"
#include "egg/core/tasks.hpp"
#include "egg/es/optimizer.hpp"

namespace egg {

enum class model_kind : std::uint8_t { gru };

struct model_options {
  model_kind kind = model_kind::gru;
  std::size_t width = 16;  ///< a multiple of 16
  std::size_t layers = 1;
  activation mlp_activation = activation::relu;
  bool head_bias = true;     ///< starts at the training text's byte frequencies
  bool int8_logits = false;  ///< clips logits to ±127, as the paper does
  int forget_bias = 0;       ///< its first value; near 127 each token replaces most of the state
  // The deviations of first weights. Other matrices start at 16.
  double forget_deviation = 16;
  double input_deviation = 16;  ///< of the candidate's matrix on the input
  double state_deviation = 16;  ///< and on the state
  double head_deviation = 4;
  double embedding_scale = 2;     ///< multiplies sigma and lr for the embedding
  double forget_scale = 1;        ///< the same for the forget gate's matrices
  double vector_scale = 1.0 / 3;  ///< and for gains and biases
};

namespace detail {

inline constexpr std::size_t byte_values = 256;

inline void require_valid(const model_options& options) {
  require_in_range<std::size_t>("width", options.width, feature_unit, 8192);
  if (options.width % feature_unit != 0) {
    throw option_error("width is " + std::to_string(options.width) + ": choose a multiple of 16");
  }
  require_in_range<std::size_t>("layers", options.layers, 1, 256);
  require_in_range("forget-bias", options.forget_bias, 0, int8_limit);
  require_in_range("forget-deviation", options.forget_deviation, 0.0, 127.0);
  require_in_range("input-deviation", options.input_deviation, 0.0, 127.0);
  require_in_range("state-deviation", options.state_deviation, 0.0, 127.0);
  require_in_range("head-deviation", options.head_deviation, 0.0, 127.0);
  require_in_range("embedding-scale", options.embedding_scale, 1.0 / 16, 16.0);
  require_in_range("forget-scale", options.forget_scale, 1.0 / 16, 16.0);
  require_in_range("vector-scale", options.vector_scale, 1.0 / 16, 16.0);
}

class gru_model {
 public:
  static constexpr std::size_t mlp_ratio = 4;

  /// One block's activations.
  struct workspace {
    workspace(const model_options& options, block& members)
        : x(members.allocate(options.width)),
          normed(members.allocate(options.width)),
          forget(members.allocate(options.width)),
          candidate(members.allocate(options.width)),
          hidden(members.allocate(mlp_ratio * options.width)),
          logits(members.allocate(byte_values)) {
      states.reserve(options.layers);
      for (std::size_t i = 0; i < options.layers; ++i)
        states.push_back(members.allocate(options.width));
    }

    activations x;
    activations normed;
    activations forget;
    activations candidate;
    activations hidden;
    activations logits;
    std::vector<activations> states;  ///< one for each layer
  };

  static std::uint64_t parameter_count(const model_options& options) {
    const std::uint64_t width = options.width;
    const std::uint64_t layer = (4 + 2 * mlp_ratio) * width * width + 4 * width;
    return options.layers * layer + (2 * byte_values + 1) * width +
           (options.head_bias ? byte_values : 0);
  }

  /// Adds the model's parameters to `owner`. An empty `head_bias` starts it at zero.
  gru_model(const model_options& options, optimizer& owner, std::span<const std::int8_t> head_bias)
      : options_(options),
        per_width_(unit_variance(options.width)),
        per_hidden_(unit_variance(mlp_ratio * options.width)) {
    const std::size_t width = options.width;
    const auto matrix = [&](const std::string& name, std::size_t rows, std::size_t cols) {
      return owner.add({.name = name, .rows = rows, .cols = cols});
    };
    const auto square = [&](const std::string& name, double deviation, double scale) {
      return owner.add({.name = name,
                        .rows = width,
                        .cols = width,
                        .deviation = deviation,
                        .sigma_scale = scale,
                        .lr_scale = scale});
    };
    const auto gate = [&](const std::string& name) {
      return square(name, options.forget_deviation, options.forget_scale);
    };
    const auto vector = [&](const std::string& name, std::size_t size, int value,
                            std::span<const std::int8_t> values = {}) {
      return owner.add({.name = name,
                        .kind = parameter_kind::vector,
                        .cols = size,
                        .values = values,
                        .mean = value,
                        .deviation = 0,
                        .sigma_scale = options.vector_scale,
                        .lr_scale = options.vector_scale,
                        .decay_scale = 0});
    };
    embedding_ = owner.add({.name = "embedding",
                            .kind = parameter_kind::embedding,
                            .rows = byte_values,
                            .cols = width,
                            .sigma_scale = options.embedding_scale,
                            .lr_scale = options.embedding_scale,
                            .decay_scale = 0});
    for (std::size_t i = 0; i < options.layers; ++i) {
      const std::string prefix = "layers." + std::to_string(i) + ".";
      layers_.push_back(
          {.gru_gain = vector(prefix + "gru.gain", width, q4_one),
           .forget_input = gate(prefix + "gru.forget_input"),
           .forget_state = gate(prefix + "gru.forget_state"),
           .forget_bias = vector(prefix + "gru.forget_bias", width, options.forget_bias),
           .candidate_input = square(prefix + "gru.candidate_input", options.input_deviation, 1),
           .candidate_state = square(prefix + "gru.candidate_state", options.state_deviation, 1),
           .candidate_bias = vector(prefix + "gru.candidate_bias", width, 0),
           .mlp_gain = vector(prefix + "mlp.gain", width, q4_one),
           .up = matrix(prefix + "mlp.up", mlp_ratio * width, width),
           .down = matrix(prefix + "mlp.down", width, mlp_ratio * width)});
    }
    head_gain_ = vector("head.gain", width, q4_one);
    head_ = owner.add({.name = "head.weight",
                       .rows = byte_values,
                       .cols = width,
                       .deviation = options.head_deviation});
    if (options.head_bias) head_bias_ = vector("head.bias", byte_values, 0, head_bias);
  }

  [[nodiscard]] const model_options& options() const { return options_; }

  /// Each member reads its token, moves its states on, and leaves the next byte's logits. Each
  /// `watch(layer, name, activations, features)` is shown what a layer has computed.
  template <class... Watch>
  void forward(block& members, const workspace& at, std::span<const std::uint32_t> tokens,
               const Watch&... watch) const {
    members.embed(at.x, embedding_, tokens);
    for (std::size_t i = 0; i < layers_.size(); ++i) {
      const layer& weights = layers_[i];
      const activations h = at.states[i];
      members.reset(h, tokens);

      // f = Wf·x + Uf·h + bf
      members.normalize(at.normed, at.x, weights.gru_gain);
      members.product(at.forget, at.normed, weights.forget_input, {per_width_});
      members.product(at.forget, h, weights.forget_state,
                      {.divisor = per_width_, .addend = at.forget, .bias = weights.forget_bias});

      // c = Wh·x + Uh·(gate·h) + bh
      members.product(at.candidate, at.normed, weights.candidate_input, {per_width_});
      const activations gated = at.normed;
      members.gate(gated, at.forget, h);
      members.product(
          at.candidate, gated, weights.candidate_state,
          {.divisor = per_width_, .addend = at.candidate, .bias = weights.candidate_bias});

      // h += gate·(c − h); x += h
      members.blend(h, at.x, at.forget, at.candidate);

      // x += down·activation(up·x)
      members.normalize(at.normed, at.x, weights.mlp_gain);
      members.product(at.hidden, at.normed, weights.up, {per_width_, options_.mlp_activation});
      members.product(at.x, at.hidden, weights.down, {.divisor = per_hidden_, .addend = at.x});

      (watch(i, "gru.state", h, options_.width), ...);
      (watch(i, "mlp.hidden", at.hidden, mlp_ratio * options_.width), ...);
      (watch(i, "output", at.x, options_.width), ...);
    }
    members.normalize(at.normed, at.x, head_gain_);
    members.product(
        at.logits, at.normed, head_,
        {.divisor = per_width_, .keep_int16 = !options_.int8_logits, .bias = head_bias_});
  }

 private:
  struct layer {
    parameter_id gru_gain;
    parameter_id forget_input;
    parameter_id forget_state;
    parameter_id forget_bias;
    parameter_id candidate_input;
    parameter_id candidate_state;
    parameter_id candidate_bias;
    parameter_id mlp_gain;
    parameter_id up;
    parameter_id down;
  };

  /// 1 / (16 · ⌊√K⌋), which keeps Q4 inputs and weights of deviation one at deviation one.
  static scale unit_variance(std::size_t depth) {
    return scale_for_divisor(q4_one * integer_sqrt(depth));
  }

  model_options options_;
  scale per_width_;
  scale per_hidden_;
  parameter_id embedding_;
  std::vector<layer> layers_;
  parameter_id head_gain_;
  parameter_id head_;
  std::optional<parameter_id> head_bias_;
};

}  // namespace detail
}  // namespace egg
