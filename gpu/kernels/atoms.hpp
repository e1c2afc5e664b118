// The matrix instructions, and how each divides a tile among a group's threads.
//
// A stage is 128 rows of x and then 128 of the weights, each 128 bytes deep. An atom adds a stage
// to a thread's 64 sums, which must make up four *fragments* of 16 neighbouring outputs of one
// member, so that the epilogue needs no exchange and moves 16 bytes at a time. No instruction
// leaves its sums so. But the order of the weights' rows in a stage is free, and `weight_row` picks
// the one that does.
#pragma once

#include "gpu/kernels/threads.hpp"

namespace egg::detail::gpu {

inline constexpr u32 fragments = 4;
inline constexpr u32 row_units = tile_size / unit;
inline constexpr u32 weights_offset = stage_bytes / 2;

using tile_sums = int[fragments * unit];

/// Eight rows put their nth units in different banks. This is `wgmma`'s 128-byte swizzle.
EGG_DEVICE u32 staged_at(u32 row, u32 index) { return row * tile_size + (index ^ row % 8) * unit; }

/// The atoms that this machine has. The matmul kernels of the others are empty.
inline constexpr u32 compiled_atoms =
#ifdef EGG_HAS_WGMMA
    bit_of(atom_kind::wgmma) |
#endif
#ifdef EGG_HAS_MMA
    bit_of(atom_kind::mma) |
#endif
#ifdef EGG_HAS_MFMA
    bit_of(atom_kind::mfma) |
#endif
    bit_of(atom_kind::dot);

template <atom_kind Kind>
struct atom;

struct plain_copies {
  static EGG_MEMBER void copy(std::int8_t* to, const std::int8_t* from, bool is_inside) {
    store(to, is_inside ? load(from) : packed<4>{});
  }
  static EGG_MEMBER void end_stage() {}
  static EGG_MEMBER void await_stage() {}
};

/// `dp4a` or `sdot4`. Thread t has rows t / 8 + 32 s, and the 16 columns from 16 · (t mod 8).
template <>
struct atom<atom_kind::dot> : plain_copies {
  static EGG_MEMBER u32 weight_row(u32 staged) { return staged % 8 * unit + staged / 8; }
  static EGG_MEMBER u32 sum_index(u32 fragment, u32 i) { return fragment * unit + i; }
  static EGG_MEMBER u32 row(u32 fragment) { return thread_index() / 8 + 32 * fragment; }
  static EGG_MEMBER u32 col(u32 /*fragment*/) { return thread_index() % 8 * unit; }

  template <class Meanwhile>
  static EGG_MEMBER void multiply(tile_sums& sums, const std::int8_t* stage, u32 units,
                                  const Meanwhile& meanwhile) {
    meanwhile();
    EGG_KEEP_LOOP
    for (u32 index = 0; index < units; ++index) {
      packed<4> x[fragments];
      unrolled<fragments>([&](u32 s) { x[s] = load(stage + staged_at(row(s), index)); });
      unrolled([&](u32 i) {
        const packed<4> w =
            load(stage + weights_offset + staged_at(8 * i + thread_index() % 8, index));
        unrolled<fragments>([&](u32 s) { sums[s * unit + i] = dot(x[s], w, sums[s * unit + i]); });
      });
    }
  }
};

#ifdef EGG_HAS_MMA
/// In each 16 × 8 piece, lane l of an NVIDIA warp has rows l / 4 and l / 4 + 8, and columns
/// 2 · (l mod 4) and the next. Eight such pieces side by side give it two fragments.
struct nvidia_layout {
  static EGG_MEMBER u32 weight_row(u32 staged) {
    return staged / 64 * 64 + staged % 8 / 2 * unit + staged % 64 / 8 * 2 + staged % 2;
  }
  static EGG_MEMBER u32 sum_index(u32 fragment, u32 i) {
    return fragment / 2 * 32 + i / 2 * 4 + fragment % 2 * 2 + i % 2;
  }
  static EGG_MEMBER u32 warp() { return thread_index() / 32; }
  static EGG_MEMBER u32 lane() { return thread_index() % 32; }

  static EGG_MEMBER void copy(std::int8_t* to, const std::int8_t* from, bool is_inside) {
    copy_async(to, from, is_inside ? unit : 0);
  }
  static EGG_MEMBER void end_stage() { commit_copies(); }
  static EGG_MEMBER void await_stage() { await_copies<stages_of(atom_kind::mma) - 2>(); }
};

/// `mma.sync.m16n8k32`. The warps are 4 × 2, each with 32 rows of 64 columns.
template <>
struct atom<atom_kind::mma> : nvidia_layout {
  static EGG_MEMBER u32 row(u32 fragment) { return warp() / 2 * 32 + fragment * 8 + lane() / 4; }
  static EGG_MEMBER u32 col(u32 /*fragment*/) { return warp() % 2 * 64 + lane() % 4 * unit; }

