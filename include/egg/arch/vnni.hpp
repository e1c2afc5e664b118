// AVX-VNNI and AVX-512 VNNI. Only their products differ from AVX2's.
#pragma once

#ifdef __AVX2__

#include <cstddef>
#include <cstdint>

#include "egg/arch/avx2.hpp"
#include "egg/core/matrix_view.hpp"

namespace egg::detail::inline EGG_ISA_NAMESPACE {

/// The atom is vpdpbusd: each 32-bit lane gains the products of four unsigned bytes of a row and
/// four signed bytes of a panel, without saturation. `Vnni` holds the instruction, so that a test
/// can put a model in its place.
template <class Vnni>
struct vnni_products : arch::avx2 {
  static constexpr const char* name = Vnni::name;
  using term = std::int8_t;
  static constexpr int row_offset = 128;
  static constexpr std::size_t step_depth = 4;
  static constexpr std::size_t tile_rows = Vnni::tile_rows;
  static constexpr bool bounded_atom = false;
  static constexpr bool multiplies_tiles = true;

  EGG_INLINE static void interleave(i16 (&step)[4]) {
    i16 pairs[2] = {byte_pairs(step[0], step[1]), byte_pairs(step[2], step[3])};
    avx2::interleave(pairs);
    step[0] = pairs[0];
    step[1] = pairs[1];
  }

  template <std::size_t Rows>
  EGG_INLINE static void multiply_tile(wide (&sums)[Rows], strided<const term> rows,
                                       const std::int16_t* panel, std::size_t depth) {
    typename Vnni::sixteen_lanes held[Rows];
    for_each_row<Rows>([&](std::size_t i) EGG_INLINE_LAMBDA { held[i] = Vnni::join(sums[i]); });
    for (std::size_t k = 0; k < depth; k += step_depth) {
      const typename Vnni::sixteen_lanes step = Vnni::load(panel + k / 2 * lanes);
      for_each_row<Rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
        held[i] = Vnni::dot(held[i], word_at(rows.row(i) + k), step);
      });
    }
    for_each_row<Rows>([&](std::size_t i) EGG_INLINE_LAMBDA { sums[i] = Vnni::split(held[i]); });
  }
};

/// Sixteen lanes in two 256-bit registers. Six rows keep twelve sums in flight, which covers the
/// instruction's latency on two ports.
struct two_registers {
  using sixteen_lanes = arch::avx2::wide;
  static constexpr std::size_t tile_rows = 6;

  EGG_INLINE static sixteen_lanes join(arch::avx2::wide sums) { return sums; }
  EGG_INLINE static arch::avx2::wide split(sixteen_lanes sums) { return sums; }
  EGG_INLINE static sixteen_lanes load(const std::int16_t* step) {
    const auto* halves = reinterpret_cast<const __m256i*>(step);
    return {_mm256_loadu_si256(halves), _mm256_loadu_si256(halves + 1)};
  }
};

#ifdef __AVXVNNI__
struct vnni_256 : two_registers {
  static constexpr const char* name = "avx-vnni";

  EGG_INLINE static sixteen_lanes dot(sixteen_lanes sums, std::int32_t row, sixteen_lanes step) {
    const __m256i terms = _mm256_set1_epi32(row);
    return {_mm256_dpbusd_avx_epi32(sums.low, terms, step.low),
            _mm256_dpbusd_avx_epi32(sums.high, terms, step.high)};
  }
};
#endif

#ifdef __AVX512VNNI__
struct vnni_512 {
  static constexpr const char* name = "avx512-vnni";
  using sixteen_lanes = __m512i;
  static constexpr std::size_t tile_rows = 8;

  // With a full mask these are the plain instructions, whose own intrinsics trip GCC 12's warnings.
  EGG_INLINE static __m512i join(arch::avx2::wide sums) {
    return _mm512_maskz_inserti64x4(0xff, _mm512_castsi256_si512(sums.low), sums.high, 1);
  }
  EGG_INLINE static arch::avx2::wide split(__m512i sums) {
    return {_mm512_maskz_extracti64x4_epi64(0xff, sums, 0),
            _mm512_maskz_extracti64x4_epi64(0xff, sums, 1)};
  }
  EGG_INLINE static __m512i load(const std::int16_t* step) { return _mm512_loadu_si512(step); }
  EGG_INLINE static __m512i dot(__m512i sums, std::int32_t row, __m512i step) {
    return _mm512_dpbusd_epi32(sums, _mm512_set1_epi32(row), step);
  }
};
#endif

}  // namespace egg::detail::inline EGG_ISA_NAMESPACE

namespace egg::arch::inline EGG_ISA_NAMESPACE {

#ifdef __AVXVNNI__
using avx_vnni = detail::vnni_products<detail::vnni_256>;
#endif
#ifdef __AVX512VNNI__
using avx512_vnni = detail::vnni_products<detail::vnni_512>;
#endif

}  // namespace egg::arch::inline EGG_ISA_NAMESPACE

#endif
