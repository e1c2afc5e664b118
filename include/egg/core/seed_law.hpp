// Every random value is a pure function of (seed, purpose, step, parameter, index, element).
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/core/config.hpp"
#include "egg/core/mix.hpp"

namespace egg {

/// The distribution of the elements of a perturbation's factors.
enum class noise_kind : std::uint8_t {
  sign,     ///< ±1
  uniform,  ///< −28 to 28, with deviation 16.2
  gaussian  ///< −47 to 47, bell-shaped, with deviation exactly 16
};

namespace detail::inline EGG_TARGET {

enum class purpose : std::uint8_t {
  initial_weights = 1,
  data_order = 2,
  noise = 3,
  sampling = 4,
  draws = 5
};

/// Names a stream. `mix(stream, index)` is then the key of one pair, group or weight.
EGG_INLINE constexpr std::uint64_t random_stream(std::uint64_t seed, purpose use,
                                                 std::uint64_t step, std::uint64_t parameter) {
  return mix(mix(mix(mix(0, seed), static_cast<std::uint64_t>(use)), step), parameter);
}

/// The two factors of a perturbation a bᵀ.
enum class factor : std::uint8_t { a = 0, b = 1 };

/// One of the 2 · rank vectors of a pair owns the 2²⁴ counters from here on.
EGG_INLINE constexpr std::uint32_t first_counter(factor side, std::size_t term) {
  return static_cast<std::uint32_t>(2 * term + static_cast<std::size_t>(side)) << 24;
}

/// z xor (z >> 16). It is linear, so a key and a counter can each be folded once, on their own.
template <class Word>
EGG_INLINE constexpr Word fold(Word bits) {
  return bits ^ (bits >> 16);
}

/// Sends consecutive counters far apart in all their bits.
template <class Word>
EGG_INLINE constexpr Word spread_counter(Word counter) {
  return fold(counter * Word(0x9e3779b9U));
}

/// A pair's 64-bit key, ready for `noise_word`.
struct noise_key {
  std::uint32_t low;
  std::uint32_t high;
};

EGG_INLINE constexpr noise_key pair_key(std::uint64_t stream, std::uint64_t pair) {
  const std::uint64_t key = mix(stream, pair);
  return {fold(static_cast<std::uint32_t>(key)), static_cast<std::uint32_t>(key >> 32)};
}

/// 32 bits of a pair's noise. `Word` is a 32-bit unsigned integer, or a vector of them. The two
/// halves of the key enter on either side of a multiply, so that two pairs whose keys agree in one
/// half still differ. The multipliers are those of MurmurHash3's finaliser.
template <class Word>
EGG_INLINE constexpr Word noise_word(Word key_low, Word key_high, Word spread) {
  const Word bits = ((spread ^ key_low) * Word(0x85ebca6bU)) ^ key_high;
  return fold((bits ^ (bits >> 13)) * Word(0xc2b2ae35U));
}

EGG_INLINE constexpr std::uint32_t noise_word(noise_key key, std::uint32_t counter) {
  return noise_word(key.low, key.high, spread_counter(counter));
}

inline constexpr int uniform_noise_limit = 28;
inline constexpr int gaussian_noise_limit = 47;

/// The largest magnitude of an element.
EGG_INLINE constexpr int noise_limit(noise_kind kind) {
  if (kind == noise_kind::sign) return 1;
  return kind == noise_kind::uniform ? uniform_noise_limit : gaussian_noise_limit;
}

/// log₂ of the nominal deviation of an element.
EGG_INLINE constexpr int noise_bits(noise_kind kind) { return kind == noise_kind::sign ? 0 : 4; }

/// All that decides one parameter's perturbations in one step. Pair p has the key mix(stream, p),
/// and its members see W ± multiplier · Σ a bᵀ / 2^shift.
struct noise_spec {
  std::uint64_t stream;
  noise_kind kind;
  std::size_t rank;
  std::size_t a_size;
  std::size_t b_size;
  std::int32_t multiplier;
  int shift;
};

}  // namespace detail::inline EGG_TARGET
}  // namespace egg
