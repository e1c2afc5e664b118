// The block-scaled product of reference/scaled.hpp. A panel holds, for each block in turn, the
// atom's bytes and then the lanes' scales.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/arch/floats.hpp"
#include "egg/arch/steps.hpp"
#include "egg/core/float_task.hpp"
#include "egg/core/nan.hpp"
#include "egg/gemm/float_tiles.hpp"
#include "egg/gemm/packing.hpp"
#include "egg/reference/scaled.hpp"

namespace egg::detail::inline EGG_TARGET {

template <class Arch>
inline constexpr std::size_t half_block_vectors = half_block / float_lanes<Arch>;

template <class Arch, scaled_side Side>
EGG_INLINE float scale_of_block(const float* x) {
  using pairs = typename vector_of<std::uint64_t, float_lanes<Arch> / 2>::type;
  constexpr std::size_t count = half_block_vectors<Arch>;
  floats<Arch> peaks[2 * count];
  floats<Arch> squares[2][count];
  for_each_row<2 * count>([&](std::size_t i) EGG_INLINE_LAMBDA {
    const auto values = load_vector<floats<Arch>>(x + i * float_lanes<Arch>);
    peaks[i] = keep_bits<Arch>(values, INT32_MAX);
    if constexpr (Side == scaled_side::inputs) {
      const auto next = __builtin_bit_cast(floats<Arch>, __builtin_bit_cast(pairs, values) >> 32);
      peaks[i] = max_lanes(peaks[i], keep_bits<Arch>(values + next, INT32_MAX));
    }
    squares[i / count][i % count] = unfused(values * values);
  });
  const auto first = sum_to_four<float>(squares[0]);
  const auto second = sum_to_four<float>(squares[1]);
  return reference::block_scale<Side>(
      largest_float(peaks),
      {first[0] + first[1], first[2] + first[3], second[0] + second[1], second[2] + second[3]});
}

/// Panels hold 128 too much. The 16-bit atom keeps a sum for each quarter, which wraps; the others
/// keep one for the block.
template <class Arch>
EGG_INLINE void set_starts(const whole_numbers<Arch> (&values)[2][half_block_vectors<Arch>],
                           scaled_block& out) {
  for_each_row<2>([&](std::size_t half) EGG_INLINE_LAMBDA {
    const auto four = sum_to_four<std::int32_t>(values[half]);
    const std::int32_t first = -128 * (four[0] + four[1]);
    const std::int32_t second = -128 * (four[2] + four[3]);
    out.starts[half] = Arch::bounded_atom ? (first & 0xffff) | (second << 16) : first + second;
  });
  if constexpr (!Arch::bounded_atom) out.starts[0] += out.starts[1];
}

/// Fills the rest of a block that has its scale.
template <class Arch, scaled_side Side>
EGG_INLINE void round_block(const float* x, scaled_block& out) {
  constexpr std::size_t count = half_block_vectors<Arch>;
  if (!is_finite(out.scale)) [[unlikely]] {
    out = {{}, out.scale, {}};
    return;
  }
  const float inverse = 1 / out.scale;
  whole_numbers<Arch> rounded[2][count];
  for_each_row<2 * count>([&](std::size_t i) EGG_INLINE_LAMBDA {
    const auto values = load_vector<floats<Arch>>(x + i * float_lanes<Arch>);
    const floats<Arch> sum = unfused(values * inverse) + rounding_offset;
    rounded[i / count][i % count] =
        __builtin_bit_cast(whole_numbers<Arch>, sum) - rounding_offset_bits;
  });
  const auto words = [&](std::size_t i) EGG_INLINE_LAMBDA {
    return i32<Arch>(
        __builtin_bit_cast(typename i32<Arch>::register_type, rounded[i / count][i % count]));
  };
  for_each_row<count>([&](std::size_t i) EGG_INLINE_LAMBDA {
    store<Arch>(out.values + i * Arch::lanes,
                Arch::in_lane_order(Arch::narrow({words(2 * i), words(2 * i + 1)})));
  });
  if constexpr (Arch::unsigned_panels && Side == scaled_side::inputs)
    set_starts<Arch>(rounded, out);
}

/// A block from each of `count` rows. Scales come first, so that their long chains overlap.
template <class Arch, scaled_side Side = scaled_side::inputs>
EGG_KERNEL void quantize_blocks(strided<const float> x, std::size_t count,
                                strided<scaled_block> out) {
  if constexpr (is_scalar<Arch>) {
    for (std::size_t i = 0; i < count; ++i) *out.row(i) = reference::quantize_block<Side>(x.row(i));
  } else {
    for (std::size_t i = 0; i < count; ++i)
      out.row(i)->scale = scale_of_block<Arch, Side>(x.row(i));
    for (std::size_t i = 0; i < count; ++i) round_block<Arch, Side>(x.row(i), *out.row(i));
  }
}

/// A last block that is not whole is padded with zeros.
template <class Arch>
EGG_KERNEL void quantize_rows(const matrix_view<const float>& x, strided<scaled_block> out) {
  if (x.cols() == scaled_block_size)
    return quantize_blocks<Arch>({x.data(), x.stride()}, x.rows(), out);
  const std::size_t whole = x.cols() / scaled_block_size;
  const std::size_t rest = x.cols() % scaled_block_size;
  for (std::size_t row = 0; row < x.rows(); ++row) {
    quantize_blocks<Arch>({x.row(row), scaled_block_size}, whole, {out.row(row), 1});
    if (rest == 0) continue;
    float padded[scaled_block_size] = {};
    __builtin_memcpy(padded, x.row(row) + whole * scaled_block_size, rest * sizeof(float));
    quantize_blocks<Arch>({padded, 0}, 1, {out.row(row) + whole, 1});
  }
}

template <class Arch>
EGG_KERNEL void pack_scaled(const weight_square& square, std::int8_t* band) {
  if constexpr (is_scalar<Arch>) {
    reference::pack_scaled(square, band);
  } else {
    for (std::size_t first = 0; first < scaled_block_size; first += Arch::lanes) {
      scaled_block blocks[Arch::lanes];
      quantize_blocks<Arch, scaled_side::weights>({square.values[first], scaled_block_size},
                                                  Arch::lanes, {blocks, 1});
      std::uint16_t scales[Arch::lanes];
      for (std::size_t lane = 0; lane < Arch::lanes; ++lane) {
        scales[short_float_position<Arch>(lane)] =
            static_cast<std::uint16_t>(__builtin_bit_cast(std::uint32_t, blocks[lane].scale) >> 16);
      }
      std::int8_t* const out =
          band + (first * square.blocks + square.block * Arch::lanes) * packed_block_bytes;
      panel_norms<Arch> unused;
      pack_rows<Arch>({{reinterpret_cast<const std::int8_t*>(blocks), sizeof(scaled_block)}},
                      Arch::lanes, scaled_block_size, out, unused);
      __builtin_memcpy(out + scaled_block_size * Arch::lanes, scales, sizeof(scales));
    }
  }
}

/// The exact sums of half a block. The scales were chosen so that the 16-bit atom needs no checks.
template <class Arch, std::size_t Rows, class Take>
EGG_INLINE void bounded_half_sums(std::size_t half, strided<const scaled_block> x,
                                  const std::int8_t* panel, Take take) {
  i16<Arch> quarters[Rows][2];
  for_each_row<Rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
    quarters[i][0] = quarters[i][1] =
        reinterpret_lanes<i16<Arch>>(i32<Arch>(x.row(i)->starts[half]));
  });
  for_each_step_of_unit<Arch>(half * half_block, [&](std::size_t k) EGG_INLINE_LAMBDA {
    i16<Arch> step[2];
    load_step<Arch>(step, panel, k);
    prefetch_ahead<Arch::step_depth * Arch::lanes>(panel + k * Arch::lanes);
    for_each_row<Rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
      Arch::multiply_add_bytes(quarters[i], x.row(i)->values + k, step);
    });
  });
  for_each_row<Rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
    take(i, wide<Arch>{Arch::dot_pairs(quarters[i][0], splat<Arch>(1)),
                       Arch::dot_pairs(quarters[i][1], splat<Arch>(1))});
  });
}

