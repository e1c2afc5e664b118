// Causal attention in floats, for the queries that share one head of keys and values. Those lie in
// pages, so that sequences can share a prefix. A page keeps them as the panels of the two products:
// a position to a lane, and a feature to a lane. No bit depends on where the pages end.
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

inline constexpr std::size_t page_positions = scaled_block_size;

/// The first `count` positions of a page.
struct kv_extent {
  std::byte* page;
  std::size_t count;
};

/// Where one head lies in each page.
struct kv_head {
  std::size_t index;
  std::size_t size;
  /// Whether it is in 16-bit floats. Attention then gives the same bits on every instruction set.
  bool is_short;

  /// Of the keys, and as many again of the values.
  [[nodiscard]] EGG_INLINE std::size_t half_bytes() const {
    return page_positions * round_up(size, scaled_block_size) * (is_short ? 2 : 4);
  }
  template <class Stored>
  [[nodiscard]] EGG_INLINE Stored* keys(std::byte* page) const {
    return reinterpret_cast<Stored*>(page + 2 * index * half_bytes());
  }
  template <class Stored>
  [[nodiscard]] EGG_INLINE Stored* values(std::byte* page) const {
    return reinterpret_cast<Stored*>(page + (2 * index + 1) * half_bytes());
  }
};

/// Attention takes at most this many queries at once, which is whole tiles.
inline constexpr std::size_t query_chunk = 24;

/// Query i is head i mod `group` of row ⌊i / `group`⌋, and row 0 is at `first_position`.
struct cached_attention_task {
  const kv_extent* extents;
  kv_head head;
  strided<const float> queries;
  strided<float> out;
  std::size_t group;
  std::size_t first_position;
  std::size_t first;
  std::size_t count;
  float scale;
  float* scratch;
};

/// A row of scratch: a query, then its scores, of which a last page may write more than it has.
EGG_INLINE std::size_t attention_scratch_stride(std::size_t head_size, std::size_t keys) {
  return round_up(head_size, 16) + round_up(keys, page_positions) + page_positions;
}

/// Zero below 2⁻⁶⁰, since a subnormal product would be rounded.
EGG_INLINE std::uint32_t bits_unless_tiny(float value) {
  const auto bits = __builtin_bit_cast(std::uint32_t, value);
  return (bits & INT32_MAX) < __builtin_bit_cast(std::uint32_t, 0x1p-60F) ? 0 : bits;
}

template <class Stored>
EGG_INLINE Stored as_stored(float value) {
  if constexpr (sizeof(Stored) == 2) {
    return static_cast<Stored>((bits_unless_tiny(value) + 0x8000) >> 16);
  } else {
    return value;
  }
}

struct append_kv_op : on_floats {
  static constexpr const char* name = "append to the KV cache";

  /// To the position after the extent.
  template <class Arch>
  EGG_KERNEL static void run(kv_head head, kv_extent at, const float* key, const float* value) {
    if (head.is_short) return append<Arch, std::uint16_t>(head, at, key, value);
    append<Arch, float>(head, at, key, value);
  }

 private:
  template <class Arch, class Stored>
  EGG_INLINE static void append(kv_head head, kv_extent at, const float* key, const float* value) {
    constexpr std::size_t lanes = 2 * float_lanes<Arch>;
    Stored* const keys =
        head.keys<Stored>(at.page) + panel_position<Arch, Stored>(at.count, 0, head.size);
    auto* const values = head.values<Stored>(at.page);
    for (std::size_t k = 0; k < head.size; ++k) {
      keys[k * lanes] = as_stored<Stored>(key[k]);
      values[panel_position<Arch, Stored>(k, at.count, page_positions)] =
          as_stored<Stored>(value[k]);
    }
  }
};

/// A query's later keys get a probability of zero, which leaves its sums as they would be alone.
struct float_attention_op : on_floats {
  static constexpr const char* name = "float attention";

