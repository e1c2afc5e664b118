// AVX-512 as Skylake has it. The members of a tag are internal; docs/backends.md says what each
// must do.
#pragma once

#if defined(__AVX512BW__) && defined(__AVX512CD__) && defined(__AVX512DQ__) && defined(__AVX512VL__)

#include <cstddef>
#include <cstdint>

#include "egg/arch/batches.hpp"
#include "egg/core/config.hpp"

#define EGG_HAS_AVX512

namespace egg::arch::inline EGG_ISA_NAMESPACE {

/// AVX2's two atoms at twice the width. Unpacking works within 128-bit quarters, so `wide::low`
/// holds the first four lanes of every eight. The empty asm statements keep the compiler from
/// reassociating unrolled steps.
struct avx512 : detail::batches<xsimd::avx512bw> {
  static constexpr const char* name = "avx512";
  static constexpr bool unsigned_panels = true;
  static constexpr bool bounded_atom = true;
  static constexpr bool masks_bytes = true;
  static constexpr std::size_t step_depth = 4;
  static constexpr std::size_t tile_rows = 8;
  static constexpr std::size_t block_depth = 768;

  EGG_INLINE static void interleave(i16 (&step)[step_depth]) {
    const i16 first = byte_pairs(step[0], step[1]);
    const i16 second = byte_pairs(step[2], step[3]);
    step[0] = _mm512_unpacklo_epi16(first, second);
    step[1] = _mm512_unpackhi_epi16(first, second);
  }

  EGG_INLINE static void multiply_add_words(wide& sums, const std::int8_t* row,
                                            const i16 (&step)[2]) {
    const __m512i terms = _mm512_set1_epi64(two_words_at(row));
    sums.low += i32(_mm512_madd_epi16(step[0], terms));
    sums.high += i32(_mm512_madd_epi16(step[1], terms));
    asm volatile("" : "+v"(sums.low.data), "+v"(sums.high.data));
  }

  EGG_INLINE static void multiply_add_bytes(i16 (&sums)[2], const std::int8_t* row,
                                            const i16 (&step)[2]) {
    const i32 terms(word_at(row));
    sums[0] += i16(_mm512_maddubs_epi16(step[0], terms));
    sums[1] += i16(_mm512_maddubs_epi16(step[1], terms));
    asm volatile("" : "+v"(sums[0].data), "+v"(sums[1].data));
  }

  EGG_INLINE static bool is_zero(i8 bits) { return _mm512_test_epi32_mask(bits, bits) == 0; }

  EGG_INLINE static i8 subtract_saturating(i8 first, i8 second) {
    return _mm512_subs_epi8(first, second);
  }

  EGG_INLINE static i16 dot_bytes(i8 as_unsigned, i8 as_signed) {
    return _mm512_maddubs_epi16(as_unsigned, as_signed);
  }

  EGG_INLINE static i32 dot_pairs(i16 first, i16 second) {
    return _mm512_madd_epi16(first, second);
  }

  EGG_INLINE static i32 add_dot_pairs(i32 sums, i16 first, i16 second) {
    const i32 products = dot_pairs(first, second);
    // In place, or GCC copies every sum once in each turn of a loop.
    asm("vpaddd %1, %0, %0" : "+v"(sums.data) : "v"(products.data));
    return sums;
  }

  EGG_INLINE static i16 add_neighbouring_words(i16 first, i16 second) {
    const __m512 left = _mm512_castsi512_ps(first);
    const __m512 right = _mm512_castsi512_ps(second);
    return _mm512_add_epi16(_mm512_castps_si512(_mm512_shuffle_ps(left, right, 0x88)),
                            _mm512_castps_si512(_mm512_shuffle_ps(left, right, 0xdd)));
  }

  EGG_INLINE static i32 add_neighbouring_sums(wide sums) {
    const i32 even = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
    return _mm512_add_epi32(_mm512_permutex2var_epi32(sums.low, even, sums.high),
                            _mm512_permutex2var_epi32(sums.low, even + 1, sums.high));
  }

  EGG_INLINE static i16 load_unsigned(const std::int8_t* bytes) {
    return _mm512_cvtepu8_epi16(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(bytes)));
  }

