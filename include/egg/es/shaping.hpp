// From the integer scores of a pair's members to the one int8 that weighs its noise. It serves for
// scores that have a known unit and no outliers: a language model's losses, and ranks.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "egg/core/fixed_point.hpp"
#include "egg/core/tasks.hpp"
#include "egg/es/options.hpp"
#include "egg/reference/shaping.hpp"
#include "egg/runtime/batch_store.hpp"

namespace egg::detail::inline EGG_TARGET {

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
template <class Value>
std::vector<std::int64_t> doubled_ranks(std::span<const Value> fitness) {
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

template <class Value>
std::vector<std::int8_t> shape_ranks(std::span<const Value> fitness) {
  const std::vector<std::int64_t> ranks = doubled_ranks(fitness);
  return shape_pairs(ranks, {{magnitude_fitness_unit, 0}, mean_difference(ranks)});
}

inline loss_shaping loss_shaping_of(const optimizer_options& options) {
  return {
      shaping_of(options), options.fitness == fitness_shaping::rank,
      options.estimator == estimator_kind::rows || options.estimator == estimator_kind::projected};
}

struct shaped_scores {
  std::vector<std::int8_t> weights;
  std::uint64_t first_pair;
  step_totals totals;  ///< over the whole population
};

/// The weights of all pairs, from the scores of this process's shard, which are minus its losses.
/// They are only the shard's if that is all that `ranks` needs.
inline shaped_scores shape_scores(std::span<const std::int64_t> scores, std::uint64_t bytes,
                                  const loss_shaping& shaping, int128 last_scale, reducer& ranks) {
  const step_totals totals = ranks.sum(
      {-std::accumulate(scores.begin(), scores.end(), int128{0}), total_difference(scores), bytes});
  if (shaping.by_rank) {
    return {shape_ranks<std::int64_t>(ranks.gather(std::vector(scores.begin(), scores.end()), 1)),
            0, totals};
  }
  const int128 mean = mean_in_q32(totals.differences, ranks.population() / 2);
  std::vector<std::int8_t> own =
      shape_pairs(scores, {shaping.rule, shaping.by_last_scale ? last_scale : mean});
  if (ranks.sums_every_gradient()) return {std::move(own), ranks.shard().first / 2, totals};
  return {shaping.rule.unit == sign_fitness_unit ? ranks.gather_signs(std::move(own))
                                                 : ranks.gather(std::move(own), 2),
          0, totals};
}

}  // namespace egg::detail::inline EGG_TARGET
