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

namespace egg::detail::inline EGG_TARGET {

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

/// See ops/linear.hpp for the formula.
struct matmul_task {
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

/// A head with more classes is computed in slices of this many, which stay in a near cache.
inline constexpr std::size_t class_slice = 1024;

/// Which classes some logits are: `count` from `first`, of `total`. Later features are padding.
struct class_range {
  std::size_t first;
  std::size_t count;
  std::size_t total;
};

/// What one member's loss needs of a slice of its logits; see reference/loss.hpp.
struct slice_terms {
  std::uint64_t total;
  std::int16_t top;
  std::int16_t target;  ///< the target's logit, if it lies in the slice
};

/// The elements at which a part of a parameter's noise starts, multiples of 32.
struct noise_start {
  std::size_t a = 0;
  std::size_t b = 0;
};

/// Shaped fitness lies in ±127. A sign is ±64, and magnitudes average 32.
inline constexpr int sign_fitness_unit = 64;
inline constexpr int magnitude_fitness_unit = 32;

/// A pair's weighted noise is fitness · a, shifted by this with rounding so that it stays in int8
/// and the gradient is an int8 matmul. Sign fitness loses nothing.
EGG_INLINE constexpr int weighting_shift(noise_kind kind) {
  return kind == noise_kind::sign ? 0 : 6;
}

/// A gradient task covers at most this many rows, columns and pairs. The bound on pairs keeps int32
/// exact: 4,096 pairs · rank 64 · 93 · 47 < 2³¹.
inline constexpr std::size_t gradient_tile_size = 256;
inline constexpr std::size_t gradient_task_pairs = 4096;
/// Pairs whose noise is in cache at once.
inline constexpr std::size_t gradient_chunk_pairs = 128;

/// The stride of a tile of the gradient: whole vectors on every instruction set.
EGG_INLINE constexpr std::size_t gradient_stride(std::size_t cols) { return round_up(cols, 32); }

struct gradient_scratch {
  alignas(64) std::int8_t weighted[gradient_tile_size * gradient_chunk_pairs];
  alignas(64) std::int8_t panels[gradient_tile_size * gradient_chunk_pairs];
};

/// Sets one tile of Σ (fitness · a) bᵀ over some pairs. A vector is one row, whose element i takes
/// Σ fitness · a[i] · b[i].
struct gradient_task {
  noise_spec spec;
  bool is_vector;
  const std::int8_t* fitness;  ///< of `first_pair` onwards
  std::uint64_t first_pair;
  std::size_t pairs;
  std::size_t first_row;  ///< a multiple of gradient_tile_size, as is first_col
  std::size_t rows;
  std::size_t first_col;
  std::size_t cols;
  std::int32_t* gradient;  ///< rows × gradient_stride(cols); the padding is undefined
  gradient_scratch* scratch;
};

/// Adds Σ weighted · aᵀ over up to a chunk of pairs, which need not be consecutive.
struct projected_gradient_task {
  noise_spec spec;
  const std::uint64_t* pairs;
  std::size_t count;
  const std::int8_t* weighted;  ///< rank · b_size × gradient_chunk_pairs
  std::int32_t* gradient;       ///< b_size × gradient_stride(a_size); the padding is undefined
  std::int8_t* panels;          ///< gradient_tile_size · gradient_chunk_pairs bytes of scratch
};

/// A row of an embedding that a pair read.
struct row_read {
  std::uint64_t pair;
  std::uint32_t row;
  std::int8_t fitness;
};

/// The integers that decide how one parameter moves in one step; see reference/update.hpp.
struct update_step {
  update_rule rule = update_rule::threshold;
  std::uint64_t number = 0;
  std::int64_t threshold = 0;
  std::int64_t per_deviation = 0;   ///< Q40: one over the gradient's nominal standard deviation
  std::int64_t rate = 0;            ///< Q24 weight units
  std::int64_t shrink = 0;          ///< Q32: the share of a weight that decay takes
  std::int64_t momentum_share = 0;  ///< Q24: how far this running mean moves, as the next two do
  std::int64_t variance_share = 0;
  std::int64_t average_share = 0;
};

/// Moves `count` weights along their gradient. Arrays that the parameter lacks are null.
struct update_task {
  update_step step;
  const std::int64_t* gradient;
  std::size_t count;
  std::int8_t* weights;
  std::int16_t* master_bits = nullptr;
  std::int32_t* momentum = nullptr;
  std::int32_t* variance = nullptr;
  std::int32_t* average = nullptr;
};

}  // namespace egg::detail::inline EGG_TARGET
