// The perturbed product of a block: x (W + a bᵀ)ᵀ = x Wᵀ + (x·b) a, with its epilogue fused.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "egg/core/extent.hpp"
#include "egg/core/tasks.hpp"
#include "egg/kernels/bounded_block.hpp"
#include "egg/kernels/lanes.hpp"
#include "egg/kernels/noise.hpp"
#include "egg/kernels/rules.hpp"
#include "egg/kernels/tiling.hpp"

namespace egg::detail {

/// Sets projections[side · rank + r] to ±x·bᵣ, and says how the terms follow from them.
template <class Arch, std::size_t Depth>
EGG_INLINE low_rank_rule project_block(const std::int16_t* in, const block_weights& weights,
                                       extent<Depth> depth, wide<Arch>* projections) {
  const noise_spec& spec = weights.spec;
  const noise_planes<Arch> noise(weights);
  const auto project = [&](auto run) EGG_INLINE_LAMBDA {
    for (std::size_t side = 0; side < block_sides; ++side) {
      const std::int16_t* x = in + plane_offset<Arch>(side, depth.size());
      for (std::size_t r = 0; r < spec.rank; ++r) {
        projections[side * spec.rank + r] = widening_sum<Arch, decltype(run)::value>(
            depth.size(), [&](std::size_t k) EGG_INLINE_LAMBDA {
              return load<Arch>(x + k * Arch::lanes) * noise.b(r, k);
            });
      }
    }
  };
  // 128 products with ±1 fit 16 bits, and so do four with ±47.
  if (spec.kind == noise_kind::sign) {
    project(std::integral_constant<std::size_t, 128>{});
  } else {
    project(std::integral_constant<std::size_t, 4>{});
  }

  // The shapes alone usually prove that 32 bits are enough. Otherwise the values may.
  const auto bound = static_cast<std::int64_t>(depth.size()) * 128 * noise_limit(spec.kind);
  low_rank_rule rule = low_rank_rule::choose(spec.rank, spec.multiplier, spec.shift, bound);
  if (!rule.narrow) {
    i32<Arch> largest(0);
    for (std::size_t i = 0; i < block_sides * spec.rank; ++i) {
      largest = xsimd::max(
          largest, xsimd::max(xsimd::abs(projections[i].low), xsimd::abs(projections[i].high)));
    }
    rule = low_rank_rule::choose(spec.rank, spec.multiplier, spec.shift,
                                 largest_lane<std::int32_t>(largest));
  }
  const std::int32_t multiplier = rule.narrow ? spec.multiplier : 1;
  for (std::size_t i = 0; i < block_sides * spec.rank; ++i) {
    projections[i] = projections[i] * i32<Arch>(i < spec.rank ? multiplier : -multiplier);
  }
  return rule;
}

/// Rescales a tile, adds the addend and the bias, and stores it.
template <class Arch>
struct block_epilogue {
  product_task task;
  std::size_t features;
  rescaler<Arch> rescale;
  i16<Arch> activation_lowest = splat<Arch>(activation_floor(task.function));
  i16<Arch> lowest = splat<Arch>(-int8_limit);
  i16<Arch> highest = splat<Arch>(int8_limit);

  template <std::size_t Rows>
  EGG_INLINE void operator()(std::size_t row, std::size_t side, wide<Arch> (&sums)[Rows]) const {
    i16<Arch> values[Rows];
    rescale(sums, values);
    const std::size_t offset = plane_offset<Arch>(side, features, row);
    const auto add = [&](const std::int16_t* terms) EGG_INLINE_LAMBDA {
      if (terms == nullptr) return;
      for_each_row<Rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
        values[i] = xsimd::sadd(values[i], load<Arch>(terms + offset + i * Arch::lanes));
      });
    };
    const auto clamp_from = [&](i16<Arch> least) EGG_INLINE_LAMBDA {
      if (task.keep_int16) return;
      for_each_row<Rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
        values[i] = xsimd::min(xsimd::max(values[i], least), highest);
      });
    };
    clamp_from(activation_lowest);
    if (task.addend != nullptr || task.bias != nullptr) {
      add(task.addend);
      add(task.bias);
      clamp_from(lowest);
    }
    std::int16_t* const out = task.out + offset;
    for_each_row<Rows>([&](std::size_t i)
                           EGG_INLINE_LAMBDA { store<Arch>(out + i * Arch::lanes, values[i]); });
  }
};

