// The micro-kernel of the one matrix product. One operand is plain int8 rows, whose values are
// broadcast. The other is packed in panels. Which is which depends on the caller:
//
//                        rows          panels
//   gemm                 activations   weights
//   block product        weights       activations, a member to a lane
//   attention's scores   keys          queries
//   gradient             fitness · a   the noise factor b
//   projected gradient   fitness · b̃   the noise factor a
//
// A *tile* is a few rows by one panel, in registers. A *strip* is some dozens of rows by one panel,
// and a *patch* a few strips side by side, which an epilogue takes while they are in the nearest
// cache. Each `wide` of sums lies there as it lay in its registers.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/arch/lanes.hpp"
#include "egg/arch/steps.hpp"
#include "egg/core/config.hpp"
#include "egg/core/extent.hpp"
#include "egg/core/gemm_task.hpp"
#include "egg/core/matrix_view.hpp"
#include "egg/gemm/bounded_sums.hpp"
#include "egg/gemm/panels.hpp"
#include "egg/gemm/staged_rows.hpp"

namespace egg::detail::inline EGG_TARGET {

/// The widening atom takes rows of int16, and half of a panel's lanes. One or two rows have
/// registers to spare for both halves at once.
template <class Arch, std::size_t Rows>
EGG_INLINE void accumulate_widened(wide<Arch> (&sums)[Rows], strided<const std::int8_t> rows,
                                   const std::int8_t* panel, std::size_t depth, auto& next,
                                   bool is_half) {
  constexpr std::size_t halves = Rows <= 2 ? 2 : 1;
  const std::size_t passes = halves == 2 || is_half ? 1 : 2;
  i32<Arch> totals[2 * Rows];
  for_each_row<Rows>([&](std::size_t i) EGG_INLINE_LAMBDA { totals[Rows + i] = i32<Arch>(0); });
#pragma GCC unroll 1
  for (std::size_t pass = 0; pass < passes; ++pass) {
    wide<Arch> partial[halves * Rows];
    for_each_row<halves * Rows>([&](std::size_t i)
                                    EGG_INLINE_LAMBDA { partial[i] = Arch::zero(); });
    for_each_step<Arch>(depth, next, [&](std::size_t k) EGG_INLINE_LAMBDA {
      for_each_row<halves>([&](std::size_t half) EGG_INLINE_LAMBDA {
        const std::int8_t* bytes = panel + (k + 2 * (pass + half)) * Arch::lanes;
        const i16<Arch> step[2] = {Arch::load_unsigned(bytes),
                                   Arch::load_unsigned(bytes + Arch::lanes)};
        for_each_row<Rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
          Arch::multiply_add_words(partial[half * Rows + i], rows.row(i) + 2 * k, step);
        });
      });
    });
    for_each_row<halves * Rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
      totals[pass * Rows + i] = Arch::add_neighbouring_sums(partial[i]);
    });
  }
  for_each_row<Rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
    sums[i] = sums[i] + wide<Arch>{totals[i], totals[Rows + i]};
  });
}

/// Sets `sums` to the tile from `row`. With `is_half`, only the first half of the lanes matter.
/// Only `Staged` rows can have heavy units.
template <class Arch, bool Bounded, bool Staged = false, std::size_t Rows,
          class Lookahead = no_lookahead>
EGG_INLINE void tile_sums(wide<Arch> (&sums)[Rows], const ready_rows& rows, std::size_t row,
                          const std::int8_t* panel, std::size_t depth, Lookahead&& next = {},
                          bool is_half = false) {
  const strided<const std::int8_t> tile{rows.values.row(row), rows.values.stride};
  for_each_row<Rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
    const i32<Arch> start(Arch::unsigned_panels && !Bounded ? rows.corrections[row + i] : 0);
    sums[i] = {start, start};
  });
  if constexpr (Bounded) {
    const chunk_summary* const chunk = rows.chunks + summary_chunks(row - row % group_rows, depth);
    const std::size_t padded = round_up(depth, depth_unit);
    // Trained weights often need the shortest segments, which gain most from a loop of their own.
    if constexpr (Rows != group_rows) {
      accumulate_bounded<Arch, Staged>(sums, tile, chunk, row % group_rows, panel, padded,
                                       rows.level, next);
    } else if (rows.level == 0) {
      accumulate_bounded<Arch, Staged>(sums, tile, chunk, 0, panel, padded, 0, next);
    } else {
      accumulate_bounded<Arch, false>(sums, tile, chunk, 0, panel, padded, rows.level, next);
    }
  } else if constexpr (has_bounded_atom<Arch>) {
    accumulate_widened<Arch>(sums, tile, panel, depth, next, is_half);
  } else if constexpr (Arch::multiplies_tiles) {
    Arch::multiply_tile(sums, tile, panel, round_up(depth, depth_unit));
  } else {
    accumulate_steps<Arch>(sums, tile, panel, depth, next);
  }
}

