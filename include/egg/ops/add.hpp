// Sums of activations, clipped to ±127.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "egg/ops/elementwise.hpp"

namespace egg::detail::inline EGG_TARGET {

template <std::size_t Terms>
struct sum_rule {
  static constexpr const char* name = std::array{"copy", "add", "add-three"}[Terms - 1];
  static constexpr std::size_t inputs = Terms;

  static std::int8_t scalar(auto... terms) { return clip8((0 + ... + terms)); }

  template <class Arch>
  EGG_INLINE static i16<Arch> lanes(auto... terms) {
    return clip_lanes<Arch>((... + terms));
  }
};

using copy_op = elementwise_op<sum_rule<1>>;
using add_op = elementwise_op<sum_rule<2>>;
using add_three_op = elementwise_op<sum_rule<3>>;

}  // namespace egg::detail::inline EGG_TARGET
