// Causal attention in floats, for one head against its cache. Keys and values are kept as the
// panels of its two products: a position to a lane, and a feature to a lane.
//
// A short cache has 8 significant bits, and queries and probabilities are then cut to 16. Every
// product is exact, so the bits do not depend on whether the processor fuses multiplies and adds.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/arch/floats.hpp"
#include "egg/core/float_kernels.hpp"
#include "egg/gemm/float_matmul.hpp"
#include "egg/ops/float_rows.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Zero below 2⁻⁶⁰, since a subnormal product would be rounded.
EGG_INLINE std::uint32_t bits_unless_tiny(float value) {
  return __builtin_fabsf(value) < 0x1p-60F ? 0 : __builtin_bit_cast(std::uint32_t, value);
}

template <class Stored>
EGG_INLINE Stored as_stored(float value) {
  if constexpr (sizeof(Stored) == 2) {
    return static_cast<Stored>((bits_unless_tiny(value) + 0x8000) >> 16);
  } else {
    return value;
  }
}

template <class Stored>
EGG_INLINE Stored* cached_values(const head_cache& cache) {
  return reinterpret_cast<Stored*>(static_cast<std::byte*>(cache.memory) + cache.half_bytes());
}

template <class Arch, class Stored>
EGG_INLINE void remember_as(const head_cache& cache, std::size_t position, const float* key,
                            const float* value) {
  auto* const keys = static_cast<Stored*>(cache.memory);
  auto* const values = cached_values<Stored>(cache);
  for (std::size_t k = 0; k < cache.head_size; ++k) {
    keys[panel_position<Arch, Stored>(position, k, cache.head_size)] = as_stored<Stored>(key[k]);
    values[panel_position<Arch, Stored>(k, position, cache.context)] = as_stored<Stored>(value[k]);
  }
}

template <class Arch>
EGG_KERNEL void remember(const head_cache& cache, std::size_t position, const float* key,
                         const float* value) {
  if (cache.is_short) return remember_as<Arch, std::uint16_t>(cache, position, key, value);
  remember_as<Arch, float>(cache, position, key, value);
}

/// A query's later keys get a probability of zero, which leaves its sums as they would be alone.
template <class Arch>
EGG_KERNEL void attend(const cached_attention_task& task) {
  const head_cache cache = task.cache;
  const std::uint32_t kept_bits = cache.is_short ? 0xffffff00U : UINT32_MAX;
  const std::size_t keys = task.first_position + task.count;
  const std::size_t padded_keys = round_up(keys, scaled_block_size);
  const strided<float> queries{task.scratch, attention_scratch_stride(cache)};
  const strided<float> scores{task.scratch + round_up(cache.head_size, 16), queries.stride};
  const auto multiply = [&](const float_task& product) EGG_INLINE_LAMBDA {
    if (cache.is_short) return float_matmul<Arch, std::uint16_t>(product);
    float_matmul<Arch, float>(product);
  };

  const float scale = task.scale;
  for (std::size_t i = 0; i < task.count; ++i) {
    for (std::size_t k = 0; k < cache.head_size; ++k) {
      queries.row(i)[k] =
          __builtin_bit_cast(float, bits_unless_tiny(task.queries.row(i)[k] * scale) & kept_bits);
    }
  }
  multiply({{queries.data, queries.stride},
            cache.memory,
            cache.head_size,
            cache.head_size,
            {scores, task.count, padded_keys}});

  float sums[query_chunk];
  for (std::size_t i = 0; i < task.count; ++i) {
    float* const row = scores.row(i);
    for (std::size_t k = task.first_position + i + 1; k < padded_keys; ++k)
      row[k] = -__builtin_inff();
    const float top = largest_of<Arch>(row, padded_keys);
    sums[i] = sum_of_terms<Arch>(
        row, padded_keys, 0, [&](std::size_t first, floats<Arch> values) EGG_INLINE_LAMBDA {
          const floats<Arch> terms =
              keep_bits<Arch>(softmax_terms_of<Arch>(values, top), kept_bits);
          store_vector(row + first, terms);
          return terms;
        });
  }

  multiply({{scores.data, scores.stride},
            cached_values<std::byte>(cache),
            keys,
            cache.context,
            {task.out, task.count, cache.head_size}});
  for (std::size_t i = 0; i < task.count; ++i) {
    const float inverse = 1 / sums[i];
    for (std::size_t k = 0; k < cache.head_size; ++k) task.out.row(i)[k] *= inverse;
  }
}

}  // namespace egg::detail::inline EGG_TARGET