template <class Arch, bool Bounded>
inline constexpr std::size_t tile_height = Bounded ? group_rows : Arch::tile_rows;

template <bool Bounded>
EGG_INLINE void prefetch_tile(const ready_rows& rows, std::size_t row, std::size_t count,
                              std::size_t depth) {
  prefetch(rows.values.data, row * rows.values.stride, count * rows.values.stride);
  if constexpr (Bounded) {
    prefetch(rows.chunks, summary_chunks(row, depth) * sizeof(chunk_summary),
             summary_chunks(count, depth) * sizeof(chunk_summary));
  }
}

/// Where a strip's sums go. They replace what is there, or with `adds` are added to it.
struct strip_output {
  strided<std::int32_t> sums;
  bool adds = false;
  /// The panel that the next strip takes, if it may be far away.
  const std::int8_t* next_panel = nullptr;
  bool is_half = false;  ///< only the first half of the lanes matter
  /// With `unsigned_rows`, what each row's sums start from.
  strided<const std::int32_t> starts{};
  std::size_t cols = dynamic;  ///< no more of a row are written, if the tag `stores_part_panels`
};

template <class Arch>
inline constexpr bool stores_part_panels = Arch::unsigned_rows && Arch::masks_bytes;

/// A strip of one tile can only run ahead in its own panel. Several share out the next one.
template <class Arch>
EGG_INLINE lookahead lookahead_of(std::size_t tiles, const std::int8_t* panel,
                                  const std::int8_t* next_panel) {
  constexpr std::size_t per_request = depth_unit * Arch::lanes / lookahead::requests<Arch>;
  const auto own = reinterpret_cast<std::uintptr_t>(panel);
  if (next_panel == nullptr) return {own};
  if (tiles <= 1) return {own + 2048, per_request};
  return {reinterpret_cast<std::uintptr_t>(next_panel),
          (per_request + tiles - 1) / static_cast<std::uint32_t>(tiles)};
}

template <class Arch, bool Bounded, bool Staged, std::size_t Rows>
EGG_INLINE void store_tile(const ready_rows& rows, std::size_t row, const std::int8_t* panel,
                           std::size_t depth, const strip_output& out, auto& next) {
  if (!Staged && rows.are_far) prefetch_tile<Bounded>(rows, row + Rows, Rows, depth);
  wide<Arch> sums[Rows];
  if constexpr (Arch::unsigned_rows) {
    // The processor does not foresee stores to the rows of a wide result.
    for (std::size_t i = 0; out.sums.stride >= 1024 && i < Rows; ++i) {
      prefetch(out.sums.row(row + i), 0, sizeof(wide<Arch>));
    }
    for_each_row<Rows>([&](std::size_t i)
                           EGG_INLINE_LAMBDA { sums[i] = load<Arch>(out.starts.row(row + i)); });
    accumulate_steps<Arch>(sums, {rows.values.row(row), rows.values.stride}, panel, depth, next);
  } else {
    tile_sums<Arch, Bounded, Staged>(sums, rows, row, panel, depth, next, out.is_half);
  }
  if (Staged && !Arch::unsigned_rows && out.adds) {
    for_each_row<Rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
      sums[i] = sums[i] + load<Arch>(out.sums.row(row + i));
    });
  }
  if (stores_part_panels<Arch> && out.cols < Arch::lanes) {
    for_each_row<Rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
      store_first<Arch>(out.sums.row(row + i), out.cols, sums[i]);
    });
    return;
  }
  for_each_row<Rows>([&](std::size_t i)
                         EGG_INLINE_LAMBDA { store<Arch>(out.sums.row(row + i), sums[i]); });
}

