// The projected estimator, for a real matrix. A perturbation acts on a pair only through its
// product with the pair's T inputs. So each row of it may be replaced by its orthogonal projection
// on them, which keeps the estimate's mean and T / K of its variance.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "egg/core/parallel.hpp"
#include "egg/es/real/generation.hpp"
#include "egg/es/real/whitening.hpp"
#include "egg/ops/gemm.hpp"
#include "egg/ops/quantize.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Only if every pair's inputs are known. So processes that each ran a part of the population, and
/// exchanged nothing but fitness, still make the same step.
template <class Arch>
bool can_project(const real_tensor& tensor) {
  const auto is_usable = [&](const pair_inputs& pair) {
    // A NaN or an infinity fails the last test too.
    return pair.count > 0 && pair.count <= min(max_projected_inputs, tensor.cols() - 1) &&
           magnitude_bits(squared_norm<Arch>(pair.rows)) < magnitude_bits(0x1p120F);
  };
  const parameter_uses& uses = tensor.uses;
  return !uses.has_unseen_use && !uses.inputs.empty() &&
         std::ranges::all_of(uses.inputs, is_usable);
}

template <class Arch>
class projected_estimator {
 public:
  /// The tensor must outlive it, and nothing may be recording its uses.
  explicit projected_estimator(const real_tensor& tensor)
      : tensor_(&tensor), pairs_(tensor.uses.inputs), cols_(tensor.cols()) {}

  /// Sets `gradient` to unit · Σ weight · projected noise, whitened.
  void estimate(std::span<const std::int8_t> weights, float unit, input_directions& directions,
                matrix_view<float> gradient, int threads) const {
    const aligned_buffer<float> seen = samples();
    const whitening<Arch> even(directions, {seen.data(), seen.size() / cols_, cols_});
    unit = unfused(unit * even.gain());
    tensor_->is_low_rank ? project_low_rank(weights, unit, gradient, threads)
                         : project_dense(weights, unit, gradient);
    even.apply(gradient);
  }

 private:
  using basis = orthonormal_rows<Arch>;

  matrix_view<const float> span_of(std::size_t pair, basis& room) const {
    room.clear();
    for (std::size_t t = 0; t < pairs_[pair].count; ++t) room.add(&pairs_[pair].rows[t * cols_]);
    return room.rows();
  }

  /// One basis vector from each of some pairs. These are spread as the projected noise is.
  [[nodiscard]] aligned_buffer<float> samples() const {
    const std::size_t count = min(pairs_.size(), max_combined_terms);
    basis room(max_projected_inputs, cols_);
    aligned_buffer<float> all;
    for (std::size_t i = 0; i < count; ++i) {
      const matrix_view<const float> own = span_of(i * pairs_.size() / count, room);
      if (own.rows() == 0) continue;
      const float* const row = own.row(mix(tensor_->noise.stream, i) % own.rows());
      all.insert(all.end(), row, row + cols_);
    }
    return all;
  }

  void project_dense(std::span<const std::int8_t> weights, float unit,
                     matrix_view<float> gradient) const {
    std::fill_n(gradient.data(), tensor_->values.size(), 0);
    float_noise<Arch> noise(tensor_->noise);
    basis room(max_projected_inputs, cols_);
    for (std::size_t p = 0; p < pairs_.size(); ++p) {
      add_projection(noise.make_dense(p, tensor_->rows), span_of(p, room),
                     unfused(unit * static_cast<float>(weights[p])), gradient);
    }
  }

  /// Only b is projected, and the sum over the pairs is one product.
  void project_low_rank(std::span<const std::int8_t> weights, float unit,
                        matrix_view<float> gradient, int threads) const {
    constexpr std::size_t chunk = 1024;
    const std::size_t rank = tensor_->noise.rank;
    for (std::size_t first = 0; first < pairs_.size(); first += chunk) {
      const std::size_t count = min(chunk, pairs_.size() - first);
      const std::size_t terms = count * rank;
      aligned_buffer<std::int8_t> a(tensor_->rows * terms);
      aligned_buffer<float> projected(terms * cols_);
      parallel_for(threads, ceil_div(count, 64), [&](std::size_t task, std::size_t /*by*/) {
        float_noise<Arch> noise(tensor_->noise);
        basis room(max_projected_inputs, cols_);
        for (std::size_t p = 64 * task; p < min(64 * (task + 1), count); ++p) {
          noise.make_factors(first + p);
          const const_rows own = noise.a_bytes();
          for (std::size_t r = 0; r < rank; ++r) {
            for (std::size_t n = 0; n < own.cols(); ++n) a[n * terms + p * rank + r] = own(r, n);
          }
          add_projection(noise.b(), span_of(first + p, room), weights[first + p],
                         {&projected[p * rank * cols_], rank, cols_});
        }
      });
      add_product({{a.data(), tensor_->rows, terms}, unit}, {projected.data(), terms, cols_},
                  gradient, {.accumulate = first > 0, .threads = threads});
    }
  }

  /// A projection on T of K directions is shorter by √(T / K), which this makes up for.
  void add_projection(const matrix_view<const float>& b, const matrix_view<const float>& span,
                      float weight, const matrix_view<float>& out) const {
    if (span.rows() == 0) return;
    const ordered gain{
        square_root(divide(static_cast<float>(cols_), static_cast<float>(span.rows())))};
    aligned_buffer<float> along(b.rows() * span.rows());
    run_kernel<row_dots_op, Arch>(b, span, strided<float>{along.data(), span.rows()});
    run_kernel<combine_rows_op, Arch>(combination{
        out, {out.data(), out.stride()}, span, {along.data(), span.rows()}, (gain * weight).value});
  }

  /// a times `projected`, in int8. Each column has its own scale, so that a feature which is small
  /// beside the others still learns.
  void add_product(const quantized<const std::int8_t>& a, const matrix_view<const float>& projected,
                   const matrix_view<float>& gradient, const gemm_options& options) const {
    aligned_buffer<std::int32_t> peaks(cols_, __builtin_bit_cast(std::int32_t, 0x1p-40F));
    for (std::size_t j = 0; j < projected.rows(); ++j) {
      const float* const row = projected.row(j);
      for (std::size_t k = 0; k < peaks.size(); ++k)
        peaks[k] = max(peaks[k], __builtin_bit_cast(std::int32_t, row[k]) & INT32_MAX);
    }
    aligned_buffer<float> steps(cols_);
    for (std::size_t k = 0; k < cols_; ++k)
      steps[k] = __builtin_bit_cast(float, peaks[k]) * (1.0F / int8_limit);
    aligned_buffer<std::int8_t> bytes(projected.rows() * cols_);
    const matrix_view<std::int8_t> rounded(bytes.data(), projected.rows(), cols_);
    quantize<Arch>(projected, quantized{rounded, steps, 0, scale_axis::column});
    gemm(a,
         packed_weights<dynamic, dynamic, Arch>(rounded,
                                                {.scale = steps, .layout = weight_layout::k_by_n}),
         gradient, options);
  }

  const real_tensor* tensor_;
  std::span<const pair_inputs> pairs_;
  std::size_t cols_;
};

}  // namespace egg::detail::inline EGG_TARGET
