// The layers that models share. Making one adds its parameters to a graph, and calling it records
// its operation.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "egg/models/graph.hpp"

namespace egg::detail::inline EGG_TARGET {

inline void require_width(const std::string& layer, const char* role, const tensor& given,
                          std::size_t width) {
  if (given.features() == width) return;
  throw error("'" + layer + "' takes " + role + " of width " + std::to_string(width) +
              ", and was given " + std::to_string(given.features()));
}

/// Any elementwise operation, on tensors of one width.
template <class Op, class... More>
tensor elementwise(const tensor& first, const More&... more) {
  require(((more.features() == first.features()) && ...),
          "an elementwise operation needs tensors of one width");
  const tensor out = first.recorder().output(first.features());
  first.recorder().record(Op{out.values, {first.values, more.values...}});
  return out;
}

inline tensor operator+(const tensor& a, const tensor& b) { return elementwise<add_op>(a, b); }
inline tensor operator*(const tensor& a, const tensor& b) { return elementwise<multiply_op>(a, b); }

/// A gain or a bias, of which every element starts at `value`, unless there are `values`.
inline vector_part add_vector(graph& g, const std::string& name, std::size_t size, int value,
                              std::span<const std::int8_t> values = {}) {
  return {g.add({.name = name,
                 .kind = parameter_kind::vector,
                 .cols = size,
                 .values = values,
                 .mean = value,
                 .deviation = 0,
                 .sigma_scale = g.options().vector_scale,
                 .lr_scale = g.options().vector_scale,
                 .decay_scale = 0})};
}

struct embedding_options {
  double deviation = q4_one;  ///< of the initial weights
  bool is_tied = false;       ///< it is the head's matrix too
  double sigma_divisor = 1;
  double lr_divisor = 1;
  double lr_share = 1;
  double decay_scale = 0;
};

/// The `sigma_divisor` of each of some tables whose weights are perturbed. Undamped, their noise
/// would drown the token's own embedding. But sigma stays 1 or more: less is floored to a move of 0
/// or −1, and those biases add up.
inline double quieting_of(const graph& g, std::size_t tables) {
  return min(static_cast<double>(tables) / 2,
             max(g.context().optimizer.sigma * g.options().embedding_scale, 1.0));
}

/// `rows` vectors of the model's width.
struct embedding_layer {
  embedding_layer(graph& g, const std::string& name, std::size_t rows,
                  const embedding_options& given = {})
      : made_in(g.serial()) {
    // A tied table is mostly a head, and is perturbed as one.
    const double speed = given.is_tied ? 1 : g.options().embedding_scale;
    table = {g.add({.name = name,
                    .kind = given.is_tied ? parameter_kind::tied : parameter_kind::embedding,
                    .rows = rows,
                    .cols = g.options().width,
                    .deviation = given.deviation,
                    .sigma_scale = speed / given.sigma_divisor,
                    .lr_scale = speed * given.lr_share / given.lr_divisor,
                    .decay_scale = given.decay_scale})};
  }

  tensor operator()(const token_ids& rows) const {
    graph& g = *rows.owner;
    const parameter& spec = g.parameter_of(table, made_in);
    if (rows.end > table.size) {
      throw error("'" + spec.name + "' needs a row for every id, of which there are " +
                  std::to_string(rows.end));
    }
    const tensor out = g.output(spec.cols);
    g.record(embed_op{out.values, table, rows.ids});
    return out;
  }

  std::uint64_t made_in;
  table_part table;
};

/// The L1 layer norm, over the model's width.
struct norm_layer {
  norm_layer(graph& g, const std::string& prefix, bool has_bias = false, int initial_gain = q4_one)
      : made_in(g.serial()),
        gain(add_vector(g, prefix + "gain", g.options().width, initial_gain)),
        bias(has_bias ? add_vector(g, prefix + "norm_bias", gain.size, 0) : vector_part{}) {}

  tensor operator()(const tensor& x) const {
    require_width(x.recorder().parameter_of(gain, made_in).name, "an input", x, gain.size);
    const tensor out = x.recorder().output(x.features());
    x.recorder().record(layernorm_op{out.values, x.values, gain, bias});
    return out;
  }

