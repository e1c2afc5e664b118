// Sizes each rank's shard of the population by its speed. Every rank computes all shards for
// itself, in integers, so that they agree.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "egg/core/extent.hpp"
#include "egg/distributed/collectives.hpp"
#include "egg/runtime/device.hpp"

namespace egg::detail::inline EGG_TARGET {

/// A rank takes `cost` nanoseconds for each `unit` of members, or part of one.
struct pace {
  std::uint64_t unit = 2;
  std::uint64_t cost = 1;

  [[nodiscard]] std::uint64_t time_for(std::uint64_t members) const {
    return ceil_div(members, unit) * cost;
  }
};

/// A cap of nine minutes on `pace::cost`, so that the 2²³ units of the largest population fit.
inline constexpr std::uint64_t largest_cost = std::uint64_t{1} << 39;

/// Splits `total` members into consecutive shards so that the slowest ends as soon as possible.
/// At most one shard has part of a unit.
inline std::vector<placement> apportion(std::span<const pace> paces, std::size_t total) {
  const auto done_by = [&](std::uint64_t time) {
    std::uint64_t done = 0;
    for (const pace& each : paces)
      done += std::min<std::uint64_t>(time / each.cost, total) * each.unit;
    return done;
  };
  std::uint64_t too_soon = 0;
  for (std::uint64_t enough = paces.front().time_for(total); too_soon + 1 < enough;) {
    const std::uint64_t middle = too_soon + (enough - too_soon) / 2;
    (done_by(middle) < total ? too_soon : enough) = middle;
  }
  std::vector<placement> shards;
  std::size_t left = total - done_by(too_soon);
  for (const pace& each : paces) {
    const std::size_t last =
        (too_soon + 1) % each.cost == 0 ? std::min<std::size_t>(left, each.unit) : 0;
    left -= last;
    shards.push_back({shards.size(),
                      {shards.empty() ? 0 : shards.back().members.end(),
                       too_soon / each.cost * each.unit + last}});
  }
  return shards;
}

/// What a rank can say of itself before it has been timed.
struct capacity {
  std::uint64_t unit;
  std::uint64_t threads;  ///< 0 for a GPU
};

class balancer {
 public:
  balancer() = default;

  /// The first shards follow the ranks' threads. Each has a pair to be timed on, if there are
  /// enough.
  balancer(std::span<const capacity> ranks, std::size_t population)
      : ranks_(ranks.begin(), ranks.end()), samples_(ranks.size()) {
    std::vector<pace> by_pair;
    for (const capacity& each : ranks) {
      by_pair.push_back(
          {2, (std::uint64_t{1} << 20) / (each.threads == 0 ? gpu_worth : each.threads)});
      paces_.push_back({each.unit, by_pair.back().cost * each.unit / 2});
    }
    const std::size_t seated = std::min(population / 2, ranks.size());
    shards_ = apportion(by_pair, population - 2 * seated);
    for (placement& shard : shards_) {
      shard.members.first += 2 * std::min(shard.place, seated);
      shard.members.count += shard.place < seated ? 2 : 0;
    }
  }

  [[nodiscard]] const std::vector<placement>& shards() const { return shards_; }
  [[nodiscard]] std::span<const pace> paces() const { return paces_; }

  /// Takes a rank's time for a step, and the members that it ended with. Call it in order of place.
  /// The first time is mostly warm-up, so the second replaces it, and later ones make a moving
  /// average. The cost of a rank with an empty shard decays until it is given members again.
  void record(std::size_t place, std::size_t members, std::uint64_t nanoseconds) {
    shards_[place].members = {place == 0 ? 0 : shards_[place - 1].members.end(), members};
    std::uint64_t& cost = paces_[place].cost;
    const std::size_t units = ceil_div(members, paces_[place].unit);
    if (units == 0) {
      cost = samples_[place] == 0 ? largest_cost : cost - cost / 256;
      return;
    }
    const std::uint64_t window = std::clamp<std::uint64_t>(samples_[place]++, 1, memory);
    cost = (cost * (window - 1) + std::clamp<std::uint64_t>(nanoseconds / units, 1, largest_cost)) /
           window;
  }

  /// Resizes the shards if that would save enough of a step to pay for moving states.
  void rebalance() {
    const std::uint64_t now = longest(shards_);
    std::vector<placement> better = apportion(paces_, shards_.back().members.end());
    // CPUs even out small differences by work stealing.
    const std::uint64_t least_gain =
        std::ranges::count(ranks_, 0U, &capacity::threads) == 0 ? 16 : 64;
    if (longest(better) < now - now / least_gain) shards_ = std::move(better);
  }

  /// A rank's partner for work stealing in that step: its two neighbours take turns. A GPU has
  /// none, since its batches are sized for its shard.
  [[nodiscard]] std::optional<std::size_t> partner(std::size_t place, std::uint64_t step) const {
    const std::size_t other =
        (place + (ranks_.size() > 2 ? step : 0)) % 2 == 0 ? place + 1 : place - 1;
    if (other >= ranks_.size() || ranks_[place].threads == 0 || ranks_[other].threads == 0)
      return std::nullopt;
    return other;
  }

 private:
  static constexpr std::uint64_t memory = 8;
  /// How many CPU threads a GPU counts as, for the first step's shards.
  static constexpr std::uint64_t gpu_worth = 512;

  [[nodiscard]] std::uint64_t longest(std::span<const placement> shards) const {
    std::uint64_t time = 0;
    for (const placement& shard : shards) {
      time = std::max(time, paces_[shard.place].time_for(shard.members.count));
    }
    return time;
  }

  std::vector<capacity> ranks_;
  std::vector<pace> paces_;
  std::vector<std::uint64_t> samples_;
  std::vector<placement> shards_;
};

}  // namespace egg::detail::inline EGG_TARGET
