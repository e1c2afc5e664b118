// The fused kernels' matmuls: where a thread's values lie, and the weights' order that follows
// from that.
//
// `wgmma` and `mma` give lane l of a warp rows l / 4 and l / 4 + 8 of the warp's 16. Those are made
// the two members of one pair, so the thread needs one pair's noise. Of each 64 features it has a
// fragment of 16, from 16 · (l mod 4), both as outputs and as terms. So a matmul's outputs, once
// they are bytes, are the next matmul's operand with no exchange between threads.
#pragma once

#include "gpu/kernels/atoms.hpp"
#include "gpu/kernels/fused/tasks.hpp"

namespace egg::detail::gpu {

#ifdef EGG_HAS_MMA
/// The 32 terms of one instruction, for a panel's 64 outputs.
inline constexpr u32 slab_bytes = panel_bytes / 2;

/// A slab is unswizzled: eight outputs' first 16 terms, then their other 16, then the next eight.
EGG_DEVICE u32 panel_offset(u32 staged_row, u32 index) {
  return index / 2 * slab_bytes + staged_row / 8 * 256 + index % 2 * 128 + staged_row % 8 * unit;
}

/// One fragment of both members of a pair. Word i of each is four terms of a panel's unit i.
struct pair_fragment {
  packed<4> members[2];
};

/// The int32 accumulators of one fragment of both members of a pair.
struct pair_sums {
  int values[2 * unit];

  [[nodiscard]] EGG_MEMBER int& at(u32 member, u32 i) {
    return values[nvidia_layout::sum_index(member, i)];
  }
};

/// The matmuls of a warp with the panels of a stage. They come in batches, from `begin` to
/// `commit`, and neither their sums nor their operands may be touched until a batch has been
/// awaited.
template <atom_kind Atom>
struct panel_atom;

/// It multiplies at once, so there is nothing to wait for.
template <>
struct panel_atom<atom_kind::mma> {
  using stage = const std::int8_t*;

  /// The 32 lines from a lane's own are two `mma`s' operands, in the order of `ldmatrix`.
  static EGG_MEMBER stage stage_at(u32 offset) {
    return shared_memory() + offset + nvidia_layout::lane() * unit;
  }

  static EGG_MEMBER void multiply(pair_sums& sums, const pair_fragment& x, stage from, u32 panel) {
    unrolled<2 * 4>([&](u32 i) {
      const u32 word = i / 4 * 2;
      const u32 terms[] = {x.members[0].words[word], x.members[1].words[word],
                           x.members[0].words[word + 1], x.members[1].words[word + 1]};
      u32 w[4];
      load_matrices(w, from + panel * panel_bytes + i * 32 * unit);
      mma_16x8x32(&sums.values[i % 4 * 8], terms, w[0], w[1]);
      mma_16x8x32(&sums.values[i % 4 * 8 + 4], terms, w[2], w[3]);
    });
  }

  static EGG_MEMBER void begin() {}
  static EGG_MEMBER void commit() {}
  template <int Pending>
  static EGG_MEMBER void await() {}
};

#ifdef EGG_HAS_WGMMA
template <>
struct panel_atom<atom_kind::wgmma> {
  using stage = u64;

  /// Bits 0 to 13 are the address, 16 to 29 the step to the other 16 terms, and 32 to 45 the step
  /// to the next eight outputs, all in units.
  static EGG_MEMBER stage stage_at(u32 offset) {
    return u64{(shared_address(shared_memory()) + offset) / unit} | u64{128 / unit} << 16 |
           u64{256 / unit} << 32;
  }

  static EGG_MEMBER void multiply(pair_sums& sums, const pair_fragment& x, stage from, u32 panel) {
    unrolled<2>([&](u32 slab) {
      wgmma_64x64x32(sums.values, x.members[0].words[2 * slab], x.members[1].words[2 * slab],
                     x.members[0].words[2 * slab + 1], x.members[1].words[2 * slab + 1],
                     from + (2 * panel + slab) * slab_bytes / unit);
    });
  }

  static EGG_MEMBER void begin() { fence_wgmma(); }
  static EGG_MEMBER void commit() { commit_wgmma(); }
  template <int Pending>
  static EGG_MEMBER void await() {
    await_wgmma<Pending>();
  }
};
#endif
#endif

EGG_DEVICE void run([[maybe_unused]] const pack_task& task) {
#ifdef EGG_HAS_MMA
  const place at = split_index(global_thread(), task.rows);
  if (at.row * panel_size >= task.cols) return;
  const std::int8_t* from =
      task.weights + u64{nvidia_layout::weight_row(at.col)} * task.cols + at.row * panel_size;
  std::int8_t* panel = task.out + at.col / panel_size * task.row_step + at.row * task.col_step;
  packed<4> fragments_of_lanes[4];
  unrolled<4>([&](u32 lane) { fragments_of_lanes[lane] = load(from + lane * unit); });
  unrolled<4>([&](u32 i) {
    packed<4> terms;
    unrolled<4>([&](u32 lane) { terms.words[lane] = fragments_of_lanes[lane].words[i]; });
    store(panel + panel_offset(at.col % panel_size, i), terms);
  });
#endif
}

}  // namespace egg::detail::gpu
