// The gradient estimators. Each sums the pairs' noise a bᵀ, weighted by their shaped fitness. Those
// that leave out noise which could not have changed a pair's fitness have less variance.
//
//   observer.hpp      what a CPU's block records of its members' reads, and how that is weighted
//   accumulators.hpp  the sums over blocks, until the step ends
//   credits.hpp       what node perturbation adds in the place of weighted noise
//   ops/gradient.hpp and ops/projection.hpp have the kernels.
#pragma once

#include <cstdint>

#include "egg/core/error.hpp"

namespace egg {

/// The part of a pair's perturbation that its fitness weighs. All but `plain` need to see what the
/// members read.
enum class estimator_kind : std::uint8_t {
  plain,      ///< all of a bᵀ
  rows,       ///< of an embedding, only the rows that the pair read
  projected,  ///< that, and of a matrix, only the part of b that lies along the pair's inputs
  nodes  ///< no pairs: noise on a layer's outputs, credited with each token's or example's fitness
};

/// How a parameter is perturbed: a matrix or an embedding by a bᵀ, a vector by a · b element by
/// element. `tied` is a matrix whose rows are looked up as well.
enum class parameter_kind : std::uint8_t { matrix, embedding, vector, tied };

namespace detail::inline EGG_TARGET {

/// What a parameter's gradient is made from: the noise alone, remade when the step ends; or the
/// rows or the inputs that blocks saw, or both, summed as each block finishes. Under
/// `nodes` it is the credits of a layer's outputs, or for a table those of each row that was read.
enum class gradient_source : std::uint8_t { noise, rows, inputs, both, credits, row_credits };

/// With `both`, the gradient from rows counts this many times: the ratio of the two parts' nominal
/// standard deviations.
inline constexpr int tied_row_weight = 8;

constexpr gradient_source source_for(estimator_kind estimator, parameter_kind kind) {
  if (estimator == estimator_kind::plain) return gradient_source::noise;
  if (estimator == estimator_kind::nodes) {
    return kind == parameter_kind::embedding ? gradient_source::row_credits
                                             : gradient_source::credits;
  }
  if (kind == parameter_kind::embedding) return gradient_source::rows;
  if (estimator == estimator_kind::rows || kind == parameter_kind::vector)
    return gradient_source::noise;
  return kind == parameter_kind::tied ? gradient_source::both : gradient_source::inputs;
}

/// Whether a parameter's gradient depends on a use of it: a look-up (`rows`) or a matmul
/// (`inputs`).
constexpr bool has_source(gradient_source parameter, gradient_source use) {
  return parameter == use || parameter == gradient_source::both;
}

/// Whether a use must be recorded. One that the gradient would miss is refused.
inline bool is_observed(gradient_source parameter, gradient_source use) {
  require(parameter == gradient_source::noise || has_source(parameter, use),
          "this estimator needs an embedding to be looked up and a matrix to be multiplied: for "
          "weights "
          "that serve as both, choose the kind tied");
  return has_source(parameter, use);
}

}  // namespace detail::inline EGG_TARGET
}  // namespace egg
