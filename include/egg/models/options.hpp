// What decides a language model's shape and initial weights.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "egg/core/operands.hpp"

namespace egg {

/// `experimental::register_model` gives further values.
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
  int forget_bias = 0;       ///< its initial value; near 127 each token replaces most of the state
  // The standard deviations of initial weights. Other matrices start at 16.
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

  std::size_t ngrams = 0;      ///< hashed tables for the latest 2 to this many tokens; 0 for none
  std::size_t ngram_rows = 0;  ///< of the largest table; 0 lets a trainer size them from its text
  double ngram_scale = 0.8;    ///< each table's lr is this times that of the one before
  double ngram_decay = 1;      ///< multiplies `weight_decay` for the tables and the head
  bool head_norm = true;       ///< without it, the size of the head's input is its confidence
};

namespace detail::inline EGG_TARGET {

using experimental::transform_kind;

// Each enumeration's names, in the order of its values.
constexpr auto names_of(activation /*type*/) { return std::array{"clip", "relu", "gelu"}; }
constexpr auto names_of(position_kind /*type*/) { return std::array{"learned", "rope"}; }
constexpr auto names_of(transform_kind /*type*/) {
  return std::array{"none", "walsh", "ntt257", "ntt65537"};
}

}  // namespace detail::inline EGG_TARGET
}  // namespace egg
