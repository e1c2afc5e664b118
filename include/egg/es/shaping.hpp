// From the fitnesses of a pair's members to the one int8 that weighs its vote.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "egg/core/error.hpp"
#include "egg/core/fixed_point.hpp"
#include "egg/core/tasks.hpp"
#include "egg/es/options.hpp"

namespace egg::detail {

template <class T>
concept fitness_value = std::is_arithmetic_v<T> && !std::same_as<T, bool>;

/// An integer as it is, and otherwise value · 2^bits to the nearest, halves away from zero.
/// Scaling by a power of two and rounding to a whole number are exact on every platform.
template <fitness_value T>
std::int64_t integer_fitness(T value, std::size_t bits, std::size_t member) {
  const auto refuse = [&](const char* cause) {
    throw error("tell: the fitness of member " + std::to_string(member) + cause);
  };
  if constexpr (std::integral<T>) {
    if (!std::in_range<std::int64_t>(+value)) refuse(" does not fit int64: scale it down");
    return static_cast<std::int64_t>(value);
  } else {
    // By its bits, since under a user's -ffast-math std::isnan is always false.
    constexpr std::uint64_t infinity = std::uint64_t{0x7ff} << 53;
    const std::uint64_t size = std::bit_cast<std::uint64_t>(static_cast<double>(value)) << 1;
    if (size > infinity) refuse(" is NaN: give a member that failed a low, finite fitness");
    if (size == infinity) refuse(" is infinite: give a finite fitness");
    const T scaled = std::round(std::ldexp(value, static_cast<int>(bits)));
    if (std::abs(scaled) >= T{0x1p63})
      refuse(" is too large: scale it down, or lower fitness_bits");
    return static_cast<std::int64_t>(scaled);
  }
}

inline int128 pair_difference(std::span<const std::int64_t> fitness, std::size_t pair) {
  return int128{fitness[2 * pair]} - fitness[2 * pair + 1];
}

/// The mean of |d| over the pairs, in Q32. |d| < 2⁶⁴ and pairs ≤ 2²³, so it is 0 only if all tie.
inline int128 mean_difference(std::span<const std::int64_t> fitness) {
  int128 total = 0;
  for (std::size_t pair = 0; pair < fitness.size() / 2; ++pair) {
    total += magnitude(pair_difference(fitness, pair));
  }
  return (total << 32) / static_cast<int128>(fitness.size() / 2);
}

/// Twice each member's rank. Members that tie share the mean of their ranks.
inline std::vector<std::int64_t> doubled_ranks(std::span<const std::int64_t> fitness) {
  std::vector<std::uint32_t> order(fitness.size());
  std::iota(order.begin(), order.end(), 0U);
  std::ranges::sort(order, {}, [&](std::uint32_t member) { return fitness[member]; });
  std::vector<std::int64_t> ranks(fitness.size());
  for (std::size_t first = 0, end = 0; first < order.size(); first = end) {
    while (end < order.size() && fitness[order[end]] == fitness[order[first]]) ++end;
    for (std::size_t i = first; i < end; ++i) {
      ranks[order[i]] = static_cast<std::int64_t>(first + end - 1);
    }
  }
  return ranks;
}

/// The nominal size of a shaped fitness.
inline int fitness_unit(fitness_shaping shaping) {
  return shaping == fitness_shaping::sign || shaping == fitness_shaping::dead_zone
             ? sign_fitness_unit
             : magnitude_fitness_unit;
}

/// Shapes the difference d within each pair, given the mean of |d|, of this step or the last.
///
///   sign              64 · sign(d)
///   dead_zone         the same where |d| > dead_zone · mean, and otherwise 0
///   magnitude, rank   sign(d) · min(127, 32 · |d| / mean), to the nearest
///
/// With no mean yet, every difference counts as a mean one.
class fitness_shaper {
 public:
  fitness_shaper(const optimizer_options& options, int128 mean)
      : unit_(fitness_unit(options.fitness)),
        reciprocal_(unit_ == magnitude_fitness_unit && mean > 0 ? (int128{1} << (bits + 37)) / mean
                                                                : 0),
        largest_((mean >> 29) + 1),
        dead_(options.fitness == fitness_shaping::dead_zone
                  ? (mean * to_q16(options.dead_zone)) >> 48
                  : 0) {}

  void operator()(std::span<const std::int64_t> fitness, std::span<std::int8_t> shaped) const {
    for (std::size_t pair = 0; pair < shaped.size(); ++pair) {
      const int128 d = pair_difference(fitness, pair);
      std::int64_t size = magnitude(d) > dead_ ? unit_ : 0;
      if (reciprocal_ != 0) {
        const int128 scaled = smaller(magnitude(d), largest_) * reciprocal_;
        size = static_cast<std::int64_t>((scaled + (int128{1} << (bits - 1))) >> bits);
      }
      shaped[pair] = clip8(size * (1 - 2 * static_cast<int>(d < 0)));
    }
  }

 private:
  /// The reciprocal is 32 / mean in Q88: at least 2²⁹, and below 2¹¹⁷.
  static constexpr int bits = 88;

  int unit_;
  int128 reciprocal_;
  int128 largest_;  // eight means clip anyway, and stopping there keeps the product in 128 bits
  int128 dead_;
};

/// A whole population's fitnesses, shaped by their own mean.
inline std::vector<std::int8_t> shape_fitness(std::span<const std::int64_t> fitness,
                                              const optimizer_options& options) {
  std::vector<std::int64_t> ranks;
  if (options.fitness == fitness_shaping::rank) fitness = ranks = doubled_ranks(fitness);
  std::vector<std::int8_t> shaped(fitness.size() / 2);
  fitness_shaper(options, mean_difference(fitness))(fitness, shaped);
  return shaped;
}

}  // namespace egg::detail
