// Armv8.0 NEON. The members of a tag are internal; docs/backends.md says what each must do.
#pragma once

#if defined(__aarch64__) && defined(__ARM_NEON)

#include <arm_neon.h>

#include <cstddef>
#include <cstdint>

#include "egg/arch/batches.hpp"
#include "egg/core/config.hpp"

namespace egg::arch::inline EGG_ISA_NAMESPACE {

struct neon : detail::batches<xsimd::neon64> {
  static constexpr const char* name = "neon";

  // The atom is smull + sadalp: two terms for each of 8 lanes. 8 rows take 16 of the 32 registers.
  static constexpr std::size_t step_depth = 2;
  static constexpr std::size_t tile_rows = 8;

  EGG_INLINE static void interleave(i16 (&step)[step_depth]) {
    step[0] = byte_pairs(step[0], step[1]);
  }

  EGG_INLINE static void multiply_add(wide& sums, const std::int8_t* row, const i16 (&step)[1]) {
    std::int16_t pair = 0;
    __builtin_memcpy(&pair, row, sizeof(pair));
    const int8x16_t terms = vreinterpretq_s8_s16(vdupq_n_s16(pair));
    const int8x16_t panel = vreinterpretq_s8_s16(step[0]);
    sums.low = vpadalq_s16(sums.low, vmull_s8(vget_low_s8(panel), vget_low_s8(terms)));
    sums.high = vpadalq_s16(sums.high, vmull_high_s8(panel, terms));
  }

  EGG_INLINE static i32 dot_pairs(i16 first, i16 second) {
    return vpaddq_s32(vmull_s16(vget_low_s16(first), vget_low_s16(second)),
                      vmull_high_s16(first, second));
  }

  EGG_INLINE static i32 add_dot_pairs(i32 sums, i16 first, i16 second) {
    return sums + dot_pairs(first, second);
  }

  EGG_INLINE static i16 load_bytes(const std::int8_t* bytes) { return vmovl_s8(vld1_s8(bytes)); }

  EGG_INLINE static wide load_widened(const std::int8_t* bytes) { return widen(load_bytes(bytes)); }

  EGG_INLINE static void store_bytes(std::int8_t* bytes, i16 values) {
    vst1_s8(bytes, vqmovn_s16(values));
  }

  EGG_INLINE static wide widen(i16 values) {
    return {vmovl_s16(vget_low_s16(values)), vmovl_high_s16(values)};
  }

  EGG_INLINE static wide zip(i16 first, i16 second) {
    return {vreinterpretq_s32_s16(vzip1q_s16(first, second)),
            vreinterpretq_s32_s16(vzip2q_s16(first, second))};
  }

  EGG_INLINE static i16 narrow(wide values) {
    return vqmovn_high_s32(vqmovn_s32(values.low), values.high);
  }

  EGG_INLINE static i16 multiply_high(i16 first, i16 second) {
    const int32x4_t low = vmull_s16(vget_low_s16(first), vget_low_s16(second));
    const int32x4_t high = vmull_high_s16(first, second);
    return vuzp2q_s16(vreinterpretq_s16_s32(low), vreinterpretq_s16_s32(high));
  }

  EGG_INLINE static i16 multiply_rounded(i16 first, i16 second) {
    return vqrdmulhq_s16(first, second);
  }

  EGG_INLINE static i16 look_up(const std::uint8_t (&table)[16], i16 indices) {
    return vreinterpretq_s16_u8(vqtbl1q_u8(vld1q_u8(table), vreinterpretq_u8_s16(indices)));
  }

  EGG_INLINE static u32 shift_right(u32 values, u32 counts) {
    // ushl reads only the low byte of a count.
    const int32x4_t bounded = vreinterpretq_s32_u32(vminq_u32(counts, vdupq_n_u32(32)));
    return vshlq_u32(values, vnegq_s32(bounded));
  }
};

}  // namespace egg::arch::inline EGG_ISA_NAMESPACE

namespace egg::detail::inline EGG_ISA_NAMESPACE {

/// What the extensions that multiply bytes share: a step of eight terms, in four vectors.
struct neon_bytes : arch::neon {
  static constexpr std::size_t step_depth = 8;

  /// Terms 0–3 of lanes 0–3 and of lanes 4–7, then the same for terms 4–7.
  EGG_INLINE static void group_by_fours(i16 (&step)[step_depth]) {
    for_each_row<2>([&](std::size_t half) EGG_INLINE_LAMBDA {
      const i16 first = byte_pairs(step[4 * half], step[4 * half + 1]);
      const i16 second = byte_pairs(step[4 * half + 2], step[4 * half + 3]);
      step[2 * half] = vzip1q_s16(first, second);
      step[2 * half + 1] = vzip2q_s16(first, second);
    });
  }

  /// All eight terms of lane 0, then of lane 1, and so on.
  EGG_INLINE static void group_by_eights(i16 (&step)[step_depth]) {
    group_by_fours(step);
    const int32x4x2_t low =
        vzipq_s32(vreinterpretq_s32_s16(step[0]), vreinterpretq_s32_s16(step[2]));
    const int32x4x2_t high =
        vzipq_s32(vreinterpretq_s32_s16(step[1]), vreinterpretq_s32_s16(step[3]));
    for_each_row<2>([&](std::size_t i) EGG_INLINE_LAMBDA {
      step[i] = vreinterpretq_s16_s32(low.val[i]);
      step[2 + i] = vreinterpretq_s16_s32(high.val[i]);
    });
  }
};

}  // namespace egg::detail::inline EGG_ISA_NAMESPACE

#endif
