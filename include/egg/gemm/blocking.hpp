// The one driver of the micro-kernel. It cuts a product into blocks that fit the caches:
//
//   for each block of rows                     staged at most once, unless the depth is in pieces
//     for each patch of columns                its sums stay in a buffer until they are finished
//       for each piece of the depth
//         for each panel: a strip              the panel stays in L1, and the rows stream from L2
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/core/config.hpp"
#include "egg/core/extent.hpp"
#include "egg/core/gemm_task.hpp"
#include "egg/core/scratch_pool.hpp"
#include "egg/gemm/staged_rows.hpp"
#include "egg/gemm/tiling.hpp"

namespace egg::detail::inline EGG_TARGET {

/// A block that lies on the stack: at most so many rows, and as many terms as they have at 1,024.
inline constexpr std::size_t small_block_rows = 32;
inline constexpr std::size_t small_block_depth = 1024;
/// A patch that an epilogue takes while it is in the nearest cache.
inline constexpr std::size_t patch_sums = 2048;
/// Panels of more bytes do not stay in L2 from one block of rows to the next.
inline constexpr std::size_t near_panel_bytes = 262'144;

template <class Arch>
inline constexpr std::size_t most_patch_rows = max(Arch::block_rows, small_block_rows);

/// With `unsigned_rows`, sums start from a multiple of their column's sum of weights.
struct column_starts {
  const std::int32_t* column_sums;
  std::int32_t factor;

  template <class Arch>
  EGG_INLINE strided<const std::int32_t> set(std::int32_t* starts, std::size_t col) const {
    if constexpr (Arch::unsigned_rows) {
      store<Arch>(starts, load<Arch>(column_sums + col) * i32<Arch>(factor));
    }
    return {starts, 0};
  }
};

template <class Arch>
struct product {
  byte_operand rows;
  std::size_t row_count;
  const std::int8_t* panels;
  std::size_t cols;  ///< lanes of the panels
  const panel_norms<Arch>* norms;
  /// The first `direct_cols` columns may be written straight here. They are whole panels, unless
  /// the tag `stores_part_panels`.
  strided<std::int32_t> direct{};
  std::size_t direct_cols = 0;
  std::size_t most_rows = small_block_rows;  ///< of a patch
  bool has_lanes_in_order =
      false;                     ///< so that the first half of a panel's sums are its first columns
  bool runs_users_code = false;  ///< in `finish`
  column_starts starts{};
};

/// Whether the rows before `end` need no staging. A last step of fewer than four terms reads on
/// into the next row, whose bytes meet zeros of the panel.
template <class Arch>
EGG_INLINE bool stays_in_place(const product<Arch>& task, std::size_t depth, std::size_t end) {
  const bool runs_on =
      task.rows.bytes.stride == depth && depth > Arch::step_depth && end < task.row_count;
  return Arch::unsigned_rows && task.rows.flip != 0 && (depth % Arch::step_depth == 0 || runs_on);
}

struct block_plan {
  std::size_t rows;
  std::size_t cols;
  std::size_t depth;
};

/// The least multiple of `unit` that cuts `size` into as few parts as `most` does.
EGG_INLINE constexpr std::size_t even_part(std::size_t size, std::size_t most, std::size_t unit) {
  return size <= most ? size : round_up(ceil_div(size, ceil_div(size, most)), unit);
}

/// Blocks of at most `most_rows`, whose staged terms are at most `terms`, and whose patches have at
/// most `sums`. Few rows take more of the depth at a time, so that panels are read in order.
template <class Arch>
EGG_INLINE block_plan plan_blocks(std::size_t row_count, std::size_t depth, std::size_t most_rows,
                                  std::size_t terms, std::size_t sums) {
  constexpr std::size_t row_unit =
      Arch::adds_strips ? 32 : Arch::tile_rows / group_rows * group_rows;
  const std::size_t rows = even_part(max<std::size_t>(row_count, 1), most_rows, row_unit);
  const std::size_t room = round_up(rows, group_rows);
  const std::size_t piece =
      room * round_up(depth, chunk_depth) <= terms
          ? depth
          : even_part(depth, terms / room / chunk_depth * chunk_depth, chunk_depth);
  // Each patch of a product in pieces stages the rows again, so it is as wide as it can be. Others
  // stay near, but reach a cache line of each output row.
  const std::size_t held = piece < depth ? sums : min(sums, max(patch_sums, column_unit * rows));
  const auto cols = static_cast<std::uint32_t>(held) / static_cast<std::uint32_t>(rows);
  const std::size_t whole = cols / column_unit * column_unit;
  // AMX reads 16 rows of sums at once, which a stride of 1,024 bytes would crowd into a few sets.
  return {rows, Arch::adds_strips && whole % 256 == 0 ? whole - column_unit : whole, piece};
}

/// A depth that may be taken in pieces is not static within them.
template <class Arch, std::size_t Depth>
inline constexpr std::size_t piece_extent = Depth > min(small_block_depth, Arch::block_depth)
                                                ? dynamic
                                                : Depth;

template <class Arch>
inline constexpr std::size_t lease_bytes = max(Arch::block_bytes, sizeof(pool::buffer::values));

/// The memory of one product. A large one borrows a buffer of the pool, and if none is free makes
/// do with the stack.
template <class Arch>
class block_memory {
 public:
  EGG_INLINE block_memory(const product<Arch>& task, std::size_t depth)
      : lease_(is_large(task, depth)) {
    if (lease_.data() == nullptr) {
      plan = plan_blocks<Arch>(task.row_count, depth, small_block_rows, small_terms, patch_sums);
      return;
    }
    // Rows that are never staged need only fit L2, of which they then take up to 512 KiB.
    const std::size_t deeper = stays_in_place(task, depth, task.row_count) ? 4 : 1;
    staging = reinterpret_cast<std::int8_t*>(lease_.data());
    sums = reinterpret_cast<std::int32_t*>(staging + large_staging);
    plan = plan_blocks<Arch>(task.row_count, depth, min(task.most_rows, rows_of_block(depth)),
                             deeper * Arch::block_rows * Arch::block_depth,
                             (lease_bytes<Arch> - large_staging) / sizeof(*sums));
  }

