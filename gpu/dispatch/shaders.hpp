// Which shader of gpu/shaders/ runs a launch, in how many groups, and how long that takes.
#pragma once

#include <array>
#include <compare>
#include <cstring>
#include <string_view>

#include "egg/core/tables.hpp"
#include "egg/reference/gemm.hpp"
#include "egg/reference/loss.hpp"
#include "gpu/host/launches.hpp"

namespace egg::detail::gpu {

/// A shader, and the value of its one specialisation constant.
struct shader_variant {
  std::string_view name;
  u32 constant = 0;

  auto operator<=>(const shader_variant&) const = default;
};

/// The shared memory of the matmul, with either tile. Vulkan promises no more.
inline constexpr u32 shader_shared_bytes = 16 << 10;

/// The look-up tables of gpu/shaders/common/fixed_point.glsl.
struct shader_tables {
  table<std::int32_t, 257> log2 = log2_table;
  table<std::int32_t, 256> reciprocal_root = reciprocal_root_table;
  std::array<std::int32_t, 2 * int8_limit + 1> gelu{};
  std::array<u32, 16> softmax_terms{};

  shader_tables() {
    for (u32 i = 0; i < gelu.size(); ++i)
      gelu[i] = reference::gelu(static_cast<int>(i) - int8_limit);
    for (u32 i = 0; i < softmax_terms.size(); ++i)
      softmax_terms[i] = reference::softmax_term(static_cast<int>(i));
  }
};

template <class Task>
Task task_of(const launch& given) {
  Task task;
  std::memcpy(static_cast<void*>(&task), given.task, sizeof(Task));
  return task;
}

template <class... Tasks>
bool is_one_of(const launch& given) {
  return ((given.kernel == all_tasks::index_of<Tasks>()) || ...);
}

/// The side of a matmul's tile. The small one reads its operands twice as often, so it is only for
/// where the large one would be at least half empty.
constexpr u32 tile_for(const matmul_task& task) {
  constexpr u32 small = tile_size / 2;
  return min(task.rows, task.cols) <= small ? small : tile_size;
}

/// A launch counts a matmul's groups in large tiles.
inline u32 groups_of(const launch& given) {
  if (!is_one_of<matmul_with<atom_kind::dot>>(given)) return given.groups;
  const auto task = task_of<matmul_task>(given);
  return static_cast<u32>(tiles_of(task, tile_for(task)));
}

inline shader_variant shader_for(const launch& given) {
  static constexpr auto by_kernel = [] {
    std::array<shader_variant, all_tasks::size> all{};
    all[all_tasks::index_of<copy_task>()] = {"copy"};
    all[all_tasks::index_of<noise_task>()] = {"noise"};
    all[all_tasks::index_of<given_noise_task>()] = {"given_noise"};
    all[all_tasks::index_of<look_up_task>()] = {"look_up"};
    all[all_tasks::index_of<vector_task>()] = {"vector"};
    all[all_tasks::index_of<embed_task>()] = {"embed"};
    all[all_tasks::index_of<normalize_task>()] = {"normalize"};
    all[all_tasks::index_of<rescale_task>()] = {"rescale"};
    all[all_tasks::index_of<elementwise_task>()] = {"elementwise"};
    all[all_tasks::index_of<table_sum_task>()] = {"table_sum"};
    all[all_tasks::index_of<reset_task>()] = {"reset"};
    all[all_tasks::index_of<share_task>()] = {"share"};
    all[all_tasks::index_of<softmax_task<std::int8_t>>()] = {"softmax", 1};
    all[all_tasks::index_of<softmax_task<std::int16_t>>()] = {"softmax", 2};
    all[all_tasks::index_of<rope_task>()] = {"rope"};
    all[all_tasks::index_of<cache_task>()] = {"cache"};
    all[all_tasks::index_of<attend_in_parts<8>>()] = {"attend", 8};
    all[all_tasks::index_of<attend_in_parts<16>>()] = {"attend", 16};
    all[all_tasks::index_of<attend_in_parts<64>>()] = {"attend", 64};
    all[all_tasks::index_of<token_task>()] = {"token"};
    all[all_tasks::index_of<project_task>()] = {"project"};
    all[all_tasks::index_of<sample_task>()] = {"sample"};
    all[all_tasks::index_of<input_mean_task>()] = {"input_mean"};
    all[all_tasks::index_of<stage_task>()] = {"stage"};
    all[all_tasks::index_of<vector_gradient_task>()] = {"vector_gradient"};
    all[all_tasks::index_of<row_gradient_task>()] = {"row_gradient"};
    all[all_tasks::index_of<apply_task>()] = {"apply"};
    all[all_tasks::index_of<load_task>()] = {"load"};
    all[all_tasks::index_of<total_task>()] = {"total"};
    all[all_tasks::index_of<mean_task>()] = {"mean"};
    all[all_tasks::index_of<shape_task>()] = {"shape"};
    all[all_tasks::index_of<sort_task>()] = {"sort"};
    all[all_tasks::index_of<rank_task>()] = {"rank"};
    all[all_tasks::index_of<perturb_task>()] = {"perturb"};
    all[all_tasks::index_of<rivals_task>()] = {"rivals"};
    all[all_tasks::index_of<logit_credit_task>()] = {"logit_credit"};
    all[all_tasks::index_of<gains_task>()] = {"gains"};
    all[all_tasks::index_of<discount_task>()] = {"discount"};
    all[all_tasks::index_of<site_credit_task>()] = {"site_credit"};
    all[all_tasks::index_of<outer_task>()] = {"outer"};
    all[all_tasks::index_of<scatter_task>()] = {"scatter"};
    all[all_tasks::index_of<gather_task>()] = {"gather"};
    all[all_tasks::index_of<row_sums_task>()] = {"row_sums"};
    all[all_tasks::index_of<move_rows_task>()] = {"move_rows"};
    return all;
  }();
  if (is_one_of<matmul_with<atom_kind::dot>>(given)) {
    const auto task = task_of<matmul_task>(given);
    return {"matmul", tile_for(task) + static_cast<u32>(task.output)};
  }
  require(!by_kernel.at(given.kernel).name.empty(), "no shader does this operation");
  return by_kernel[given.kernel];
}

/// One group's time, roughly, in a matmul's multiply-adds. A GPU does about 128 of those while it
/// moves a byte.
inline u64 work_of_group(const launch& given) {
  constexpr u64 of_unit = 128 * unit;
  u64 of_thread = 0;
  if (is_one_of<matmul_with<atom_kind::dot>>(given)) {
    const auto task = task_of<matmul_task>(given);
    // A thread has 64 sums, or 16 that cost twice as much.
    of_thread = u64{min(task.split_depth, task.depth)} * (tile_for(task) / 2 + 16 * task.rank);
  } else if (is_one_of<attend_in_parts<8>, attend_in_parts<16>, attend_in_parts<64>>(given)) {
    const auto task = task_of<attend_task>(given);
    of_thread = u64{task.first + task.count} * task.cache.size * 16;
  } else if (is_one_of<project_task>(given)) {
    const auto task = task_of<project_task>(given);
    of_thread = u64{task.positions} * task.rank * ceil_div(task.cols, 16 * unit) * 4 * of_unit;
  } else if (is_one_of<normalize_task, rescale_task, softmax_task<std::int8_t>,
                       softmax_task<std::int16_t>, rivals_task>(given)) {
    of_thread = ceil_div(task_of<row_shape>(given).features, 16 * unit) * 4 * of_unit;
  } else if (is_one_of<row_gradient_task>(given)) {
    of_thread = (16 + task_of<row_gradient_task>(given).end / 16) * of_unit;
  } else if (is_one_of<gains_task, scatter_task>(given)) {
    of_thread = ceil_div(task_of<example_shape>(given).cols, unit) * 6 * of_unit;
  } else if (is_one_of<site_credit_task>(given)) {
    of_thread = task_of<site_credit_task>(given).draws * of_unit;
  } else if (is_one_of<outer_task>(given)) {
    of_thread = outer_examples / 4 * of_unit;
  } else if (is_one_of<row_sums_task, move_rows_task>(given)) {
    of_thread = task_of<table_reads>(given).cols * of_unit / 2;
  }
  return group_threads * (of_unit + of_thread);
}

}  // namespace egg::detail::gpu
