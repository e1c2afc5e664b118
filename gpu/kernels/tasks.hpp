// The arguments of every GPU kernel, as plain data. A task's type names its kernel. The build
// translates these structs into GLSL for the shaders: see docs/shaders.md.
//
// Activations are int8 rows, position by position and within that member by member. Rows start at
// multiples of 16 bytes. No task has padding, so two launches are the same if their bytes are; and
// what changes from step to step lies behind a pointer, so every step has the same launches.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/core/data_order.hpp"
#include "egg/core/fixed_point.hpp"
#include "egg/core/matrix_view.hpp"
#include "egg/core/seed_law.hpp"
#include "egg/core/tasks.hpp"
#include "egg/reference/shaping.hpp"

namespace egg::detail::gpu {

using u32 = std::uint32_t;
using u64 = std::uint64_t;
using rows_in = strided<const std::int8_t>;
using rows_out = strided<std::int8_t>;

/// The threads of every group, which CUDA calls a block.
inline constexpr u32 group_threads = 256;
/// The bytes that a thread loads or stores at once.
inline constexpr u32 unit = 16;
/// A group computes a square of this side in a matmul's output, and takes as much of K at a time.
inline constexpr u32 tile_size = 128;

/// The matrix instructions, best first.
enum class atom_kind : std::uint8_t { wgmma, mma, mfma, dot };

constexpr u32 bit_of(atom_kind atom) { return 1U << static_cast<u32>(atom); }

/// The tiles of both operands that a matmul keeps in shared memory. Copies are asynchronous with
/// three, and two just fit the 64 KiB of sm_75 and of AMD's cards.
constexpr u32 stages_of(atom_kind atom) { return atom <= atom_kind::mma ? 3 : 2; }
inline constexpr u32 stage_bytes = 2 * tile_size * tile_size;

enum class matmul_output : u32 {  // NOLINT(performance-enum-size): tasks have no padding
  sums,                           ///< int32
  gradient,                       ///< added to int64; any number of columns
  words,                          ///< int16, as `keep_int16` gives
  bytes
};

/// x wᵀ and all that follows it; see `matmul_options`. Operands that are absent are null.
struct matmul_task {
  rows_in x{};
  rows_in w{};
  u32 rows = 0;
  u32 cols = 0;
  u32 depth = 0;
  u32 members = 0;      ///< the rows of a position: a multiple of `tile_size`
  u32 split_depth = 0;  ///< the part of K that a group takes: all of it, except for gradients
  matmul_output output = matmul_output::bytes;
  void* out = nullptr;
  std::size_t out_stride = 0;  ///< also that of `addend`, `gated`, `state`, `residual` and `forget`

  rows_in a{};  ///< `rank` vectors end to end in each row
  rows_in b{};
  u32 rank = 0;
  u32 paired = 0;  ///< 1 if two members share a row of noise, and the second negates a
  std::int32_t multiplier = 0;
  std::int32_t shift = 0;

