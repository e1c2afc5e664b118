// What a pretrained model needs beside the block-scaled product, as a table for each instruction
// set.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/core/config.hpp"
#include "egg/core/extent.hpp"
#include "egg/core/float_task.hpp"
#include "egg/core/matrix_view.hpp"

namespace egg::detail::inline EGG_TARGET {

struct float_task {
  strided<const float> x;
  const void* panels;
  std::size_t depth;
  std::size_t panel_depth;  ///< the terms that each panel has room for
  float_result result;
};

/// One head's keys and values for `context` positions, which start as zeros.
struct head_cache {
  void* memory;
  std::size_t context;
  std::size_t head_size;
  /// Whether they are 16-bit floats. Attention then gives the same bits on every instruction set.
  bool is_short;

  /// Of the keys, and as many again of the values.
  [[nodiscard]] EGG_INLINE std::size_t half_bytes() const {
    return round_up(context, scaled_block_size) * round_up(head_size, scaled_block_size) *
           (is_short ? 2 : 4);
  }
};

/// Attention takes at most this many queries at once, which is whole tiles.
inline constexpr std::size_t query_chunk = 24;

struct cached_attention_task {
  head_cache cache;
  strided<const float> queries;
  std::size_t first_position;
  std::size_t count;
  float scale;
  strided<float> out;
  float* scratch;
};

/// A row of scratch: a query, then its scores.
EGG_INLINE std::size_t attention_scratch_stride(const head_cache& cache) {
  return round_up(cache.head_size, 16) + round_up(cache.context, scaled_block_size);
}

/// Σ exp(logit − top), where `top` is the largest.
struct softmax_total {
  float top;
  float sum;
};

struct float_kernels {
  /// A column of the square becomes term `k` of a band whose panels have `depth` terms.
  void (*pack)(const weight_square& square, std::size_t column, float* band, std::size_t k,
               std::size_t depth);
  void (*product)(const float_task& task);
  void (*layernorm)(const float* x, std::size_t size, const float* gain, const float* bias,
                    float epsilon, float* out);
  /// On `scaled_block_size` values of each row.
  void (*gelu)(strided<float> values, std::size_t rows);
  void (*remember)(const head_cache& cache, std::size_t position, const float* key,
                   const float* value);
  void (*attend)(const cached_attention_task& task);
  softmax_total (*softmax)(const float* logits, std::size_t count);
};

}  // namespace egg::detail::inline EGG_TARGET
