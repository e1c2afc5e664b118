// What a product with unsigned panels must know of its rows. gemm/bounded_sums.hpp gives the
// reasons, and gemm/row_summaries.hpp fills it in.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/core/config.hpp"
#include "egg/core/extent.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Rows are described in groups of four, and their depth in chunks of eight units of 16 terms. A
/// segment of level l is 2^l units.
inline constexpr std::size_t group_rows = 4;
inline constexpr std::size_t chunk_units = 8;
inline constexpr std::size_t chunk_depth = 128;
inline constexpr std::size_t segment_levels = 4;
inline constexpr std::size_t chunk_segments = 8 + 4 + 2 + 1;

/// Which of a chunk's segments, shortest first, holds `unit` at `level`.
EGG_INLINE constexpr std::size_t segment_index(std::size_t level, std::size_t unit) {
  return 2 * chunk_units - (2 * chunk_units >> level) + (unit >> level);
}

/// A unit's hazard has a bit for each of its four steps in which a pair could saturate, and this
/// bit if it is heavy, so that its sums could wrap. A segment has the bits of all its units.
inline constexpr std::uint8_t heavy_hazard = 16;

struct alignas(64) chunk_summary {
  std::int16_t starts[chunk_segments][2 * group_rows];  ///< −128 · Σ for each row's two sums
  std::uint8_t hazards[chunk_segments];
};

struct row_summary {
  std::int32_t* corrections;                 ///< −128 · Σ for each row, in whole groups
  chunk_summary* chunks;                     ///< group by group; only for a bounded atom
  std::int16_t norm_limits[segment_levels];  ///< on the panels
  std::int16_t heaviest_unit = INT16_MAX;    ///< given: a unit of a larger norm is marked heavy
  std::size_t heavy_units = 0;
};

EGG_INLINE constexpr std::size_t summary_chunks(std::size_t rows, std::size_t depth) {
  return ceil_div(rows, group_rows) * ceil_div(depth, chunk_depth);
}

}  // namespace egg::detail::inline EGG_TARGET