  scale divisor{};
  std::int32_t floor = -int8_limit;
  u32 gelu = 0;
  const std::int32_t* sum_bias = nullptr;  ///< for each column, before the divisor
  const std::int8_t* addend = nullptr;
  rows_in bias{};  ///< for each member
  std::int8_t* gated = nullptr;
  std::int8_t* state = nullptr;
  std::int8_t* residual = nullptr;
  const std::int8_t* forget = nullptr;
};

template <atom_kind Atom>
struct matmul_with {
  matmul_task task;
};

/// A thread for each unit of each row. Any alignment works.
struct copy_task {
  rows_out to;
  rows_in from;  ///< null for zeros
  u64 rows;
  u64 bytes;
};

/// Names a parameter's noise, and the antithetic pair at which a launch starts.
struct noise_source {
  const noise_spec* spec;  ///< null for unperturbed members
  u64 first_pair;
};

/// Stores `size` elements from `start` of each term of one noise factor, a row for each pair.
struct noise_task {
  noise_source source;
  std::int8_t* out;
  u32 pairs;
  u32 side;
  u32 start;
  u32 size;
};

/// Stores one noise factor, for a caller who has no `noise_spec` on the device.
struct given_noise_task {
  u64 stream;
  u64 first_pair;
  rows_out out;
  u64 pairs;
  u32 kind;
  u32 rank;
  u32 side;
  u32 size;
};

/// A row of a table for each member, or with no tokens the one row, under noise that is stored.
struct look_up_task {
  rows_in table;
  const u32* tokens;
  rows_in a;
  rows_in b;
  rows_out out;
  u64 members;
  u32 a_size;
  u32 features;
  u32 rank;
  u32 paired;
  std::int32_t multiplier;
  std::int32_t shift;
};

/// Each member's copy of `size` elements of a vector.
struct vector_task {
  noise_source source;
  const std::int8_t* values;
  std::int8_t* out;
  u64 pairs;
  u32 start;
  u32 size;
};

/// Rows of activations. In the kernels that sum along a row, `lanes_for(features)` threads share
/// it.
struct row_shape {
  u64 rows;
  u32 members;
  u32 features;
};

constexpr u32 lanes_for(u32 features) {
  u32 lanes = 1;
  while (lanes < 16 && lanes * unit < features) lanes *= 2;
  return lanes;
}

struct embed_task {
  row_shape shape;
  noise_source source;
  const std::int8_t* b;  ///< from a `noise_task`
  const std::int8_t* table;
  const u32* tokens;
  std::int8_t* out;
};

struct normalize_task {
  row_shape shape;
  rows_in in;
  rows_in gain;  ///< for each member
  rows_in bias;
  rows_out out;
};

struct rescale_task {
  row_shape shape;
  strided<const std::int16_t> in;
  rows_out out;
  std::int64_t peak;
};

// NOLINTNEXTLINE(performance-enum-size): tasks have no padding
enum class elementwise_rule : u64 { add, gru_gate, gru_blend };

/// `out` may be any of the inputs.
struct elementwise_task {
  row_shape shape;
  elementwise_rule rule;
  const std::int8_t* first;
  const std::int8_t* second;
  const std::int8_t* third;  ///< only for the blend
  std::int8_t* out;
};

/// One unperturbed look-up, and the sum that it is added to.
struct summed_table {
  const std::int8_t* table;
  const u32* tokens;
  std::int8_t* row;
  std::int8_t* sum;  ///< or null
};

/// Adds a row of each of some tables in turn, and clips after each.
struct table_sum_task {
  row_shape shape;
  const std::int8_t* start;  ///< null for zeros
  const summed_table* tables;
  u64 count;
};

struct reset_task {
  row_shape shape;
  const u32* tokens;
  std::int8_t* state;
};

/// Both members of each pair take the mean of their states.
struct share_task {
  row_shape shape;
  std::int8_t* states;
};

/// Cross-entropy over one slice of the classes. With `row_losses` the slice is all of them, and
/// each row's loss is stored instead of added to its member's.
template <class Logit>
struct softmax_task {
  row_shape shape;
  strided<const Logit> logits;
  class_range classes;
  const u32* targets;
  slice_terms* slices;   ///< slices × rows
  std::int64_t* losses;  ///< for each member
  std::int32_t* row_losses;
};

struct rope_task {
  row_shape shape;  ///< of the features that are rotated
  rows_out values;
  const std::int16_t* angles;  ///< a row for each position
  u64 head_size;
};

/// Rows by sequence and position.
template <class T>
struct sequence_rows {
  T* data;
  std::size_t sequence_stride;
  std::size_t position_stride;

  [[nodiscard]] constexpr T* row(std::size_t sequence, std::size_t position) const {
    return data + sequence * sequence_stride + position * position_stride;
  }
};

/// A head has `window` keys and then its values, four positions to a word, as a dot product over
/// the positions takes them.
struct cache_view {
  std::int8_t* data;
  u32 sequences;
  u32 heads;
  u32 window;  ///< a multiple of 4
  u32 size;

  [[nodiscard]] constexpr std::int8_t* keys(u64 head) const {
    return data + 2 * head * window * size;
  }
  [[nodiscard]] constexpr std::int8_t* values(u64 head) const { return keys(head) + window * size; }
};

/// Stores `count` positions from `first`. A thread takes four features of four positions.
struct cache_task {
  cache_view cache;
  sequence_rows<const std::int8_t> k;
  sequence_rows<const std::int8_t> v;
  u32 first;
  u32 count;