  std::uint64_t made_in;
  vector_part gain;
  vector_part bias;
};

struct linear_options {
  bool has_bias = false;
  double deviation = q4_one;  ///< of the initial weights
  double speed = 1;           ///< multiplies sigma and lr
  double decay_scale = 1;
};

/// What follows a matmul, ahead of the one rounding to int8; see ops/linear.hpp.
struct epilogue {
  tensor plus{};
  activation function = activation::clip;
  bool keep_int16 = false;
};

/// W x + bias, divided so that initial weights of deviation 16 keep the variance of x.
struct linear_layer {
  linear_layer(graph& g, const std::string& name, std::size_t outputs, std::size_t inputs,
               const linear_options& given = {})
      : made_in(g.serial()),
        weights{g.add({.name = name,
                       .rows = outputs,
                       .cols = inputs,
                       .deviation = given.deviation,
                       .sigma_scale = given.speed,
                       .lr_scale = given.speed,
                       .decay_scale = given.decay_scale})},
        bias(given.has_bias ? add_vector(g, name + "_bias", outputs, 0) : vector_part{}) {}

  explicit linear_layer(const embedding_layer& tied) : made_in(tied.made_in), weights{tied.table} {}

  tensor operator()(const tensor& x, const epilogue& then = {}) const {
    const parameter& spec = x.recorder().parameter_of(weights, made_in);
    require_width(spec.name, "an input", x, spec.cols);
    if (then.plus.values) require_width(spec.name, "an addend", then.plus, spec.rows);
    require(spec.cols <= max_perturbed_depth, "a linear layer may have 65535 inputs at most");
    require(!then.keep_int16 || then.function == activation::clip,
            "a linear layer that keeps int16 values can have no function");
    const tensor out = x.recorder().output(
        weights.size, then.keep_int16 ? buffer_kind::words : buffer_kind::bytes);
    x.recorder().record(linear_op{out.values, x.values, weights, unit_variance(x.features()),
                                  then.function, then.plus.values, bias});
    return out;
  }

  std::uint64_t made_in;
  matrix_part weights;
  vector_part bias{};
};

/// int16 values as int8, with the largest magnitude in each run of the model's width at `peak`.
inline tensor rescaled(const tensor& x, int peak) {
  const std::size_t width = x.recorder().options().width;
  require(x.values.is_wide() && x.features() % width == 0 && peak >= 1 && peak <= int8_limit,
          "rescaled: give what `keep_int16` left, in whole widths, and a peak from 1 to 127");
  const tensor out = x.recorder().output(x.features());
  x.recorder().record(rescale_op{out.values, x.values, width, peak});
  return out;
}

/// An MLP's hidden layer is this many times the model's width.
inline constexpr std::size_t mlp_ratio = 4;

/// The logits: a norm, unless `head_norm` is off, and then a linear layer with the options of the
/// head. Where its matrix is `tied`, the norm's gain starts at `head_deviation` in its place.
inline tensor head(const tensor& x, const embedding_layer* tied = nullptr,
                   bool has_norm_bias = false) {
  graph& g = x.recorder();
  const model_options& options = g.options();
  const std::size_t rows = g.context().rows();
  const int gain = tied != nullptr ? static_cast<int>(options.head_deviation) : q4_one;
  const tensor in = options.head_norm ? norm_layer(g, "head.", has_norm_bias, gain)(x) : x;
  // Decay of the tables alone would only move their size into the head.
  const double decay = g.flow().ngram_inputs.empty() ? 1 : options.ngram_decay;
  linear_layer logits =
      tied != nullptr ? linear_layer(*tied)
                      : linear_layer(g, "head.weight", rows, options.width,
                                     {.deviation = options.head_deviation, .decay_scale = decay});
  if (options.head_bias) logits.bias = add_vector(g, "head.bias", rows, 0, g.context().head_bias);
  return logits(in, {.keep_int16 = !options.int8_logits});
}

}  // namespace egg::detail::inline EGG_TARGET
