// The perturbed product of a block: x (W + a bᵀ)ᵀ = x Wᵀ + (x·b) a, with its epilogue fused.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "egg/arch/formulas.hpp"
#include "egg/arch/lanes.hpp"
#include "egg/arch/noise_lanes.hpp"
#include "egg/core/extent.hpp"
#include "egg/core/tasks.hpp"
#include "egg/gemm/blocking.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Sets projections[sign · rank + r] to ±x·bᵣ, and says how the terms follow from them.
template <class Arch, std::size_t Depth>
EGG_INLINE low_rank_rule project_block(const std::int16_t* in, const block_weights& weights,
                                       extent<Depth> depth, wide<Arch>* projections) {
  const noise_spec& spec = weights.spec;
  const noise_planes<Arch> noise(weights);
  const auto project = [&](auto run) EGG_INLINE_LAMBDA {
    for (std::size_t r = 0; r < spec.rank; ++r) {
      wide<Arch> totals[pair_signs];
      widening_sums<Arch, decltype(run)::value>(
          totals, depth.size(), [&](std::size_t sign, std::size_t k) EGG_INLINE_LAMBDA {
            return load<Arch>(in + plane_offset<Arch>(sign, depth.size(), k)) * noise.b(r, k);
          });
      projections[r] = totals[0];
      projections[spec.rank + r] = totals[1];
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
    for (std::size_t i = 0; i < pair_signs * spec.rank; ++i) {
      largest = xsimd::max(
          largest, xsimd::max(xsimd::abs(projections[i].low), xsimd::abs(projections[i].high)));
    }
    rule = low_rank_rule::choose(spec.rank, spec.multiplier, spec.shift, largest_lane(largest));
  }
  const std::int32_t multiplier = rule.narrow ? spec.multiplier : 1;
  for (std::size_t i = 0; i < pair_signs * spec.rank; ++i) {
    projections[i] = projections[i] * i32<Arch>(i < spec.rank ? multiplier : -multiplier);
  }
  return rule;
}

/// Rescales a tile, adds the addend and the bias, and stores it.
template <class Arch>
struct block_epilogue {
  matmul_task task;
  std::size_t features;
  rescaler<Arch> rescale;
  i16<Arch> activation_lowest = splat<Arch>(activation_floor(task.function));
  i16<Arch> lowest = splat<Arch>(-int8_limit);
  i16<Arch> highest = splat<Arch>(int8_limit);

  template <std::size_t Rows>
  EGG_INLINE void operator()(std::size_t row, std::size_t sign, wide<Arch> (&sums)[Rows]) const {
    i16<Arch> values[Rows];
    rescale(sums, values);
    const std::size_t offset = plane_offset<Arch>(sign, features, row);
    const auto add = [&](const std::int16_t* terms) EGG_INLINE_LAMBDA {
      if (terms == nullptr) return;
      for_each_row<Rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
        values[i] = Arch::add_saturating(values[i], load<Arch>(terms + offset + i * Arch::lanes));
      });
    };
    const auto clamp_from = [&](i16<Arch> least) EGG_INLINE_LAMBDA {
      if (task.keep_int16) return;
      for_each_row<Rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
        values[i] = xsimd::min(xsimd::max(values[i], least), highest);
      });
    };
    if (task.addend != nullptr || task.bias != nullptr) {
      clamp_from(lowest);
      add(task.addend);
      add(task.bias);
    }
    clamp_from(activation_lowest);
    std::int16_t* const out = task.out + offset;
    for_each_row<Rows>([&](std::size_t i)
                           EGG_INLINE_LAMBDA { store<Arch>(out + i * Arch::lanes, values[i]); });
  }
};

/// The low-rank terms of a block's members, or none.
template <class Arch>
class block_low_rank {
 public:
  template <std::size_t Depth>
  EGG_INLINE block_low_rank(const matmul_task& task, extent<Depth> depth, wide<Arch>* storage)
      : noise_(*task.weights), projections_(storage) {
    if (task.weights->noise == nullptr) return;
    rule_ = project_block<Arch>(task.in, *task.weights, depth, storage);
    usual_ = rule_.narrow && rule_.rank == 1;
  }

  template <std::size_t Rows>
  EGG_INLINE void add_to(wide<Arch> (&sums)[Rows], std::size_t row, std::size_t sign) const {
    const auto add = [&](auto term) EGG_INLINE_LAMBDA {
      for_each_row<Rows>([&](std::size_t i)
                             EGG_INLINE_LAMBDA { sums[i] = sums[i] + term(row + i); });
    };
    const auto product = [&](std::size_t n)
                             EGG_INLINE_LAMBDA { return projections_[sign] * noise_.a(0, n); };
    if (usual_ && rule_.shift == 0) {
      keep_loads_in_branch();
      add(product);
    } else if (usual_) {
      add([&](std::size_t n)
              EGG_INLINE_LAMBDA { return Arch::shift_sums(product(n), i32<Arch>(rule_.shift)); });
    } else if (rule_.rank != 0) [[unlikely]] {
      wide<Arch> terms[Rows];
      any_terms(noise_, rule_, projections_ + sign * rule_.rank, row, Rows, terms);
      add([&](std::size_t n) EGG_INLINE_LAMBDA { return terms[n - row]; });
    }
  }

