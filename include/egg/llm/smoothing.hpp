// Evens out a product's features before they are quantised.
//
// A few of a model's features are always tens or hundreds of times larger than the rest, and would
// cost their blocks most of their precision. Since Σ x w = Σ (x / s) · (w s), a factor s = √(the
// feature's typical size) shares that loss between both sides. Where that is not enough, the
// largest features are taken out, and multiplied as floats.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "egg/core/float_task.hpp"
#include "egg/core/matrix_view.hpp"

namespace egg::detail::inline EGG_TARGET {

inline constexpr std::size_t most_outliers = 16;

/// The product of two such floats is exact, and so the same whether or not it is fused.
inline float to_twelve_bits(float value) {
  if (std::abs(value) < 0x1p-60F) return 0;
  return std::bit_cast<float>((std::bit_cast<std::uint32_t>(value) + 0x800) & 0xfffff000U);
}

struct feature_smoothing {
  feature_smoothing() = default;

  /// One that changes nothing.
  explicit feature_smoothing(std::size_t features)
      : weight_factors(round_up(features, scaled_block_size), 1), input_factors(features, 1) {}

  /// From some typical rows of x. Doubles hold their squares exactly.
  feature_smoothing(matrix_view<const float> x, std::size_t outlier_count)
      : weight_factors(round_up(x.cols(), scaled_block_size)), input_factors(x.cols()) {
    std::vector<double> squares(x.cols());
    for (std::size_t row = 0; row < x.rows(); ++row) {
      for (std::size_t k = 0; k < x.cols(); ++k) squares[k] += double{x(row, k)} * x(row, k);
    }
    for (double& each : squares) each = is_finite(each) ? each : 0;
    std::vector<double> sorted = squares;
    const auto middle = sorted.begin() + static_cast<std::ptrdiff_t>(x.cols() / 2);
    std::ranges::nth_element(sorted, middle);
    const double median = std::max(*middle, 1e-12);
    for (std::size_t k = 0; k < x.cols(); ++k) {
      // A feature that was quiet in these rows need not be so in others.
      weight_factors[k] = static_cast<float>(std::sqrt(std::sqrt(squares[k] / median + 0.5)));
      input_factors[k] = 1 / weight_factors[k];
    }
    while (outliers.size() < outlier_count) {
      const auto k = static_cast<std::size_t>(std::ranges::max_element(squares) - squares.begin());
      outliers.push_back(k);
      squares[k] = -1;
      weight_factors[k] = input_factors[k] = 0;
    }
  }

  std::vector<float> weight_factors;
  std::vector<float> input_factors;
  std::vector<std::size_t> outliers;  ///< whose factors are zero
};

}  // namespace egg::detail::inline EGG_TARGET
