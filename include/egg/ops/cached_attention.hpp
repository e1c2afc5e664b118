// Causal attention in floats, for one head against its cache. Keys and values are kept as the
// panels of its two products: a position to a lane, and a feature to a lane.
//
// A short cache has 8 significant bits, and queries and probabilities are then cut to 16. Every
// product is exact, so the bits do not depend on whether the processor fuses multiplies and adds.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/arch/floats.hpp"
#include "egg/core/aligned_buffer.hpp"
#include "egg/gemm/float_matmul.hpp"
#include "egg/ops/softmax.hpp"

namespace egg::detail::inline EGG_TARGET {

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
EGG_INLINE void append_as(const head_cache& cache, std::size_t position, const float* key,
                          const float* value) {
  auto* const keys = static_cast<Stored*>(cache.memory);
  auto* const values = cached_values<Stored>(cache);
  for (std::size_t k = 0; k < cache.head_size; ++k) {
    keys[panel_position<Arch, Stored>(position, k, cache.head_size)] = as_stored<Stored>(key[k]);
    values[panel_position<Arch, Stored>(k, position, cache.context)] = as_stored<Stored>(value[k]);
  }
}

struct append_kv_op : on_floats {
  static constexpr const char* name = "append to the KV cache";

  template <class Arch>
  EGG_KERNEL static void run(const head_cache& cache, std::size_t position, const float* key,
                             const float* value) {
    if (cache.is_short) return append_as<Arch, std::uint16_t>(cache, position, key, value);
    append_as<Arch, float>(cache, position, key, value);
  }
};

/// A query's later keys get a probability of zero, which leaves its sums as they would be alone.
struct float_attention_op : on_floats {
  static constexpr const char* name = "float attention";

  template <class Arch>
  EGG_KERNEL static void run(const cached_attention_task& task) {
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
      sums[i] = sum_of_terms<Arch>(padded_keys, [&](auto at) EGG_INLINE_LAMBDA {
        const floats<Arch> terms = keep_bits<Arch>(
            softmax_terms<Arch>(at.load(row), top, lowest_attended_logit), kept_bits);
        at.store(row, terms);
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

  static void self_test(auto& t) {
    constexpr std::size_t size = scaled_block_size;
    constexpr std::size_t rows = 9;
    // Only products of 16-bit floats are exact with and without fused multiply-adds.
    t.tolerance = 1e-3F;
    for (const bool is_short : {false, true}) {
      aligned_buffer<std::byte> memory(2 * size * size * sizeof(float));
      const head_cache cache{memory.data(), size, size, is_short};
      aligned_buffer<float> scratch(rows * attention_scratch_stride(cache));
      for (std::size_t j = 0; j < rows; ++j)
        t.template call<append_kv_op>(cache, j, t.floats(size), t.floats(size));
      t.template call<float_attention_op>(cached_attention_task{cache,
                                                                {t.floats(rows * size), size},
                                                                0,
                                                                rows,
                                                                0.5F,
                                                                {t.floats(rows * size), size},
                                                                scratch.data()});
    }
  }
};

}  // namespace egg::detail::inline EGG_TARGET
