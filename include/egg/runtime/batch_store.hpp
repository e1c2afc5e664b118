// A device with memory of its own can keep a training run's text, states and losses beside the
// weights. A step then sends it a few numbers and gets a few back.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "egg/core/data_order.hpp"
#include "egg/reference/shaping.hpp"
#include "egg/runtime/device.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Both members of a pair take the mean of their states, in which their perturbations cancel.
inline void share_within_pairs(matrix_view<std::int8_t> states) {
  const std::size_t size = states.cols();
  for (std::size_t member = 0; member < states.rows(); member += 2) {
    std::int8_t* plus = states.row(member);
    std::int8_t* minus = states.row(member + 1);
    for (std::size_t k = 0; k < size; ++k) {
      plus[k] = minus[k] = static_cast<std::int8_t>((plus[k] + minus[k]) >> 1);
    }
  }
}

struct residence_plan {
  std::size_t population;
  std::size_t group;
  std::size_t state_size;  ///< of a member
  bool shares_states;
  shaping_rule shaping;
  bool ranks;
  bool accumulates_by_block;  ///< and so by the last step's scale
};

struct resident_text {
  std::uint64_t size;
  std::span<const std::uint32_t> token_lengths;  ///< in bytes; none where the tokens are bytes
  /// As `corpus::read`.
  std::function<void(std::uint64_t, std::span<std::uint32_t>, std::span<std::uint32_t>)> read;
};

/// `count` members from `first`, loaded into a block of the residence's device.
struct seated_members {
  block* members;
  std::size_t first;
  std::size_t count;
  token_rows inputs;
  token_rows targets;
  std::span<const activations> states;
};

struct step_totals {
  int128 loss;
  int128 differences;   ///< the sum of their magnitudes, over the pairs
  std::uint64_t bytes;  ///< of the text that was read; 0 where the tokens are bytes
};

class residence {
 public:
  virtual ~residence() = default;

  /// Keeps these members, in place of the plan's whole population. Their states are then undefined.
  virtual void hold(member_range share) = 0;

  virtual void start_step(const data_order& order, int128 scale) = 0;
  /// Gives the members their text and their states.
  virtual void deal(const seated_members& seated) = 0;
  /// Takes their states and losses, and has them vote if the estimator needs that.
  virtual void collect(const seated_members& seated) = 0;
  /// Shapes the fitness, and moves every parameter.
  virtual step_totals finish_step(std::span<const parameter_update> updates) = 0;
  /// In place of that, for a share: gives each member's loss, and returns `step_totals::bytes`.
  virtual std::uint64_t hand_over(std::span<std::int64_t> losses) = 0;

  virtual void read_states(std::span<std::int8_t> states) const = 0;
  virtual void write_states(std::span<const std::int8_t> states) = 0;
};

}  // namespace egg::detail::inline EGG_TARGET