  template <class Meanwhile>
  static EGG_MEMBER void multiply(tile_sums& sums, const std::int8_t* stage, u32 units,
                                  const Meanwhile& meanwhile) {
    meanwhile();
    EGG_KEEP_LOOP
    for (u32 index = 0; index < units; index += 2) {
      u32 x[2][4];
      unrolled<2>([&](u32 m) {
        load_matrices(
            x[m], stage + staged_at(warp() / 2 * 32 + 16 * m + lane() % 16, index + lane() / 16));
      });
      unrolled<4>([&](u32 n) {
        u32 w[4];
        load_matrices(w, stage + weights_offset +
                             staged_at(warp() % 2 * 64 + 16 * n + lane() / 16 * 8 + lane() % 8,
                                       index + lane() / 8 % 2));
        unrolled<2>([&](u32 m) {
          mma_16x8x32(&sums[32 * m + 8 * n], x[m], w[0], w[1]);
          mma_16x8x32(&sums[32 * m + 8 * n + 4], x[m], w[2], w[3]);
        });
      });
    }
  }
};
#endif

#ifdef EGG_HAS_WGMMA
/// `wgmma.m64n128k32`. Each half of the group has 64 whole rows, and each warp 16 of those.
template <>
struct atom<atom_kind::wgmma> : nvidia_layout {
  static EGG_MEMBER u32 row(u32 fragment) { return warp() * 16 + fragment % 2 * 8 + lane() / 4; }
  static EGG_MEMBER u32 col(u32 fragment) { return fragment / 2 * 64 + lane() % 4 * unit; }

  static EGG_MEMBER void await_stage() {
    nvidia_layout::await_stage();
    publish_shared();
  }

  /// Bits 0 to 13 are the address and 32 to 45 the step from eight rows to the next, both in units;
  /// 1 in bits 62 and 63 is the 128-byte swizzle, under which the step at bit 16 is taken to be 1.
  static EGG_MEMBER u64 descriptor(const std::int8_t* rows) {
    return u64{shared_address(rows) / unit % (1U << 14)} | u64{1} << 16 |
           u64{8 * tile_size / unit} << 32 | u64{1} << 62;
  }

  /// What lies past the depth is zeros, and to skip it would cost a branch between instructions.
  template <class Meanwhile>
  static EGG_MEMBER void multiply(tile_sums& sums, const std::int8_t* stage, u32 /*units*/,
                                  const Meanwhile& meanwhile) {
    const u64 x = descriptor(stage + warp() / 4 * 64 * tile_size);
    const u64 w = descriptor(stage + weights_offset);
    pin_registers(sums);
    fence_wgmma();
    unrolled<row_units / 2>([&](u32 k) { wgmma_64x128x32(sums, x + 2 * k, w + 2 * k); });
    commit_wgmma();
    meanwhile();
    await_wgmma<0>();
    pin_registers(sums);
  }
};
#endif

#ifdef EGG_HAS_MFMA
/// `v_mfma_i32_16x16x32_i8`, with the weights as its rows. Lane l supplies eight terms of row or
/// column l mod 16, and holds rows 4 · (l / 16) to three more of column l mod 16. The wavefronts
/// are 2 × 2, each 64 × 64. Terms may come in any order, so a lane's four words feed two
/// instructions.
template <>
struct atom<atom_kind::mfma> : plain_copies {
  static EGG_MEMBER u32 weight_row(u32 staged) {
    return staged / 64 * 64 + staged % 16 / 4 * unit + staged % 64 / 16 * 4 + staged % 4;
  }
  static EGG_MEMBER u32 sum_index(u32 fragment, u32 i) { return fragment * unit + i; }
  static EGG_MEMBER u32 wave() { return thread_index() / 64; }
  static EGG_MEMBER u32 lane() { return thread_index() % 64; }
  static EGG_MEMBER u32 row(u32 fragment) { return wave() / 2 * 64 + 16 * fragment + lane() % 16; }
  static EGG_MEMBER u32 col(u32 /*fragment*/) { return wave() % 2 * 64 + lane() / 16 * unit; }

  template <class Meanwhile>
  static EGG_MEMBER void multiply(tile_sums& sums, const std::int8_t* stage, u32 units,
                                  const Meanwhile& meanwhile) {
    meanwhile();
    EGG_KEEP_LOOP
    for (u32 first = 0; first < units; first += 4) {
      const u32 index = first + lane() / 16;
      packed<4> x[fragments];
      unrolled<fragments>([&](u32 s) { x[s] = load(stage + staged_at(row(s), index)); });
      unrolled<4>([&](u32 n) {
        const packed<4> w =
            load(stage + weights_offset + staged_at(wave() % 2 * 64 + 16 * n + lane() % 16, index));
        unrolled<2 * fragments>([&](u32 i) {
          const u32 s = i % fragments;
          const u32 word = i / fragments * 2;
          mfma_16x16x32(&sums[s * unit + 4 * n], &w.words[word], &x[s].words[word]);
        });
      });
    }
  }
};
#endif

}  // namespace egg::detail::gpu
