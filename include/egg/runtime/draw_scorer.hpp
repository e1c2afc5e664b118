// What turns the draws of node perturbation into gradients. A GPU has its own, so that no
// activation leaves it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "egg/ops/list.hpp"

namespace egg::detail::inline EGG_TARGET {

/// The output of a layer with weights, and the pass that runs what lies downstream of it.
struct node_site {
  struct matrix_use {
    std::size_t parameter;
    activations input;
  };

  std::size_t features = 0;
  // The uses of parameters that add straight to it, and so share its credits.
  std::vector<matrix_use> matrices{};
  std::vector<std::size_t> biases{};
  std::vector<std::size_t> tables{};
  std::vector<token_rows> table_rows{};

  std::vector<operation> start{};  ///< gives a draw the states that the clean pass started with
  std::vector<operation> ops{};    ///< of one draw at one tile of positions
  std::size_t perturbation = 0;    ///< the place of the `perturb_output_op` among them
  activations head_input{};
  bool reaches_later = false;  ///< a state, or keys and values, carry it to later positions
  std::size_t draws = 1;
};

/// What the unperturbed pass has left in a block, at every position.
struct clean_pass {
  linear_op head;
  token_rows rivals;
  std::size_t count = 0;  ///< the block's first members, which are the population's
  std::size_t positions = 0;

  /// Of the head's sums, which makes them sixteenths of a bit.
  [[nodiscard]] std::uint32_t divisor() const {
    return static_cast<std::uint32_t>((std::uint64_t{q15_one} << head.divisor.shift) /
                                      static_cast<std::uint64_t>(head.divisor.multiplier));
  }
};

/// It keeps the gains of one site at a time, as positions × draws × members.
class draw_scorer {
 public:
  virtual ~draw_scorer() = default;

  /// Credits the head.
  virtual void begin(const clean_pass& clean) = 0;
  /// Finds the gains of all a site's draws without its pass, whose perturbation has the first
  /// draw's noise. It returns false, with nothing done, if it cannot.
  [[nodiscard]] virtual bool score_directly(const node_site& /*site*/) { return false; }
  /// Finds the gains of the draw that the site's pass has just made. Unless the site reaches later
  /// positions, all draws at some positions come before any at the next.
  virtual void score(const node_site& site, std::size_t draw, position_range at) = 0;
  /// Adds to the gradients of the site's parameters. A credit is the slope of the fitness in an
  /// output, in 2⁻¹⁴ bits for each int8 step. `factor` is in Q15, and `discount` in Q16.
  virtual void credit(const node_site& site, node_noise noise, std::int32_t factor,
                      std::int32_t discount) = 0;
};

}  // namespace egg::detail::inline EGG_TARGET