/// The rows from `row` on, which fill no whole tile. If they are all there is, the panel may come
/// from memory, and a second pass over it would leave the bus idle: hence tiles of 6 and 3.
template <class Arch, bool Bounded, bool Staged>
EGG_INLINE void store_last_tiles(const ready_rows& rows, std::size_t row, std::size_t count,
                                 const std::int8_t* panel, std::size_t depth,
                                 const strip_output& out, auto& next) {
  if constexpr (Arch::unsigned_rows && Arch::tile_rows > 6) {
    if (count - row >= 6) {
      store_tile<Arch, Bounded, Staged, 6>(rows, row, panel, depth, out, next);
      row += 6;
    }
  }
  for (; row + 4 <= count; row += 4) {
    store_tile<Arch, Bounded, Staged, 4>(rows, row, panel, depth, out, next);
  }
  if constexpr (Arch::unsigned_rows) {
    if (count - row == 3) {
      return store_tile<Arch, Bounded, Staged, 3>(rows, row, panel, depth, out, next);
    }
  }
  if constexpr (Staged) {
    if (row + 2 <= count) {
      store_tile<Arch, Bounded, Staged, 2>(rows, row, panel, depth, out, next);
      row += 2;
    }
    if (row < count) store_tile<Arch, Bounded, Staged, 1>(rows, row, panel, depth, out, next);
  }
}

/// Covers `count` rows with whole tiles, and then with smaller ones.
template <class Arch, bool Bounded, bool Staged = true>
EGG_INLINE void strip_sums_inline(const ready_rows rows, std::size_t count,
                                  const std::int8_t* panel, std::size_t depth,
                                  const strip_output out, auto next) {
  constexpr std::size_t height = tile_height<Arch, Bounded>;
  std::size_t row = 0;  // NOLINT(misc-const-correctness): tiles of four leave it alone
  if constexpr (height > 4) {
    // Two fours are faster than a six and two ones.
    for (; row + height <= count && (height != 6 || count - row != 8); row += height) {
      store_tile<Arch, Bounded, Staged, height>(rows, row, panel, depth, out, next);
    }
  }
  if constexpr (!requires { requires Arch::is_half; }) {
    store_last_tiles<Arch, Bounded, Staged>(rows, row, count, panel, depth, out, next);
  }
}

/// Out of line, so that no epilogue's constants crowd the sums out of the registers, and so that
/// every caller shares one copy. The loop is bound by the number of its instructions, so it has two
/// forms. `Staged` rows are near, and their panels may be far. A block's weights are not staged,
/// and may be far, while its panels are near and its depth is whole. They come in whole groups, and
/// where there is a bounded atom they suit it.
template <class Arch, bool Bounded, bool Staged, std::size_t Depth>
EGG_KERNEL void strip_sums_on(const ready_rows& rows, const std::size_t count,
                              const std::int8_t* const panel, const extent<Depth> depth,
                              const strip_output& out) {
  if constexpr (Staged) {
    // The widening atom goes through a panel once for each half.
    constexpr std::size_t passes = has_bounded_atom<Arch> && !Bounded ? 2 : 1;
    const std::size_t tiles = count <= 2 ? 1 : passes * ceil_div(count, tile_height<Arch, Bounded>);
    lookahead next = lookahead_of<Arch>(tiles, panel, out.next_panel);
    // Where the panels are near, it is rows left in place that are worth asking for.
    if (Arch::unsigned_rows && rows.are_far && out.next_panel == nullptr) {
      next = {reinterpret_cast<std::uintptr_t>(rows.values.data) +
                  2 * Arch::tile_rows * rows.values.stride,
              Arch::tile_rows * depth_unit / lookahead::requests<Arch>};
    }
    strip_sums_inline<Arch, Bounded>(rows, count, panel, depth.size(), out, next);
  } else {
    strip_sums_inline<Arch, Bounded, false>(rows, count, panel, depth.size(), out, no_lookahead{});
  }
}

