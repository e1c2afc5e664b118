// What becomes of a patch of gemm's sums: low-rank terms are added, and it is requantised or
// stored.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/arch/formulas.hpp"
#include "egg/arch/lanes.hpp"
#include "egg/core/gemm_task.hpp"
#include "egg/core/matrix_view.hpp"
#include "egg/core/operands.hpp"
#include "egg/gemm/blocking.hpp"
#include "egg/gemm/output_stage.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Calls `visit(row)(col, count)` for each vector of a patch. `count` is a constant for whole ones.
template <class Arch, class Visit>
EGG_INLINE void for_each_vector(const patch& part, Visit visit) {
  const std::size_t whole = part.cols - part.cols % Arch::lanes;
  for (std::size_t row = 0; row < part.rows; ++row) {
    const auto in_row = visit(row);
#pragma GCC unroll 2
    for (std::size_t col = 0; col < whole; col += Arch::lanes) in_row(col, Arch::lanes);
  }
  for (std::size_t row = 0; whole < part.cols && row < part.rows; ++row) {
    visit(row)(whole, part.cols - whole);
  }
}

template <class Arch>
EGG_INLINE std::int32_t dot(const std::int8_t* x, const std::int8_t* b, std::size_t depth) {
  i32<Arch> sums(0);
  for_each_vector<Arch>(depth, [&](std::size_t k, std::size_t count) EGG_INLINE_LAMBDA {
    sums += Arch::dot_pairs(load_first<Arch>(x + k, count), load_first<Arch>(b + k, count));
  });
  return sum_lanes(sums);
}

/// x·bᵣ for the members of one block of rows, and how their terms follow from that.
template <class Arch>
struct row_projections {
  EGG_KERNEL void project(const gemm_task& task, std::size_t first, std::size_t count) {
    const perturbation& noise = *task.noise;
    const std::size_t depth = task.depth;
    std::int32_t largest = 0;
    for (std::size_t row = 0; row < count; ++row) {
      for (std::size_t r = 0; r < noise.rank; ++r) {
        std::int32_t& value = values[row * noise.rank + r];
        value =
            dot<Arch>(task.x.bytes.row(first + row), noise.b.row(first + row) + r * depth, depth);
        largest = max(largest, magnitude(value));
      }
    }
    rule = low_rank_rule::choose(noise.rank, noise.multiplier, noise.shift, largest);
    for (std::size_t i = 0; rule.narrow && i < count * noise.rank; ++i)
      values[i] *= noise.multiplier;
  }

  std::int32_t values[small_block_rows * max_rank];
  low_rank_rule rule;
};

// A source of sums is called with a row of a patch, and gives a function of (col, count).

template <class Arch>
EGG_INLINE auto plain_sums(const patch& part) {
  return [sums = part.sums](std::size_t row) EGG_INLINE_LAMBDA {
    return [at = sums.row(row)](std::size_t col, std::size_t /*count*/)
               EGG_INLINE_LAMBDA { return load<Arch>(at + col); };
  };
}

/// With `Usual`, the rule is known to be narrow and of rank one.
template <class Arch, bool Usual>
EGG_INLINE auto perturbed_sums(const gemm_task& task, const patch& part,
                               const row_projections<Arch>& projected) {
  const strided<const std::int8_t> a{task.noise->a.row(part.row) + part.col,
                                     task.noise->a.stride()};
  return [a, sums = part.sums, outputs = task.outputs, rule = projected.rule,
          all = +projected.values](std::size_t row) EGG_INLINE_LAMBDA {
    return [=, at = sums.row(row), first = i32<Arch>(all[row]), factors = a.row(row)](
               std::size_t col, std::size_t count) EGG_INLINE_LAMBDA {
      const auto factor = [&](std::size_t r) EGG_INLINE_LAMBDA {
        return load_first_widened<Arch>(factors + r * outputs + col, count);
      };
      if constexpr (Usual) {
        return load<Arch>(at + col) + Arch::shift_sums(factor(0) * first, i32<Arch>(rule.shift));
      } else {
        const auto projection = [&](std::size_t r) EGG_INLINE_LAMBDA {
          const i32<Arch> own(all[row * rule.rank + r]);
          return wide<Arch>{own, own};
        };
        return load<Arch>(at + col) + low_rank_terms<Arch>(rule, projection, factor);
      }
    };
  };
}

