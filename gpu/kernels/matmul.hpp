// The matmul of the forward pass and of the gradient, perturbed or plain, on any atom.
#pragma once

#include "gpu/kernels/atoms.hpp"
#include "gpu/kernels/epilogue.hpp"

namespace egg::detail::gpu {

struct tile_place {
  u32 row;
  u32 member;
  u32 col;
  u32 first_term;
  u32 end_term;
};

/// Neighbouring groups share their rows of x, and then their members' noise, while those are in the
/// cache.
EGG_DEVICE tile_place place_tile(const matmul_task& task) {
  const u32 col_tiles = (task.cols + tile_size - 1) / tile_size;
  const u32 positions = (task.rows + task.members - 1) / task.members;
  const u32 member_tiles = task.members / tile_size;
  const u32 row_tile = group_index() / col_tiles;
  const u32 member = row_tile / positions % member_tiles * tile_size;
  const u32 first_term = row_tile / positions / member_tiles * task.split_depth;
  return {row_tile % positions * task.members + member, member,
          group_index() % col_tiles * tile_size, first_term,
          min(first_term + task.split_depth, task.depth)};
}

/// Rows past the edge repeat the last one, and terms past the end are zero.
template <atom_kind Kind>
EGG_DEVICE void fill_stage(const matmul_task& task, const tile_place& tile, u32 first_term,
                           std::int8_t* stage) {
  const u32 index = thread_index() % row_units;
  const bool is_inside = first_term + index * unit < tile.end_term;
  const u32 term = is_inside ? first_term + index * unit : 0;
  constexpr u32 pass_rows = group_threads / row_units;
  const u32 first_row = thread_index() / row_units;
  std::int8_t* first = stage + staged_at(first_row, index);
  unrolled<tile_size / pass_rows>([&](u32 pass) {
    const u32 row = first_row + pass * pass_rows;
    std::int8_t* to = first + pass * pass_rows * tile_size;
    atom<Kind>::copy(
        to, row_of({task.x.data + term, task.x.stride}, min(tile.row + row, task.rows - 1)),
        is_inside);
    atom<Kind>::copy(to + weights_offset,
                     row_of({task.w.data + term, task.w.stride},
                            min(tile.col + atom<Kind>::weight_row(row), task.cols - 1)),
                     is_inside);
  });
}

/// Two threads share each row's x·b.
struct projector {
  u32 row;  ///< in the tile
  u32 half;
  const std::int8_t* b;
};

EGG_DEVICE projector projector_for(const matmul_task& task, const tile_place& tile) {
  const u32 row = thread_index() / 2;
  const u32 member = tile.member + min(row, task.rows - 1 - tile.row);
  return {row, thread_index() % 2, row_of(task.b, member >> task.paired)};
}

/// Leaves every term's x·b in shared memory, given this thread's part of the first.
EGG_DEVICE void share_projections(const matmul_task& task, const tile_place& tile, int part,
                                  int* projections) {
  const projector own = projector_for(task, tile);
  const std::int8_t* x = task.x.row(min(tile.row + own.row, task.rows - 1));
  EGG_KEEP_LOOP
  for (u32 r = 0; r < task.rank; ++r, part = 0) {
    EGG_KEEP_LOOP
    for (u32 k = own.half * unit; r > 0 && k < task.depth; k += 2 * unit) {
      part = dot(load(x + k), load(own.b + r * task.depth + k), part);
    }
    part += shuffle_xor(part, 1);
    if (own.half == 0)
      projections[r * tile_size + own.row] = (own.row & task.paired) != 0 ? -part : part;
  }
}

/// Asks for the epilogue's operands now, so that they have left main memory when it starts.
EGG_DEVICE void prefetch_operands(const matmul_task& task, const tile_place& tile) {
  const u32 row = thread_index() % tile_size;
  if (tile.row + row >= task.rows) return;
  const std::size_t offset = (tile.row + row) * task.out_stride + tile.col;
  if (thread_index() < tile_size) {
    if (task.rank > 0) prefetch(task.a.row((tile.member + row) >> task.paired) + tile.col);
    if (task.addend != nullptr) prefetch(task.addend + offset);
    if (task.bias.data != nullptr) prefetch(task.bias.row(tile.member + row) + tile.col);
  } else if (task.residual != nullptr) {
    prefetch(task.state + offset);
    prefetch(task.residual + offset);
    prefetch(task.forget + offset);
  }
}

/// Returns this thread's part of the first term's x·b, which is taken from the stages as they pass.
template <atom_kind Kind>
EGG_DEVICE int multiply_tile(const matmul_task& task, const tile_place& tile, tile_sums& sums) {
  constexpr u32 stages = stages_of(Kind);
  std::int8_t* const memory = shared_memory();
  const auto request = [&](u32 chunk) {
    const u32 term = tile.first_term + chunk * tile_size;
    if (term < tile.end_term)
      fill_stage<Kind>(task, tile, term, memory + chunk % stages * stage_bytes);
    atom<Kind>::end_stage();
  };
  for (u32 chunk = 0; chunk + 1 < stages; ++chunk) request(chunk);
  prefetch_operands(task, tile);

  const projector own = projector_for(task, tile);
  constexpr u32 own_units = row_units / 2;
  packed<4> b[own_units];
  const auto fetch_b = [&](u32 term) {
    const u32 first = term + own.half * own_units * unit;
    const std::int8_t* from = own.b + (task.rank > 0 ? first : 0);
    const u32 end = task.rank > 0 ? tile.end_term : 0;
    unrolled<own_units>(
        [&](u32 i) { b[i] = first + i * unit < end ? load(from + i * unit) : packed<4>{}; });
  };
  fetch_b(tile.first_term);
  int projection = 0;
  EGG_KEEP_LOOP
  for (u32 chunk = 0, term = tile.first_term; term < tile.end_term; ++chunk, term += tile_size) {
    atom<Kind>::await_stage();
    // After this, the stage has arrived for everyone, and nobody still reads the one before it.
    barrier();
    request(chunk + stages - 1);
    const std::int8_t* stage = memory + chunk % stages * stage_bytes;
    atom<Kind>::multiply(sums, stage, min(row_units, (tile.end_term - term) / unit), [&] {
      unrolled<own_units>([&](u32 i) {
        projection =
            dot(load(stage + staged_at(own.row, own.half * own_units + i)), b[i], projection);
      });
      if constexpr (Kind == atom_kind::wgmma) fetch_b(term + tile_size);
    });
    // The other atoms need those registers while they multiply.
    if constexpr (Kind != atom_kind::wgmma) fetch_b(term + tile_size);
  }
  return projection;
}

template <atom_kind Kind>
EGG_DEVICE void run(const matmul_with<Kind>& given) {
  if constexpr ((compiled_atoms & bit_of(Kind)) != 0) {
    const matmul_task& task = given.task;
    const tile_place tile = place_tile(task);
    tile_sums sums = {};
    const int projection = multiply_tile<Kind>(task, tile, sums);
    auto* projections = reinterpret_cast<int*>(shared_memory());
    if (task.rank > 0) {
      barrier();
      share_projections(task, tile, projection, projections);
      barrier();
    }
    unrolled<fragments>([&](u32 s) {
      const u32 row = atom<Kind>::row(s);
      fragment at{
          {}, tile.row + row, tile.member + row, tile.col + atom<Kind>::col(s), projections + row};
      unrolled([&](u32 i) { at.values[i] = sums[atom<Kind>::sum_index(s, i)]; });
      if (at.row < task.rows && at.col < task.cols) finish_fragment(task, at);
    });
  }
}

}  // namespace egg::detail::gpu
