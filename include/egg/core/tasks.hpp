// The arguments of the block kernels, as plain data that any instruction set's code can read.
//
// A block holds both members of a few pairs. Member 2p adds pair p's perturbation and member
// 2p + 1 subtracts it. Activations are features × members int16 values, and noise is bytes, each
// in an order that only the kernels know. Tokens and losses are plain arrays with one entry for
// each member.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/core/config.hpp"
#include "egg/core/extent.hpp"
#include "egg/core/fixed_point.hpp"
#include "egg/core/operands.hpp"
#include "egg/core/row_summary.hpp"
#include "egg/core/seed_law.hpp"

namespace egg::detail {

/// Block kernels take features in multiples of this.
inline constexpr std::size_t feature_unit = 16;

/// One parameter as a block sees it.
struct block_weights {
  const std::int8_t* values;  ///< row-major
  std::size_t rows;
  std::size_t cols;
  const row_summary* summary;  ///< remade when the weights change
  noise_spec spec;
  const std::int8_t* noise;  ///< null where the block runs unperturbed
};

/// See `product_options` for the formula.
struct product_task {
  std::int16_t* out;
  const std::int16_t* in;
  const block_weights* weights;
  scale divisor;
  activation function;
  bool keep_int16;
  const std::int16_t* addend;  ///< or null; may be `out`
  const std::int16_t* bias;    ///< or null
  std::int8_t* scratch;        ///< a byte for each value of `in`
};

/// Shaped fitness lies in ±127. A sign is ±64, and magnitudes average 32.
inline constexpr int sign_fitness_unit = 64;
inline constexpr int magnitude_fitness_unit = 32;

/// A pair's credit is fitness · a, shifted by this with rounding so that it stays in int8 and the
/// votes are an int8 product. Sign fitness loses nothing.
EGG_INLINE constexpr int credit_shift(noise_kind kind) { return kind == noise_kind::sign ? 0 : 6; }

/// A vote task covers at most this many rows, columns and pairs. The bound on pairs keeps int32
/// exact: 4,096 pairs · rank 64 · 93 · 47 < 2³¹.
inline constexpr std::size_t vote_tile_size = 256;
inline constexpr std::size_t vote_task_pairs = 4096;
/// Pairs whose noise is in cache at once.
inline constexpr std::size_t vote_chunk_pairs = 128;

/// The stride of a tile of votes: whole vectors on every instruction set.
EGG_INLINE constexpr std::size_t vote_stride(std::size_t cols) { return round_up(cols, 32); }

struct vote_scratch {
  alignas(64) std::int8_t credits[vote_tile_size * vote_chunk_pairs];
  alignas(64) std::int8_t panels[vote_tile_size * vote_chunk_pairs];
};

/// Sets one tile of Σ credit · bᵀ over some pairs. A vector is one row, whose element i takes
/// Σ credit[i] · b[i].
struct vote_task {
  noise_spec spec;
  bool is_vector;
  const std::int8_t* fitness;  ///< of `first_pair` onwards
  std::uint64_t first_pair;
  std::size_t pairs;
  std::size_t first_row;  ///< a multiple of vote_tile_size, as is first_col
  std::size_t rows;
  std::size_t first_col;
  std::size_t cols;
  std::int32_t* votes;  ///< rows × vote_stride(cols); the padding is undefined
  vote_scratch* scratch;
};

/// Moves `count` weights by their votes. With `fractions` the rule is sgd and `amount` its rate in
/// Q48 weight units per vote; without, it is the threshold rule and `amount` the threshold.
struct update_task {
  std::int8_t* weights;
  std::int16_t* fractions;
  const std::int64_t* votes;
  std::size_t count;
  std::int64_t amount;
};

}  // namespace egg::detail
