// What decides a language model's shape and first weights.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>

#include "egg/core/attention_task.hpp"
#include "egg/core/error.hpp"
#include "egg/core/operands.hpp"
#include "egg/core/rope_table.hpp"
#include "egg/core/tasks.hpp"

namespace egg {

enum class model_kind : std::uint8_t { gru, transformer };

/// How a transformer knows where a token is.
enum class position_kind : std::uint8_t { learned, rope };

namespace experimental {

/// A transform of recent token ids, whose coefficients index extra embedding tables. It has not
/// been seen to help.
enum class transform_kind : std::uint8_t { none, walsh, ntt257, ntt65537 };

struct transform_options {
  transform_kind kind = transform_kind::none;
  std::size_t span = 4;  ///< the tokens that it covers: 2, 4, 8 or 16
};

}  // namespace experimental

struct model_options {
  model_kind kind = model_kind::gru;
  std::size_t width = 16;  ///< a multiple of 16
  std::size_t layers = 1;
  activation mlp_activation = activation::relu;
  bool head_bias = true;     ///< starts at the training text's token frequencies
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

  // The transformer's own.
  std::size_t heads = 2;  ///< the width over this is a multiple of 8
  position_kind positions = position_kind::rope;
  std::uint64_t rope_base = 10'000;
  bool biases = false;            ///< on every norm and product
  bool embedding_mlp = false;     ///< one more MLP, before the first layer
  bool tied_head = false;         ///< the head's matrix is the embedding
  bool rescale_qkv = false;       ///< queries, keys and values are rescaled, and not clipped
  bool rescale_residual = false;  ///< the same for each sum of the stream and a branch
  experimental::transform_options transform{};
};

namespace detail::inline EGG_TARGET {

using experimental::transform_kind;

// Each enumeration's names, in the order of its values.
constexpr auto names_of(model_kind /*type*/) { return std::array{"gru", "transformer"}; }
constexpr auto names_of(activation /*type*/) { return std::array{"clip", "relu", "gelu"}; }
constexpr auto names_of(position_kind /*type*/) { return std::array{"learned", "rope"}; }
constexpr auto names_of(transform_kind /*type*/) {
  return std::array{"none", "walsh", "ntt257", "ntt65537"};
}

/// These two call `visit(name, description, field of each of all...)` for the options that only one
/// model reads.
template <class Visit, class... Options>
void for_each_gru_option(Visit visit, Options&... all) {
  visit("forget-bias", "GRU: first value of the forget gate's bias", all.forget_bias...);
  visit("forget-deviation", "GRU: deviation of the forget gate's first weights",
        all.forget_deviation...);
  visit("input-deviation", "GRU: the same for the candidate's matrix on the input",
        all.input_deviation...);
  visit("state-deviation", "GRU: the same for its matrix on the state", all.state_deviation...);
  visit("forget-scale", "GRU: multiplies sigma and lr for the forget gate", all.forget_scale...);
}

template <class Visit, class... Options>
void for_each_transformer_option(Visit visit, Options&... all) {
  visit("heads", "Transformer: attention heads, each a multiple of 8 wide", all.heads...);
  visit("positions", "Transformer: a trained embedding, or rotary", all.positions...);
  visit("rope-base", "Transformer: base of the rotary frequencies", all.rope_base...);
  visit("biases", "Transformer: give every norm and product a bias", all.biases...);
  visit("embedding-mlp", "Transformer: add an MLP after the embedding", all.embedding_mlp...);
  visit("tied-head", "Transformer: use the embedding as the head", all.tied_head...);
  visit("rescale-qkv", "Transformer: rescale queries, keys and values", all.rescale_qkv...);
  visit("rescale-residual", "Transformer: rescale residual sums", all.rescale_residual...);
  visit("transform", "Transformer, experimental: embed a transform of recent ids",
        all.transform.kind...);
  visit("transform-span", "Transformer: the ids that it covers; 2, 4, 8 or 16",
        all.transform.span...);
}

inline void require_valid_heads(const model_options& options) {
  const std::string heads = "heads is " + std::to_string(options.heads);
  const std::string advice = ": choose so that width / heads is a multiple of 8, at most 1024";
  if (options.width % options.heads != 0) {
    throw option_error(heads + ", which does not divide the width " +
                       std::to_string(options.width) + advice);
  }
  const std::size_t size = options.width / options.heads;
  if (size % head_unit != 0 || size > max_head_size) {
    throw option_error(heads + ", which divides the width " + std::to_string(options.width) +
                       " into heads of " + std::to_string(size) + advice);
  }
}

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
  require_in_range<std::size_t>("heads", options.heads, 1, 1024);
  require_in_range<std::uint64_t>("rope-base", options.rope_base, 2, max_rope_base);
  if (options.transform.span < 2 || options.transform.span > 16 ||
      !std::has_single_bit(options.transform.span)) {
    throw option_error("transform-span is " + std::to_string(options.transform.span) +
                       ": choose 2, 4, 8 or 16");
  }
  if (options.kind == model_kind::transformer) require_valid_heads(options);
}

}  // namespace detail::inline EGG_TARGET
}  // namespace egg
