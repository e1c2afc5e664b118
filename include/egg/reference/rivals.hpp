// The loss of a draw, by a sampled softmax. The clean pass gives the share s of the probability
// that is not the target's, and samples a few *rivals* from that share. If a draw raises rival k's
// logit by dₖ bits more than the target's, its loss rises by
//
//   log₂(1 − s + s · mean 2^dₖ)
//
// whose argument is unbiased. So a draw needs five rows of the head, however many classes there
// are.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/core/config.hpp"
#include "egg/core/fixed_point.hpp"

namespace egg::detail::inline EGG_TARGET {

inline constexpr std::size_t rival_count = 4;
/// The rivals, and then the target.
inline constexpr std::size_t sampled_classes = rival_count + 1;
/// A member's record has those classes, and then a word with s in Q12 and random bits above it.
inline constexpr std::size_t rival_record_size = sampled_classes + 1;
inline constexpr int rival_share_bits = 12;

/// A draw's gain is minus the change in its loss, in bits with this many fractional ones.
inline constexpr int gain_bits = 14;
/// Each dₖ is in Q8, and is clipped to this many bits either way.
inline constexpr int largest_rival_rise = 4;

namespace reference {

/// Where rival k lies in the running sum of the softmax terms. The rivals are evenly spaced over
/// the `others`, below 2⁴³, from a random start, and step over the target's own `term`, which has
/// `before` ahead of it.
EGG_INLINE constexpr std::uint64_t rival_point(std::size_t k, std::uint32_t random,
                                               std::uint64_t others, std::uint64_t before,
                                               std::uint64_t term) {
  const std::uint64_t point = ((k << 18) + (random >> 14)) * others / (rival_count << 18);
  return point + (point >= before ? term : 0);
}

/// The last word of a record.
EGG_INLINE constexpr std::uint32_t rival_share(std::uint32_t random, std::uint64_t others,
                                               std::uint64_t total) {
  return static_cast<std::uint32_t>(((others << rival_share_bits) + total / 2) / total) |
         (random << 16);
}

/// dₖ, from the change in a rival's sum less that in the target's. `limit` is 64 times the head's
/// divisor, and `factor` is 2¹⁶ over it. A sum is at most 2¹³ · 254² < 2³⁰, and once clipped its
/// product with the factor is near 2²².
EGG_INLINE constexpr std::int32_t rival_rise(std::int32_t sum, std::int32_t limit,
                                             std::int32_t factor) {
  return clip((clip(sum, limit) * factor + 2048) >> 12, 256 * largest_rival_rise);
}

// These two are polynomials, and not tables, so that compilers vectorise them. Both are exact at 0.

/// 2^dₖ in Q19, to within 0.02%.
EGG_INLINE constexpr std::int32_t rival_term(std::int32_t rise) {
  const std::int32_t f = rise & 255;
  const std::int32_t power = q15_one + (f * (22'777 + (f * (7412 + (f * 2579 >> 8)) >> 8)) >> 8);
  return power << ((rise >> 8) + largest_rival_rise);
}

/// The gain of a draw whose rivals' terms have that total, to within 0.001 bits. Their mean in Q15
/// is at most 2¹⁹, and s at most 2¹², so int32 is exact.
EGG_INLINE constexpr std::int32_t rival_gain(std::int32_t total, std::uint32_t share_word) {
  const std::int32_t mean = total >> (2 + largest_rival_rise);
  const auto share = static_cast<std::int32_t>(share_word & 0xffff);
  std::int32_t ratio = (q15_one + ((mean - q15_one) * share >> rival_share_bits))
                       << largest_rival_rise;
  std::int32_t exponent = -largest_rival_rise;
  const auto halve = [&](int bits) EGG_INLINE_LAMBDA {
    const int taken = ratio >= q15_one << bits ? bits : 0;
    ratio >>= taken;
    exponent += taken;
  };
  halve(4);
  halve(2);
  halve(1);
  const std::int32_t t = ratio - q15_one;
  const std::int32_t slope = 23'560 - (t * (11'054 - (t * (5210 - (t * 1332 >> 15)) >> 15)) >> 15);
  return -(exponent * (1 << gain_bits) + (t * slope >> 15));
}

/// The head's own outputs have eight draws of ± this many sixteenths of a bit.
inline constexpr int logit_sigma = 2;
inline constexpr std::size_t logit_draws = 8;

/// Sampled class j's sign in one of them. The draws are the rows of a Hadamard matrix, so that the
/// classes' effects do not mix, and a member's random bits flip its columns.
EGG_INLINE constexpr int logit_sign(std::uint32_t share_word, std::size_t draw, std::size_t j) {
  const std::uint32_t parity = 0x96U >> (draw & (j + 1));
  return 1 - 2 * static_cast<int>((parity ^ (share_word >> (16 + j))) & 1);
}

/// The gain of one of them. A class's credit is Σ gain · its sign, over `logit_credit_divisor`.
EGG_INLINE constexpr std::int32_t logit_gain(std::uint32_t share_word, std::size_t draw) {
  constexpr std::int32_t rise = 32 * logit_sigma;
  const int of_target = logit_sign(share_word, draw, rival_count);
  // A rival's logit moves with the target's, or against it.
  const std::int32_t against = of_target < 0 ? rival_term(rise) : rival_term(-rise);
  const auto term = [&](std::size_t j) EGG_INLINE_LAMBDA {
    return logit_sign(share_word, draw, j) == of_target ? rival_term(0) : against;
  };
  return rival_gain(term(0) + term(1) + term(2) + term(3), share_word);
}

inline constexpr int logit_credit_divisor = logit_sigma * logit_draws;

}  // namespace reference
}  // namespace egg::detail::inline EGG_TARGET
