// A projected gradient estimate lies along the inputs, and most inputs lie along a few directions:
// their mean, and their first principal components. The fitness is far more curved there than
// elsewhere, so those directions would limit the learning rate. This finds them as it goes, by
// Oja's rule, and shortens the step along each to the level of the last.
#pragma once

#include <algorithm>
#include <cstddef>

#include "egg/es/real/orthonormal.hpp"

namespace egg::detail::inline EGG_TARGET {

inline constexpr std::size_t whitened_directions = 8;

/// What is kept for a matrix from step to step.
struct input_directions {
  aligned_buffer<float> rows{};    ///< orthonormal
  aligned_buffer<float> shares{};  ///< of the inputs' variance, for each
};

template <class Arch>
class whitening {
 public:
  /// `samples` are up to `max_combined_terms` inputs of length 1. `kept` must outlive it.
  whitening(input_directions& kept, const matrix_view<const float>& samples)
      : kept_(&kept), cols_(samples.cols()) {
    if (samples.rows() > 0) follow(samples);
    if (kept.shares.empty()) return;
    const auto [lowest, highest] = std::ranges::minmax(kept.shares);
    const float level = max(lowest, highest * (1.0F / 64));
    for (const float share : kept.shares) {
      const float factor = min(divide(level, share), 1.0F);
      variance_ = variance_ - ordered{share} * (ordered{1.0F} - unfused(factor * factor));
      changes_.push_back(unfused(factor - 1));
    }
  }

  /// The factor, from 1 to 4, that gives the estimate back the length that `apply` takes.
  [[nodiscard]] float gain() const {
    return divide(1.0F, square_root(max(variance_.value, 1.0F / 16)));
  }

  void apply(const matrix_view<float>& gradient) const {
    const std::size_t count = changes_.size();
    if (count == 0) return;
    const matrix_view<const float> directions(kept_->rows.data(), count, cols_);
    for (std::size_t n = 0; n < gradient.rows(); ++n) {
      const matrix_view<float> row = gradient.block(n, 0, 1, cols_);
      float along[whitened_directions];
      run_kernel<row_dots_op, Arch>(matrix_view<const float>(row), directions,
                                    strided<float>{along, 0});
      for (std::size_t i = 0; i < count; ++i) along[i] = unfused(along[i] * changes_[i]);
      run_kernel<combine_rows_op, Arch>(combination{row, {row.data(), 0}, directions, {along}});
    }
  }

 private:
  /// Each direction q, times its share, moves an eighth of the way to the samples' mean of (q·x) x.
  /// Samples stand in for directions that are missing.
  void follow(const matrix_view<const float>& samples) const {
    const std::size_t most = min(whitened_directions, cols_ / 2);
    const float weight = kept_->shares.empty() ? 1 : 0.125F;
    orthonormal_rows<Arch> before(most, cols_);
    aligned_buffer<float> shares;
    for (std::size_t i = 0; i < kept_->shares.size() + samples.rows() && shares.size() < most;
         ++i) {
      const bool is_kept = i < kept_->shares.size();
      const float* row = is_kept ? &kept_->rows[i * cols_] : samples.row(i - kept_->shares.size());
      if (before.add(row) > 0) shares.push_back(is_kept ? kept_->shares[i] : 0);
    }

    orthonormal_rows<Arch> after(most, cols_);
    aligned_buffer<float> moved(cols_);
    const matrix_view<float> row(moved.data(), 1, cols_);
    kept_->shares.clear();
    for (std::size_t i = 0; i < shares.size(); ++i) {
      const matrix_view<const float> direction = before.rows().block(i, 0, 1, cols_);
      float along[max_combined_terms];
      run_kernel<row_dots_op, Arch>(direction, samples, strided<float>{along, 0});
      run_kernel<combine_rows_op, Arch>(
          combination{row, {}, direction, {}, unfused(shares[i] * (1 - weight))});
      run_kernel<combine_rows_op, Arch>(
          combination{row,
                      {moved.data(), 0},
                      samples,
                      {along},
                      divide(weight, static_cast<float>(samples.rows()))});
      if (const float share = after.add(moved.data()); share > 0) kept_->shares.push_back(share);
    }
    kept_->rows.assign(after.rows().data(), after.rows().data() + kept_->shares.size() * cols_);
  }

  input_directions* kept_;
  std::size_t cols_;
  aligned_buffer<float> changes_;  // each direction's factor, less 1
  ordered<float> variance_{1};     // the share that is left
};

}  // namespace egg::detail::inline EGG_TARGET
