// SVE at a fixed length of 128, 256 or 512 bits. Only its products differ from NEON's.
#pragma once

#if defined(__aarch64__) && defined(__ARM_FEATURE_SVE_BITS) && __ARM_FEATURE_SVE_BITS >= 128 && \
    __ARM_FEATURE_SVE_BITS <= 512

#include <arm_sve.h>

#include <cstddef>
#include <cstdint>

#include "egg/arch/neon.hpp"
#include "egg/core/matrix_view.hpp"

#define EGG_HAS_SVE

namespace egg::arch::inline EGG_ISA_NAMESPACE {

/// The atom is sdot on a row's eight terms, repeated. A step of the panel is 64 bytes at any vector
/// length, and each lane keeps two sums of four terms, which are added at the end.
struct sve : detail::neon_bytes {
  static constexpr const char* name = "sve";
  static constexpr bool multiplies_tiles = true;
  static constexpr std::size_t vectors = 512 / __ARM_FEATURE_SVE_BITS;
  static constexpr std::size_t tile_rows = vectors == 4 ? 4 : 8;

  EGG_INLINE static void interleave(i16 (&step)[step_depth]) { group_by_eights(step); }

  template <std::size_t Rows>
  EGG_INLINE static void multiply_tile(wide (&sums)[Rows], detail::strided<const std::int8_t> rows,
                                       const std::int8_t* panel, std::size_t depth) {
    fixed_i32 held[Rows * vectors];
    detail::for_each_row<Rows * vectors>([&](std::size_t i)
                                             EGG_INLINE_LAMBDA { held[i] = svdup_s32(0); });
    for (std::size_t k = 0; k < depth; k += step_depth) {
      const std::int8_t* step = panel + k * lanes;
      detail::for_each_row<Rows * vectors>([&](std::size_t i) EGG_INLINE_LAMBDA {
        std::int64_t terms = 0;
        __builtin_memcpy(&terms, rows.row(i / vectors) + k, sizeof(terms));
        held[i] = svdot_s32(held[i], svld1_s8(svptrue_b8(), step + i % vectors * 64 / vectors),
                            svreinterpret_s8_s64(svdup_s64(terms)));
      });
    }
    detail::for_each_row<Rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
      std::int32_t halves[16];
      detail::for_each_row<vectors>([&](std::size_t j) EGG_INLINE_LAMBDA {
        svst1_s32(svptrue_b32(), halves + j * 16 / vectors, held[i * vectors + j]);
      });
      sums[i] = sums[i] + wide{vpaddq_s32(vld1q_s32(halves), vld1q_s32(halves + 4)),
                               vpaddq_s32(vld1q_s32(halves + 8), vld1q_s32(halves + 12))};
    });
  }

 private:
  using fixed_i32 = svint32_t __attribute__((arm_sve_vector_bits(__ARM_FEATURE_SVE_BITS)));
};

}  // namespace egg::arch::inline EGG_ISA_NAMESPACE

#endif
