// The fused kernels' matmuls: where a thread's values lie, the weights' order that follows from
// that, and the ring through which the weights arrive.
//
// `wgmma` gives lane l of a warp rows l / 4 and l / 4 + 8 of the warp's 16. Those are made the two
// members of one pair, so the thread needs one pair's noise. Of each 64 features it has a fragment
// of 16, from 16 · (l mod 4), both as outputs and as terms. So a matmul's outputs, once they are
// bytes, are the next matmul's operand with no exchange between threads.
#pragma once

#include "gpu/kernels/atoms.hpp"
#include "gpu/kernels/fused/tasks.hpp"

namespace egg::detail::gpu {

#ifdef EGG_HAS_WGMMA
/// The 32 terms of one `wgmma`, for a panel's 64 outputs.
inline constexpr u32 slab_bytes = panel_bytes / 2;

/// A slab is unswizzled: eight outputs' first 16 terms, then their other 16, then the next eight.
EGG_DEVICE u32 panel_offset(u32 staged_row, u32 index) {
  return index / 2 * slab_bytes + staged_row / 8 * 256 + index % 2 * 128 + staged_row % 8 * unit;
}

/// Bits 0 to 13 are the address, 16 to 29 the step to the other 16 terms, and 32 to 45 the step to
/// the next eight outputs, all in units.
EGG_DEVICE u64 slab_descriptor(u32 address) {
  return u64{address / unit} | u64{128 / unit} << 16 | u64{256 / unit} << 32;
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

/// Starts sums += x · panelᵀ. Neither may be touched until the matmul has been awaited.
EGG_DEVICE void multiply_panel(pair_sums& sums, const pair_fragment& x, u64 panel) {
  unrolled<2>([&](u32 slab) {
    wgmma_64x64x32(sums.values, x.members[0].words[2 * slab], x.members[1].words[2 * slab],
                   x.members[0].words[2 * slab + 1], x.members[1].words[2 * slab + 1],
                   panel + slab * slab_bytes / unit);
  });
}

/// Streams `period` stages from global memory, `passes` times over, for all warps of a group. Each
/// warp takes every stage in order and gives it back in order. The last to give one back starts the
/// copy that refills its slot, so no warp is set aside for copying and none waits to copy.
template <class Kernel>
class weight_ring {
 public:
  /// The group must meet at a barrier before it takes a stage.
  EGG_MEMBER weight_ring(const std::int8_t* panels, u32 period, u32 passes)
      : panels_(panels), period_(period), total_(period * passes) {
    if (thread_index() != 0) return;
    for (u32 slot = 0; slot < slots; ++slot) {
      init_mbarrier(arrival(slot));
      *returns(slot) = 0;
    }
    publish_shared();
    for (u32 stage = 0; stage < min(+slots, total_); ++stage) fill(stage);
  }

  /// Waits for the next stage, and returns its first panel's descriptor.
  EGG_MEMBER u64 take() {
    const u32 slot = taken_ % slots;
    await_mbarrier(arrival(slot), taken_ / slots % 2);
    ++taken_;
    return slab_descriptor(shared_address(shared_memory()) + slot * slot_bytes);
  }

  /// For the oldest stage, once this warp's matmuls on it have been awaited.
  EGG_MEMBER void give_back() {
    const u32 stage = returned_++;
    if (thread_index() % 32 != 0) return;
    const bool is_last = increment_shared(returns(stage % slots), warps) == warps - 1;
    if (is_last && stage + slots < total_) fill(stage + slots);
  }

  /// For a warpgroup that has fewer positions than the other.
  EGG_MEMBER void skip_the_rest() {
    while (taken_ < total_) {
      take();
      sync_warp();
      give_back();
    }
  }

 private:
  static constexpr u32 slots = Kernel::layout.slots;
  static constexpr u32 slot_bytes = Kernel::layout.slot_bytes();
  static constexpr u32 offset = Kernel::layout.ring_offset();
  static constexpr u32 warps = group_threads / 32;
  static_assert(offset + slots * (sizeof(u64) + sizeof(u32)) <= Kernel::layout.table_offset());

  static EGG_MEMBER u64* arrival(u32 slot) {
    return reinterpret_cast<u64*>(shared_memory() + offset) + slot;
  }
  static EGG_MEMBER u32* returns(u32 slot) { return reinterpret_cast<u32*>(arrival(slots)) + slot; }

  EGG_MEMBER void fill(u32 stage) const {
    copy_bulk(shared_memory() + stage % slots * slot_bytes, panels_ + stage % period_ * slot_bytes,
              slot_bytes, arrival(stage % slots));
  }

  const std::int8_t* panels_;
  u32 period_;
  u32 total_;
  u32 taken_ = 0;
  u32 returned_ = 0;
};

/// Starts sums += x · stageᵀ: 64 outputs, over all of x.
template <u32 Fragments>
EGG_DEVICE void start_matmul(pair_sums& sums, const pair_fragment (&x)[Fragments], u64 stage) {
  pin_registers(sums.values);
  fence_wgmma();
  unrolled<Fragments>([&](u32 s) { multiply_panel(sums, x[s], stage + s * panel_bytes / unit); });
  commit_wgmma();
}

/// Waits for the oldest matmul, which leaves `Pending` later ones running.
template <int Pending, class Ring>
EGG_DEVICE void finish_matmul(Ring& ring, pair_sums& sums) {
  await_wgmma<Pending>();
  pin_registers(sums.values);
  ring.give_back();
}
#endif

EGG_DEVICE void run([[maybe_unused]] const pack_task& task) {
#ifdef EGG_HAS_WGMMA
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