  block_plan plan{};
  std::int8_t* staging = small_staging_;
  std::int32_t* sums = small_sums_;
  std::int32_t corrections[most_patch_rows<Arch>];

 private:
  static constexpr std::size_t small_terms = small_block_rows * small_block_depth;
  static constexpr std::size_t large_staging =
      staging_size<Arch>(Arch::block_rows, Arch::block_depth);

  /// AMX gives up as many as half of its rows, so that their whole depth is staged only once.
  EGG_INLINE static std::size_t rows_of_block([[maybe_unused]] std::size_t depth) {
    if constexpr (Arch::adds_strips) {
      const std::size_t fit = Arch::block_rows * Arch::block_depth / round_up(depth, chunk_depth);
      return min(max(fit - fit % small_block_rows, Arch::block_rows / 2), Arch::block_rows);
    }
    return Arch::block_rows;
  }

  EGG_INLINE static bool is_large(const product<Arch>& task, std::size_t depth) {
    const std::size_t rows = round_up(min(task.row_count, small_block_rows), group_rows);
    return rows * round_up(depth, chunk_depth) > small_terms ||
           (min(task.row_count, task.most_rows) > small_block_rows &&
            depth * task.cols > near_panel_bytes);
  }

  basic_scratch_lease<lease_bytes<Arch> / sizeof(std::int16_t)> lease_;
  alignas(64) std::int32_t small_sums_[patch_sums];
  alignas(64) std::int8_t small_staging_[staging_size<Arch>(small_block_rows, small_block_depth)];
};

/// Sums that are added to again and again stay in the buffer, whose rows are close together.
template <class Arch>
EGG_INLINE bool is_direct(const product<Arch>& task, std::size_t col, bool is_one_piece) {
  return col < task.direct_cols && is_one_piece;
}

/// The strips of a patch, for the terms from `k`, of which the first piece sets the sums.
template <class Arch, std::size_t Piece>
EGG_INLINE void add_piece(const product<Arch>& task, std::size_t depth, const ready_rows& rows,
                          const patch& part, std::size_t k, extent<Piece> piece) {
  const bool are_far = depth * task.cols > near_panel_bytes;
  const std::int8_t* panel = task.panels + part.col * round_up(depth, depth_unit) + k * Arch::lanes;
  for (std::size_t lane = 0; lane < part.cols; lane += Arch::lanes) {
    const std::int8_t* const next = panel + panel_size<Arch>(depth);
    const bool has_next = part.col + lane + Arch::lanes < task.cols;
    const strided<std::int32_t> sums{part.sums.data + lane, part.sums.stride};
    alignas(64) std::int32_t starts[Arch::lanes];
    strip_sums<Arch, true>(
        rows, part.rows, panel, piece,
        {.sums = sums,
         .adds = k > 0,
         .next_panel = are_far && has_next ? next : nullptr,
         .is_half = task.has_lanes_in_order && 2 * (part.cols - lane) <= Arch::lanes,
         .starts = k > 0 ? sums : task.starts.template set<Arch>(starts, part.col + lane),
         .cols = is_direct(task, part.col, piece.size() == depth) ? part.cols - lane : dynamic});
    panel = next;
  }
}

/// Calls `finish(patch)` for each part of the product, in row order.
template <class Arch, std::size_t Depth, class Finish>
void multiply(const product<Arch>& task, const extent<Depth> depth_extent, Finish&& finish) {
  const std::size_t depth = depth_extent.size();
  [[maybe_unused]] const typename Arch::matmul_scope scope(round_up(depth, depth_unit));
  block_memory<Arch> memory(task, depth);
  const block_plan plan = memory.plan;
  staged_rows<Arch> staged(memory.staging, memory.corrections,
                           is_centring_worthwhile(task.row_count, task.cols, depth));

  for (std::size_t row = 0; row < task.row_count; row += plan.rows) {
    const std::size_t count = min(plan.rows, task.row_count - row);
    for (std::size_t col = 0; col < task.cols;) {
      const bool direct = is_direct(task, col, plan.depth == depth);
      const patch part{
          row, col, count, min(plan.cols, (direct ? task.direct_cols : task.cols) - col),
          direct ? strided<std::int32_t>{task.direct.row(row) + col, task.direct.stride}
                 : strided<std::int32_t>{memory.sums, plan.cols}};
      std::size_t k = 0;
      do {
        const std::size_t piece = min(depth - k, plan.depth);
        if (stays_in_place(task, depth, row + count)) {
          staged.leave(task.rows.from(row, k));
        } else if (col == 0 || piece < depth) {
          staged.stage(task.rows.from(row, k), count, piece, task.cols, *task.norms);
        }
        add_piece<Arch>(task, depth, staged.ready(), part, k,
                        extent<piece_extent<Arch, Depth>>(piece));
        k += piece;
      } while (k < depth);
      finish(part);
      if (task.runs_users_code) Arch::matmul_scope::renew(round_up(depth, depth_unit));
      col += part.cols;
    }
  }
}

}  // namespace egg::detail::inline EGG_TARGET
