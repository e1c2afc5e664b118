// The update of a table's rows under node perturbation: AdaGrad with a step size for each row. It
// visits only the rows that were read. With G a row's summed credit and v the sum of mean(G²) over
// all its updates,
//
//   step = rate / √(v₀ + v)
//   row  = row / (1 + 64 · step · decay · steps since its last update) + step · G
//
// So decay acts on a row once for each pass over a text, however often the row is read. That makes
// it a Gaussian prior, which shrinks rare rows far more than common ones.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/core/fixed_point.hpp"
#include "egg/core/tables.hpp"
#include "egg/core/tasks.hpp"

namespace egg::detail::inline EGG_TARGET {

/// A row's entry in `slot::row_state`.
struct row_state {
  std::int64_t squares;
  std::int64_t next_step;  ///< one more than that of its last update
};

/// One read of a row, in a list of that row's.
struct credited_read {
  const std::int16_t* credit;
  std::uint32_t next;  ///< 0 ends the list, so no read has that place
};

struct read_row {
  std::uint32_t row;
  std::uint32_t first;
};

struct row_update_task {
  update_step step;  ///< `rate` is at most 127 units, and `shrink` is the decay
  const read_row* rows;
  std::size_t count;
  const credited_read* reads;
  std::size_t cols;  ///< at most 65,535
  std::int8_t* weights;
  std::int16_t* master_bits;
  row_state* states;
  std::int32_t* scratch;  ///< a value for each column
};

namespace reference {

/// v₀: a row's first step is a full one only if its credit is well above the root of this.
inline constexpr std::int64_t first_row_squares = 1 << 16;
inline constexpr std::int64_t largest_row_squares = std::int64_t{1} << 60;

EGG_INLINE constexpr int bits_of(std::uint64_t value) {
  return value == 0 ? 0 : 64 - __builtin_clzll(value);
}

/// A weight moves by (g · multiplier) >> shift in Q16, and loses `shrink` of itself, in Q15.
struct row_step {
  std::int32_t multiplier;
  int shift;
  std::int32_t shrink;
};

/// For g = G / 2^`dropped`, whose mean square is `square`. It brings the state up to date.
EGG_INLINE constexpr row_step next_row_step(const update_step& step, row_state& state,
                                            std::int64_t square, int dropped) {
  const auto now = static_cast<std::int64_t>(step.number) + 1;
  const std::int64_t elapsed = now - min(max<std::int64_t>(state.next_step, 0), now);
  const std::int64_t before = min(max<std::int64_t>(state.squares, 0), largest_row_squares);
  state = {min(before + (square << (2 * dropped)), largest_row_squares), now};

  const auto total = static_cast<std::uint64_t>(state.squares + first_row_squares);
  const int half = max(bits_of(total) - 30, 0) / 2;
  // The step, times 2^(32 + half).
  const std::int64_t size =
      divide_by_root(step.rate, static_cast<std::uint32_t>(total >> (2 * half)));
  const int cut = max(bits_of(static_cast<std::uint64_t>(size)) - 15, 0);
  const auto decay = static_cast<std::int64_t>(
      min<int128>((int128{size} * step.shrink * elapsed) >> (43 + half), 1 << 24));
  return {static_cast<std::int32_t>(size >> cut), min(max(16 + half - dropped - cut, 0), 30),
          static_cast<std::int32_t>((decay << 15) / (decay + q15_one))};
}

/// Sums a row's credits, modulo 2³², which only 65,536 reads of the largest credit could pass.
EGG_INLINE constexpr void sum_credits(const credited_read* reads, std::uint32_t first,
                                      std::size_t cols, std::int32_t* __restrict sums) {
  const std::int16_t* credit = reads[first].credit;
  for (std::size_t k = 0; k < cols; ++k) sums[k] = credit[k];
  for (std::uint32_t at = reads[first].next; at != 0; at = reads[at].next) {
    credit = reads[at].credit;
    for (std::size_t k = 0; k < cols; ++k) {
      sums[k] = static_cast<std::int32_t>(static_cast<std::uint32_t>(sums[k]) +
                                          static_cast<std::uint32_t>(credit[k]));
    }
  }
}

/// G is cut to its leading 15 bits, so that every product fits 32.
EGG_INLINE constexpr void update_row(const update_step& step, std::size_t cols,
                                     std::int32_t* __restrict sums, std::int8_t* __restrict weights,
                                     std::int16_t* __restrict master_bits, row_state& state) {
  std::uint32_t peak = 0;
  for (std::size_t k = 0; k < cols; ++k)
    peak |= static_cast<std::uint32_t>(sums[k] ^ (sums[k] >> 31));
  const int dropped = max(bits_of(peak) - 15, 0);
  std::uint64_t squares = 0;
  for (std::size_t k = 0; k < cols; ++k) {
    sums[k] >>= dropped;
    squares += static_cast<std::uint32_t>(sums[k] * sums[k]);
  }
  const row_step by =
      next_row_step(step, state, static_cast<std::int64_t>(squares / cols), dropped);
  const std::int32_t half = (1 << by.shift) >> 1;
  for (std::size_t k = 0; k < cols; ++k) {
    std::int32_t master = weights[k] * q16_one + master_bits[k];
    master += ((sums[k] * by.multiplier + half) >> by.shift) - (((master >> 8) * by.shrink) >> 7);
    master = clip(master, int8_limit * q16_one);
    weights[k] = static_cast<std::int8_t>((master + (1 << 15)) >> 16);
    master_bits[k] = static_cast<std::int16_t>(master);
  }
}

}  // namespace reference
}  // namespace egg::detail::inline EGG_TARGET
