// The launches that blocks and direct calls share, where a task's threads are not simply its size.
#pragma once

#include <array>
#include <cstddef>

#include "egg/core/operands.hpp"
#include "gpu/host/runtime.hpp"

namespace egg::detail::gpu {

constexpr u32 narrow(std::size_t value) { return static_cast<u32>(value); }

inline row_shape shape_of(std::size_t rows, std::size_t members, std::size_t features) {
  return {rows, narrow(members), narrow(features)};
}

inline u64 unit_threads(const row_shape& shape) {
  return shape.rows * ceil_div(shape.features, unit);
}
inline u64 row_threads(const row_shape& shape) { return shape.rows * lanes_for(shape.features); }

/// x wᵀ, as one position.
inline matmul_task plain_matmul(rows_in x, rows_in w, std::size_t rows, std::size_t cols,
                                std::size_t depth) {
  return {.x = x,
          .w = w,
          .rows = narrow(rows),
          .cols = narrow(cols),
          .depth = narrow(depth),
          .members = narrow(ceil_div(rows, std::size_t{tile_size})) * tile_size,
          .split_depth = narrow(depth)};
}

inline void set_activation(matmul_task& task, activation function) {
  task.floor = activation_floor(function);
  task.gelu = function == activation::gelu ? 1 : 0;
}

inline u64 tiles_of(const matmul_task& task, u32 side) {
  return ceil_div(task.rows, side) * ceil_div(task.cols, side) *
         ceil_div(task.depth, task.split_depth);
}

inline launch matmul_launch(atom_kind atom, const matmul_task& task) {
  launch made =
      launch_of(matmul_with<atom_kind::dot>{task}, tiles_of(task, tile_size) * group_threads);
  made.kernel = static_cast<u32>(atom);
  return made;
}

/// Stores the keys and values, and then attends.
inline std::array<launch, 2> attention_launches(const cache_task& store, const attend_task& task) {
  const cache_view& cache = task.cache;
  const u64 features = u64{cache.sequences} * cache.heads * cache.size;
  const launch stores = launch_of(store, features / 4 * store.quartets());
  const u64 outputs = features * task.count;
  if (cache.size % 64 == 0) return {stores, launch_of(attend_in_parts<64>{task}, outputs / 64)};
  if (cache.size % 16 == 0) return {stores, launch_of(attend_in_parts<16>{task}, outputs / 16)};
  return {stores, launch_of(attend_in_parts<8>{task}, outputs / 8)};
}

}  // namespace egg::detail::gpu
