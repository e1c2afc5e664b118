// The arguments of the fused kernels, and their use of shared memory.
//
// A fused kernel takes some members through half a layer at every position of a run. Only the
// residual stream touches global memory: the other activations stay in registers, the noise is made
// once into shared memory, and the weights stream through the rest of it from the L2 cache. Cards
// that have only `mma` have too little shared memory for the noise, and keep it in global memory.
#pragma once

#include <array>
#include <cstdint>

#include "gpu/kernels/tasks.hpp"

namespace egg::detail::gpu {

/// The features that one `wgmma` gives, and the members that it takes.
inline constexpr u32 panel_size = 64;
inline constexpr u32 panel_bytes = panel_size * panel_size;
inline constexpr u32 warpgroup_threads = 128;

/// Widths are powers of two, so a set of them is their sum.
template <u32... Widths>
struct width_list {
  static constexpr u32 set = (Widths + ...);
  static constexpr std::array<u32, sizeof...(Widths)> each{Widths...};
};
/// The widths that have fused kernels.
using fused_width_list = width_list<64, 128, 256>;
inline constexpr u32 all_fused_widths = fused_width_list::set;

/// The vocabulary that the fused head takes: bytes.
inline constexpr u32 fused_classes = 256;

constexpr bool has_fused_kernels(atom_kind atom) { return atom <= atom_kind::mma; }

/// What a matmul over the width may come to once it is divided. That leaves room in 16 bits for a
/// bias or an offset.
inline constexpr std::int32_t fused_product_limit = INT16_MAX - 2 * int8_limit;

/// Cuts a matrix into panels of 64 outputs by 64 terms, each in the order that `wgmma` reads. A
/// thread takes one row of a panel.
struct pack_task {
  const std::int8_t* weights;
  std::int8_t* out;
  u32 rows;
  u32 cols;
  u32 row_step;  ///< the bytes from a panel to that of the next outputs
  u32 col_step;  ///< and to that of the next terms
};

/// A matrix's perturbation, of rank one. Unperturbed members have no spec, and a multiplier of 0.
struct fused_noise {
  const noise_spec* spec;
  std::int32_t multiplier;
  std::int32_t shift;
};

/// What every fused kernel takes.
struct fused_run {
  std::int8_t* x;             ///< the residual stream: positions × members × width
  const std::int8_t* gain;    ///< of the norm, a row for each member
  const std::int8_t* panels;  ///< in the order in which one position uses them
  std::int8_t* noise;         ///< `noise_bytes` for each group, unless shared memory holds them
  u64 first_pair;
  u32 members;
  u32 positions;
};

/// A group takes 128 members. Its panels are those of Wf and Uf in turn, then those of Wh and Uh.
struct gru_task {
  fused_run run;
  std::int8_t* state;
  const u32* tokens;  ///< a zero resets the state; null if none does
  const std::int8_t* forget_bias;
  const std::int8_t* candidate_bias;
  fused_noise matrices[4];  ///< Wf, Uf, Wh, Uh
};

/// Without a recurrence, a group takes 64 members at `share` positions, and its two warpgroups take
/// those in turn. They then have the same noise, which halves its room.
struct mlp_task {
  fused_run run;
  fused_noise up;
  fused_noise down;
  u32 share;
  std::int32_t floor;  ///< of the activation
};

struct logits_task {
  fused_run run;
  fused_noise weights;
  const std::int8_t* bias;  ///< a row for each member, or null
  const u32* targets;
  std::int64_t* losses;
  u32 share;
  std::int32_t limit;  ///< of a logit's magnitude
};

/// Shared memory: a ring of stages, the noise, any gains or gates, and then the ring's barriers and
/// a table. A stage is a row or a column of a matrix's panels, `width` × 64 bytes.
struct fused_layout {
  atom_kind atom;
  u32 width;
  u32 slots;
  u32 noise_bytes;
  u32 fragment_bytes = 0;

  [[nodiscard]] constexpr bool holds_noise() const { return atom == atom_kind::wgmma; }
  [[nodiscard]] constexpr u32 slot_bytes() const { return width * panel_size; }
  [[nodiscard]] constexpr u32 noise_offset() const { return slots * slot_bytes(); }
  [[nodiscard]] constexpr u32 fragment_offset() const {
    return noise_offset() + (holds_noise() ? noise_bytes : 0);
  }
  [[nodiscard]] constexpr u32 ring_offset() const { return fragment_offset() + fragment_bytes; }
  [[nodiscard]] constexpr u32 table_offset() const { return ring_offset() + 128; }
  [[nodiscard]] constexpr u32 bytes() const { return table_offset() + 64; }
};

/// With `mma`, no more than fit the 99 KiB of sm_86.
constexpr u32 ring_slots(atom_kind atom, u32 with_wgmma) {
  return atom == atom_kind::wgmma ? with_wgmma : 4;
}

/// `mma` needs registers for the weights, so there the gate waits in shared memory.
template <atom_kind Atom, u32 Width>
struct fused_gru {
  static constexpr fused_layout layout{Atom, Width, ring_slots(Atom, 6), 64 * 8 * Width,
                                       Atom == atom_kind::mma ? tile_size * Width : 0};
  gru_task task;
};

template <atom_kind Atom, u32 Width>
struct fused_mlp {
  static constexpr fused_layout layout{Atom, Width, ring_slots(Atom, 8), 32 * 10 * Width,
                                       panel_size * Width};
  mlp_task task;
};

template <atom_kind Atom, u32 Width>
struct fused_head {
  static constexpr fused_layout layout{Atom, Width, ring_slots(Atom, 8),
                                       32 * (Width + fused_classes), panel_size * Width};
  logits_task task;
};

}  // namespace egg::detail::gpu
