// The arguments of the kernels of node perturbation; see tasks.hpp, and docs/draws.md for the
// formulas. Each step's random stream lies behind a pointer.
#pragma once

#include <cstdint>

#include "egg/reference/nodes.hpp"
#include "egg/reference/row_update.hpp"
#include "gpu/kernels/tasks.hpp"

namespace egg::detail::gpu {

/// An *example* is one of the population's members at one position. Activations and ids have rows
/// for all of a block's members, and gains and credits only for its examples.
struct example_shape {
  u32 examples;
  u32 count;    ///< at each position
  u32 members;  ///< of the block
  u32 cols;

  [[nodiscard]] constexpr u64 row(u32 example) const {
    return u64{example / count} * members + example % count;
  }
};

/// As `perturb_output_op`.
struct perturb_task {
  row_shape shape;
  const node_noise* noise;
  const std::int8_t* in;
  std::int8_t* out;
  std::int32_t sigma;
  std::int32_t floor;
  u32 gelu;
  u32 is_wide;
};

/// As `rivals_op`. Each lane of a row takes a run of its classes.
struct rivals_task {
  row_shape shape;
  const node_noise* noise;
  const std::int16_t* logits;
  const u32* targets;
  u32* records;
  std::int64_t* losses;
  u64 classes;
};

/// Stores each example's sampled classes and their credits, as classes × examples.
struct logit_credit_task {
  example_shape shape;
  const u32* records;
  u32* classes;
  std::int16_t* credits;
};

/// A thread for each example in each of `draws`. The columns are the head's inputs.
struct gains_task {
  example_shape shape;
  const std::int8_t* head;
  const u32* records;
  const std::int8_t* clean;
  const std::int8_t* perturbed;  ///< null where the noise goes straight on `clean`
  const node_noise* noise;
  std::int32_t* gains;  ///< of the first position and draw
  u32 draws;
  u32 site_draws;
  std::int32_t sigma;
  u32 divisor;
};

/// A thread takes one draw of one member from the last position back.
struct discount_task {
  std::int32_t* gains;
  u32 each;  ///< at a position
  u32 positions;
  std::int64_t discount;
};

/// A thread for each unit of each example's credits.
struct site_credit_task {
  example_shape shape;
  const node_noise* noise;
  const std::int32_t* gains;
  std::int16_t* credits;
  u32 draws;
  std::int32_t factor;
};

/// The examples that one thread sums in int32. Each product is below 2²².
inline constexpr u32 outer_examples = 256;

/// gradient[n][k] += Σ credits[e][n] · inputs[e][k], over the examples from `first` to `end`.
struct outer_task {
  example_shape shape;
  const std::int16_t* credits;
  const std::int8_t* inputs;  ///< null for a bias, which has one column of 16
  std::int64_t* gradient;
  u64 outputs;
  u32 first;
  u32 end;
};

/// Adds to the rows of a gradient that the examples name. `unit` threads take each example.
///
///   with choices   gradient[rows[j][e]] += credits[j][e] · inputs[e], for each j
///   without        gradient[rows[the row of e]] += credits[e] · factor
struct scatter_task {
  example_shape shape;
  const u32* rows;
  const std::int16_t* credits;
  const std::int8_t* inputs;  ///< or null, as above
  std::int64_t* gradient;
  u32 choices;
  std::int32_t factor;
};

/// Copies the examples' ids out of some arrays, one for each column, as columns × examples.
struct gather_task {
  example_shape shape;
  const u32* const* sources;
  u32* out;
};

struct credited_table {
  update_step step;
  u64 rows;
  u32* sums;   ///< of each row's credits; zero between steps
  u32* reads;  ///< of each row; the same
  std::int8_t* weights;
  std::int16_t* master_bits;
  row_state* states;
};

/// The rows that some examples read in each of `count` tables, and their credits.
struct table_reads {
  const credited_table* tables;
  const u32* rows;  ///< tables × examples
  const std::int16_t* credits;
  u32* owners;  ///< for each read: 1 if it is the one that updates its row
  u32 count;
  u32 examples;
  u64 cols;
};

/// `unit` threads add each read's credits to its row's sums. The first read to arrive owns the row.
struct row_sums_task {
  table_reads reads;
};

/// A thread for each read. An owner moves its row, and clears its sums.
struct move_rows_task {
  table_reads reads;
};

}  // namespace egg::detail::gpu