  template <class Arch>
  EGG_KERNEL static void run(const cached_attention_task& given) {
    const cached_attention_task task = given;
    const std::size_t size = task.head.size;
    const std::uint32_t kept_bits = task.head.is_short ? 0xffffff00U : UINT32_MAX;
    const std::size_t keys = task.first_position + (task.first + task.count - 1) / task.group + 1;
    const std::size_t padded_keys = round_up(keys, page_positions);
    const strided<float> queries{task.scratch, attention_scratch_stride(size, keys)};
    const strided<float> scores{task.scratch + round_up(size, 16), queries.stride};
    const auto for_each_query = [&](auto visit) EGG_INLINE_LAMBDA {
      std::size_t row = task.first / task.group;
      std::size_t head = task.first % task.group;
      for (std::size_t i = 0; i < task.count; ++i) {
        visit(i, row, head * size);
        if (++head < task.group) continue;
        head = 0;
        ++row;
      }
    };

    for_each_query([&](std::size_t i, std::size_t row, std::size_t col) EGG_INLINE_LAMBDA {
      const float* __restrict const from = task.queries.row(row) + col;
      float* __restrict const to = queries.row(i);
      for (std::size_t k = 0; k < size; ++k)
        to[k] = __builtin_bit_cast(float, bits_unless_tiny(from[k] * task.scale) & kept_bits);
    });
    task.head.is_short ? score<Arch, std::uint16_t>(task, keys, queries, scores)
                       : score<Arch, float>(task, keys, queries, scores);

    float sums[query_chunk];
    for_each_query([&](std::size_t i, std::size_t row, std::size_t /*col*/) EGG_INLINE_LAMBDA {
      float* const own = scores.row(i);
      const std::size_t seen = task.first_position + row + 1;
      const float top = largest_of<Arch>(own, seen);
      sums[i] = sum_of_terms<Arch>(padded_keys, [&](auto at) EGG_INLINE_LAMBDA {
        const floats<Arch> logits = vector_within<Arch>(at.first, seen).load(own, minus_infinity());
        const floats<Arch> terms =
            keep_bits<Arch>(softmax_terms<Arch>(logits, top, lowest_attended_logit), kept_bits);
        at.store(own, terms);
        return terms;
      });
    });

    task.head.is_short ? weigh_values<Arch, std::uint16_t>(task, keys, scores, queries)
                       : weigh_values<Arch, float>(task, keys, scores, queries);
    for_each_query([&](std::size_t i, std::size_t row, std::size_t col) EGG_INLINE_LAMBDA {
      const float inverse = 1 / sums[i];
      fill_row<Arch>(task.out.row(row) + col, size,
                     [&](auto at) EGG_INLINE_LAMBDA { return at.load(queries.row(i)) * inverse; });
    });
  }

  static void self_test(auto& t) {
    constexpr std::size_t size = scaled_block_size;
    constexpr std::size_t rows = 6;
    constexpr std::size_t page = 2 * page_positions * size * sizeof(float);
    // Only products of 16-bit floats are exact with and without fused multiply-adds.
    t.tolerance = 1e-3F;
    for (const bool is_short : {false, true}) {
      aligned_buffer<std::byte> memory(2 * page);
      const kv_extent extents[] = {{memory.data(), 3}, {&memory[page], rows}};
      const kv_head head{0, size, is_short};
      for (const kv_extent& extent : extents) {
        for (std::size_t j = 0; j < extent.count; ++j)
          t.template call<append_kv_op>(head, kv_extent{extent.page, j}, t.floats(size),
                                        t.floats(size));
      }
      aligned_buffer<float> scratch(2 * rows * attention_scratch_stride(size, 3 + rows));
      t.template call<float_attention_op>(
          cached_attention_task{.extents = extents,
                                .head = head,
                                .queries = {t.floats(2 * rows * size), 2 * size},
                                .out = {t.floats(2 * rows * size), 2 * size},
                                .group = 2,
                                .first_position = 3,
                                .first = 0,
                                .count = 2 * rows,
                                .scale = 0.5F,
                                .scratch = scratch.data()});
    }
  }

 private:
  /// A decoded token has a query for each head of its group, and tiles of two would wait on their
  /// sums.
  template <class Arch, class AddTerms>
  EGG_INLINE static void for_each_tile(const float_result& out, AddTerms add_terms) {
    for_each_float_tile<Arch, float_tile_rows<Arch>, 3>(out, add_terms);
  }

  template <class Arch, class Stored>
  EGG_INLINE static void score(const cached_attention_task& task, std::size_t keys,
                               strided<float> queries, strided<float> scores) {
    constexpr std::size_t lanes = 2 * float_lanes<Arch>;
    const std::size_t size = task.head.size;
    const kv_extent* extent = task.extents;
    for (std::size_t done = 0; done < keys; done += extent->count, ++extent) {
      const Stored* const panels = task.head.keys<Stored>(extent->page);
      for_each_tile<Arch>({{scores.data + done, scores.stride},
                           task.count,
                           round_up(min(extent->count, keys - done), lanes)},
                          [&](auto& totals, std::size_t row, std::size_t panel) EGG_INLINE_LAMBDA {
                            add_float_terms<Arch>(totals, {queries.row(row), queries.stride},
                                                  panels + panel * size * lanes, size);
                          });
    }
  }

  template <class Arch, class Stored>
  EGG_INLINE static void weigh_values(const cached_attention_task& task, std::size_t keys,
                                      strided<float> weights, strided<float> out) {
    constexpr std::size_t lanes = 2 * float_lanes<Arch>;
    for_each_tile<Arch>(
        {out, task.count, task.head.size},
        [&](auto& totals, std::size_t row, std::size_t panel) EGG_INLINE_LAMBDA {
          const kv_extent* extent = task.extents;
          std::size_t used = 0;
          add_in_runs<Arch>(
              totals, keys, [&](auto& sums, std::size_t key, std::size_t end) EGG_INLINE_LAMBDA {
                while (key < end) {
                  const std::size_t count = min(extent->count - used, end - key);
                  const Stored* const values = task.head.values<Stored>(extent->page);
                  multiply_add_terms<Arch>(sums, {weights.row(row) + key, weights.stride},
                                           values + (panel * page_positions + used) * lanes, count);
                  key += count;
                  used += count;
                  if (used < extent->count) continue;
                  used = 0;
                  ++extent;
                }
              });
        });
  }
};

}  // namespace egg::detail::inline EGG_TARGET