  EGG_INLINE void prefetch(std::size_t row, std::size_t count) const {
    if (usual_) noise_.prefetch_a(row, count);
  }

 private:
  EGG_KERNEL static void any_terms(const noise_planes<Arch> noise, const low_rank_rule rule,
                                   const wide<Arch>* projections, std::size_t row,
                                   std::size_t count, wide<Arch>* terms) {
    for (std::size_t i = 0; i < count; ++i) {
      terms[i] = low_rank_terms<Arch>(
          rule, [&](std::size_t r) EGG_INLINE_LAMBDA { return projections[r]; },
          [&](std::size_t r) EGG_INLINE_LAMBDA { return noise.a(r, row + i); });
    }
  }

  noise_planes<Arch> noise_;
  const wide<Arch>* projections_;
  low_rank_rule rule_{};
  bool usual_ = false;
};

/// Packs both planes, and returns their norms.
template <class Arch, std::size_t Levels, std::size_t Depth>
EGG_INLINE panel_norms<Arch> pack_block(const matmul_task& task, extent<Depth> depth) {
  panel_norms<Arch> norms;
  for (std::size_t sign = 0; sign < pair_signs; ++sign) {
    const std::size_t plane = plane_offset<Arch>(sign, depth.size());
    pack_panel<Arch, Levels>(
        depth.size(),
        [x = task.in + plane](std::size_t k)
            EGG_INLINE_LAMBDA { return load<Arch>(x + k * Arch::lanes); },
        task.scratch + plane, norms);
  }
  return norms;
}

/// Finishes tiles of four rows.
template <class Arch>
struct block_finish {
  template <std::size_t Depth>
  EGG_INLINE block_finish(const matmul_task& task, extent<Depth> depth, wide<Arch>* storage)
      : low_rank(task, depth, storage),
        epilogue{task, task.weights->rows, rescaler<Arch>(task.divisor)} {}

  EGG_INLINE void operator()(std::size_t row, std::size_t sign, wide<Arch> (&sums)[4]) const {
    low_rank.add_to(sums, row, sign);
    epilogue(row, sign, sums);
  }

  block_low_rank<Arch> low_rank;
  block_epilogue<Arch> epilogue;
};

template <class Arch>
EGG_KERNEL void finish_block_patch(const block_finish<Arch>& given, const patch& part) {
  // Copies that no store can alias, each small enough for the compiler to keep in registers.
  const block_low_rank<Arch> low_rank = given.low_rank;
  const block_epilogue<Arch> epilogue = given.epilogue;
  const std::size_t first = part.row;
  const std::size_t count = part.rows;
  const strided<std::int32_t> from = part.sums;
  for (std::size_t sign = 0; sign < pair_signs; ++sign) {
    for (std::size_t row = 0; row < count; row += 4) {
      wide<Arch> sums[4];
      for_each_row<4>([&](std::size_t i) EGG_INLINE_LAMBDA {
        sums[i] = load<Arch>(from.row(row + i) + sign * Arch::lanes);
      });
      low_rank.add_to(sums, first + row, sign);
      epilogue(first + row, sign, sums);
    }
  }
}

template <class Arch>
EGG_INLINE ready_rows ready_weights(const block_weights& weights, std::size_t level) {
  return {
      {weights.values, weights.cols}, weights.summary->corrections, weights.summary->chunks, level};
}

/// With 32 registers and an atom that leaves the adders idle, a tile is finished where it lies,
/// and the processor overlaps that with the next tile's products.
template <class Arch>
inline constexpr bool finishes_in_registers =
    Arch::lanes == 32 && Arch::tile_rows == 2 * group_rows && !has_bounded_atom<Arch> &&
    !Arch::adds_strips;

/// The strip's `count` rows are whole groups, and start at row `first` of the weights.
template <class Arch>
EGG_KERNEL void finished_strip(const block_finish<Arch>& given, const ready_rows& strip,
                               const std::size_t first, const std::size_t count,
                               const std::size_t sign, const std::int8_t* const panel,
                               const std::size_t depth) {
  const block_low_rank<Arch> low_rank = given.low_rank;
  const block_epilogue<Arch> epilogue = given.epilogue;
  const ready_rows rows = strip;
  constexpr std::size_t height = Arch::tile_rows;
  // Each unit asks for as many bytes of the next tile's weights as it takes.
  lookahead next{reinterpret_cast<std::uintptr_t>(rows.values.data) + height * depth,
                 rows.are_far ? height * depth_unit / lookahead::requests<Arch> : 0};
  const auto finish_tile = [&]<std::size_t Rows>(std::size_t row) EGG_INLINE_LAMBDA {
    wide<Arch> sums[Rows];
    tile_sums<Arch, false>(sums, rows, row, panel, depth, next);
    low_rank.add_to(sums, first + row, sign);
    epilogue(first + row, sign, sums);
  };
  std::size_t row = 0;
  for (; row + height <= count; row += height) finish_tile.template operator()<height>(row);
  if (row < count) finish_tile.template operator()<group_rows>(row);
}