template <class Arch, std::size_t Depth>
void block_product_at_depth(const product_task& task) {
  const block_weights& weights = *task.weights;
  const extent<Depth> depth(weights.cols);
  const int byte_offset = pack_bounded<Arch>(task.in, depth, *weights.summary, task.scratch);
  for (std::size_t side = 0; byte_offset == no_offset && side < block_sides; ++side) {
    const std::int16_t* x = task.in + plane_offset<Arch>(side, depth.size());
    pack_panel<Arch>(
        depth.size(),
        [x](std::size_t k) EGG_INLINE_LAMBDA { return load<Arch>(x + k * Arch::lanes); },
        task.scratch + side * panel_size<Arch>(depth.size()));
  }
  int raise = 0;
  const auto run = [&]<std::size_t RunDepth>(extent<RunDepth> run_depth,
                                             auto start) EGG_INLINE_LAMBDA {
    const block_epilogue<Arch> finish{
        task, weights.rows, rescaler<Arch>({task.divisor.shift + raise, task.divisor.multiplier})};
    if constexpr (has_bounded_atom<Arch>) {
      if (byte_offset != no_offset) {
        multiply_bounded<Arch>(weights, run_depth, task.scratch, byte_offset, raise, start, finish);
        return;
      }
    }
    multiply<Arch, 2048>({weights.values, run_depth.size()}, weights.rows, run_depth, task.scratch,
                         block_sides, start, finish);
  };
  if (weights.noise == nullptr) {
    run(depth, zero_start<Arch>{});
    return;
  }

  wide<Arch> storage[block_sides * max_rank];
  const low_rank_rule rule = project_block<Arch>(task.in, weights, depth, storage);
  const wide<Arch>* const projections = storage;
  const noise_planes<Arch> noise(weights);
  // A constant rule leaves the usual case no branches and no loop over the rank.
  const auto start_with = [=](auto rule_now) EGG_INLINE_LAMBDA {
    return [=]<std::size_t Rows>(std::size_t row, std::size_t side,
                                 wide<Arch>(&sums)[Rows]) EGG_INLINE_LAMBDA {
      const low_rank_rule now = rule_now();
      for_each_row<Rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
        sums[i] = low_rank_terms<Arch>(
            now, [&](std::size_t r) EGG_INLINE_LAMBDA { return projections[side * now.rank + r]; },
            [&](std::size_t r) EGG_INLINE_LAMBDA { return noise.a(r, row + i); });
      });
    };
  };
  const bool usual = rule.narrow && rule.rank == 1;
  // (sum + (term >> s)) >> d equals (sum · 2^s + term) >> (s + d), and 16-bit sums are multiplied
  // for free as they are widened. That saves shifting every term.
  if (usual && byte_offset != no_offset && task.divisor.shift + rule.shift < 32 &&
      can_raise(rule.shift, depth.size(), *weights.summary)) {
    raise = rule.shift;
  }
  if (usual && rule.shift == raise) {
    run(depth, start_with([] { return low_rank_rule{1, 1, 0, true}; }));
  } else if (usual) {
    run(depth, start_with([shift = rule.shift] {
          if (shift == 0) __builtin_unreachable();
          return low_rank_rule{1, 1, shift, true};
        }));
  } else {
    run(extent<>(weights.cols), start_with([rule] { return rule; }));
  }
}

/// Narrow models spend their time in products so shallow that a static depth pays.
template <class Arch>
void block_product(const product_task& task) {
  if (task.weights->cols == 16) {
    block_product_at_depth<Arch, 16>(task);
  } else {
    block_product_at_depth<Arch, dynamic>(task);
  }
}

}  // namespace egg::detail
