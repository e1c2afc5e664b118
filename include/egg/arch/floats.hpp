// Vectors of floats. They are the compiler's own and not xsimd's, so that the scalar tag has them
// too, and so that each operator is one IEEE operation on every instruction set.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/arch/batches.hpp"
#include "egg/arch/scalar.hpp"
#include "egg/core/config.hpp"

#ifdef __aarch64__
#include <arm_neon.h>
#endif

namespace egg::detail::inline EGG_ISA_NAMESPACE {

template <class T, std::size_t Count>
struct vector_of {
  // NOLINTNEXTLINE(modernize-use-using): GCC drops the attribute from a dependent alias
  typedef T type __attribute__((vector_size(Count * sizeof(T))));
};

/// Two vectors of floats are as wide as a panel.
template <class Arch>
inline constexpr std::size_t float_lanes = Arch::lanes / 2;
template <>
inline constexpr std::size_t float_lanes<arch::scalar> = 4;

template <class Arch>
using floats = typename vector_of<float, float_lanes<Arch>>::type;
template <class Arch>
using float_bits = typename vector_of<std::uint32_t, float_lanes<Arch>>::type;
template <class Arch>
using whole_numbers = typename vector_of<std::int32_t, float_lanes<Arch>>::type;

/// The rows of a tile whose sums are two vectors each, with four registers left over.
template <class Arch>
inline constexpr std::size_t float_tile_rows =
#ifdef __x86_64__
    float_lanes<Arch> < 16 ? 6 : 8;
#else
    8;
#endif

template <class Vector>
EGG_INLINE Vector load_vector(const void* from) {
  Vector values;
  __builtin_memcpy(&values, from, sizeof(values));
  return values;
}

template <class Vector>
EGG_INLINE void store_vector(void* to, Vector values) {
  __builtin_memcpy(to, &values, sizeof(values));
}

/// Subtracting zero changes no float, so it costs nothing; adding it would change −0.
template <class Arch>
EGG_INLINE floats<Arch> repeated(float value) {
  return value - floats<Arch>{};
}

template <class Vector>
EGG_INLINE Vector max_lanes(Vector first, Vector second) {
  return first > second ? first : second;
}

template <class Vector>
EGG_INLINE Vector min_lanes(Vector first, Vector second) {
  return first < second ? first : second;
}

template <class Arch>
EGG_INLINE floats<Arch> keep_bits(floats<Arch> values, std::uint32_t mask) {
  return __builtin_bit_cast(floats<Arch>, __builtin_bit_cast(float_bits<Arch>, values) & mask);
}

/// first · second + sum, in one instruction where there is one. Only where the product is exact is
/// the result the same everywhere.
template <class Vector>
EGG_INLINE Vector multiply_add_floats(Vector first, Vector second, Vector sum) {
#ifdef __AVX512F__
  if constexpr (sizeof(Vector) == 64) return _mm512_fmadd_ps(first, second, sum);
#endif
#ifdef __FMA__
  if constexpr (sizeof(Vector) == 32) return _mm256_fmadd_ps(first, second, sum);
#endif
#ifdef __aarch64__
  return vfmaq_f32(sum, first, second);
#else
  return first * second + sum;
#endif
}

/// Where a panel of 16-bit floats keeps a lane: each word has a lane of the first vector below the
/// same lane of the second.
template <class Arch>
EGG_INLINE constexpr std::size_t short_float_position(std::size_t lane) {
  return 2 * (lane % float_lanes<Arch>)+lane / float_lanes<Arch>;
}

/// A 16-bit float is the upper half of a float.
template <class Arch>
EGG_INLINE void load_short_floats(floats<Arch> (&pair)[2], const void* from) {
  const auto words = load_vector<float_bits<Arch>>(from);
  pair[0] = __builtin_bit_cast(floats<Arch>, words << 16);
  pair[1] = __builtin_bit_cast(floats<Arch>, words & 0xffff0000U);
}

/// Two vectors' worth of int8.
template <class Arch>
EGG_INLINE void load_from_bytes(whole_numbers<Arch> (&pair)[2], const std::int8_t* bytes) {
  if constexpr (is_scalar<Arch>) {
    pair[0] = whole_numbers<Arch>{bytes[0], bytes[1], bytes[2], bytes[3]};
    pair[1] = whole_numbers<Arch>{bytes[4], bytes[5], bytes[6], bytes[7]};
  } else {
    const typename Arch::wide both = Arch::load_widened(bytes);
    pair[0] = __builtin_bit_cast(whole_numbers<Arch>, both.low.data);
    pair[1] = __builtin_bit_cast(whole_numbers<Arch>, both.high.data);
  }
}

/// The same bits as one of the instruction set's own vectors.
template <class Batch, class Vector>
EGG_INLINE Batch as_batch(Vector values) {
  return Batch(__builtin_bit_cast(typename Batch::register_type, values));
}

/// The values must fit int8. A `flip` of −128 stores them as the uint8 that are 128 more.
template <class Arch>
EGG_INLINE void store_as_bytes(std::int8_t* bytes, const whole_numbers<Arch> (&pair)[2],
                               std::int32_t flip = 0) {
  if constexpr (is_scalar<Arch>) {
    for (std::size_t i = 0; i < 8; ++i)
      bytes[i] = static_cast<std::int8_t>(pair[i / 4][i % 4] ^ flip);
  } else {
    using i32 = typename Arch::i32;
    Arch::store_bytes(
        bytes, Arch::in_lane_order(Arch::narrow({as_batch<i32>(pair[0]), as_batch<i32>(pair[1])})) ^
                   typename Arch::i16(static_cast<std::int16_t>(flip)));
  }
}

/// Folds the second half of `Count` vectors onto the first, again and again, until four lanes are
/// left. The order depends on how many values there are, and not on the width of a vector.
template <class T, class Vector, std::size_t Count, class Fold>
EGG_INLINE typename vector_of<T, 4>::type fold_to_four(const Vector (&values)[Count], Fold fold) {
  if constexpr (Count > 1) {
    Vector folded[Count / 2];
    for_each_row<Count / 2>([&](std::size_t i) EGG_INLINE_LAMBDA {
      folded[i] = fold(values[i], values[i + Count / 2]);
    });
    return fold_to_four<T>(folded, fold);
  } else if constexpr (sizeof(Vector) > 4 * sizeof(T)) {
    using half = typename vector_of<T, sizeof(Vector) / sizeof(T) / 2>::type;
    const half halves[2] = {
        load_vector<half>(values),
        load_vector<half>(reinterpret_cast<const char*>(values) + sizeof(half))};
    return fold_to_four<T>(halves, fold);
  } else {
    return values[0];
  }
}

template <class T, class Vector, std::size_t Count>
EGG_INLINE auto sum_to_four(const Vector (&values)[Count]) {
  return fold_to_four<T>(values, [](auto low, auto high) EGG_INLINE_LAMBDA { return low + high; });
}

template <class Vector, std::size_t Count>
EGG_INLINE float largest_float(const Vector (&values)[Count]) {
  const auto four = fold_to_four<float>(
      values, [](auto low, auto high) EGG_INLINE_LAMBDA { return max_lanes(low, high); });
  return max_lanes<float>(max_lanes<float>(four[0], four[1]), max_lanes<float>(four[2], four[3]));
}

}  // namespace egg::detail::inline EGG_ISA_NAMESPACE
