// Fills a `row_summary`: once for each update of a block's weights, and for each block of gemm's
// rows.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/arch/lanes.hpp"
#include "egg/core/matrix_view.hpp"
#include "egg/core/row_summary.hpp"
#include "egg/gemm/bounded_sums.hpp"

namespace egg::detail::inline EGG_TARGET {

/// One value for each of the two sums of each row of a group.
using group_lanes = std::int16_t __attribute__((vector_size(2 * 2 * group_rows)));

/// Turns a value for each pair of terms of each row into a `group_lanes` for each unit.
template <class Arch>
EGG_INLINE i16<Arch> sums_by_unit(const i16<Arch> (&pairs)[group_rows]) {
  return Arch::add_neighbouring_words(Arch::add_neighbouring_words(pairs[0], pairs[1]),
                                      Arch::add_neighbouring_words(pairs[2], pairs[3]));
}

/// Adds up a chunk's longer segments from its units, and keeps the least norms.
template <class Arch>
EGG_INLINE void fold_segments(chunk_summary& chunk, group_lanes (&norms)[chunk_segments],
                              group_lanes (&least)[segment_levels]) {
  using wrapping = std::uint16_t __attribute__((vector_size(sizeof(group_lanes)), may_alias));
  auto* const starts = reinterpret_cast<wrapping*>(chunk.starts);
  for_each_row<chunk_segments - chunk_units>([&](std::size_t i) EGG_INLINE_LAMBDA {
    starts[chunk_units + i] = starts[2 * i] + starts[2 * i + 1];
    chunk.hazards[chunk_units + i] = max(chunk.hazards[2 * i], chunk.hazards[2 * i + 1]);
    norms[chunk_units + i] = norms[2 * i] + norms[2 * i + 1];
  });
  for_each_row<segment_levels>([&](std::size_t level) EGG_INLINE_LAMBDA {
    for_each_row<chunk_units>([&](std::size_t unit) EGG_INLINE_LAMBDA {
      if (unit % (std::size_t{1} << level) != 0) return;
      const group_lanes norm = norms[segment_index(level, unit)];
      least[level] = norm < least[level] ? norm : least[level];
    });
  });
}

/// `least` covers all units so far, so most products never look at a single one.
template <class Arch>
EGG_INLINE void mark_heavy_units(chunk_summary& chunk, const group_lanes (&norms)[chunk_segments],
                                 group_lanes least, row_summary& summary) {
  const auto limit = static_cast<std::int16_t>(-summary.heaviest_unit);
  const auto is_heavy = [limit](group_lanes norm) EGG_INLINE_LAMBDA {
    using halves = std::uint64_t __attribute__((vector_size(sizeof(group_lanes))));
    const auto over = __builtin_bit_cast(halves, norm < limit);
    return (over[0] | over[1]) != 0;
  };
  if (!is_heavy(least)) return;
#pragma GCC unroll 1
  for (std::size_t unit = 0; unit < chunk_units; ++unit) {
    const bool heavy = is_heavy(norms[unit]);
    chunk.hazards[unit] = max(chunk.hazards[unit], static_cast<hazard>(2 * heavy));
    summary.heavy_units += heavy ? 1 : 0;
  }
}

/// Describes one chunk of a group, of which `size` terms exist, and returns its part of the
/// corrections.
template <class Arch>
EGG_INLINE i32<Arch> summarize_chunk(const std::int8_t* const (&rows)[group_rows],
                                     std::size_t first, std::size_t size, chunk_summary* chunk,
 group_lanes (&least)[segment_levels], row_summary& summary) {
  constexpr std::size_t bytes = i8<Arch>::size;
  group_lanes norms[chunk_segments];
  [[maybe_unused]] std::int8_t excess[chunk_depth / 2];  // of the largest pair in each place
  i16<Arch> total = splat<Arch>(0);
  for_each_row<chunk_depth / bytes>([&](std::size_t index) EGG_INLINE_LAMBDA {
    const std::size_t k = index * bytes;
    if (k >= size) {
      if constexpr (has_bounded_atom<Arch>) {
        store<Arch>(&chunk->starts[0][0] + k / 2, splat<Arch>(0));
        store<Arch>(excess + k / 2, splat<Arch>(0));
        __builtin_memset(norms + k / depth_unit, 0, bytes);
      }
      return;
    }
    i8<Arch> terms[group_rows];
    i16<Arch> pairs[group_rows];
    for_each_row<group_rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
      terms[i] = load_first_bytes<Arch>(rows[i] + first + k, size - k);
      pairs[i] = Arch::dot_bytes(i8<Arch>(1), terms[i]);
    });
    const i16<Arch> sums = sums_by_unit<Arch>(pairs);
    total += sums;
    if constexpr (has_bounded_atom<Arch>) {
      const std::size_t unit = k / depth_unit;
      store<Arch>(&chunk->starts[0][0] + k / 2, sums * splat<Arch>(-128));
      i16<Arch> largest = splat<Arch>(largest_safe_pair);
      for_each_row<group_rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
        largest = xsimd::max(largest, xsimd::abs(pairs[i]));
        pairs[i] = minus_pair_norms<Arch>(terms[i]);
      });
      store<Arch>(excess + k / 2, largest - splat<Arch>(largest_safe_pair));
      const i16<Arch> unit_norms = sums_by_unit<Arch>(pairs);
      __builtin_memcpy(norms + unit, &unit_norms, bytes);
    }
  });
  if constexpr (has_bounded_atom<Arch>) {
    for_each_row<chunk_units>([&](std::size_t unit) EGG_INLINE_LAMBDA {
      chunk->hazards[unit] = static_cast<hazard>(Arch::two_words_at(excess + 8 * unit) != 0);
    });
    fold_segments<Arch>(*chunk, norms, least);
    mark_heavy_units<Arch>(*chunk, norms, least[0], summary);
  }
  return Arch::dot_pairs(total, splat<Arch>(-128));
}

