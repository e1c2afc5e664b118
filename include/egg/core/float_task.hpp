// Products whose results are floats, as plain data that any instruction set's code can read.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/core/config.hpp"
#include "egg/core/extent.hpp"
#include "egg/core/matrix_view.hpp"

namespace egg {

/// The values of a row that share one scale.
inline constexpr std::size_t scaled_block_size = 32;

namespace detail::inline EGG_TARGET {

inline constexpr std::size_t half_block = scaled_block_size / 2;

/// The two sides of a product are scaled by slightly different rules.
enum class scaled_side : std::uint8_t { inputs, weights };

struct scaled_block {
  std::int8_t values[scaled_block_size];
  float scale;
  /// What the atom's sums begin with in each half, where its panels are unsigned.
  std::int32_t starts[2];
};

EGG_INLINE constexpr std::size_t blocks_in(std::size_t depth) {
  return ceil_div(depth, scaled_block_size);
}

/// A packed block of weights keeps the upper 16 bits of its scale, which are all that is set.
inline constexpr std::size_t packed_block_bytes = scaled_block_size + 2;

/// Weights are packed a square at a time, of one block for each of as many outputs. The outputs of
/// a square make a *band*, whose bytes are together and as many for every instruction set.
struct weight_square {
  alignas(64) float values[scaled_block_size][scaled_block_size];  ///< padded with zeros
  std::size_t block;
  std::size_t blocks;  ///< of a whole row
};

/// y = (x wᵀ + bias) + y, for `cols` outputs from the start of a band.
struct float_result {
  strided<float> y;
  std::size_t rows;
  std::size_t cols;
  const float* bias = nullptr;
  bool adds = false;
};

struct float_task {
  strided<const float> x;
  const void* panels;
  std::size_t depth;
  std::size_t panel_depth;  ///< the terms that each panel has room for
  float_result result;
};

struct scaled_task {
  const scaled_block* x;
  const std::int8_t* packed;
  std::size_t depth;
  float_result result;
};

/// A compiler may fuse a product with the sum that follows, and so round once less. This forbids
/// that, whatever its flags.
template <class Floats>
EGG_INLINE Floats unfused(Floats product) {
#ifdef __x86_64__
  asm("" : "+v"(product));
#elif defined(__aarch64__)
  asm("" : "+w"(product));
#else
  asm("" : "+m"(product));
#endif
  return product;
}

/// A float below 2²² that is added to this is rounded to an integer, ties to even, which then
/// stands in the low bits of the sum.
inline constexpr float rounding_offset = 0x1.8p23F;
inline constexpr std::int32_t rounding_offset_bits = 0x4b400000;

}  // namespace detail::inline EGG_TARGET
}  // namespace egg