template <class Arch, std::size_t Rows>
EGG_INLINE void block_sums(wide<Arch> (&sums)[Rows], strided<const scaled_block> x,
                           const std::int8_t* panel) {
  if constexpr (has_bounded_atom<Arch>) {
    static_assert(half_block == depth_unit);
    bounded_half_sums<Arch, Rows>(
        0, x, panel, [&](std::size_t i, wide<Arch> half) EGG_INLINE_LAMBDA { sums[i] = half; });
    bounded_half_sums<Arch, Rows>(1, x, panel,
                                  [&](std::size_t i, wide<Arch> half)
                                      EGG_INLINE_LAMBDA { sums[i] = sums[i] + half; });
  } else {
    prefetch_ahead<scaled_block_size * Arch::lanes>(panel);
    for_each_row<Rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
      const i32<Arch> start(Arch::unsigned_panels ? x.row(i)->starts[0] : 0);
      sums[i] = {start, start};
    });
    const strided<const std::int8_t> rows{reinterpret_cast<const std::int8_t*>(x.data),
                                          x.stride * sizeof(scaled_block)};
    if constexpr (Arch::multiplies_tiles) {
      Arch::multiply_tile(sums, rows, panel, scaled_block_size);
    } else {
      accumulate_steps<Arch>(sums, rows, panel, scaled_block_size);
    }
  }
}