/// The saturating atom takes whole groups, and drops the sums of rows that do not exist. Where the
/// panels are near, it asks for the rows that will be staged next.
template <class Arch>
EGG_KERNEL void saturating_strip_sums(const ready_rows& rows, const std::size_t count,
                                      const std::int8_t* const panel, const std::size_t depth,
                                      const strip_output& given) {
  const strip_output out = given;
  const centred_rows& centred = *rows.centred;
  const wide<Arch> shifts =
      centred.shift == 0 ? Arch::zero() : panel_sums<Arch>(panel, depth) * i32<Arch>(centred.shift);
  lookahead next{centred.next_rows, group_rows * Arch::step_depth};
  if (out.next_panel != nullptr) {
    next = {reinterpret_cast<std::uintptr_t>(out.next_panel),
            ceil_div(Arch::step_depth * Arch::lanes, ceil_div(count, group_rows))};
  }
  strided<const std::int8_t> tile = rows.values;
  const std::int32_t* const corrections = rows.corrections;
  for (std::size_t row = 0; row < count; row += group_rows, tile.data = tile.row(group_rows)) {
    wide<Arch> sums[group_rows];
    for_each_row<group_rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
      const i32<Arch> correction(corrections[row + i]);
      sums[i] = {shifts.low + correction, shifts.high + correction};
    });
    if (out.is_half) {
      accumulate_saturating<Arch, 1>(sums, tile, panel, depth, next);
    } else {
      accumulate_saturating<Arch, 2>(sums, tile, panel, depth, next);
    }
    for_each_row<group_rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
      if (row + i >= count) return;
      if (out.adds) sums[i] = sums[i] + load<Arch>(out.sums.row(row + i));
      store<Arch>(out.sums.row(row + i), sums[i]);
    });
  }
  add_outliers<Arch>(out.sums, centred, panel);
}

/// For an atom that adds to sums in memory. Tiles in registers go first, with the corrections and
/// the terms that do not fill that atom, unless it can start from the corrections itself.
/// Afterwards they take the rows that do not fill it.
template <class Arch, bool Staged, std::size_t Depth>
EGG_KERNEL void strip_sums_in_memory(const ready_rows& rows, const std::size_t count,
                                     const std::int8_t* const panel, const extent<Depth> depth,
                                     const strip_output& out) {
  const std::size_t whole_rows = count - count % Arch::strip_rows;
  const std::size_t whole_depth = depth.size() - depth.size() % Arch::strip_depth;
  const bool needs_registers = rows.spread_corrections == nullptr || out.adds;
  if (needs_registers) {
    ready_rows last_terms = rows;
    last_terms.values.data += whole_depth;
    last_terms.are_far = false;
    strip_sums_on<Arch, false, Staged>(last_terms, whole_rows, panel + whole_depth * Arch::lanes,
                                       extent<>(depth.size() - whole_depth), {out.sums, out.adds});
  }
  Arch::add_strip({out.sums, needs_registers ? nullptr : rows.spread_corrections, rows.values,
                   whole_rows, panel, whole_depth, Staged, out.next_panel});
  if (whole_rows == count) return;
  strip_sums_on<Arch, false, Staged>(rows.from(whole_rows, depth.size()), count - whole_rows, panel,
                                     depth,
                                     {{out.sums.row(whole_rows), out.sums.stride}, out.adds});
}

template <class Arch, bool Staged, std::size_t Depth>
EGG_INLINE void strip_sums(const ready_rows& rows, std::size_t count, const std::int8_t* panel,
                           extent<Depth> depth, const strip_output& out) {
  if constexpr (has_bounded_atom<Arch>) {
    if (!Staged || rows.level != no_level)
      return strip_sums_on<Arch, true, Staged>(rows, count, panel, depth, out);
    if constexpr (Staged) {
      if (rows.centred != nullptr)
        return saturating_strip_sums<Arch>(rows, count, panel, depth.size(), out);
    }
  } else if constexpr (Arch::unsigned_rows) {
    // That tag has only whole tiles, which spares every user the time to compile the others.
    using half = typename Arch::for_half_panel;
    if (out.is_half && count % half::tile_rows == 0) {
      return strip_sums_on<half, false, Staged>(rows, count, panel, depth, out);
    }
  } else if constexpr (Arch::adds_strips) {
    if (count >= Arch::strip_rows && depth.size() >= Arch::strip_depth && Arch::has_strips()) {
      return strip_sums_in_memory<Arch, Staged>(rows, count, panel, depth, out);
    }
  }
  strip_sums_on<Arch, false, Staged>(rows, count, panel, depth, out);
}

}  // namespace egg::detail::inline EGG_TARGET