  EGG_INLINE static i16 load_bytes(const std::int8_t* bytes) {
    return _mm512_cvtepi8_epi16(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(bytes)));
  }

  EGG_INLINE static wide load_widened(const std::int8_t* bytes) {
    const auto* halves = reinterpret_cast<const __m128i*>(bytes);
    return {_mm512_cvtepi8_epi32(_mm_loadu_si128(halves)),
            _mm512_cvtepi8_epi32(_mm_loadu_si128(halves + 1))};
  }

  EGG_INLINE static void store_bytes(std::int8_t* bytes, i16 values) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(bytes), _mm512_cvtsepi16_epi8(values));
  }

  EGG_INLINE static wide widen(i16 values) {
    const __m512i signs = _mm512_srai_epi16(values, 15);
    return {_mm512_unpacklo_epi16(values, signs), _mm512_unpackhi_epi16(values, signs)};
  }

  EGG_INLINE static wide zip(i16 first, i16 second) {
    return {_mm512_unpacklo_epi16(first, second), _mm512_unpackhi_epi16(first, second)};
  }

  EGG_INLINE static i16 narrow(wide values) { return _mm512_packs_epi32(values.low, values.high); }

  EGG_INLINE static constexpr std::size_t wide_position(std::size_t lane) {
    return (lane & 3) | ((lane & 4) << 2) | ((lane & 24) >> 1);
  }

  EGG_INLINE static wide to_memory_order(wide values) {
    return {pick(values, _mm512_setr_epi64(0, 1, 8, 9, 2, 3, 10, 11)),
            pick(values, _mm512_setr_epi64(4, 5, 12, 13, 6, 7, 14, 15))};
  }

  EGG_INLINE static i16 in_lane_order(i16 narrowed) {
    return _mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7), narrowed);
  }

  /// xsimd 8.1's goes through its `select`, which does not compile unoptimised.
  EGG_INLINE static i16 add_saturating(i16 first, i16 second) {
    return _mm512_adds_epi16(first, second);
  }

  EGG_INLINE static i16 multiply_high(i16 first, i16 second) {
    return _mm512_mulhi_epi16(first, second);
  }

  EGG_INLINE static i16 multiply_rounded(i16 first, i16 second) {
    return _mm512_mulhrs_epi16(first, second);
  }

  EGG_INLINE static i16 look_up(const std::uint8_t (&table)[16], i16 indices) {
    const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(table));
    return _mm512_shuffle_epi8(_mm512_broadcast_i32x4(bytes), indices);
  }

  EGG_INLINE static u32 shift_right(u32 values, u32 counts) {
    return _mm512_srlv_epi32(values, counts);
  }

  /// Copies the first `size` of `Bytes`, and touches no other byte of either side.
  template <std::size_t Bytes>
  EGG_INLINE static void copy_masked(void* to, const void* from, std::size_t size) {
    if constexpr (Bytes == 32) {
      const auto mask = static_cast<__mmask32>(first_bits(size));
      _mm256_mask_storeu_epi8(to, mask, _mm256_maskz_loadu_epi8(mask, from));
    } else {
      for (std::size_t at = 0; at < size; at += 64) {
        const __mmask64 mask = first_bits(size - at);
        _mm512_mask_storeu_epi8(static_cast<char*>(to) + at, mask,
                                _mm512_maskz_loadu_epi8(mask, static_cast<const char*>(from) + at));
      }
    }
  }

  /// The same, but it reads all of `from`, which the compiler can then keep in registers.
  template <std::size_t Bytes>
  EGG_INLINE static void store_masked(void* to, const void* from, std::size_t size) {
    if constexpr (Bytes == 32) {
      _mm256_mask_storeu_epi8(to, static_cast<__mmask32>(first_bits(size)),
                              _mm256_loadu_si256(static_cast<const __m256i*>(from)));
    } else {
      static_assert(Bytes % 64 == 0);
      detail::for_each_row<Bytes / 64>([&](std::size_t i) EGG_INLINE_LAMBDA {
        if (64 * i >= size) return;
        _mm512_mask_storeu_epi8(static_cast<__m512i*>(to) + i, first_bits(size - 64 * i),
                                _mm512_loadu_si512(static_cast<const __m512i*>(from) + i));
      });
    }
  }

  /// As `copy_masked`, but it rewrites all of `to`, so that a load can follow at once.
  template <std::size_t Bytes>
  EGG_INLINE static void merge_masked(void* to, const void* from, std::size_t size) {
    if constexpr (Bytes == 32) {
      auto* const out = static_cast<__m256i*>(to);
      const auto mask = static_cast<__mmask32>(first_bits(size));
      _mm256_storeu_si256(out, _mm256_mask_loadu_epi8(_mm256_loadu_si256(out), mask, from));
    } else {
      for (std::size_t at = 0; at < Bytes && at < size; at += 64) {
        char* const out = static_cast<char*>(to) + at;
        _mm512_storeu_si512(out,
                            _mm512_mask_loadu_epi8(_mm512_loadu_si512(out), first_bits(size - at),
                                                   static_cast<const char*>(from) + at));
      }
    }
  }

 private:
  EGG_INLINE static __mmask64 first_bits(std::size_t count) {
    return count >= 64 ? ~__mmask64{0} : (__mmask64{1} << count) - 1;
  }

  EGG_INLINE static i32 pick(wide values, __m512i quadwords) {
    return _mm512_permutex2var_epi64(values.low, quadwords, values.high);
  }
};

}  // namespace egg::arch::inline EGG_ISA_NAMESPACE

#endif
