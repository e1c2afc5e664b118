#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "egg/runtime/device.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Sums over some members in one step.
struct step_totals {
  int128 loss = 0;
  int128 differences = 0;   ///< the sum of |d| over the pairs, where d is the difference of losses
  std::uint64_t bytes = 0;  ///< of the text that they read
};

/// All that a step needs of the other processes that share its population. This class is the one
/// for a process that has all of it. A step calls `for_each_part`, then `sum`, then the others.
class reducer {
 public:
  explicit reducer(std::size_t population) : population_(population) {}
  reducer(const reducer&) = default;
  reducer& operator=(const reducer&) = default;
  virtual ~reducer() = default;

  [[nodiscard]] virtual bool is_local() const { return true; }
  [[nodiscard]] std::size_t population() const { return population_; }
  /// This process's members. They may change during `for_each_part`.
  [[nodiscard]] virtual member_range shard() const { return {0, population_}; }
  virtual void for_each_part(const std::function<void(member_range)>& score) { score(shard()); }

  virtual step_totals sum(const step_totals& own) { return own; }

  /// Every shard's values end to end, where there is one for each `members_each` members.
  template <class T>
  std::vector<T> gather(std::vector<T> own, std::size_t members_each) {
    if (is_local()) return own;
    std::vector<T> all(population_ / members_each);
    gather_bytes(std::as_bytes(std::span(own)), std::as_writable_bytes(std::span(all)));
    return all;
  }
  /// The same for shaped fitness that is 0 or ±`sign_fitness_unit`, which can travel packed.
  virtual std::vector<std::int8_t> gather_signs(std::vector<std::int8_t> own) { return own; }

  /// The same where the shards have any number of values.
  virtual std::vector<std::int64_t> concatenate(std::vector<std::int64_t> own) { return own; }

  /// Whether `sum_gradient` covers every parameter, so that no process needs another's fitness.
  [[nodiscard]] virtual bool sums_every_gradient() const { return false; }
  /// The gradients that must be added up over the processes, given the weights of this shard.
  virtual gradient_sums sum_gradient(std::span<const parameter_update> /*updates*/,
                                     const pair_weights& /*weights*/) {
    return {};
  }

  /// What `gather` is made of.
  virtual void gather_bytes(std::span<const std::byte> own, std::span<std::byte> all) {
    std::ranges::copy(own, all.begin());
  }

 private:
  std::size_t population_;
};

}  // namespace egg::detail::inline EGG_TARGET
