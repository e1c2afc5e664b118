#pragma once

#include <cstdint>
#include <limits>
#include <utility>

#include "egg/core/extent.hpp"
#include "egg/train/options.hpp"

namespace egg::cli {

/// Notices when the training loss turns upward. Checks are too dear to be frequent, so a run could
/// otherwise diverge before the next one, and have no good step to go back to.
class loss_monitor {
 public:
  explicit loss_monitor(const train_options& options)
      : window_steps_(detail::divide_up(
            window_tokens,
            detail::divide_up(options.optimizer.population, options.group) * options.tokens)) {}

  /// Takes a step's loss. True at most once after each new low.
  bool turns_upward(double bits) {
    sum_ += bits;
    if (++steps_ % window_steps_ != 0) return false;
    const double sum = std::exchange(sum_, 0);
    if (sum < lowest_sum_) {
      lowest_sum_ = sum;
      has_turned_ = false;
    }
    return sum > lowest_sum_ * tolerated_ratio && !std::exchange(has_turned_, true);
  }

 private:
  /// The mean loss of this many different tokens varies by about 1%.
  static constexpr std::uint64_t window_tokens = 8192;
  static constexpr double tolerated_ratio = 1.05;

  std::uint64_t window_steps_;
  std::uint64_t steps_ = 0;
  double sum_ = 0;
  double lowest_sum_ = std::numeric_limits<double>::max();
  bool has_turned_ = false;
};

}  // namespace egg::cli