template <class Arch, std::size_t Rows>
EGG_INLINE void add_scaled_terms(floats<Arch> (&totals)[Rows][2], strided<const scaled_block> x,
                                 const std::int8_t* panel) {
  constexpr std::size_t step_bytes = packed_block_bytes * Arch::lanes;
#pragma GCC unroll 1
  for (const scaled_block* const end = x.row(1); x.data < end; ++x.data, panel += step_bytes) {
    wide<Arch> sums[Rows];
    block_sums<Arch>(sums, x, panel);
    floats<Arch> scales[2];
    prefetch_ahead<1>(panel + scaled_block_size * Arch::lanes);
    load_short_floats<Arch>(scales, panel + scaled_block_size * Arch::lanes);
    for_each_row<2 * Rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
      const auto sum = __builtin_bit_cast(whole_numbers<Arch>,
                                          (i % 2 == 0 ? sums[i / 2].low : sums[i / 2].high).data);
      const floats<Arch> weighted = __builtin_convertvector(sum, floats<Arch>) * scales[i % 2];
      totals[i / 2][i % 2] += unfused(weighted * x.row(i / 2)->scale);
    });
  }
}

/// A block is half as deep as AMX's tiles, so that takes VNNI's atom.
template <class Arch, std::size_t K = dynamic>
EGG_KERNEL void scaled_matmul(const scaled_task& given) {
  if constexpr (is_scalar<Arch>) {
    reference::scaled_matmul(given);
  } else {
    const scaled_task task = given;
    const std::size_t blocks = blocks_in(extent<K>(task.depth).size());
    for_each_float_tile<Arch, min(Arch::tile_rows, float_tile_rows<Arch>)>(
        task.result, [&](auto& totals, std::size_t row, std::size_t panel) EGG_INLINE_LAMBDA {
          prefetch_tile_results<Arch>(totals, task.result, row, panel);
          add_scaled_terms<Arch>(totals, {task.x + row * blocks, blocks},
                                 task.packed + panel * blocks * packed_block_bytes * Arch::lanes);
        });
  }
}

}  // namespace egg::detail::inline EGG_TARGET
