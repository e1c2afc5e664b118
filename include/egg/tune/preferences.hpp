// From rewarded replies to the single tokens that made the difference.
//
// Two replies part at one token, and their rewards say which was the better there. The reward alone
// would give one bit about thousands of perturbed outputs, for the cost of two whole replies. So
// the population then tries that one token again: a pair costs two tokens of the upper layers, and
// its fitness is the log-probability of the better token beside the worse.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "egg/llm/sequences.hpp"
#include "egg/tune/options.hpp"

namespace egg::detail::inline EGG_TARGET {

struct preference {
  std::size_t example = 0;
  token_list start{};  ///< of the reply, up to the choice
  std::uint32_t better = 0;
  std::uint32_t worse = 0;
  double gain = 0;  ///< in mean reward, above 0
};

/// At each place where some of an example's replies part, the best token against each other one.
/// The last `explorers` were given an unlikely first token. That it does worse is no news.
inline void find_preferences(std::size_t example, std::span<const token_list> replies,
                             std::span<const double> rewards, std::size_t explorers,
                             std::vector<preference>& found) {
  struct outcome {
    ordered<double> total{0};
    double count = 0;
    [[nodiscard]] double mean() const { return divide(total.value, count); }
  };
  std::map<token_list, std::map<std::uint32_t, outcome>> forks;
  for (const token_list& reply : replies) {
    for (const token_list& other : replies) {
      const auto [own, theirs] = std::ranges::mismatch(reply, other);
      if (own != reply.end() && theirs != other.end()) forks[{reply.begin(), own}];
    }
  }
  for (auto& [start, tokens] : forks) {
    for (std::size_t i = 0; i < replies.size(); ++i) {
      const auto [in_start, next] = std::ranges::mismatch(start, replies[i]);
      if (in_start != start.end()) continue;
      outcome& own = tokens[*next];
      // Equal rewards must give equal means, whatever their number.
      own = {own.total + unfused(rewards[i] - rewards[0]), own.count + 1};
    }
    const auto best =
        std::ranges::max_element(tokens, {}, [](const auto& each) { return each.second.mean(); });
    for (const auto& [token, own] : tokens) {
      const double gain = best->second.mean() - own.mean();
      const auto starts_so = [first = start.empty() ? token : start.front()](
                                 const token_list& reply) { return reply.front() == first; };
      if (gain > 0 && std::ranges::any_of(replies.first(replies.size() - explorers), starts_so))
        found.push_back({example, start, best->first, token, gain});
    }
  }
}

/// From 2 to 31, with the same chance for each octave. Perturbations already reach rank 1.
inline std::size_t explored_rank(std::uint64_t bits) {
  const std::size_t octave = std::size_t{2} << bits % 4;
  return octave + (bits >> 8) % octave;
}

template <class Item>
double total_gain(std::span<const Item> all) {
  ordered total{0.0};
  for (const Item& each : all) total = total + each.gain;
  return total.value;
}

/// How many of `count` evenly spaced draws fall on each item, if its chance goes as its gain. The
/// random `bits` place the first.
template <class Item>
std::vector<std::size_t> draw_by_gain(std::span<const Item> all, std::size_t count,
                                      std::uint64_t bits) {
  const double offset = static_cast<double>(bits >> 40) * 0x1p-24;
  const double total = total_gain(all);
  std::vector<std::size_t> counts;
  ordered so_far{0.0};
  std::size_t drawn = 0;
  for (const Item& each : all) {
    so_far = so_far + each.gain;
    const ordered share{divide(so_far.value, total)};
    const auto end = static_cast<std::size_t>((share * static_cast<double>(count) + offset).value);
    counts.push_back(end - drawn);
    drawn = end;
  }
  return counts;
}

}  // namespace egg::detail::inline EGG_TARGET
