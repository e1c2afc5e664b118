#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "egg/core/fixed_point.hpp"
#include "egg/core/tasks.hpp"
#include "egg/es/options.hpp"

namespace egg::detail {

/// One int8 for each pair, from the difference d of its members' fitnesses.
///
///   sign        64 · sign(d)
///   magnitude   sign(d) · min(127, (|d| · r + 2⁹³) >> 94), with r = ⌊2⁹⁴ · 32 / mean|d|⌋
///
/// |d| < 2⁶⁴ and there are at most 2²³ pairs, so every value is below 2¹²³.
inline std::vector<std::int8_t> shape_fitness(std::span<const std::int64_t> fitness,
                                              fitness_shaping shaping) {
  std::vector<std::int8_t> shaped(fitness.size() / 2);
  const auto difference = [&](std::size_t pair) {
    return int128{fitness[2 * pair]} - fitness[2 * pair + 1];
  };
  if (shaping == fitness_shaping::sign) {
    for (std::size_t pair = 0; pair < shaped.size(); ++pair) {
      shaped[pair] =
          static_cast<std::int8_t>(clip<int128>(difference(pair), 1) * sign_fitness_unit);
    }
    return shaped;
  }

  constexpr int bits = 94;
  int128 total = 0;
  for (std::size_t pair = 0; pair < shaped.size(); ++pair) total += magnitude(difference(pair));
  if (total == 0) return shaped;
  const int128 reciprocal = ((int128{magnitude_fitness_unit} * shaped.size()) << bits) / total;
  for (std::size_t pair = 0; pair < shaped.size(); ++pair) {
    const int128 d = difference(pair);
    const auto size =
        static_cast<std::int64_t>((magnitude(d) * reciprocal + (int128{1} << (bits - 1))) >> bits);
    shaped[pair] = clip8(size * (1 - 2 * static_cast<int>(d < 0)));
  }
  return shaped;
}

}  // namespace egg::detail
