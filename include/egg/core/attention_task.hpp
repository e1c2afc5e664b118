// The operands, limits and fixed-point units of attention and of rotary positions.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/core/config.hpp"
#include "egg/core/fixed_point.hpp"
#include "egg/core/matrix_view.hpp"

namespace egg {

/// The keys that one query can see. 4,096 weights of 2¹² times 128 just fit int32.
inline constexpr std::size_t max_window = 4096;
inline constexpr std::size_t max_head_size = 1024;

namespace detail::inline EGG_TARGET {

/// Head sizes are multiples of this.
inline constexpr std::size_t head_unit = 8;
/// The key with the highest score has the weight 2¹².
inline constexpr int attention_weight_bits = 12;
/// Cosines and sines are in Q14.
inline constexpr int rope_bits = 14;

/// Turns q·k, which is in Q8, into q·k / √size nats, counted in sixteenths of a bit. The divisor is
/// 16 · ln 2 · √size, worked out in Q16. The cap on the multiplier, which only size 536 meets,
/// keeps every score at −32,512 or more.
constexpr scale attention_scale(std::size_t head_size) {
  constexpr std::uint64_t sixteen_ln_2 = 726'817;
  const scale of_q16 = scale_for_divisor((sixteen_ln_2 * integer_sqrt(head_size << 32)) >> 16);
  return {of_q16.shift - 16, min(of_q16.multiplier, 32'512)};
}

/// 2³¹ over the sum of a query's weights, to the nearest: from 128 to 2¹⁹.
EGG_INLINE constexpr std::int32_t attention_reciprocal(std::int32_t total) {
  const auto sum = static_cast<std::uint32_t>(total);
  return static_cast<std::int32_t>(((1U << 31) + sum / 2) / sum);
}

/// One head of one sequence. The queries are those of the last `queries` of the `keys` positions.
struct head_task {
  strided<const std::int8_t> q;
  strided<const std::int8_t> k;
  strided<const std::int8_t> v;
  strided<std::int8_t> out;
  std::size_t queries;
  std::size_t keys;
  std::size_t size;
  scale divisor;
};

/// Every head of every sequence.
struct attention_task {
  head_task first;
  std::size_t heads = 1;
  std::size_t sequences = 1;
  std::size_t room = 0;  ///< a sequence's rows of k and v

  [[nodiscard]] EGG_INLINE std::size_t count() const { return heads * sequences; }

  [[nodiscard]] EGG_INLINE head_task head(std::size_t index) const {
    const std::size_t sequence = index / heads;
    const std::size_t col = index % heads * first.size;
    head_task task = first;
    task.q.data = first.q.row(sequence * first.queries) + col;
    task.k.data = first.k.row(sequence * room) + col;
    task.v.data = first.v.row(sequence * room) + col;
    task.out.data = first.out.row(sequence * first.queries) + col;
    return task;
  }
};

/// The positions that a CPU's block attends with at once, so that each key and value is loaded once
/// for them. With more, their queries would crowd the weights out of the cache.
inline constexpr std::size_t attending_positions = 4;

/// `count` tokens of every member of a block. Their keys and values join the cache from `position`
/// on, and each query sees the cache up to its own.
struct block_attention_task {
  std::int16_t* out;
  const std::int16_t* qkv;  ///< queries, keys and values, end to end
  std::int8_t* cache;       ///< `cache_bytes` for each member, in an order that the kernels know
  std::size_t window;       ///< the cache's positions; even
  std::size_t position;
  std::size_t heads;
  std::size_t size;  ///< of a head
  scale divisor;
  std::int16_t*
      scratch;  ///< `window` values for each member and `attending_positions`, or `count` if less
  std::size_t count = 1;
};

constexpr std::size_t cache_bytes(std::size_t window, std::size_t width) {
  return 2 * window * width;
}

}  // namespace detail::inline EGG_TARGET
}  // namespace egg
