// The single-gate GRU between its products. The gate is (forget + 127) / 256.
#pragma once

#include <cstdint>

#include "egg/core/fixed_point.hpp"

namespace egg::detail::inline EGG_TARGET::reference {

/// The part of the state that the candidate sees.
constexpr std::int8_t gated_state(int forget, int state) {
  return clip8(((forget + int8_limit) * state) >> 8);
}

/// The state moved toward the candidate.
constexpr std::int8_t blended_state(int forget, int candidate, int state) {
  return clip8(state + (((forget + int8_limit) * (candidate - state)) >> 8));
}

}  // namespace egg::detail::inline EGG_TARGET::reference
