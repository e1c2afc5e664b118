// Perturbed embeddings and vectors. Their sums are at most 2¹⁰ · 2⁶ · 2¹⁴, so int32 is exact.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/core/fixed_point.hpp"
#include "egg/core/operands.hpp"

namespace egg::detail::inline EGG_TARGET::reference {

/// clip(value + ((multiplier · Σᵣ aᵣ[a_index] · bᵣ[b_index]) >> shift)).
inline std::int8_t perturbed_value(int value, const perturbation* noise, std::size_t member,
                                   std::size_t a_index, std::size_t b_index) {
  if (noise == nullptr) return clip8(value);
  const std::size_t a_size = noise->a.cols() / noise->rank;
  const std::size_t b_size = noise->b.cols() / noise->rank;
  std::int32_t term = 0;
  for (std::size_t r = 0; r < noise->rank; ++r) {
    term += noise->a(member, r * a_size + a_index) * noise->b(member, r * b_size + b_index);
  }
  return clip8(value + ((term * noise->multiplier) >> noise->shift));
}

/// Each member's row of the table, with a indexed by its token and b by the feature.
template <class Out>
void embed(matrix_view<const std::int8_t> table, const std::uint32_t* tokens,
           const perturbation* noise, matrix_view<Out> out) {
  for (std::size_t member = 0; member < out.rows(); ++member) {
    for (std::size_t k = 0; k < out.cols(); ++k) {
      out(member, k) = perturbed_value(table(tokens[member], k), noise, member, tokens[member], k);
    }
  }
}

/// Each member's copy of a vector, with a and b multiplied element by element.
template <class Out>
void perturb_vector(const std::int8_t* values, const perturbation* noise, matrix_view<Out> out) {
  for (std::size_t member = 0; member < out.rows(); ++member) {
    for (std::size_t k = 0; k < out.cols(); ++k) {
      out(member, k) = perturbed_value(values[k], noise, member, k, k);
    }
  }
}

}  // namespace egg::detail::inline EGG_TARGET::reference
