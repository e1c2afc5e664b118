// The 64-bit mixing step that the seed law and the digests are built from.
#pragma once

#include <cstdint>

#include "egg/core/config.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Folds `field` into `state`. For a fixed state it is a bijection of the field, and the other way
/// round, and every input bit reaches every output bit (the SplitMix64 finaliser).
EGG_INLINE constexpr std::uint64_t mix(std::uint64_t state, std::uint64_t field) {
  std::uint64_t bits = state ^ ((field + 1) * 0x9e3779b97f4a7c15U);
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
  return bits ^ (bits >> 31);
}

}  // namespace egg::detail::inline EGG_TARGET
