// The product of two activations, for gated units.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/ops/elementwise.hpp"

namespace egg::detail::inline EGG_TARGET {

/// clip(round(a · b / 16)), since activations are in Q4. The product fits 16 bits.
struct multiply_rule {
  static constexpr const char* name = "multiply";
  static constexpr std::size_t inputs = 2;

  static std::int8_t scalar(int a, int b) { return clip8((a * b + 8) >> 4); }

  template <class Arch>
  EGG_INLINE static i16<Arch> lanes(i16<Arch> a, i16<Arch> b) {
    return clip_lanes<Arch>((a * b + splat<Arch>(8)) >> 4);
  }
};

using multiply_op = elementwise_op<multiply_rule>;

}  // namespace egg::detail::inline EGG_TARGET