  [[nodiscard]] constexpr u32 quartets() const { return (first + count + 3) / 4 - first / 4; }
};

/// Causal attention against the cache, for the queries of `count` positions from `first`.
struct attend_task {
  cache_view cache;
  sequence_rows<const std::int8_t> q;
  sequence_rows<std::int8_t> out;
  u32 first;
  u32 count;
  scale divisor;
};

/// A thread takes `Part` features of one query's output.
template <u32 Part>
struct attend_in_parts {
  attend_task task;
};

/// Each token of `count` positions becomes its position or, with factors, a transform's row.
struct token_task {
  u32* out;
  const u32* window;  ///< from position 0
  const u32* factors;
  u32 span;
  u32 modulus;
  u32 digit;
  u32 members;
  u32 first;
  u32 count;
};

/// Adds each position's input to each pair's b̃; see reference/projection.hpp.
struct project_task {
  rows_in in;
  const std::int8_t* b;  ///< as `sums`: pairs × rank × columns in whole units
  std::int16_t* sums;
  const std::int16_t* mean;
  std::int8_t* sample;  ///< receives the first input of the first pairs, or is null
  u32 pairs;
  u32 positions;
  u32 cols;
  u32 rank;
  u32 root;
  u32 is_first;
};

/// Adds `pairs` rows of a sample to the sums that update the inputs' running mean.
struct sample_task {
  const std::int8_t* sample;
  std::int32_t* sums;
  u32 pairs;
  u32 cols;
};

struct input_mean_task {
  const update_step* step;
  std::int32_t* sums;
  std::int16_t* mean;
  u32 inputs;
  u32 cols;
};

/// Fills a staging buffer, one operand of the gradient's matmul: a row for each of `count` elements
/// from `start`, and a column for each term of each pair, the pairs padded with zeros to whole
/// units.
struct stage_task {
  noise_source source;
  const std::int8_t* fitness;  ///< or null for the noise itself
  const std::int16_t* sums;    ///< b̃ in place of the noise, or null
  std::int8_t* out;
  u32 pairs;
  u32 side;
  u32 start;
  u32 count;
  std::int64_t projection_scale;
};

/// The terms of a gradient that are summed in int32 before they are added to its int64 accumulator.
inline constexpr u32 gradient_part = 2048;

/// Adds to a vector's gradient the dot product of each row of two staging buffers.
struct vector_gradient_task {
  const std::int8_t* weighted;
  const std::int8_t* b;
  std::int64_t* gradient;
  u32 count;
  u32 depth;

  [[nodiscard]] constexpr u32 parts() const { return (depth + gradient_part - 1) / gradient_part; }
};

/// Adds a pair's fitness-weighted noise to the gradient of each row of a table that it read, once.
struct row_gradient_task {
  noise_source source;
  const u32* tokens;  ///< look-ups × members
  const std::int8_t* fitness;
  std::int64_t* gradient;
  u32 first;  ///< of the look-ups that this launch takes
  u32 end;
  u32 members;
  u32 pairs;
  std::int64_t weight;
};

struct applied_tensor {
  update_step step;
  u64 first_group;
  u64 count;
  std::int64_t limit;  ///< of a gradient's magnitude
  std::int64_t* gradient;
  std::int8_t* weights;
  std::int16_t* master_bits;
  std::int32_t* momentum;
  std::int32_t* variance;
  std::int32_t* average;
};

/// The optimiser step of some tensors: updates their weights, and clears their gradients. Each has
/// whole groups.
struct apply_task {
  const applied_tensor* tensors;
  u64 count;
};

/// A corpus as the device holds it.
struct text_view {
  const std::uint8_t* tokens;
  u64 token_bytes;
  const u32* follows_zero;  ///< a bit for each token that is predicted from 0
  const u32* text_bytes;    ///< for each class; null where each is one byte
};

/// The rows that the n-grams of one length name.
struct hashed_rows {
  u32* out;
  u64 rows;

  [[nodiscard]] bool operator==(const hashed_rows&) const = default;
};

/// Loads a batch. The first threads each take a member's input and target tokens. The others each
/// take one member's row of one n-gram table at one position.
struct load_task {
  text_view text;
  const data_order* order;
  u32* inputs;
  u32* targets;
  std::int64_t* bytes;  ///< gains the length of the targets' text
  u32 first_member;
  u32 count;
  u32 members;
  u32 positions;
  u32 group;
  u32 population;
  const hashed_rows* tables;  ///< from that of pairs on
  u32 table_count;
  u32 zero_starts_document;
};

/// A sum that may pass 64 bits, kept as the sums of its terms' halves.
struct split_sum {
  std::int64_t low;
  std::int64_t high;

  [[nodiscard]] constexpr int128 value() const { return (int128{high} << 32) + low; }
};

struct loss_totals {
  split_sum losses;
  split_sum differences;  ///< in magnitude, within pairs
};

inline constexpr u32 pairs_per_total = 16;

struct total_task {
  const std::int64_t* losses;
  loss_totals* totals;
  u64 pairs;
};

/// The mean magnitude of the loss differences within pairs, in Q32. One thread computes it.
struct mean_task {
  const loss_totals* totals;
  int128* mean;
  u32 pairs;
  u32 skips_zero;  ///< as a step in which all pairs tie keeps the last scale
};

struct shape_task {
  shaping_rule rule;
  const int128* mean;
  const std::int64_t* losses;
  std::int8_t* fitness;
  u64 pairs;
};

/// One pass of a bitonic sort, with a thread for each value.
struct sort_task {
  std::int64_t* values;
  u64 count;
  u64 partner;  ///< its index differs in these bits
};

struct rank_task {
  const std::int64_t* losses;
  const std::int64_t* sorted;
  std::int64_t* ranks;
  u64 count;
};

}  // namespace egg::detail::gpu
