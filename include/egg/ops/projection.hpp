// reference/projection.hpp, with a pair to a lane.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/arch/lanes.hpp"
#include "egg/core/tasks.hpp"
#include "egg/ops/noise.hpp"
#include "egg/reference/projection.hpp"

namespace egg::detail::inline EGG_TARGET {

template <class Arch>
EGG_KERNEL void block_project(const projection_task& given) {
  const projection_task task = given;
  const std::size_t depth = task.weights->cols;
  const noise_planes<Arch> noise(*task.weights);
  const std::int16_t* const minus = task.in + plane_offset<Arch>(1, task.features);
  const auto centred = [&](std::size_t k)
                           EGG_INLINE_LAMBDA { return load<Arch>(task.scratch + k * Arch::lanes); };
#pragma GCC unroll 4
  for (std::size_t k = 0; k < depth; ++k) {
    const std::size_t at = k * Arch::lanes;
    const i16<Arch> mean = (load<Arch>(task.in + at) + load<Arch>(minus + at)) >> 1;
    store<Arch>(task.scratch + at, clip_lanes<Arch>(mean - splat<Arch>(task.centre[k])));
  }

  for (std::size_t r = 0; r < task.weights->spec.rank; ++r) {
    wide<Arch> totals[2];
    // Eight quarters of 127² fit 16 bits.
    widening_sums<Arch, 8>(totals, depth, [&](std::size_t which, std::size_t k) EGG_INLINE_LAMBDA {
      return which == 0 ? centred(k) * noise.b(r, k) : (centred(k) * centred(k)) >> 2;
    });
    std::int32_t along[Arch::lanes];
    std::int32_t norms[Arch::lanes];
    std::int16_t factors[Arch::lanes];
    store<Arch>(along, Arch::to_memory_order(totals[0]));
    store<Arch>(norms, Arch::to_memory_order(totals[1]));
    for (std::size_t lane = 0; lane < Arch::lanes; ++lane) {
      factors[lane] = reference::projection_factor(
          along[lane], norms[lane] + static_cast<std::int32_t>(depth), task.root);
    }

    const i16<Arch> factor = load<Arch>(factors);
    std::int16_t* const sums = task.sums + r * depth * Arch::lanes;
#pragma GCC unroll 4
    for (std::size_t k = 0; k < depth; ++k) {
      store<Arch>(sums + k * Arch::lanes,
                  Arch::add_saturating(load<Arch>(sums + k * Arch::lanes),
                                       Arch::multiply_rounded(factor, centred(k) << 8)));
    }
  }
}

template <class Arch>
EGG_KERNEL void block_weigh(const std::int16_t* sums, std::size_t count,
                            const std::int16_t* factors, std::int8_t* weighted) {
  const i16<Arch> factor = load<Arch>(factors);
#pragma GCC unroll 4
  for (std::size_t i = 0; i < count; ++i) {
    store<Arch>(
        weighted + i * gradient_chunk_pairs,
        clip_lanes<Arch>(Arch::multiply_rounded(factor, load<Arch>(sums + i * Arch::lanes))));
  }
}

}  // namespace egg::detail::inline EGG_TARGET
