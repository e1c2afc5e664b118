// One piece of float attention: some queries, against the one head of keys and values that they
// share. Keys are taken a block at a time, with a running softmax (Milakov and Gimelshein's online
// softmax, as FlashAttention uses it), so the workspace does not grow with the window.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/core/aligned_buffer.hpp"
#include "egg/core/extent.hpp"
#include "egg/core/matrix_view.hpp"

namespace egg::detail::inline EGG_TARGET {

/// The keys that share one word of a mask's bits. It is a whole number of any vector pair.
inline constexpr std::size_t key_run = 32;
/// The keys of one step of the running softmax. Results depend on it, so it is the same everywhere.
inline constexpr std::size_t key_block = 256;
/// The queries whose scores are held at once, which is whole tiles.
inline constexpr std::size_t query_group = 24;
/// The most queries in a task. Each task packs the keys and values anew.
inline constexpr std::size_t max_task_queries = 22 * query_group;

/// The heads that share keys and values. A stride of zero broadcasts.
template <class T>
struct grouped_rows {
  T* data;  ///< null for no mask
  std::size_t head_stride;
  std::size_t stride;

  [[nodiscard]] EGG_INLINE T* row(std::size_t head, std::size_t position) const {
    return data + head * head_stride + position * stride;
  }
};

struct dot_product_task {
  grouped_rows<const float> q;
  strided<const float> k;
  strided<const float> v;
  grouped_rows<float> out;
  grouped_rows<const bool> mask;
  grouped_rows<const float> bias;
  /// Query i is head i mod `heads` at position i / `heads`.
  std::size_t heads;
  std::size_t first_query;
  std::size_t queries;
  std::size_t keys;
  std::size_t size;
  std::size_t value_size;
  /// Position p sees no key after p + this.
  std::ptrdiff_t first_position;
  float scale;
  bool uses_int16;
  std::byte* workspace;  ///< aligned to a cache line
};

/// The running softmax of one query. Its weighted sum of values is kept in `out`.
struct query_state {
  float* out;
  const bool* mask;
  const float* bias;
  std::size_t key_end;
  float unit;  ///< what its products with keys are multiplied by
  float top;   ///< the largest score so far
  float sum;   ///< of the terms so far, each relative to `top`
};

/// Where each array starts in the workspace. Every element has four bytes: a float, an int32 sum,
/// or a pair of int16.
struct attention_layout {
  EGG_INLINE attention_layout(std::size_t count, std::size_t size, std::size_t value_size,
                              bool uses_int16)
      : query_stride(round_up(size, key_run) / (uses_int16 ? 2 : 1)),
        score_stride((value_size < key_block ? key_block : round_up(value_size, key_run)) + 16),
        states(take(count * sizeof(query_state) / 4)),
        queries(take(round_up(count, query_group) * query_stride)),
        scores(take(query_group * score_stride)),
        weights(take(uses_int16 ? query_group * weight_stride : 0)),
        key_steps(take(key_block)),
        value_steps(take(key_block)),
        keys(take(uses_int16 ? key_block * query_stride : 0)),
        values(take(uses_int16 ? key_block / 2 * round_up(value_size, key_run) : 0)) {}

  // Rows have a cache line to spare, so that a tile's rows fall in different sets of the cache.
  static constexpr std::size_t weight_stride = key_block / 2 + 16;

  std::size_t bytes = 0;
  std::size_t query_stride;
  std::size_t score_stride;
  std::size_t states;
  std::size_t queries;
  std::size_t scores;
  std::size_t weights;
  std::size_t key_steps;
  std::size_t value_steps;
  std::size_t keys;
  std::size_t values;

 private:
  EGG_INLINE std::size_t take(std::size_t words) {
    const std::size_t start = bytes;
    bytes += round_up(4 * words, cache_line);
    return start;
  }
};

/// Keys of a block, counted from its start. Both ends are multiples of `key_run`.
struct key_range {
  std::size_t begin;
  std::size_t end;

  [[nodiscard]] EGG_INLINE bool empty() const { return begin >= end; }
};

}  // namespace egg::detail::inline EGG_TARGET
