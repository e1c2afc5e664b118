// NEON with the dot-product extension. Only its products differ from NEON's.
#pragma once

#if defined(__aarch64__) && defined(__ARM_FEATURE_DOTPROD)

#include <cstddef>
#include <cstdint>

#include "egg/arch/neon.hpp"

namespace egg::arch::inline EGG_ISA_NAMESPACE {

/// The atom is sdot by element: one load of a row serves eight terms for each of 8 lanes.
struct neon_dotprod : detail::neon_bytes {
  static constexpr const char* name = "neon-dotprod";

  EGG_INLINE static void interleave(i16 (&step)[step_depth]) { group_by_fours(step); }

  EGG_INLINE static void multiply_add(wide& sums, const std::int8_t* row, const i16 (&step)[4]) {
    const int8x8_t terms = vld1_s8(row);
    sums.low = vdotq_lane_s32(sums.low, vreinterpretq_s8_s16(step[0]), terms, 0);
    sums.high = vdotq_lane_s32(sums.high, vreinterpretq_s8_s16(step[1]), terms, 0);
    sums.low = vdotq_lane_s32(sums.low, vreinterpretq_s8_s16(step[2]), terms, 1);
    sums.high = vdotq_lane_s32(sums.high, vreinterpretq_s8_s16(step[3]), terms, 1);
  }
};

}  // namespace egg::arch::inline EGG_ISA_NAMESPACE

#endif