template <class Arch>
EGG_KERNEL bool deep_lanes_matmul(const matmul_task& task) {
  const block_weights& weights = *task.weights;
  const extent<> depth(weights.cols);
  const panel_norms<Arch> norms = pack_block<Arch, segment_levels>(task, depth);
  wide<Arch> projections[pair_signs * max_rank];
  const block_finish<Arch> finish(task, depth, projections);
  const ready_rows rows = ready_weights<Arch>(weights, norms.safe_level(*weights.summary));
  constexpr std::size_t cols = pair_signs * Arch::lanes;
  if constexpr (has_bounded_atom<Arch>) {
    if (rows.level == no_level) {
      multiply<Arch>({{rows.values}, weights.rows, task.scratch, cols, &norms}, depth,
                     [&](const patch& part) { finish_block_patch(finish, part); });
      return false;
    }
  }
  [[maybe_unused]] const typename Arch::matmul_scope scope(depth.size());
  // A model with a matrix this large is read from the last cache again for every token.
  const bool are_far = weights.rows * weights.cols >= 65'536;
  constexpr std::size_t patch_rows = max(small_block_rows, patch_sums / cols);
  alignas(64) std::int32_t sums[patch_rows * cols];
  for (std::size_t row = 0; row < weights.rows; row += patch_rows) {
    const patch part{row, 0, min(patch_rows, weights.rows - row), cols, {sums, cols}};
    for (std::size_t sign = 0; sign < pair_signs; ++sign) {
      ready_rows strip = rows.from(row, depth.size());
      strip.are_far = are_far && sign == 0;
      const std::int8_t* const panel = task.scratch + sign * panel_size<Arch>(depth.size());
      if constexpr (finishes_in_registers<Arch>) {
        if (are_far && sign == 1) finish.low_rank.prefetch(row + part.rows, patch_rows);
        finished_strip(finish, strip, row, part.rows, sign, panel, depth.size());
      } else {
        if (are_far && sign == 1) finish.low_rank.prefetch(row, part.rows);
        strip_sums<Arch, false>(strip, part.rows, panel, depth,
                                {{sums + sign * Arch::lanes, cols}});
      }
    }
    if constexpr (!finishes_in_registers<Arch>) finish_block_patch(finish, part);
  }
  return has_bounded_atom<Arch>;
}

/// Narrow models spend their time in products of one unit, whose tiles are finished in registers.
/// Returns false, with nothing done, where that would need the widening atom.
template <class Arch>
EGG_KERNEL bool shallow_lanes_matmul(const matmul_task& task) {
  const block_weights& weights = *task.weights;
  const extent<depth_unit> depth(weights.cols);
  const panel_norms<Arch> norms = pack_block<Arch, 1>(task, depth);
  if (has_bounded_atom<Arch> && norms.template safe_level<1>(*weights.summary) == no_level) {
    return false;
  }
  wide<Arch> projections[pair_signs * max_rank];
  const block_finish<Arch> finish(task, depth, projections);
  ready_rows rows = ready_weights<Arch>(weights, 0);
  rows.values.stride = depth_unit;
  const std::size_t count = weights.rows;
  const std::int8_t* const panels = task.scratch;
  for (std::size_t sign = 0; sign < pair_signs; ++sign) {
    for (std::size_t row = 0; row < count; row += 4) {
      wide<Arch> sums[4];
      tile_sums<Arch, has_bounded_atom<Arch>>(
          sums, rows, row, panels + sign * panel_size<Arch>(depth_unit), depth_unit);
      finish(row, sign, sums);
    }
  }
  return true;
}

/// Returns whether all of the product ran in bounded 16-bit sums.
template <class Arch>
bool lanes_matmul(const matmul_task& task) {
  const bool is_shallow = task.weights->cols == depth_unit && shallow_lanes_matmul<Arch>(task);
  const bool is_bounded = is_shallow ? has_bounded_atom<Arch> : deep_lanes_matmul<Arch>(task);
  if (task.function == activation::gelu && !task.keep_int16) {
    block_gelu<Arch>(task.out, task.weights->rows);
  }
  return is_bounded;
}

}  // namespace egg::detail::inline EGG_TARGET
