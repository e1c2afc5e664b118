// gemm in bounded 16-bit sums: activations are the rows, and the weights the panels. The bounds are
// checked for each tile of rows.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "egg/core/aligned_buffer.hpp"
#include "egg/core/matrix_view.hpp"
#include "egg/kernels/bounded_sums.hpp"
#include "egg/kernels/tiling.hpp"

namespace egg::detail {

/// Weights as bytes. Each segment of a panel starts with its lanes' sums of weights.
template <class Arch>
class bounded_panels {
 public:
  explicit bounded_panels(matrix_view<const std::int8_t> weights) {
    if constexpr (has_bounded_atom<Arch>) {
      if (weights.rows() > 0 && weights.cols() > 0 && weights.cols() <= staging_depth)
        pack(weights);
    }
  }

  [[nodiscard]] bool empty() const { return values_.empty(); }
  [[nodiscard]] std::size_t padded_depth() const { return depth_; }
  [[nodiscard]] const weight_summary& summary() const { return summary_; }
  [[nodiscard]] std::size_t segment_size() const {
    return (2 + summary_.segment / 2) * Arch::lanes;
  }
  [[nodiscard]] std::size_t panel_size() const {
    return depth_ / summary_.segment * segment_size();
  }
  [[nodiscard]] const std::int16_t* data() const { return values_.data(); }

 private:
  void pack(matrix_view<const std::int8_t> weights) {
    // Deep weights are padded to allow the longest segment.
    depth_ = round_up(weights.cols(), weights.cols() >= 256 ? 4 * feature_unit : feature_unit);
    const std::size_t rows = round_up(weights.rows(), Arch::lanes);
    std::vector<std::int8_t> padded(rows * depth_);
    for (std::size_t n = 0; n < weights.rows(); ++n)
      std::copy_n(weights.row(n), weights.cols(), &padded[n * depth_]);
    std::vector<std::int16_t> sums(2 * padded.size() / feature_unit);
    summary_.sums = sums.data();
    summarize_weights<Arch>(padded.data(), rows, depth_, summary_);
    summary_.sums = nullptr;

    const std::size_t segments = depth_ / summary_.segment;
    values_.resize(rows / Arch::lanes * panel_size());
    std::int16_t* out = values_.data();
    // Lane j gets the 16 bits at `first` + j · `stride` bytes.
    const auto gather = [](const void* first, std::size_t stride) {
      std::int16_t lanes[Arch::lanes];
      for (std::size_t j = 0; j < Arch::lanes; ++j) {
        __builtin_memcpy(lanes + j, static_cast<const char*>(first) + j * stride, 2);
      }
      return load<Arch>(lanes);
    };
    for (std::size_t n = 0; n < rows; n += Arch::lanes) {
      for (std::size_t k = 0; k < depth_; k += 4, out += 2 * Arch::lanes) {
        if (k % summary_.segment == 0) {
          const std::int16_t* first = &sums[2 * (n * segments + k / summary_.segment)];
          pack_four_terms<Arch>([&](std::size_t i) { return gather(first + i / 2, 4 * segments); },
                                out);
          out += 2 * Arch::lanes;
        }
        pack_four_terms<Arch>(
            [&](std::size_t i) { return gather(&padded[n * depth_ + k + i], depth_); }, out);
      }
    }
  }

