// A fitness of any arithmetic type as an integer, and the difference within a pair. No operation
// here is on floats, so neither -ffast-math nor a rounding mode can change a result.
#pragma once

#include <algorithm>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <ranges>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "egg/core/error.hpp"
#include "egg/core/fixed_point.hpp"

namespace egg::detail {

template <class T>
concept fitness_value = std::is_arithmetic_v<T> && !std::same_as<T, bool>;

template <class Range>
concept fitness_range =
    std::ranges::contiguous_range<Range> && fitness_value<std::ranges::range_value_t<Range>>;

__extension__ using uint128 = unsigned __int128;

/// ±(e · 2⁶⁴ + m) stands for ±m · 2^(e − `exponent_bias` − 64), where m has its top bit set, and 0
/// for 0. Keys compare as their numbers do, and hold every int64, uint64 and double exactly.
using fitness_key = int128;

/// Keeps e within 16 bits for every `long double`, and for every difference of two.
inline constexpr int exponent_bias = 1 << 15;

/// −infinity.
inline constexpr fitness_key failed_fitness = -(int128{1} << 80);

/// The key of ±size · 2^exponent, cut to its leading 64 bits.
constexpr fitness_key key_from_parts(bool is_negative, uint128 size, int exponent) {
  if (size == 0) return 0;
  const auto high = static_cast<std::uint64_t>(size >> 64);
  const int zeros =
      high != 0 ? std::countl_zero(high) : 64 + std::countl_zero(static_cast<std::uint64_t>(size));
  const int128 key = (int128{exponent + 128 - zeros + exponent_bias} << 64) |
                     static_cast<std::uint64_t>((size << zeros) >> 64);
  return is_negative ? -key : key;
}

/// Throws for a NaN and for +infinity, and names the member.
template <fitness_value T>
fitness_key key_of(const T& value, std::size_t member) {
  if constexpr (std::unsigned_integral<T>) {
    return key_from_parts(false, value, 0);
  } else if constexpr (std::integral<T>) {
    const auto bits = static_cast<uint128>(value);
    return key_from_parts(value < 0, value < 0 ? -bits : bits, 0);
  } else if constexpr (std::numeric_limits<T>::digits == 106) {  // PowerPC's pair of doubles
    return key_of(static_cast<double>(value), member);
  } else {
    // IEEE 754's fields. x87's format, with 64 digits, also stores the leading one.
    constexpr int fraction_bits = std::numeric_limits<T>::digits - 1;
    constexpr int exponent_at = fraction_bits == 63 ? 64 : fraction_bits;
    constexpr int bias = std::numeric_limits<T>::max_exponent - 1;
    constexpr int special = 2 * bias + 1;
    uint128 bits = 0;
    std::memcpy(&bits, &value, fraction_bits == 63 ? 10 : sizeof(T));
    const uint128 leading_one = uint128{1} << fraction_bits;
    const uint128 fraction = bits & (leading_one - 1);
    const auto sign_and_exponent = static_cast<int>(bits >> exponent_at);
    const int exponent = sign_and_exponent & special;
    const bool is_negative = sign_and_exponent > special;
    if (exponent != special) {
      return key_from_parts(is_negative, exponent == 0 ? fraction : leading_one + fraction,
                            std::max(exponent, 1) - bias - fraction_bits);
    }
    if (fraction == 0 && is_negative) return failed_fitness;
    throw error("tell: the fitness of member " + std::to_string(member) +
                (fraction != 0 ? " is NaN" : " is +infinity") +
                ": give a finite one, or -infinity for a member that failed");
  }
}

/// The key of a difference, with m cut to `difference_bits` bits so that it fits one word.
using difference_key = std::int64_t;
inline constexpr int difference_bits = 47;

/// The size of the difference between a member that failed and one that did not.
inline constexpr difference_key infinite_difference = INT64_MAX;

/// first − second. It is 0 only where they are equal.
constexpr difference_key difference_of(fitness_key first, fitness_key second) {
  if (first == second) return 0;
  if (first == failed_fitness) return -infinite_difference;
  if (second == failed_fitness) return infinite_difference;
  const auto exponent_of = [](fitness_key key) { return static_cast<int>(magnitude(key) >> 64); };
  const int top = std::max(exponent_of(first), exponent_of(second));
  const auto aligned = [&](fitness_key key) {  // below 2¹²⁶
    const int128 size = (int128{static_cast<std::uint64_t>(magnitude(key))} << 62) >>
                        std::min(top - exponent_of(key), 127);
    return key < 0 ? -size : size;
  };
  const int128 difference = aligned(first) - aligned(second);
  const fitness_key size =
      key_from_parts(false, static_cast<uint128>(magnitude(difference)), top - exponent_bias - 126);
  return static_cast<difference_key>(size >> (64 - difference_bits)) * (difference < 0 ? -1 : 1);
}

inline std::vector<difference_key> pair_differences(std::span<const fitness_key> fitness) {
  std::vector<difference_key> differences(fitness.size() / 2);
  for (std::size_t pair = 0; pair < differences.size(); ++pair) {
    differences[pair] = difference_of(fitness[2 * pair], fitness[2 * pair + 1]);
  }
  return differences;
}

}  // namespace egg::detail
