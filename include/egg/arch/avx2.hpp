// AVX2. The members of a tag are internal; docs/backends.md says what each must do.
#pragma once

#ifdef __AVX2__

#include <cstddef>
#include <cstdint>

#include "egg/arch/batches.hpp"
#include "egg/core/config.hpp"

namespace egg::arch::inline EGG_ISA_NAMESPACE {

/// Unpacking works within 128-bit halves, so `wide::low` holds lanes 0–3 and 8–11, and
/// `wide::high` lanes 4–7 and 12–15.
struct avx2 : detail::batches<xsimd::avx2> {
  static constexpr const char* name = "avx2";

  static constexpr bool unsigned_panels = true;
  static constexpr bool bounded_atom = true;
  static constexpr std::size_t step_depth = 4;
  static constexpr std::size_t tile_rows = 6;

  EGG_INLINE static void interleave(i16 (&step)[step_depth]) {
    const i16 first = byte_pairs(step[0], step[1]);
    const i16 second = byte_pairs(step[2], step[3]);
    step[0] = _mm256_unpacklo_epi16(first, second);
    step[1] = _mm256_unpackhi_epi16(first, second);
  }

  // The widening atom is vpmaddwd + vpaddd: four int16 terms for each of 8 lanes, in two sums each.
  //
  //                        half a panel: four terms × lanes
  //                        ┌──────────┬──────────┐
  //   row 0: four terms →  │ sums.low │ sums.high│   6 rows take 12 of the 16 registers
  //                        └──────────┴──────────┘
  EGG_INLINE static void multiply_add_words(wide& sums, const std::int8_t* row,
                                            const i16 (&step)[2]) {
    // NOLINTNEXTLINE(misc-const-correctness): the asm writes it
    __m256i terms = _mm256_set1_epi64x(two_words_at(row));
    __m256i product;
    // Left to the compiler, unrolled steps are reassociated and shuffled, and Zen then sends adds
    // to its two multiply pipes. This order is a fifth faster.
    asm volatile(
        "vpmaddwd %[step_low], %[terms], %[product]\n"
        "vpmaddwd %[step_high], %[terms], %[terms]\n"
        "vpaddd %[product], %[low], %[low]\n"
        "vpaddd %[terms], %[high], %[high]"
        : [low] "+x"(sums.low.data), [high] "+x"(sums.high.data), [terms] "+&x"(terms),
          [product] "=&x"(product)
        : [step_low] "x"(step[0].data), [step_high] "x"(step[1].data));
  }

  // The bounded atom is vpmaddubsw + vpaddw: four byte terms for each of 16 lanes.
  EGG_INLINE static void multiply_add_bytes(i16 (&sums)[2], const std::int8_t* row,
                                            const i16 (&step)[2]) {
    __m256i terms = i32(word_at(row));  // NOLINT(misc-const-correctness): the asm writes it
    __m256i product;
    asm volatile(
        "vpmaddubsw %[terms], %[step_low], %[product]\n"
        "vpmaddubsw %[terms], %[step_high], %[terms]\n"
        "vpaddw %[product], %[low], %[low]\n"
        "vpaddw %[terms], %[high], %[high]"
        : [low] "+x"(sums[0].data), [high] "+x"(sums[1].data), [terms] "+&x"(terms),
          [product] "=&x"(product)
        : [step_low] "x"(step[0].data), [step_high] "x"(step[1].data));
  }

  /// Four steps of that atom on four rows. As separate statements, GCC spends a tenth of the loop
  /// on moves between registers.
  EGG_INLINE static void multiply_add_unit(i16 (&sums)[4][2], const std::int8_t* rows,
                                           std::size_t stride, const std::int8_t* panel) {
    __m256i low;
    __m256i high;
    __m256i terms;
    __m256i product;
#define EGG_ROW(address, first, second)       \
  "vpbroadcastd 4*\\step" address             \
  ", %[terms]\n"                              \
  "vpmaddubsw %[terms], %[low], %[product]\n" \
  "vpmaddubsw %[terms], %[high], %[terms]\n"  \
  "vpaddw %[product], %" first ", %" first    \
  "\n"                                        \
  "vpaddw %[terms], %" second ", %" second "\n"
    // clang-format off
    asm volatile(
        ".irp step, 0, 1, 2, 3\n"
        "vmovdqu 64*\\step(%[panel]), %[low]\n"
        "vmovdqu 64*\\step+32(%[panel]), %[high]\n"
        EGG_ROW("(%[rows])", "0", "1")
        EGG_ROW("(%[rows],%[stride])", "2", "3")
        EGG_ROW("(%[rows],%[stride],2)", "4", "5")
        EGG_ROW("(%[rows],%[third])", "6", "7")
        ".endr"
        // clang-format on
        : "+x"(sums[0][0].data), "+x"(sums[0][1].data), "+x"(sums[1][0].data),
          "+x"(sums[1][1].data), "+x"(sums[2][0].data), "+x"(sums[2][1].data),
          "+x"(sums[3][0].data), "+x"(sums[3][1].data), [low] "=&x"(low), [high] "=&x"(high),
          [terms] "=&x"(terms), [product] "=&x"(product)
        : [panel] "r"(panel), [rows] "r"(rows), [stride] "r"(stride), [third] "r"(3 * stride)
        : "memory");
#undef EGG_ROW
  }

