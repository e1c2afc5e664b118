// The block-scaled product: floats in, int8 multiplies, floats out. Every operation on floats is
// one IEEE single-precision operation, rounded to nearest, in the order written.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/core/config.hpp"
#include "egg/core/fixed_point.hpp"
#include "egg/core/float_task.hpp"
#include "egg/core/nan.hpp"

namespace egg::detail::inline EGG_TARGET::reference {

/// The least scale of 8 significant bits, and at least 2⁻⁴⁰, that brings `peak` within 127, and the
/// norm of each quarter of a block within 150.5 for inputs or 213.5 for weights. A quarter is the
/// terms 0 and 1, or 2 and 3, of every four in a half.
///
/// Rounding 8 values adds under 1.5 to their norm, and 152 · 215 < 2¹⁵, so a quarter's products sum
/// within 16 bits. Weights get the larger share, since their errors are the same for every row.
///
/// `squares` are the quarters'. The scale is NaN if the block's norm is not below 2⁴⁰.
template <scaled_side Side>
EGG_INLINE float block_scale(float peak, const float (&squares)[4]) {
  const float total = (squares[0] + squares[1]) + (squares[2] + squares[3]);
  if (magnitude_bits(total) >= __builtin_bit_cast(std::uint32_t, 0x1p80F)) return quiet_nan();
  const float norm = __builtin_sqrtf(max(max(squares[0], squares[1]), max(squares[2], squares[3])));
  constexpr float per_norm = 1 / (Side == scaled_side::inputs ? 150.5F : 213.5F);
  const float least = max(max(peak * (1 / 127.0F), norm * per_norm), 0x1p-40F);
  constexpr std::uint32_t dropped = 0xffff;
  return __builtin_bit_cast(float, (__builtin_bit_cast(std::uint32_t, least) + dropped) & ~dropped);
}

/// The peak of inputs covers the sums of neighbours too, which keeps x86's byte multiply from
/// saturating.
template <scaled_side Side>
scaled_block quantize_block(const float* x) {
  float peak = 0;
  for (std::size_t k = 0; k < scaled_block_size; ++k) {
    peak = max(peak, __builtin_fabsf(x[k]));
    if (Side == scaled_side::inputs) peak = max(peak, __builtin_fabsf(x[k] + x[k ^ 1]));
  }
  const auto square = [&](std::size_t k) { return unfused(x[k] * x[k]); };
  const auto column = [&](std::size_t k) {
    return (square(k) + square(k + 8)) + (square(k + 4) + square(k + 12));
  };
  const float squares[4] = {column(0) + column(1), column(2) + column(3), column(16) + column(17),
                            column(18) + column(19)};
  scaled_block block{{}, block_scale<Side>(peak, squares), {}};
  if (!is_finite(block.scale)) return block;
  const float inverse = 1 / block.scale;
  for (std::size_t k = 0; k < scaled_block_size; ++k) {
    const float rounded = unfused(x[k] * inverse) + rounding_offset;
    block.values[k] = static_cast<std::int8_t>(__builtin_bit_cast(std::int32_t, rounded));
  }
  return block;
}

/// Each output's blocks follow one another.
inline void pack_scaled(const weight_square& square, std::int8_t* band) {
  for (std::size_t n = 0; n < scaled_block_size; ++n) {
    const scaled_block block = quantize_block<scaled_side::weights>(square.values[n]);
    const auto scale =
        static_cast<std::uint16_t>(__builtin_bit_cast(std::uint32_t, block.scale) >> 16);
    std::int8_t* out = band + (n * square.blocks + square.block) * packed_block_bytes;
    __builtin_memcpy(out, block.values, scaled_block_size);
    __builtin_memcpy(out + scaled_block_size, &scale, sizeof(scale));
  }
}

/// Σ over blocks, in order, of (Σ x·w) · w's scale · x's scale.
inline float scaled_sum(const scaled_block* x, const std::int8_t* w, std::size_t blocks) {
  float total = 0;
  for (std::size_t b = 0; b < blocks; ++b, w += packed_block_bytes) {
    std::int32_t sum = 0;
    for (std::size_t k = 0; k < scaled_block_size; ++k) sum += x[b].values[k] * w[k];
    std::uint16_t scale = 0;
    __builtin_memcpy(&scale, w + scaled_block_size, sizeof(scale));
    const float weighted =
        static_cast<float>(sum) * __builtin_bit_cast(float, std::uint32_t{scale} << 16);
    total += unfused(weighted * x[b].scale);
  }
  return total;
}

inline void scaled_matmul(const scaled_task& task) {
  const float_result& out = task.result;
  const std::size_t blocks = blocks_in(task.depth);
  for (std::size_t n = 0; n < out.cols; ++n) {
    for (std::size_t m = 0; m < out.rows; ++m) {
      float sum =
          scaled_sum(task.x + m * blocks, task.packed + n * blocks * packed_block_bytes, blocks);
      if (out.bias != nullptr) sum += out.bias[n];
      out.y.row(m)[n] = out.adds ? sum + out.y.row(m)[n] : sum;
    }
  }
}

}  // namespace egg::detail::inline EGG_TARGET::reference
