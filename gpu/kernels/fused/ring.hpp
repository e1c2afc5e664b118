// The ring in shared memory through which a fused kernel's weights arrive.
#pragma once

#include "gpu/kernels/fused/panels.hpp"

#ifdef EGG_HAS_MMA
namespace egg::detail::gpu {

/// Streams `period` stages from global memory, `passes` times over, for all warps of a group, which
/// must meet at a barrier before they start.
///
///   take           waits for the next stage; a warp may hold two
///   give_back      the oldest stage, once this warp's matmuls on it have been awaited
///   skip_the_rest  for a warpgroup that has fewer positions than the other
template <class Kernel, atom_kind Atom = Kernel::layout.atom>
class weight_ring;

/// All threads copy, and meet as they take a stage.
template <class Kernel>
class weight_ring<Kernel, atom_kind::mma> {
 public:
  EGG_MEMBER weight_ring(const std::int8_t* panels, u32 period, u32 passes)
      : panels_(panels), period_(period), total_(period * passes) {
    unrolled<ahead>([&](u32 stage) { fill(stage); });
  }

  EGG_MEMBER auto take() {
    await_copies<ahead - 1>();
    // After this, the stage has arrived for everyone, and nobody holds the last but one.
    barrier_from_anywhere();
    fill(taken_ + ahead);
    return panel_atom<atom_kind::mma>::stage_at(taken_++ % slots * slot_bytes);
  }

  EGG_MEMBER void give_back() {}

  EGG_MEMBER void skip_the_rest() {
    while (taken_ < total_) take();
  }

 private:
  static constexpr u32 slots = Kernel::layout.slots;
  static constexpr u32 slot_bytes = Kernel::layout.slot_bytes();
  static constexpr u32 ahead = slots - 2;

  EGG_MEMBER void fill(u32 stage) const {
    const u32 bytes = stage < total_ ? slot_bytes : 0;
    // A loop, since in one long basic block the compiler reorders until it runs out of registers.
    EGG_KEEP_LOOP
    for (u32 i = thread_index() * unit; i < bytes; i += group_threads * unit) {
      copy_async(shared_memory() + stage % slots * slot_bytes + i,
                 panels_ + (stage % period_ * slot_bytes + i), unit);
    }
    commit_copies();
  }

  const std::int8_t* panels_;
  u32 period_;
  u32 total_;
  u32 taken_ = 0;
};

#ifdef EGG_HAS_WGMMA
/// The last warp to give a stage back starts the bulk copy that refills its slot, so no warp is set
/// aside for copying and none waits to copy.
template <class Kernel>
class weight_ring<Kernel, atom_kind::wgmma> {
 public:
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

  EGG_MEMBER auto take() {
    const u32 slot = taken_ % slots;
    await_mbarrier(arrival(slot), taken_ / slots % 2);
    ++taken_;
    return panel_atom<atom_kind::wgmma>::stage_at(slot * slot_bytes);
  }

  EGG_MEMBER void give_back() {
    const u32 stage = returned_++;
    if (thread_index() % 32 != 0) return;
    const bool is_last = increment_shared(returns(stage % slots), warps) == warps - 1;
    if (is_last && stage + slots < total_) fill(stage + slots);
  }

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
#endif

/// Starts sums += x · stageᵀ with the ring's next stage: 64 outputs, over all of x.
template <class Kernel, atom_kind Atom, u32 Fragments>
EGG_DEVICE void start_matmul(weight_ring<Kernel, Atom>& ring, pair_sums& sums,
                             const pair_fragment (&x)[Fragments]) {
  const auto stage = ring.take();
  pin_registers(sums.values);
  panel_atom<Atom>::begin();
  unrolled<Fragments>([&](u32 s) { panel_atom<Atom>::multiply(sums, x[s], stage, s); });
  panel_atom<Atom>::commit();
}

/// Waits for the oldest matmul, which leaves `Pending` later ones running.
template <int Pending, class Kernel, atom_kind Atom>
EGG_DEVICE void finish_matmul(weight_ring<Kernel, Atom>& ring, pair_sums& sums) {
  panel_atom<Atom>::template await<Pending>();
  pin_registers(sums.values);
  ring.give_back();
}

}  // namespace egg::detail::gpu
#endif