  EGG_INLINE static bool is_zero(i8 bits) { return _mm256_testz_si256(bits, bits) != 0; }

  EGG_INLINE static i8 subtract_saturating(i8 first, i8 second) {
    return _mm256_subs_epi8(first, second);
  }

  EGG_INLINE static i16 dot_bytes(i8 as_unsigned, i8 as_signed) {
    return _mm256_maddubs_epi16(as_unsigned, as_signed);
  }

  EGG_INLINE static i32 dot_pairs(i16 first, i16 second) {
    return _mm256_madd_epi16(first, second);
  }

  EGG_INLINE static i32 add_dot_pairs(i32 sums, i16 first, i16 second) {
    const i32 products = dot_pairs(first, second);
    // In place, or GCC copies every sum once in each turn of a loop.
    asm("vpaddd %1, %0, %0" : "+x"(sums.data) : "x"(products.data));
    return sums;
  }

  EGG_INLINE static i16 add_neighbouring_words(i16 first, i16 second) {
    const __m256 left = _mm256_castsi256_ps(first);
    const __m256 right = _mm256_castsi256_ps(second);
    return _mm256_add_epi16(_mm256_castps_si256(_mm256_shuffle_ps(left, right, 0x88)),
                            _mm256_castps_si256(_mm256_shuffle_ps(left, right, 0xdd)));
  }

  EGG_INLINE static i32 add_neighbouring_sums(wide sums) {
    const i32 mixed = _mm256_hadd_epi32(sums.low, sums.high);
    return _mm256_permute4x64_epi64(mixed, 0xd8);
  }

  EGG_INLINE static i16 load_unsigned(const std::int8_t* bytes) {
    return _mm256_cvtepu8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes)));
  }

  EGG_INLINE static i16 load_bytes(const std::int8_t* bytes) {
    return _mm256_cvtepi8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes)));
  }

  EGG_INLINE static wide load_widened(const std::int8_t* bytes) {
    return {_mm256_cvtepi8_epi32(_mm_loadu_si64(bytes)),
            _mm256_cvtepi8_epi32(_mm_loadu_si64(bytes + 8))};
  }

  EGG_INLINE static void store_bytes(std::int8_t* bytes, i16 values) {
    _mm_storeu_si128(
        reinterpret_cast<__m128i*>(bytes),
        _mm_packs_epi16(_mm256_castsi256_si128(values), _mm256_extracti128_si256(values, 1)));
  }

  EGG_INLINE static wide widen(i16 values) {
    const __m256i signs = _mm256_srai_epi16(values, 15);
    return {_mm256_unpacklo_epi16(values, signs), _mm256_unpackhi_epi16(values, signs)};
  }

  EGG_INLINE static wide zip(i16 first, i16 second) {
    return {_mm256_unpacklo_epi16(first, second), _mm256_unpackhi_epi16(first, second)};
  }

  EGG_INLINE static i16 narrow(wide values) { return _mm256_packs_epi32(values.low, values.high); }

  EGG_INLINE static constexpr std::size_t wide_position(std::size_t lane) {
    return (lane & 3) | ((lane & 4) << 1) | ((lane & 8) >> 1);
  }

  EGG_INLINE static wide to_memory_order(wide values) {
    return {_mm256_permute2x128_si256(values.low, values.high, 0x20),
            _mm256_permute2x128_si256(values.low, values.high, 0x31)};
  }

  EGG_INLINE static i16 in_lane_order(i16 narrowed) {
    return _mm256_permute4x64_epi64(narrowed, 0xd8);
  }

  EGG_INLINE static i16 multiply_high(i16 first, i16 second) {
    return _mm256_mulhi_epi16(first, second);
  }

  EGG_INLINE static i16 multiply_rounded(i16 first, i16 second) {
    return _mm256_mulhrs_epi16(first, second);
  }

  EGG_INLINE static i16 look_up(const std::uint8_t (&table)[16], i16 indices) {
    const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(table));
    return _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(bytes), indices);
  }

  EGG_INLINE static u32 shift_right(u32 values, u32 counts) {
    return _mm256_srlv_epi32(values, counts);
  }
};

}  // namespace egg::arch::inline EGG_ISA_NAMESPACE

#endif
