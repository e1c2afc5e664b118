#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "egg/core/aligned_buffer.hpp"
#include "egg/core/error.hpp"
#include "egg/es/fitness.hpp"

namespace egg::detail::inline EGG_TARGET {

inline void require_fitness_count(std::size_t fitnesses, std::size_t members) {
  if (fitnesses == members) return;
  throw error("tell: got " + std::to_string(fitnesses) + " fitnesses for " +
              std::to_string(members) + " members: give one for each");
}

/// The fitnesses of a step, as they arrive. Threads may enter slices that do not overlap.
class scoreboard {
 public:
  /// The values are left untouched until they are needed, so an idle optimiser takes little memory.
  explicit scoreboard(std::size_t members)
      : values_(std::make_unique_for_overwrite<fitness_key[]>(members)), told_(members) {}

  /// Returns the slice as it is stored. If it throws, no member counts as told.
  template <fitness_range Range>
  std::span<const fitness_key> enter(std::size_t first, const Range& fitness) {
    const std::span given(fitness);
    if (first > told_.size() || given.size() > told_.size() - first) {
      throw error("tell: " + std::to_string(given.size()) + " fitnesses from member " +
                  std::to_string(first) + " reach past a population of " +
                  std::to_string(told_.size()));
    }
    const std::span told = std::span(told_).subspan(first, given.size());
    for (std::size_t i = 0; i < given.size(); ++i) {
      if (told[i] != 0) {
        throw error("tell: member " + std::to_string(first + i) + " was told already in this step");
      }
      values_[first + i] = key_of(given[i], first + i);
    }
    std::ranges::fill(told, 1);
    *told_count_ += told.size();
    return {values_.get() + first, given.size()};
  }

  [[nodiscard]] bool is_empty() const { return *told_count_ == 0; }
  [[nodiscard]] bool is_full() const { return *told_count_ == told_.size(); }

  [[nodiscard]] std::vector<std::size_t> untold_members() const {
    aligned_buffer<std::size_t> members;
    for (std::size_t i = 0; i < told_.size(); ++i) {
      if (told_[i] == 0) members.push_back(i);
    }
    return {members.begin(), members.end()};
  }

  /// A key for each member, for `resume`; none if it is empty.
  [[nodiscard]] std::vector<fitness_key> so_far() const {
    std::vector<fitness_key> keys(is_empty() ? 0 : told_.size());
    for (std::size_t i = 0; i < keys.size(); ++i) keys[i] = told_[i] != 0 ? values_[i] : untold;
    return keys;
  }

  /// It must be empty.
  void resume(std::span<const fitness_key> keys) {
    for (std::size_t i = 0; i < std::min(keys.size(), told_.size()); ++i) {
      if (keys[i] == untold) continue;
      values_[i] = keys[i];
      told_[i] = 1;
      ++*told_count_;
    }
  }

  /// Throws unless every member has been told.
  [[nodiscard]] std::span<const fitness_key> all() const {
    const auto missing = std::ranges::find(told_, 0);
    if (missing != told_.end()) {
      throw error("finish_step: " + std::to_string(std::ranges::count(told_, 0)) +
                  " members have no fitness, the first being " +
                  std::to_string(missing - told_.begin()) + ": tell them first");
    }
    return {values_.get(), told_.size()};
  }

  /// Empties it, and gives a share's fitnesses. Throws unless just those members have been told.
  std::span<const fitness_key> take(std::size_t first, std::size_t count) {
    const std::span told = std::span(told_).subspan(first, count);
    if (*told_count_ == count && std::ranges::count(told, 0) == 0) {
      std::ranges::fill(told, 0);
      *told_count_ = 0;
      return {values_.get() + first, count};
    }
    clear();
    throw error("step: tell the fitness of the " + std::to_string(count) + " members from " +
                std::to_string(first) + ", and of no others");
  }

  void clear() {
    std::ranges::fill(told_, 0);
    *told_count_ = 0;
  }

 private:
  static constexpr fitness_key untold = -failed_fitness;

  std::unique_ptr<fitness_key[]> values_;
  std::vector<std::uint8_t> told_;
  std::unique_ptr<std::atomic<std::size_t>> told_count_ =
      std::make_unique<std::atomic<std::size_t>>(0);
};

}  // namespace egg::detail::inline EGG_TARGET
