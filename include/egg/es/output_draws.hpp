#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <vector>

#include "egg/core/error.hpp"
#include "egg/core/matrix_view.hpp"
#include "egg/es/fitness.hpp"
#include "egg/reference/nodes.hpp"
#include "egg/runtime/device.hpp"

namespace egg {

class optimizer;
class population;

/// For the estimator `nodes`: some draws of noise on the outputs of one use of a layer, for a slice
/// of members, and the fitness that each draw gave.
class output_draws {
 public:
  [[nodiscard]] EGG_PER_TARGET std::size_t size() const { return is_scored_.size(); }

  /// Adds ±sigma to each of the layer's outputs, which have a row for each member. Integers take
  /// sigma to the nearest, at least 1, and saturate.
  template <class T, std::size_t M, std::size_t N>
    requires(std::floating_point<T> || (std::signed_integral<T> && sizeof(T) <= 4))
  EGG_PER_TARGET void perturb(std::size_t draw, matrix_view<T, M, N> outputs) const {
    detail::require_shape("perturb: outputs", outputs, count_, outputs_);
    detail::node_noise signs = noise_;
    signs.draw = checked(draw);
    const std::int64_t whole = detail::whole_sigma(sigma_);
    for (std::size_t m = 0; m < count_; ++m) {
      for (std::size_t n = 0; n < outputs_; ++n) {
        const int sign = detail::reference::node_sign(signs, m, n);
        if constexpr (std::floating_point<T>) {
          outputs(m, n) += static_cast<T>(sign * sigma_);
        } else {
          constexpr std::int64_t limit = std::numeric_limits<T>::max();
          outputs(m, n) = static_cast<T>(detail::clip(outputs(m, n) + sign * whole, limit));
        }
      }
    }
  }

  /// Takes each member's fitness with that draw, and with none.
  template <detail::fitness_range Range, detail::fitness_range CleanRange>
  EGG_PER_TARGET void score(std::size_t draw, const Range& fitness, const CleanRange& clean) {
    const std::span perturbed(fitness);
    const std::span unperturbed(clean);
    detail::require(perturbed.size() == count_ && unperturbed.size() == count_,
                    "score: give one fitness for each member, with the draw and without");
    detail::require(is_scored_[checked(draw)] == 0, "score: that draw has been scored already");
    for (std::size_t m = 0; m < count_; ++m) {
      differences_[draw * count_ + m] =
          detail::difference_of(detail::key_of(perturbed[m], origin_.first + m),
                                detail::key_of(unperturbed[m], origin_.first + m));
    }
    is_scored_[draw] = 1;
  }

  EGG_COPYABLE(output_draws);

 private:
  friend optimizer;
  friend population;

  EGG_PER_TARGET output_draws(const detail::member_origin& origin, std::size_t count,
                              std::size_t outputs, std::size_t draws,
                              const detail::node_noise& noise, double sigma)
      : origin_(origin),
        count_(count),
        outputs_(outputs),
        noise_(noise),
        sigma_(sigma),
        is_scored_(draws),
        differences_(draws * count) {}

  [[nodiscard]] EGG_PER_TARGET std::size_t checked(std::size_t draw) const {
    detail::require(draw < size(), "output_draws: there is no such draw");
    return draw;
  }

  detail::member_origin origin_;
  std::size_t count_;
  std::size_t outputs_;
  detail::node_noise noise_;
  double sigma_;
  std::vector<std::uint8_t> is_scored_;
  std::vector<std::int64_t> differences_;  // draws × members, as `difference_of` gives them
};

}  // namespace egg
