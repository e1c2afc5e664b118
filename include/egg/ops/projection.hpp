// The projected estimator's work in a block. reference/projection.hpp has the formulas.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/arch/noise_lanes.hpp"
#include "egg/ops/descriptor.hpp"
#include "egg/reference/projection.hpp"

namespace egg::detail::inline EGG_TARGET {

/// One matrix's b̃ for a block's pairs, and what it is made with.
struct projection_sums {
  std::int16_t* values;  ///< rank · cols × the block's pairs
  const std::int16_t* centre;
  std::uint32_t root;
};

/// Adds one input's term to each pair's b̃. The input may have padding past the matrix's columns.
struct project_op {
  static constexpr const char* name = "project";

  template <class Arch>
  EGG_KERNEL static void run(const const_rows& x, const row_weights& weights, projection_sums into,
                             void* /*scratch*/) {
    const std::size_t depth = weights.values.cols();
    const std::size_t pairs = x.rows() / 2;
    for (std::size_t i = 0; i < pairs * weights.noise->rank; ++i) {
      const std::size_t pair = i % pairs;
      const std::size_t first = i / pairs * depth;
      const auto centred = [&](std::size_t k) {
        return reference::centred_input(x(2 * pair, k), x(2 * pair + 1, k), into.centre[k]);
      };
      std::int32_t along = 0;
      std::int32_t quarter_norm = 0;
      for (std::size_t k = 0; k < depth; ++k) {
        along += weights.noise->b(2 * pair, first + k) * centred(k);
        quarter_norm += 1 + ((centred(k) * centred(k)) >> 2);
      }
      const int factor = reference::projection_factor(along, quarter_norm, into.root);
      for (std::size_t k = 0; k < depth; ++k) {
        std::int16_t& sum = into.values[(first + k) * pairs + pair];
        sum = reference::projected_sum(sum, factor, centred(k));
      }
    }
  }

  /// The scratch has a byte for each column and member.
  template <class Arch>
  EGG_KERNEL static void run_lanes(lane_values x, const block_weights& weights,
                                   projection_sums into, void* scratch) {
    auto* const kept = static_cast<std::int16_t*>(scratch);
    const std::size_t depth = weights.cols;
    const noise_planes<Arch> noise(weights);
    const std::int16_t* const minus = x.data + plane_offset<Arch>(1, x.features);
    const auto centred = [&](std::size_t k)
                             EGG_INLINE_LAMBDA { return load<Arch>(kept + k * Arch::lanes); };
#pragma GCC unroll 4
    for (std::size_t k = 0; k < depth; ++k) {
      const std::size_t at = k * Arch::lanes;
      const i16<Arch> mean = (load<Arch>(x.data + at) + load<Arch>(minus + at)) >> 1;
      store<Arch>(kept + at, clip_lanes<Arch>(mean - splat<Arch>(into.centre[k])));
    }

    for (std::size_t r = 0; r < weights.spec.rank; ++r) {
      wide<Arch> totals[2];
      // Eight quarters of 127² fit 16 bits.
      widening_sums<Arch, 8>(
          totals, depth, [&](std::size_t which, std::size_t k) EGG_INLINE_LAMBDA {
            return which == 0 ? centred(k) * noise.b(r, k) : (centred(k) * centred(k)) >> 2;
          });
      std::int32_t along[Arch::lanes];
      std::int32_t norms[Arch::lanes];
      std::int16_t factors[Arch::lanes];
      store<Arch>(along, Arch::to_memory_order(totals[0]));
      store<Arch>(norms, Arch::to_memory_order(totals[1]));
      for (std::size_t lane = 0; lane < Arch::lanes; ++lane) {
        factors[lane] = reference::projection_factor(
            along[lane], norms[lane] + static_cast<std::int32_t>(depth), into.root);
      }

      const i16<Arch> factor = load<Arch>(factors);
      std::int16_t* const sums = into.values + r * depth * Arch::lanes;
#pragma GCC unroll 4
      for (std::size_t k = 0; k < depth; ++k) {
        store<Arch>(sums + k * Arch::lanes,
                    Arch::add_saturating(load<Arch>(sums + k * Arch::lanes),
                                         Arch::multiply_rounded(factor, centred(k) << 8)));
      }
    }
  }
};

/// Row i of `weighted`, whose rows are `gradient_chunk_pairs` apart, becomes row i of b̃ times each
/// pair's factor. With SIMD, the pairs are one vector.
struct weigh_projection_op {
  static constexpr const char* name = "weigh projection";

  template <class Arch>
  EGG_KERNEL static void run(const std::int16_t* sums, std::size_t count, std::size_t pairs,
                             const std::int16_t* factors, std::int8_t* weighted) {
    if constexpr (is_scalar<Arch>) {
      for (std::size_t i = 0; i < count * pairs; ++i) {
        weighted[i / pairs * gradient_chunk_pairs + i % pairs] =
            reference::weighted_projection(factors[i % pairs], sums[i]);
      }
    } else {
      const i16<Arch> factor = load<Arch>(factors);
#pragma GCC unroll 4
      for (std::size_t i = 0; i < count; ++i) {
        store<Arch>(weighted + i * gradient_chunk_pairs,
                    clip_lanes<Arch>(Arch::multiply_rounded(factor, load<Arch>(sums + i * pairs))));
      }
    }
  }
};

}  // namespace egg::detail::inline EGG_TARGET