template <class Arch, class Source>
EGG_INLINE void store_sums(const patch part, const strided<std::int32_t> out, const Source source) {
  for_each_vector<Arch>(part, [&](std::size_t row) EGG_INLINE_LAMBDA {
    return [to = out.row(row), sums = source(row)](std::size_t col, std::size_t count)
               EGG_INLINE_LAMBDA { store_first<Arch>(to + col, count, sums(col, count)); };
  });
}

/// Saturating the biased sum changes no output: even shifted by 23 and halved, 2³¹ − 1 reaches 127.
template <class Arch, class Source>
EGG_INLINE void store_requantized(const patch part, const requantize<>& rule, const Source source) {
  const rescaler<Arch> rescale({rule.shift, rule.multiplier});
  const i16<Arch> lowest = splat<Arch>(activation_floor(rule.function));
  const std::int32_t* const bias = rule.bias.empty() ? nullptr : rule.bias.data() + part.col;
  const strided<std::int8_t> out{rule.out.row(part.row) + part.col, rule.out.stride()};
  for_each_vector<Arch>(part, [&](std::size_t row) EGG_INLINE_LAMBDA {
    return [&, to = out.row(row), sums_at = source(row)](std::size_t col,
                                                         std::size_t count) EGG_INLINE_LAMBDA {
      wide<Arch> sums[1] = {sums_at(col, count)};
      if (bias != nullptr) {
        const wide<Arch> terms = load_first<Arch>(bias + col, count);
        sums[0] = {add_saturated(sums[0].low, terms.low), add_saturated(sums[0].high, terms.high)};
      }
      i16<Arch> values[1];
      rescale(sums, values);
      // Storing bytes saturates at 127.
      store_first<Arch>(to + col, count, xsimd::max(Arch::in_lane_order(values[0]), lowest));
    };
  });
}

/// GELU follows in a pass of its own, while the patch is in the nearest cache, so that the other
/// activations do not pay for its constants.
template <class Arch>
EGG_KERNEL void apply_gelu(const patch& part, const requantize<>& rule) {
  for (std::size_t row = part.row; row < part.row + part.rows; ++row) {
    std::int8_t* const out = rule.out.row(row) + part.col;
    for (std::size_t col = 0; col < part.cols; col += Arch::lanes) {
      store_first<Arch>(out + col, part.cols - col,
                        gelu_lanes<Arch>(load_first<Arch>(out + col, part.cols - col)));
    }
  }
}

template <class Arch>
EGG_INLINE void requantize_patch(const patch& part, const requantize<>& rule) {
  store_requantized<Arch>(part, rule, plain_sums<Arch>(part));
  if (rule.function == activation::gelu) apply_gelu<Arch>(part, rule);
}

/// Nothing is left to do where the driver has written them there itself.
template <class Arch>
EGG_INLINE void copy_patch(const patch& part, strided<std::int32_t> sums) {
  std::int32_t* const out = sums.row(part.row) + part.col;
  if (out != part.sums.data) store_sums<Arch>(part, {out, sums.stride}, plain_sums<Arch>(part));
}

/// Any epilogue, chosen at run time.
template <class Arch>
EGG_KERNEL void finish_gemm_patch(const gemm_task& task, const patch& part,
                                  row_projections<Arch>& projected) {
  const gemm_result& result = task.result;
  if (task.noise != nullptr) {
    if (part.col == task.part.col) projected.project(task, part.row, part.rows);
    if (!projected.rule.narrow || projected.rule.rank > 1) {
      store_sums<Arch>(part, part.sums, perturbed_sums<Arch, false>(task, part, projected));
    } else if (result.rule == nullptr) {
      store_sums<Arch>(part, part.sums, perturbed_sums<Arch, true>(task, part, projected));
    } else {
      store_requantized<Arch>(part, *result.rule,
                              perturbed_sums<Arch, true>(task, part, projected));
      if (result.rule->function == activation::gelu) apply_gelu<Arch>(part, *result.rule);
      return;
    }
  }
  if (result.rule != nullptr) {
    requantize_patch<Arch>(part, *result.rule);
  } else if (result.take != nullptr) {
    result.take(result.callable, part);
  } else if (result.stage == nullptr) {
    copy_patch<Arch>(part, result.sums);
  } else if (result.stage->type == output_type::int32) {
    store_int32_outputs<Arch>(*result.stage, part);
  } else if (result.stage->type == output_type::float32) {
    store_float_outputs<Arch>(*result.stage, part);
  } else {
    store_byte_outputs<Arch>(*result.stage, part);
  }
}

}  // namespace egg::detail::inline EGG_TARGET
