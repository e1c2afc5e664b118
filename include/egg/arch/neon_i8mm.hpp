// NEON with the int8 matrix extension. Only its products differ from NEON's.
#pragma once

#if defined(__aarch64__) && defined(__ARM_FEATURE_MATMUL_INT8)

#include <cstddef>
#include <cstdint>

#include "egg/arch/neon.hpp"
#include "egg/core/matrix_view.hpp"

namespace egg::arch::inline EGG_ISA_NAMESPACE {

/// The atom is smmla: two rows by two lanes, eight terms deep. A register of sums holds
/// (row 0, lane 0), (row 0, lane 1), (row 1, lane 0), (row 1, lane 1).
struct neon_i8mm : detail::neon_bytes {
  static constexpr const char* name = "neon-i8mm";
  static constexpr bool multiplies_tiles = true;

  EGG_INLINE static void interleave(i16 (&step)[step_depth]) { group_by_eights(step); }

  template <std::size_t Rows>
  EGG_INLINE static void multiply_tile(wide (&sums)[Rows], detail::strided<const std::int8_t> rows,
                                       const std::int8_t* panel, std::size_t depth) {
    constexpr std::size_t row_pairs = (Rows + 1) / 2;
    constexpr std::size_t second = Rows > 1 ? 1 : 0;  // a single row is paired with itself
    int32x4_t held[row_pairs][4] = {};
    for (std::size_t k = 0; k < depth; k += step_depth) {
      const std::int8_t* step = panel + k * lanes;
      detail::for_each_row<row_pairs>([&](std::size_t i) EGG_INLINE_LAMBDA {
        const int8x16_t terms =
            vcombine_s8(vld1_s8(rows.row(2 * i) + k), vld1_s8(rows.row(2 * i + second) + k));
        detail::for_each_row<4>([&](std::size_t j) EGG_INLINE_LAMBDA {
          held[i][j] = vmmlaq_s32(held[i][j], terms, vld1q_s8(step + 16 * j));
        });
      });
    }
    detail::for_each_row<Rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
      const auto half = [&](std::size_t j) EGG_INLINE_LAMBDA {
        return i % 2 == 0 ? vget_low_s32(held[i / 2][j]) : vget_high_s32(held[i / 2][j]);
      };
      sums[i] = sums[i] + wide{vcombine_s32(half(0), half(1)), vcombine_s32(half(2), half(3))};
    });
  }
};

}  // namespace egg::arch::inline EGG_ISA_NAMESPACE

#endif
