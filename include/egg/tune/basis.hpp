// The directions along which a matrix is tuned: the rows of A in W + B A. A run's few hundred
// thousand scores could not determine a whole matrix, and a change matters only along the inputs
// that the task brings. So A spans their first principal components. It is then whitened against
// those inputs and against the inputs of other text, so that every direction learns at one rate,
// and those that other text shares are damped.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "egg/es/real/orthonormal.hpp"
#include "egg/llm/network.hpp"
#include "egg/tune/options.hpp"

namespace egg::detail::inline EGG_TARGET {

inline float median_of(std::vector<float> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

/// Some inputs of one matrix.
class input_sample {
 public:
  static constexpr std::size_t most_rows = 512;

  explicit input_sample(const packed_linear& layer) : layer_(&layer) {}

  [[nodiscard]] std::size_t size() const { return state_sizes_.size(); }
  [[nodiscard]] matrix_view<const float> rows() const {
    return {rows_.data(), size(), layer_->inputs};
  }

  void add(const observed_rows& seen, std::size_t row, bool is_smoothed) {
    if (size() == most_rows) return;
    rows_.reserve(most_rows * layer_->inputs);
    for (std::size_t k = 0; k < layer_->inputs; ++k)
      rows_.push_back(seen.inputs(row, k) *
                      (is_smoothed ? layer_->smoothing.weight_factors[k] : 1));
    std::vector<float> sizes(seen.states.row(row), seen.states.row(row) + seen.states.cols());
    for (float& each : sizes) each = magnitude(each);
    state_sizes_.push_back(median_of(std::move(sizes)));
  }

  /// Of a feature of the residual stream. Medians pass over its few huge ones.
  [[nodiscard]] float state_size() const { return median_of(state_sizes_); }

  [[nodiscard]] float typical_length() const {
    std::vector<float> lengths(size());
    for (std::size_t i = 0; i < size(); ++i) lengths[i] = length_of(i);
    return max(median_of(std::move(lengths)), 0x1p-30F);
  }

  /// Divides the rows by `unit`, and shortens any to 3 of those. A text's first token has inputs
  /// that are a thousand times as long as the rest.
  void rescale(float unit) {
    for (std::size_t i = 0; i < size(); ++i) {
      const float factor = divide(1.0F, max(unit, divide(length_of(i), 3.0F)));
      for (std::size_t k = 0; k < layer_->inputs; ++k) rows_[i * layer_->inputs + k] *= factor;
    }
  }

 private:
  [[nodiscard]] float length_of(std::size_t row) const {
    return square_root(squared_norm<arch::portable>({rows().row(row), layer_->inputs}));
  }

  const packed_linear* layer_;
  aligned_buffer<float> rows_;
  std::vector<float> state_sizes_;
};

/// out = scale · x · direction, for each row of x.
inline void project_rows(const matrix_view<const float>& x, const float* direction, float scale,
                         float* out) {
  run_kernel<row_dots_op, arch::portable>(matrix_view(direction, 1, x.cols()), x,
                                          strided<float>{out, 0});
  for (std::size_t i = 0; i < x.rows(); ++i) out[i] *= scale;
}

/// Subspace iteration, from some of the rows themselves.
inline orthonormal_rows<arch::portable> principal_components(const matrix_view<const float>& x) {
  using basis = orthonormal_rows<arch::portable>;
  basis directions(change_rank, x.cols());
  const std::size_t stride = ceil_div(x.rows(), change_rank) | 1;
  for (std::size_t start = 0; start < stride; ++start) {
    for (std::size_t i = start; i < x.rows() && directions.rows().rows() < change_rank; i += stride)
      directions.add(x.row(i));
  }
  basis weights(change_rank, x.rows());
  aligned_buffer<float> row(max(x.rows(), x.cols()));
  for (int round = 0; round < 2; ++round) {
    weights.clear();
    for (std::size_t i = 0; i < directions.rows().rows(); ++i) {
      project_rows(x, directions.rows().row(i), 1, row.data());
      weights.add(row.data());
    }
    directions.clear();
    for (std::size_t i = 0; i < weights.rows().rows(); ++i) {
      combine_rows<arch::portable>({{row.data(), 1, x.cols()}, {}, x, {weights.rows().row(i)}});
      directions.add(row.data());
    }
  }
  return directions;
}

/// A, scaled so that |A x| is `size` times a state's typical feature, in the root mean square over
/// the task. Gram-Schmidt on the rows (√ridge · q, task · q, other · q) does the whitening. Rows
/// that the task has no directions for are zeros.
inline aligned_buffer<float> basis_for(input_sample task, input_sample other, float size) {
  constexpr float root_ridge = 0.03F;
  constexpr float root_other_weight = 3;
  const float unit = task.typical_length();
  task.rescale(unit);
  other.rescale(unit);
  const std::size_t cols = task.rows().cols();
  const auto per_root = [](std::size_t count) {
    return divide(1.0F, square_root(static_cast<float>(max<std::size_t>(count, 1))));
  };

  aligned_buffer<float> row(cols + task.size() + other.size());
  orthonormal_rows<arch::portable> whitened(change_rank, row.size());
  const orthonormal_rows<arch::portable> components = principal_components(task.rows());
  for (std::size_t i = 0; i < components.rows().rows(); ++i) {
    const float* const direction = components.rows().row(i);
    for (std::size_t k = 0; k < cols; ++k) row[k] = direction[k] * root_ridge;
    project_rows(task.rows(), direction, per_root(task.size()), &row[cols]);
    project_rows(other.rows(), direction, unfused(root_other_weight * per_root(other.size())),
                 row.data() + cols + task.size());
    whitened.add(row.data());
  }
  const matrix_view<const float> found = whitened.rows();
  ordered square{0x1p-30F};
  for (std::size_t i = 0; i < found.rows(); ++i)
    square = square + squared_norm<arch::portable>({found.row(i) + cols, task.size()});
  const float scale = divide(unfused(size * task.state_size()),
                             (ordered{square_root(square.value)} * root_ridge * unit).value);
  aligned_buffer<float> basis(change_rank * cols);
  for (std::size_t i = 0; i < found.rows(); ++i) {
    for (std::size_t k = 0; k < cols; ++k) basis[i * cols + k] = found(i, k) * scale;
  }
  return basis;
}

}  // namespace egg::detail::inline EGG_TARGET