template <class Arch>
EGG_INLINE void summarize_rows_inline(const strided<const std::int8_t> rows, const std::size_t count,
                               const std::size_t depth, row_summary& summary) {
  group_lanes least[segment_levels] = {};
  chunk_summary* chunk = summary.chunks;
  for (std::size_t first = 0; first < count; first += group_rows) {
    // A last group is filled up with copies of the last row.
    const std::int8_t* group[group_rows];
    for_each_row<group_rows>(
        [&](std::size_t i) EGG_INLINE_LAMBDA { group[i] = rows.row(min(first + i, count - 1)); });
    i32<Arch> totals(0);
    std::size_t k = 0;
    for (; k + chunk_depth <= depth; k += chunk_depth, chunk += has_bounded_atom<Arch>) {
      totals += summarize_chunk<Arch>(group, k, chunk_depth, chunk, least, summary);
    }
    if (k < depth) {
      totals += summarize_chunk<Arch>(group, k, depth - k, chunk, least, summary);
      chunk += has_bounded_atom<Arch>;
    }
    std::int32_t parts[i32<Arch>::size];
    totals.store_unaligned(parts);
    for (std::size_t i = group_rows; i < i32<Arch>::size; ++i) parts[i % group_rows] += parts[i];
    __builtin_memcpy(summary.corrections + first, parts, group_rows * sizeof(parts[0]));
  }
  for (std::size_t level = 0; has_bounded_atom<Arch> && level < segment_levels; ++level) {
    std::int32_t norm = 1;
    for (std::size_t i = 0; i < 2 * group_rows; ++i) norm = max(norm, -least[level][i]);
    summary.norm_limits[level] = saturate16(largest_norm_product / norm);
  }
}

template <class Arch>
EGG_KERNEL void summarize_rows(const strided<const std::int8_t> rows, const std::size_t count,
                               const std::size_t depth, row_summary& summary) {
  summarize_rows_inline<Arch>(rows, count, depth, summary);
}

}  // namespace egg::detail::inline EGG_TARGET
