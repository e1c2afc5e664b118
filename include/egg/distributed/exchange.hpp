// What ranks exchange in a step: fitness, from which each computes the whole gradient estimate, or
// their shards' gradients, which they sum.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "egg/core/config.hpp"

namespace egg {

/// What ranks send for parameters whose gradient follows from noise and fitness alone. Where an
/// estimator also uses the members' activations, the ranks always sum gradients.
enum class exchange_kind : std::uint8_t {
  automatic,  ///< whichever is measured to be faster
  fitness,    ///< each pair's shaped fitness
  votes       ///< each shard's gradient
};

namespace detail::inline EGG_TARGET {

constexpr auto names_of(exchange_kind /*type*/) { return std::array{"auto", "fitness", "votes"}; }

/// Resolves `exchange_kind::automatic`. A team starts by summing gradients, which costs about the
/// same at any size, whereas computing the whole gradient on its slowest rank can take many steps'
/// time. It changes to fitness for good once that is measured to be faster. Interference only adds
/// time, so the least times are compared.
class exchange_choice {
 public:
  explicit exchange_choice(exchange_kind asked) : asked_(asked) {}

  /// Whether the ranks sum gradients for all parameters.
  [[nodiscard]] bool sums_noise() const {
    if (asked_ != exchange_kind::automatic) return asked_ == exchange_kind::votes;
    return samples_ < least_samples || summing_ < recomputing_;
  }

  /// Takes what computing the whole gradient would have added to a step, and what summing took.
  void record(std::uint64_t recomputing, std::uint64_t summing) {
    recomputing_ = std::min(recomputing_, recomputing);
    summing_ = std::min(summing_, summing);
    ++samples_;
  }

 private:
  static constexpr std::uint64_t least_samples = 2;

  exchange_kind asked_;
  std::uint64_t samples_ = 0;
  std::uint64_t recomputing_ = UINT64_MAX;
  std::uint64_t summing_ = UINT64_MAX;
};

}  // namespace detail::inline EGG_TARGET
}  // namespace egg
