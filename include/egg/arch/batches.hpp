// The one place that knows xsimd's types. Kernels use only its operators, min, max, abs, sadd,
// select, loads and stores, which mean the same from 8.1 to 14. Casts and reductions changed
// between those versions, so they are spelled here.
#pragma once

#include <cstddef>
#include <cstdint>
#include <xsimd/xsimd.hpp>

#include "egg/core/config.hpp"

namespace egg::detail::inline EGG_ISA_NAMESPACE {

template <class XsimdArch>
struct batches {
  using i16 = xsimd::batch<std::int16_t, XsimdArch>;
  using u16 = xsimd::batch<std::uint16_t, XsimdArch>;
  using i32 = xsimd::batch<std::int32_t, XsimdArch>;
  using u32 = xsimd::batch<std::uint32_t, XsimdArch>;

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
    EGG_INLINE wide operator>>(const i32& counts) const { return {low >> counts, high >> counts}; }
  };

  EGG_INLINE static wide zero() { return {i32(0), i32(0)}; }
};

/// The same bits as lanes of another type.
template <class To, class From>
EGG_INLINE To reinterpret_lanes(const From& from) {
  return To(__builtin_bit_cast(typename To::register_type, from.data));
}

/// Folds the lanes of a batch into one value.
template <class Result, class Batch, class Fold>
EGG_INLINE Result fold_lanes(const Batch& batch, Result start, Fold fold) {
  typename Batch::value_type values[Batch::size];
  batch.store_unaligned(values);
  for (const auto value : values) start = fold(start, static_cast<Result>(value));
  return start;
}

template <class Result, class Batch>
EGG_INLINE Result sum_lanes(const Batch& batch) {
  return fold_lanes(batch, Result{0},
                    [](Result sum, Result value) EGG_INLINE_LAMBDA { return sum + value; });
}

template <class Result, class Batch>
EGG_INLINE Result largest_lane(const Batch& batch) {
  return fold_lanes(batch, Result{INT32_MIN}, [](Result top, Result value) EGG_INLINE_LAMBDA {
    return top < value ? value : top;
  });
}

}  // namespace egg::detail::inline EGG_ISA_NAMESPACE
