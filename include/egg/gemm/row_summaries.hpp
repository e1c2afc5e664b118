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

/// Adds up `totals`, whose lanes take the rows of a group in turn.
template <class Arch>
EGG_INLINE void store_corrections(std::int32_t* corrections, i32<Arch> totals) {
  using of_group = std::int32_t __attribute__((vector_size(4 * group_rows)));
  of_group parts[i32<Arch>::size / group_rows];
  totals.store_unaligned(reinterpret_cast<std::int32_t*>(parts));
  for_each_row<i32<Arch>::size / group_rows - 1>(
      [&](std::size_t i) EGG_INLINE_LAMBDA { parts[0] += parts[i + 1]; });
  __builtin_memcpy(corrections, parts, sizeof(of_group));
}

/// Adds up a chunk's longer segments from its units, and keeps the least norms.
template <class Arch>
EGG_INLINE void fold_segments(chunk_summary& chunk, group_lanes (&norms)[chunk_segments],
                              group_lanes (&least)[segment_levels]) {
  using wrapping = std::uint16_t __attribute__((vector_size(sizeof(group_lanes)), may_alias));
  auto* const starts = reinterpret_cast<wrapping*>(chunk.starts);
  for_each_row<chunk_segments - chunk_units>([&](std::size_t i) EGG_INLINE_LAMBDA {
    starts[chunk_units + i] = starts[2 * i] + starts[2 * i + 1];
    chunk.hazards[chunk_units + i] = chunk.hazards[2 * i] | chunk.hazards[2 * i + 1];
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

/// Describes one chunk of a group, of which `size` terms exist, and returns its part of the
/// corrections.
template <class Arch>
EGG_INLINE i32<Arch> summarize_chunk(const std::int8_t* const (&rows)[group_rows],
                                     std::size_t first, std::size_t size, chunk_summary* chunk,
                                     group_lanes (&least)[segment_levels], i16<Arch> heaviest,
                                     std::size_t& heavy_units) {
  constexpr std::size_t bytes = i8<Arch>::size;
  group_lanes norms[chunk_segments];
  [[maybe_unused]] std::int8_t hazards[chunk_depth / 2];  // eight parts for each unit
  i16<Arch> total = splat<Arch>(0);
  if constexpr (has_bounded_atom<Arch>) {
    // For the units that do not exist. Unrolled, or it would become a slow `rep stos`.
    for_each_row<chunk_depth / bytes>([&](std::size_t i) EGG_INLINE_LAMBDA {
      store<Arch>(&chunk->starts[0][0] + i * Arch::lanes, total);
      store<Arch>(reinterpret_cast<std::int16_t*>(norms) + i * Arch::lanes, total);
      store<Arch>(hazards + i * Arch::lanes, total);
    });
  }
  for (std::size_t k = 0; k < size; k += bytes) {
    i8<Arch> terms[group_rows];
    if (Arch::masks_bytes || size - k >= bytes) [[likely]] {
      for_each_row<group_rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
        terms[i] = load_first_bytes<Arch>(rows[i] + first + k, size - k);
      });
    } else {
      // Half a vector is left, since the depth is in whole units.
      for_each_row<group_rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
        terms[i] = load_first_bytes<Arch>(rows[i] + first + k, bytes / 2);
      });
    }
    i16<Arch> pairs[group_rows];
    for_each_row<group_rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
      pairs[i] = Arch::dot_bytes(i8<Arch>(1), terms[i]);
    });
    const i16<Arch> sums = sums_by_unit<Arch>(pairs);
    total += sums;
    if constexpr (has_bounded_atom<Arch>) {
      store<Arch>(&chunk->starts[0][0] + k / 2, sums * splat<Arch>(-128));
      i16<Arch> largest = splat<Arch>(largest_safe_pair);
      for_each_row<group_rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
        largest = xsimd::max(largest, xsimd::abs(pairs[i]));
        pairs[i] = minus_pair_norms<Arch>(terms[i]);
      });
      const i16<Arch> unit_norms = sums_by_unit<Arch>(pairs);
      store<Arch>(reinterpret_cast<std::int16_t*>(norms) + k / 2, unit_norms);
      const i16<Arch> is_heavy = (unit_norms + heaviest) >> 15;
      store<Arch>(hazards + k / 2,
                  xsimd::min(largest - splat<Arch>(largest_safe_pair), splat<Arch>(1)) |
                      (is_heavy & splat<Arch>(heavy_hazard)));
    }
  }
  if constexpr (has_bounded_atom<Arch>) {
    for_each_row<chunk_units>([&](std::size_t unit) EGG_INLINE_LAMBDA {
      const auto parts = static_cast<std::uint64_t>(Arch::two_words_at(hazards + 8 * unit));
      const bool is_heavy = (parts & 0x1010101010101010U) != 0;
      // Two parts make a step, and the product gathers the four steps' bits at its top.
      const std::uint64_t steps =
          ((parts | parts >> 8) & 0x0001000100010001U) * 0x1000200040008000U >> 60;
      chunk->hazards[unit] = static_cast<std::uint8_t>(steps | (is_heavy ? heavy_hazard : 0));
      heavy_units += is_heavy ? 1 : 0;
    });
    fold_segments<Arch>(*chunk, norms, least);
  }
  return Arch::dot_pairs(total, splat<Arch>(-128));
}

/// `depth` is a multiple of `depth_unit`.
template <class Arch>
EGG_INLINE void summarize_rows_inline(const strided<const std::int8_t> rows,
                                      const std::size_t count, const std::size_t depth,
                                      row_summary& summary) {
  group_lanes least[segment_levels] = {};
  chunk_summary* chunk = summary.chunks;
  const i16<Arch> heaviest = splat<Arch>(summary.heaviest_unit);
  std::size_t heavy_units = 0;
  for (std::size_t first = 0; first < count; first += group_rows) {
    // A last group is filled up with copies of the last row.
    const std::int8_t* group[group_rows];
    for_each_row<group_rows>(
        [&](std::size_t i) EGG_INLINE_LAMBDA { group[i] = rows.row(min(first + i, count - 1)); });
    i32<Arch> totals(0);
    for (std::size_t k = 0; k < depth; k += chunk_depth, chunk += has_bounded_atom<Arch>) {
      totals += summarize_chunk<Arch>(group, k, min(chunk_depth, depth - k), chunk, least, heaviest,
                                      heavy_units);
    }
    store_corrections<Arch>(summary.corrections + first, totals);
  }
  summary.heavy_units = heavy_units;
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
