// What the products with float results share: their order of work, and their epilogue.
#pragma once

#include <cstddef>

#include "egg/arch/floats.hpp"
#include "egg/arch/lanes.hpp"
#include "egg/core/extent.hpp"
#include "egg/core/fixed_point.hpp"
#include "egg/core/float_task.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Panels come from memory, so a product asks for them well ahead of its reads.
template <std::size_t Bytes>
EGG_INLINE void prefetch_ahead(const void* panel) {
  constexpr std::size_t ahead = 3072;
  for_each_row<ceil_div(Bytes, 64)>(
      [&](std::size_t line) EGG_INLINE_LAMBDA { prefetch(panel, ahead + 64 * line, 1); });
}

/// Each row of a tile has its own lines, which no hardware prefetcher foresees.
template <class Arch, std::size_t Rows>
EGG_INLINE void prefetch_tile_results(const floats<Arch> (& /*totals*/)[Rows][2],
                                      const float_result& out, std::size_t row, std::size_t panel) {
  constexpr std::size_t lanes = 2 * float_lanes<Arch>;
  for (std::size_t col = panel * lanes; col < min((panel + 1) * lanes, out.cols); col += 16) {
    for_each_row<Rows>([&](std::size_t i)
                           EGG_INLINE_LAMBDA { prefetch_to_write(out.y.row(row + i) + col); });
  }
}

/// `count` of the tile's columns exist.
template <class Arch, std::size_t Rows>
EGG_INLINE void store_float_tile(const floats<Arch> (&totals)[Rows][2], const float_result& out,
                                 std::size_t row, std::size_t col, std::size_t count) {
  constexpr std::size_t lanes = float_lanes<Arch>;
  if (count == 2 * lanes) [[likely]] {
    for_each_row<2 * Rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
      const std::size_t first = col + i % 2 * lanes;
      float* const y = out.y.row(row + i / 2) + first;
      floats<Arch> sum = totals[i / 2][i % 2];
      if (out.bias != nullptr) sum += load_vector<floats<Arch>>(out.bias + first);
      if (out.adds) sum += load_vector<floats<Arch>>(y);
      store_vector(y, sum);
    });
    return;
  }
  float sums[Rows][2 * lanes];
  for_each_row<2 * Rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
    store_vector(sums[i / 2] + i % 2 * lanes, totals[i / 2][i % 2]);
  });
#pragma GCC unroll 1
  for (std::size_t i = 0; i < Rows * count; ++i) {
    float& y = out.y.row(row + i / count)[col + i % count];
    float sum = sums[i / count][i % count];
    if (out.bias != nullptr) sum += out.bias[col + i % count];
    y = out.adds ? sum + y : sum;
  }
}

/// Calls `add_terms(totals, row, panel)` on tiles of zeros, and stores them. All rows pass one
/// panel before the next, so the panels are read from memory once and in order.
template <class Arch, std::size_t TileRows, std::size_t FewRows = 2, class AddTerms>
EGG_INLINE void for_each_float_tile(const float_result& out, AddTerms add_terms) {
  constexpr std::size_t lanes = 2 * float_lanes<Arch>;
  for (std::size_t col = 0; col < out.cols; col += lanes) {
    std::size_t row = 0;
    const auto tiles_of = [&]<std::size_t Rows>(extent<Rows> /*height*/) EGG_INLINE_LAMBDA {
      for (; row + Rows <= out.rows; row += Rows) {
        floats<Arch> totals[Rows][2];
        for_each_row<2 * Rows>([&](std::size_t i)
                                   EGG_INLINE_LAMBDA { totals[i / 2][i % 2] = floats<Arch>{}; });
        add_terms(totals, row, col / lanes);
        store_float_tile<Arch>(totals, out, row, col, min(lanes, out.cols - col));
      }
    };
    tiles_of(extent<TileRows>(TileRows));
    if constexpr (TileRows > FewRows) tiles_of(extent<FewRows>(FewRows));
    tiles_of(extent<1>(1));
  }
}

}  // namespace egg::detail::inline EGG_TARGET
