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
#include "egg/reference/shaping.hpp"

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

/// The sum of |d| over the pairs.
inline int128 total_difference(std::span<const std::int64_t> fitness) {
  int128 total = 0;
  for (std::size_t pair = 0; pair < fitness.size() / 2; ++pair) {
    total += magnitude(pair_difference(fitness, pair));
  }
  return total;
}

/// Its mean, in Q32.
inline int128 mean_difference(std::span<const std::int64_t> fitness) {
  return mean_in_q32(total_difference(fitness), fitness.size() / 2);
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

inline shaping_rule shaping_of(const optimizer_options& options) {
  const double dead_zone = options.fitness == fitness_shaping::dead_zone ? options.dead_zone : 0;
  return {fitness_unit(options.fitness), static_cast<std::int32_t>(to_q16(dead_zone))};
}

inline std::vector<std::int8_t> shape_pairs(std::span<const std::int64_t> fitness,
                                            const fitness_shaper& shaper) {
  std::vector<std::int8_t> shaped(fitness.size() / 2);
  for (std::size_t pair = 0; pair < shaped.size(); ++pair) {
    shaped[pair] = shaper(pair_difference(fitness, pair));
  }
  return shaped;
}

/// A whole population's fitnesses, shaped by their own mean.
inline std::vector<std::int8_t> shape_fitness(std::span<const std::int64_t> fitness,
                                              const optimizer_options& options) {
  std::vector<std::int64_t> ranks;
  if (options.fitness == fitness_shaping::rank) fitness = ranks = doubled_ranks(fitness);
  return shape_pairs(fitness, {shaping_of(options), mean_difference(fitness)});
}

}  // namespace egg::detail
