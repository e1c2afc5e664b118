// SSE4.1. The members of a tag are internal; docs/backends.md says what each must do.
#pragma once

#ifdef __SSE4_1__

#include <cstddef>
#include <cstdint>

#include "egg/arch/batches.hpp"
#include "egg/core/config.hpp"

namespace egg::arch::inline EGG_ISA_NAMESPACE {

/// AVX2's two atoms at half the width. The empty asm statements keep the compiler from
/// reassociating unrolled steps, which would spill their products.
struct sse4 : detail::batches<xsimd::sse4_1> {
  static constexpr const char* name = "sse4";
  static constexpr bool unsigned_panels = true;
  static constexpr bool bounded_atom = true;
  static constexpr std::size_t step_depth = 4;
  static constexpr std::size_t tile_rows = 4;

  EGG_INLINE static void interleave(i16 (&step)[step_depth]) {
    const i16 first = byte_pairs(step[0], step[1]);
    const i16 second = byte_pairs(step[2], step[3]);
    step[0] = _mm_unpacklo_epi16(first, second);
    step[1] = _mm_unpackhi_epi16(first, second);
  }

  EGG_INLINE static void multiply_add_words(wide& sums, const std::int8_t* row,
                                            const i16 (&step)[2]) {
    const __m128i terms = _mm_set1_epi64x(two_words_at(row));
    sums.low += i32(_mm_madd_epi16(step[0], terms));
    sums.high += i32(_mm_madd_epi16(step[1], terms));
    asm("" : "+x"(sums.low.data), "+x"(sums.high.data));
  }

  EGG_INLINE static void multiply_add_bytes(i16 (&sums)[2], const std::int8_t* row,
                                            const i16 (&step)[2]) {
    const i32 terms(word_at(row));
    sums[0] += i16(_mm_maddubs_epi16(step[0], terms));
    sums[1] += i16(_mm_maddubs_epi16(step[1], terms));
    asm("" : "+x"(sums[0].data), "+x"(sums[1].data));
  }

  EGG_INLINE static bool is_zero(i8 bits) { return _mm_testz_si128(bits, bits) != 0; }

  EGG_INLINE static i8 subtract_saturating(i8 first, i8 second) {
    return _mm_subs_epi8(first, second);
  }

  EGG_INLINE static i16 dot_bytes(i8 as_unsigned, i8 as_signed) {
    return _mm_maddubs_epi16(as_unsigned, as_signed);
  }

  EGG_INLINE static i32 dot_pairs(i16 first, i16 second) { return _mm_madd_epi16(first, second); }

  EGG_INLINE static i32 add_dot_pairs(i32 sums, i16 first, i16 second) {
    const i32 products = dot_pairs(first, second);
    // In place, or GCC copies every sum once in each turn of a loop.
    asm("paddd %1, %0" : "+x"(sums.data) : "x"(products.data));
    return sums;
  }

  EGG_INLINE static i16 add_neighbouring_words(i16 first, i16 second) {
    const __m128 left = _mm_castsi128_ps(first);
    const __m128 right = _mm_castsi128_ps(second);
    return _mm_add_epi16(_mm_castps_si128(_mm_shuffle_ps(left, right, 0x88)),
                         _mm_castps_si128(_mm_shuffle_ps(left, right, 0xdd)));
  }

  EGG_INLINE static i32 add_neighbouring_sums(wide sums) {
    return _mm_hadd_epi32(sums.low, sums.high);
  }

  EGG_INLINE static i16 load_unsigned(const std::int8_t* bytes) {
    return _mm_cvtepu8_epi16(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(bytes)));
  }

  EGG_INLINE static i16 load_bytes(const std::int8_t* bytes) {
    return _mm_cvtepi8_epi16(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(bytes)));
  }

  EGG_INLINE static wide load_widened(const std::int8_t* bytes) {
    return {_mm_cvtepi8_epi32(_mm_cvtsi32_si128(word_at(bytes))),
            _mm_cvtepi8_epi32(_mm_cvtsi32_si128(word_at(bytes + 4)))};
  }

  EGG_INLINE static void store_bytes(std::int8_t* bytes, i16 values) {
    _mm_storel_epi64(reinterpret_cast<__m128i*>(bytes), _mm_packs_epi16(values, values));
  }

  EGG_INLINE static wide widen(i16 values) {
    const __m128i signs = _mm_srai_epi16(values, 15);
    return {_mm_unpacklo_epi16(values, signs), _mm_unpackhi_epi16(values, signs)};
  }

  EGG_INLINE static wide zip(i16 first, i16 second) {
    return {_mm_unpacklo_epi16(first, second), _mm_unpackhi_epi16(first, second)};
  }

  EGG_INLINE static i16 narrow(wide values) { return _mm_packs_epi32(values.low, values.high); }

  EGG_INLINE static wide shift_sums(wide values, i32 count) {
    const __m128i low_lane = _mm_srli_epi64(count, 32);
    return {_mm_sra_epi32(values.low, low_lane), _mm_sra_epi32(values.high, low_lane)};
  }

  EGG_INLINE static i16 multiply_high(i16 first, i16 second) {
    return _mm_mulhi_epi16(first, second);
  }

  EGG_INLINE static i16 multiply_rounded(i16 first, i16 second) {
    return _mm_mulhrs_epi16(first, second);
  }

  EGG_INLINE static i16 look_up(const std::uint8_t (&table)[16], i16 indices) {
    return _mm_shuffle_epi8(_mm_loadu_si128(reinterpret_cast<const __m128i*>(table)), indices);
  }

  /// There is no shift by lanes, so the whole vector is shifted by each lane's count in turn.
  EGG_INLINE static u32 shift_right(u32 values, u32 counts) {
    const __m128i even = _mm_blend_epi16(counts, _mm_setzero_si128(), 0xcc);
    const __m128i odd = _mm_srli_epi64(counts, 32);
    const __m128i low =
        _mm_blend_epi16(_mm_srl_epi32(values, even), _mm_srl_epi32(values, odd), 0xcc);
    const __m128i high = _mm_blend_epi16(_mm_srl_epi32(values, _mm_srli_si128(even, 8)),
                                         _mm_srl_epi32(values, _mm_srli_si128(odd, 8)), 0xcc);
    return _mm_blend_epi16(low, high, 0xf0);
  }
};

}  // namespace egg::arch::inline EGG_ISA_NAMESPACE

#endif
