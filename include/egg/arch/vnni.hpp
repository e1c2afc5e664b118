// AVX-VNNI and AVX-512 VNNI. Only their dot products differ from AVX2's and AVX-512's.
#pragma once

#ifdef __AVX2__

#include <cstddef>
#include <cstdint>

#include "egg/arch/avx2.hpp"
#include "egg/arch/avx512.hpp"

namespace egg::detail::inline EGG_ISA_NAMESPACE {

template <class Family, class Vnni, bool IsHalf = false>
struct vnni_unsigned_rows;

/// The atom is vpdpbusd: each 32-bit lane gains the products of four unsigned bytes of a panel and
/// four signed bytes of a row, without saturation. The family's tile keeps at least twelve sums in
/// flight, which covers its latency on two ports. `Vnni` holds the instruction, so that a test can
/// put a model in its place.
template <class Family, class Vnni>
struct vnni_products : Family {
  static constexpr const char* name = Vnni::name;
  static constexpr bool bounded_atom = false;
  using for_packed_weights = vnni_unsigned_rows<Family, Vnni>;
  /// Twice as fast as the family, it needs more rows for each weight that it fetches.
  static constexpr std::size_t block_rows = Family::lanes == 32 ? 128 : 96;
  static constexpr std::size_t block_depth = Family::lanes == 32 ? 768 : 1024;

  EGG_INLINE static void multiply_add(typename Family::wide& sums, const std::int8_t* row,
                                      const typename Family::i16 (&step)[2]) {
    const typename Family::i32 terms(Family::word_at(row));
    sums.low = Vnni::dot(sums.low, step[0], terms);
    sums.high = Vnni::dot(sums.high, step[1], terms);
  }

  EGG_INLINE static typename Family::i32 add_dot_bytes(typename Family::i32 sums,
                                                       typename Family::i8 as_unsigned,
                                                       typename Family::i8 as_signed) {
    return Vnni::dot(sums, as_unsigned, reinterpret_lanes<typename Family::i32>(as_signed));
  }

  /// vpdpwssd, which is vpmaddwd and vpaddd in one.
  EGG_INLINE static typename Family::i32 add_dot_pairs(typename Family::i32 sums,
                                                       typename Family::i16 first,
                                                       typename Family::i16 second) {
    return Vnni::dot_words(sums, first, second);
  }
};

/// The same atom with its operands exchanged. Rows of uint8 are then read where they lie, and what
/// their zero point adds follows from the panel's column sums, which are packed with it.
template <class Family, class Vnni, bool IsHalf>
struct vnni_unsigned_rows : vnni_products<Family, Vnni> {
  static constexpr bool unsigned_panels = false;
  static constexpr bool unsigned_rows = true;
  static constexpr std::size_t block_depth = 1024;
  static constexpr bool is_half = IsHalf;
  static constexpr std::size_t tile_rows = IsHalf ? 8 : Family::tile_rows;
  using for_half_panel = vnni_unsigned_rows<Family, Vnni, true>;

  EGG_INLINE static void multiply_add(typename Family::wide& sums, const std::int8_t* row,
                                      const typename Family::i16 (&step)[2]) {
    const typename Family::i32 terms(Family::word_at(row));
    sums.low = Vnni::dot(sums.low, terms, step[0]);
    if constexpr (!IsHalf) sums.high = Vnni::dot(sums.high, terms, step[1]);
  }
};

// In assembly, because GCC 12 copies the sums around each use of the intrinsics.

#ifdef __AVXVNNI__
struct vnni_256 {
  static constexpr const char* name = "avx-vnni";

  EGG_INLINE static __m256i dot(__m256i sums, __m256i as_unsigned, __m256i as_signed) {
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(as_unsigned), "x"(as_signed));
    return sums;
  }

  EGG_INLINE static __m256i dot_words(__m256i sums, __m256i first, __m256i second) {
    asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sums) : "x"(first), "x"(second));
    return sums;
  }
};
#endif

#if defined(EGG_HAS_AVX512) && defined(__AVX512VNNI__)
struct vnni_512 {
  static constexpr const char* name = "avx512-vnni";

  EGG_INLINE static __m512i dot(__m512i sums, __m512i as_unsigned, __m512i as_signed) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(as_unsigned), "v"(as_signed));
    return sums;
  }

  EGG_INLINE static __m512i dot_words(__m512i sums, __m512i first, __m512i second) {
    asm("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(first), "v"(second));
    return sums;
  }
};
#endif

}  // namespace egg::detail::inline EGG_ISA_NAMESPACE

namespace egg::arch::inline EGG_ISA_NAMESPACE {

#ifdef __AVXVNNI__
using avx_vnni = detail::vnni_products<avx2, detail::vnni_256>;
#endif
#if defined(EGG_HAS_AVX512) && defined(__AVX512VNNI__)
using avx512_vnni = detail::vnni_products<avx512, detail::vnni_512>;
#endif

}  // namespace egg::arch::inline EGG_ISA_NAMESPACE

#endif
