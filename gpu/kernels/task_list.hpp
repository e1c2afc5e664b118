// The list of all kernels, by their tasks, and what each needs of a card.
#pragma once

#include <array>
#include <cstddef>
#include <initializer_list>
#include <type_traits>

#include "gpu/kernels/fused/tasks.hpp"
#include "gpu/kernels/node_tasks.hpp"
#include "gpu/kernels/tasks.hpp"

namespace egg::detail::gpu {

template <class... Tasks>
struct task_list {
  static constexpr std::size_t size = sizeof...(Tasks);

  template <class Task>
  static constexpr u32 index_of() {
    static_assert((std::is_same_v<Task, Tasks> || ...), "no kernel takes this task");
    u32 index = 0;
    for (const bool matches : {std::is_same_v<Task, Tasks>...}) {
      if (matches) break;
      ++index;
    }
    return index;
  }
};

/// The matmuls come first, in the order of `atom_kind`.
using unfused_tasks =
    task_list<matmul_with<atom_kind::wgmma>, matmul_with<atom_kind::mma>,
              matmul_with<atom_kind::mfma>, matmul_with<atom_kind::dot>, copy_task, noise_task,
              given_noise_task, look_up_task, vector_task, embed_task, normalize_task, rescale_task,
              elementwise_task, table_sum_task, reset_task, share_task, softmax_task<std::int8_t>,
              softmax_task<std::int16_t>, rope_task, cache_task, attend_in_parts<8>,
              attend_in_parts<16>, attend_in_parts<64>, token_task, project_task, sample_task,
              input_mean_task, stage_task, vector_gradient_task, row_gradient_task, apply_task,
              load_task, total_task, mean_task, shape_task, sort_task, rank_task, perturb_task,
              rivals_task, logit_credit_task, gains_task, discount_task, site_credit_task,
              outer_task, scatter_task, gather_task, row_sums_task, move_rows_task, pack_task>;

template <class... First, class... Second>
task_list<First..., Second...> operator+(task_list<First...>, task_list<Second...>);

template <atom_kind Atom, u32... Widths>
task_list<fused_gru<Atom, Widths>..., fused_mlp<Atom, Widths>..., fused_head<Atom, Widths>...>
    fused_tasks(width_list<Widths...>);

using all_tasks = decltype(unfused_tasks{} + fused_tasks<atom_kind::wgmma>(fused_width_list{}) +
                           fused_tasks<atom_kind::mma>(fused_width_list{}));

struct kernel_needs {
  u32 shared_bytes = 0;
  u32 atom = 0;  ///< its `bit_of`, or 0 for none
  u32 fused_width = 0;
};

template <class Task>
inline constexpr kernel_needs needs_of_task{};

// NOLINTBEGIN(modernize-avoid-c-style-cast): it takes the template argument for a cast
template <atom_kind Atom>
inline constexpr kernel_needs needs_of_task<matmul_with<Atom>>{stages_of(Atom) * stage_bytes,
                                                               bit_of(Atom)};

template <template <atom_kind, u32> class Fused, atom_kind Atom, u32 Width>
  requires requires { Fused<Atom, Width>::layout; }
inline constexpr kernel_needs needs_of_task<Fused<Atom, Width>>{Fused<Atom, Width>::layout.bytes(),
                                                                bit_of(Atom), Width};
// NOLINTEND(modernize-avoid-c-style-cast)

template <class... Tasks>
constexpr kernel_needs needs_of(task_list<Tasks...> /*all*/, u32 kernel) {
  return std::array{needs_of_task<Tasks>...}.at(kernel);
}

}  // namespace egg::detail::gpu
