// Rows of floats by panels of floats or of 16-bit floats. Each sum takes its terms in order, so it
// does not depend on the tile that it falls in.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/arch/floats.hpp"
#include "egg/core/float_task.hpp"
#include "egg/gemm/float_tiles.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Where term `k` of an output lies among panels of `Stored`.
template <class Arch, class Stored>
EGG_INLINE std::size_t panel_position(std::size_t output, std::size_t k, std::size_t panel_depth) {
  constexpr std::size_t lanes = 2 * float_lanes<Arch>;
  const std::size_t lane = output % lanes;
  return (output - lane) * panel_depth + k * lanes +
         (sizeof(Stored) == 2 ? short_float_position<Arch>(lane) : lane);
}

/// Terms are summed in runs of this many. One long sum would err several times as much.
inline constexpr std::size_t float_run = 64;

/// Calls `add_run(sums, first, end)` on zeros for each run of `depth` terms, and adds the sums up.
template <class Arch, std::size_t Rows, class AddRun>
EGG_INLINE void add_in_runs(floats<Arch> (&totals)[Rows][2], std::size_t depth, AddRun add_run) {
  for (std::size_t first = 0; first < depth; first += float_run) {
    floats<Arch> sums[2 * Rows];
    for_each_row<2 * Rows>([&](std::size_t i) EGG_INLINE_LAMBDA { sums[i] = floats<Arch>{}; });
    add_run(sums, first, min(first + float_run, depth));
    for_each_row<2 * Rows>([&](std::size_t i)
                               EGG_INLINE_LAMBDA { totals[i / 2][i % 2] += sums[i]; });
  }
}

/// `sums` has two vectors for each row.
template <class Arch, class Stored, std::size_t Count>
EGG_INLINE void multiply_add_terms(floats<Arch> (&sums)[Count], strided<const float> x,
                                   const Stored* panel, std::size_t depth) {
  constexpr std::size_t lanes = float_lanes<Arch>;
  for (std::size_t k = 0; k < depth; ++k, panel += 2 * lanes) {
    prefetch_ahead<2 * lanes * sizeof(Stored)>(panel);
    floats<Arch> step[2];
    if constexpr (sizeof(Stored) == 2) {
      load_short_floats<Arch>(step, panel);
    } else {
      step[0] = load_vector<floats<Arch>>(panel);
      step[1] = load_vector<floats<Arch>>(panel + lanes);
    }
    for_each_row<Count>([&](std::size_t i) EGG_INLINE_LAMBDA {
      sums[i] = multiply_add_floats(repeated<Arch>(x.row(i / 2)[k]), step[i % 2], sums[i]);
    });
  }
}

template <class Arch, class Stored, std::size_t Rows>
EGG_INLINE void add_float_terms(floats<Arch> (&totals)[Rows][2], strided<const float> x,
                                const Stored* panel, std::size_t depth) {
  add_in_runs<Arch>(totals, depth,
                    [&](auto& sums, std::size_t first, std::size_t end) EGG_INLINE_LAMBDA {
                      multiply_add_terms<Arch>(sums, {x.data + first, x.stride},
                                               panel + first * 2 * float_lanes<Arch>, end - first);
                    });
}

template <class Arch, class Stored>
EGG_KERNEL void float_matmul(const float_task& given) {
  const float_task task = given;
  for_each_float_tile<Arch, float_tile_rows<Arch>>(
      task.result, [&](auto& totals, std::size_t row, std::size_t panel) EGG_INLINE_LAMBDA {
        constexpr std::size_t lanes = 2 * float_lanes<Arch>;
        const Stored* terms =
            static_cast<const Stored*>(task.panels) + panel * task.panel_depth * lanes;
        add_float_terms<Arch>(totals, {task.x.row(row), task.x.stride}, terms, task.depth);
      });
}

}  // namespace egg::detail::inline EGG_TARGET
