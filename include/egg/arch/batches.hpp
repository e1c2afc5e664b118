// The one place that knows xsimd's types. Kernels use only its operators, min, max, abs, all, loads
// and stores, which mean the same from 8.1 to 14. Casts and reductions changed between those
// versions, so they are spelled here.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/core/config.hpp"

// GCC 12 warns of the undefined operand inside its own AVX-512 intrinsics, wherever they are used.
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#ifdef __SSE4_1__
#include <immintrin.h>
#endif
#include <xsimd/xsimd.hpp>
#pragma GCC diagnostic pop

namespace egg::detail::inline EGG_ISA_NAMESPACE {

template <class XsimdArch>
struct batches {
  using i8 = xsimd::batch<std::int8_t, XsimdArch>;
  using u8 = xsimd::batch<std::uint8_t, XsimdArch>;
  using i16 = xsimd::batch<std::int16_t, XsimdArch>;
  using u16 = xsimd::batch<std::uint16_t, XsimdArch>;
  using i32 = xsimd::batch<std::int32_t, XsimdArch>;
  using u32 = xsimd::batch<std::uint32_t, XsimdArch>;
  using u64 = xsimd::batch<std::uint64_t, XsimdArch>;

  static constexpr std::size_t lanes = i16::size;

  /// One int32 for each lane of an i16, in the order that the instruction set finds cheapest.
  struct wide {
    i32 low;
    i32 high;

    EGG_INLINE wide operator+(const wide& other) const {
      return {low + other.low, high + other.high};
    }
    EGG_INLINE wide operator*(const wide& other) const {
      return {low * other.low, high * other.high};
    }
    EGG_INLINE wide operator*(const i32& factor) const { return {low * factor, high * factor}; }
  };

  EGG_INLINE static wide zero() { return {i32(0), i32(0)}; }

  /// The low bytes of two vectors, side by side in each lane.
  EGG_INLINE static i16 byte_pairs(i16 low, i16 high) { return (low & i16(0xff)) | (high << 8); }

  EGG_INLINE static std::int32_t word_at(const void* bytes) {
    std::int32_t word = 0;
    __builtin_memcpy(&word, bytes, sizeof(word));
    return word;
  }

  EGG_INLINE static std::int64_t two_words_at(const void* bytes) {
    std::int64_t words = 0;
    __builtin_memcpy(&words, bytes, sizeof(words));
    return words;
  }

  // What most instruction sets leave as it is.
  static constexpr bool unsigned_panels = false;
  static constexpr bool unsigned_rows = false;
  static constexpr bool multiplies_tiles = false;
  static constexpr bool adds_strips = false;
  static constexpr bool bounded_atom = false;
  static constexpr bool masks_bytes = false;
  /// The cache block of a large product: rows that are staged together, and their terms. A panel
  /// of that depth should fill at most half of the nearest cache.
  static constexpr std::size_t block_rows = 64;
  static constexpr std::size_t block_depth = 1024;
  /// The room for a block and its sums, where the usual scratch buffer is too small.
  static constexpr std::size_t block_bytes = 0;

  /// The tag that multiplies by packed weights, if it is another.
  using for_packed_weights = void;

  struct matmul_scope {
    EGG_INLINE explicit matmul_scope(std::size_t /*depth*/) {}
    EGG_INLINE static void renew(std::size_t /*depth*/) {}
  };

  EGG_INLINE static constexpr std::size_t wide_position(std::size_t lane) { return lane; }
  EGG_INLINE static i16 add_saturating(i16 first, i16 second) { return xsimd::sadd(first, second); }
  EGG_INLINE static wide to_memory_order(wide values) { return values; }
  EGG_INLINE static i16 in_lane_order(i16 narrowed) { return narrowed; }
  EGG_INLINE static wide shift_sums(wide values, i32 count) {
    return {values.low >> count, values.high >> count};
  }
};

/// Calls `visit(i)` for i < Rows, unrolled so that a tile's sums stay in registers.
template <std::size_t Rows, class Visit>
EGG_INLINE void for_each_row(Visit visit) {
#pragma GCC unroll 16
  for (std::size_t i = 0; i != Rows; ++i) visit(i);
}

/// The same bits as lanes of another type.
template <class To, class From>
EGG_INLINE To reinterpret_lanes(const From& from) {
  return To(__builtin_bit_cast(typename To::register_type, from.data));
}

/// Folds `Bytes` of lanes into one `T`, by halves. The compiler turns the copies into shuffles.
template <class T, std::size_t Bytes, class Lane = T, class Fold>
EGG_INLINE T fold_halves(const void* lanes, Fold fold) {
  if constexpr (Bytes == sizeof(T)) {
    T value;
    __builtin_memcpy(&value, lanes, sizeof(T));
    return value;
  } else {
    using half [[gnu::vector_size(Bytes / 2)]] = Lane;
    half low;
    half high;
    __builtin_memcpy(&low, lanes, sizeof(half));
    __builtin_memcpy(&high, static_cast<const char*>(lanes) + sizeof(half), sizeof(half));
    const half folded = fold(low, high);
    return fold_halves<T, Bytes / 2, Lane>(&folded, fold);
  }
}

/// The sum must fit a lane.
template <class Batch>
EGG_INLINE auto sum_lanes(const Batch& batch) {
  return fold_halves<typename Batch::value_type, sizeof(batch.data)>(
      &batch.data, [](auto low, auto high) EGG_INLINE_LAMBDA { return low + high; });
}

template <class Batch>
EGG_INLINE auto largest_lane(const Batch& batch) {
  return fold_halves<typename Batch::value_type, sizeof(batch.data)>(
      &batch.data, [](auto low, auto high) EGG_INLINE_LAMBDA { return low < high ? high : low; });
}

}  // namespace egg::detail::inline EGG_ISA_NAMESPACE
