// The projected estimator. A perturbation a bᵀ acts on a pair only through b·x, for the inputs x
// that it saw, so the rest of b adds nothing but variance to its gradient. That takes
//
//   b̃ = √K · Σₜ (b·cₜ) cₜ / ‖cₜ‖²
//
// in place of b, where cₜ is an input less most of the inputs' running mean.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/core/config.hpp"
#include "egg/core/fixed_point.hpp"

namespace egg::detail::inline EGG_TARGET::reference {

/// The running mean of the inputs, in Q8, is taken over the first input of each of these pairs.
inline constexpr std::uint64_t sampled_pairs = 32;

/// Moves it a sixteenth of the way, or more in the first steps, to the mean of `count` inputs.
constexpr std::int16_t next_input_mean(std::int16_t mean, std::int32_t sum, std::int32_t count,
                                       std::uint64_t step) {
  const auto window = static_cast<std::int32_t>(min<std::uint64_t>(step + 1, 16));
  return static_cast<std::int16_t>(mean + (sum * 256 / count - mean) / window);
}

/// Seven eighths of it. With all of it, a weight on a constant input would never move.
constexpr std::int16_t input_centre(std::int16_t mean) {
  return static_cast<std::int16_t>((7 * mean + 1024) >> 11);
}

/// Both members of a pair count alike, or the sign of the noise would bias c.
constexpr int centred_input(int plus, int minus, int centre) {
  return clip8(((plus + minus) >> 1) - centre);
}

/// √K in Q23, below 2³¹.
constexpr std::uint32_t projection_root(std::size_t depth) {
  return static_cast<std::uint32_t>(integer_sqrt(std::uint64_t{depth} << 46));
}

/// √K · (b·c) / ‖c‖² in Q13. `quarter_norm` is K + Σ (c² >> 2), which is below 2²⁸ and never zero.
EGG_INLINE constexpr std::int16_t projection_factor(std::int32_t along, std::int32_t quarter_norm,
                                                    std::uint32_t root) {
  const std::int64_t reciprocal = root / static_cast<std::uint32_t>(quarter_norm);
  return static_cast<std::int16_t>(clip<std::int64_t>((along * reciprocal) >> 12, INT16_MAX));
}

/// Adds one input's term to an element of b̃, which is in Q6.
constexpr std::int16_t projected_sum(std::int16_t sum, int factor, int centred) {
  return saturate16(sum + ((factor * centred + 64) >> 7));
}

/// After T inputs in unrelated directions, b̃ has deviation √(T · (K + T − 1) / K). This is 256 over
/// that, and at least 1.
constexpr std::int16_t projection_scale(std::uint64_t inputs, std::size_t depth) {
  const auto count = min<std::uint64_t>(max<std::uint64_t>(inputs, 1), 1 << 16);
  const std::uint64_t square = (std::uint64_t{depth} << 16) / (count * (depth + count - 1));
  return static_cast<std::int16_t>(max<std::uint64_t>(integer_sqrt(square), 1));
}

/// Half of fitness · b̃ at deviation one, where `factor` is fitness · `projection_scale`.
constexpr std::int8_t weighted_projection(int factor, int sum) {
  return clip8((factor * sum + (1 << 14)) >> 15);
}

}  // namespace egg::detail::inline EGG_TARGET::reference
