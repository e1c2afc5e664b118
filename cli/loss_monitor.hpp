#pragma once

#include <cstdint>
#include <limits>
#include <utility>

#include "egg/core/extent.hpp"
#include "egg/train/options.hpp"

namespace egg::cli {

/// Follows the training loss, which costs nothing. Checks are too dear to be frequent, so a run
/// could otherwise diverge before the next one, and have no good step to go back to.
class loss_monitor {
 public:
  explicit loss_monitor(const train_options& options)
      : window_steps_(detail::ceil_div(window_tokens, streams_of(options) * options.tokens)),
        memorises_(options.model.ngrams > 0) {}

  /// Takes a step's loss. True at most once after each new low.
  bool turns_upward(double bits) {
    if (steps_ == 0) first_bits_ = bits;
    sum_ += bits;
    if (++steps_ % window_steps_ != 0) return false;
    latest_ = std::exchange(sum_, 0) / static_cast<double>(window_steps_);
    if (latest_ < lowest_) {
      lowest_ = latest_;
      lowest_step_ = steps_;
      has_turned_ = false;
    }
    return latest_ > lowest_ * tolerated_ratio && !std::exchange(has_turned_, true);
  }

  /// Whether the last step ended the lowest window so far, and that speaks for the model.
  [[nodiscard]] bool is_at_low() const {
    return !memorises_ && steps_ > 0 && lowest_step_ == steps_;
  }
  /// Whether the latest window is above the lowest by more than noise.
  [[nodiscard]] bool has_risen() const { return latest_ / noise_ratio > lowest_; }
  /// Whether a score is too far below the first step's loss for the first weights to match it.
  [[nodiscard]] bool beats_start(double bits) const { return bits < first_bits_ * clear_gain; }
  [[nodiscard]] bool is_learning() const {
    return !memorises_ && beats_start(latest_) && !has_risen();
  }

 private:
  static std::uint64_t streams_of(const train_options& options) {
    const bool has_pairs = options.optimizer.estimator != estimator_kind::nodes;
    return detail::ceil_div(options.optimizer.population, has_pairs ? options.group : 1);
  }

  /// The mean loss of this many different tokens varies by about 1%.
  static constexpr std::uint64_t window_tokens = 8192;
  static constexpr double noise_ratio = 1.03;
  static constexpr double tolerated_ratio = 1.05;
  static constexpr double clear_gain = 0.9;

  std::uint64_t window_steps_;
  bool memorises_;  // tables lower the training loss even while the held-out loss rises
  std::uint64_t steps_ = 0;
  double sum_ = 0;
  double first_bits_ = 0;
  double latest_ = std::numeric_limits<double>::max();  // a window's mean
  double lowest_ = latest_;
  std::uint64_t lowest_step_ = 0;
  bool has_turned_ = false;
};

}  // namespace egg::cli