  aligned_buffer<std::int16_t> values_;
  weight_summary summary_{};
  std::size_t depth_ = 0;
};

/// The offset with which both bounds hold for `count` rows.
template <class Arch>
int offset_for_rows(strided<const std::int8_t> rows, std::size_t count, std::size_t depth,
                    const weight_summary& summary) {
  const std::size_t segment = summary.segment;
  i16<Arch> lowest = splat<Arch>(0);
  i16<Arch> highest = splat<Arch>(0);
  for (std::size_t row = 0; row < count; ++row) {
    for (std::size_t first = 0; first < depth; first += segment) {
      i32<Arch> squares(0);
      for (std::size_t k = first; k < smaller(first + segment, depth); k += Arch::lanes) {
        const i16<Arch> x = load_first<Arch>(rows.row(row) + k, depth - k);
        lowest = xsimd::min(lowest, x);
        highest = xsimd::max(highest, x);
        squares += Arch::add_pairs(x, x);
      }
      // Even and odd 32-bit lanes belong to the two sums, and are added up without a carry.
      const auto both = sum_lanes<std::uint64_t>(reinterpret_lanes<typename Arch::u64>(squares));
      if (larger(both >> 32, both & UINT32_MAX) > summary.norm_limit) return no_offset;
    }
  }
  if (summary.pair_limit <= always_safe_pair) return 128;
  return offset_for_range<Arch>(lowest, highest, summary.pair_limit);
}

/// Sets each tile's offset, and stages its rows with it. Runs of tiles that have none go to
/// `widening(row, size)` together, so that they share their panels. Returns whether any was staged.
template <class Arch, std::size_t Tiles, class Widening>
EGG_INLINE bool stage_bounded_rows(strided<const std::int8_t> rows, std::size_t count,
                                   std::size_t depth, const weight_summary& summary,
                                   strided<std::int8_t> staged, int (&offsets)[Tiles],
                                   Widening widening) {
  std::size_t refused = 0;
  for (std::size_t row = 0; row < count; row += Arch::tile_rows) {
    const strided<const std::int8_t> tile{rows.row(row), rows.stride};
    const std::size_t size = smaller(Arch::tile_rows, count - row);
    const int offset = offset_for_rows<Arch>(tile, size, depth, summary);
    offsets[row / Arch::tile_rows] = offset;
    if (offset == no_offset) {
      refused += size;
      continue;
    }
    stage_rows<Arch, std::int8_t>(tile, size, depth, offset, {staged.row(row), staged.stride});
    if (refused > 0) widening(row - refused, refused);
    refused = 0;
  }
  if (refused > 0) widening(count - refused, refused);
  return refused < count;
}

/// As `multiply`. Rows for which the bounds do not hold go to `widening(first, count)`.
template <class Arch, class Start, class Finish, class Widening>
[[gnu::noinline]] void multiply_bounded_rows(const strided<const std::int8_t> rows,
                                             const std::size_t row_count, const std::size_t depth,
                                             const bounded_panels<Arch>& weights,
                                             const std::size_t panel_count, const Start& start,
                                             const Finish& finish, const Widening& widening) {
  constexpr std::size_t tile_rows = Arch::tile_rows;
  constexpr std::size_t block_bytes = tile_rows * staging_depth;
  constexpr std::size_t most_rows = 64;
  alignas(64) std::int8_t buffer[block_bytes + 64];
  int offsets[most_rows / tile_rows];
  const std::size_t stride = weights.padded_depth();
  const std::size_t segment = weights.summary().segment;
  const std::size_t segment_size = weights.segment_size();
  const std::size_t panel_size = weights.panel_size();
  const std::size_t block_rows = smaller(most_rows, block_bytes / stride / tile_rows * tile_rows);

  for (std::size_t first = 0; first < row_count; first += block_rows) {
    const std::size_t count = smaller(block_rows, row_count - first);
    const bool any_staged = stage_bounded_rows<Arch>(
        {rows.row(first), rows.stride}, count, depth, weights.summary(), {buffer, stride}, offsets,
        [&](std::size_t row, std::size_t size) { widening(first + row, size); });
    for (std::size_t panel = 0; panel < panel_count && any_staged; ++panel) {
      for_each_tile<Arch>(
          count, [&]<std::size_t Rows>(wide<Arch>(&sums)[Rows], std::size_t row) EGG_INLINE_LAMBDA {
            if (offsets[row / tile_rows] == no_offset) return;
            const i16<Arch> minus_offset = splat<Arch>(-offsets[row / tile_rows]);
            const std::int16_t* terms = weights.data() + panel * panel_size;
            start(first + row, panel, sums);
            for (std::size_t k = 0; k < stride; k += segment, terms += segment_size) {
              i16<Arch> partial[Rows][2];
              for_each_row<2 * Rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
                partial[i / 2][i % 2] = load<Arch>(terms + i % 2 * Arch::lanes) * minus_offset;
              });
              accumulate_segment<Arch, true>(partial, {buffer + row * stride + k, stride},
                                             terms + 2 * Arch::lanes, segment);
              widen_segment<Arch>(sums, partial, splat<Arch>(1));
            }
            finish(first + row, panel, sums);
          });
    }
  }
}

}  // namespace egg::detail
