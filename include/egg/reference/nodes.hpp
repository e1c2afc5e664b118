// Node perturbation. A *draw* adds ±σ to each output of one layer, for one member at one position,
// and its fitness is compared with the clean pass's. An output's *credit* is
//
//   δ = Σ (fitness of the draw − clean fitness) · its sign in the draw, over the draws
//
// and a weight's gradient is Σ δ · its input, over members and positions.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/core/fixed_point.hpp"
#include "egg/core/seed_law.hpp"

namespace egg::detail::inline EGG_TARGET {

inline constexpr std::size_t max_draws = 256;
inline constexpr std::uint64_t max_draw_position = (std::uint64_t{1} << 36) - 1;

/// The nominal size of a credit.
inline constexpr int credit_unit = 1024;

/// One draw's signs for the members from `first_member` on.
struct node_noise {
  std::uint64_t stream = 0;
  std::uint64_t position = 0;  ///< the first, where an operation takes several
  std::size_t draw = 0;
  std::size_t first_member = 0;

  /// Of outputs 32 · `word` onwards. The member's number is the counter, so one key serves a block.
  [[nodiscard]] EGG_INLINE constexpr noise_key key(std::size_t word) const {
    return pair_key(stream, ((position * max_draws + draw) << 20) + word);
  }
};

/// What integer outputs are moved by.
constexpr int whole_sigma(double sigma) {
  return static_cast<int>(max<std::int64_t>((to_q16(sigma) + q16_one / 2) >> 16, 1));
}

namespace reference {

/// ±1. A word's signs are in the order of a pair's noise: each half has its top bit first.
EGG_INLINE constexpr int node_sign(const node_noise& noise, std::size_t member,
                                   std::size_t output) {
  const std::uint32_t word =
      noise_word(noise.key(output / 32), static_cast<std::uint32_t>(noise.first_member + member));
  return ((word >> ((output % 32) ^ 15)) & 1) != 0 ? -1 : 1;
}

/// What one of `draws` adds to the credits, given its gain in fitness and a factor in Q15. `limit`
/// is 32,767 / draws, so that a credit fits 16 bits.
EGG_INLINE constexpr std::int16_t draw_weight(std::int32_t gain, std::int32_t factor,
                                              std::int32_t limit) {
  return static_cast<std::int16_t>(
      clip<std::int32_t>((clip<std::int32_t>(gain, INT16_MAX) * factor + (1 << 14)) >> 15, limit));
}

/// What the next position's gain adds to this one's, for a discount in Q16.
EGG_INLINE constexpr std::int32_t discounted(std::int32_t gain, std::int32_t discount) {
  return static_cast<std::int32_t>(std::int64_t{gain} * discount / q16_one);
}

}  // namespace reference
}  // namespace egg::detail::inline EGG_TARGET
