// Many members' products with one real matrix: x (W + a bᵀ)ᵀ = x Wᵀ + (x·b) a, where all share the
// first term. A small model's noise is not of low rank, and its members share nothing. It records
// the inputs for the projected estimator.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <mutex>
#include <optional>

#include "egg/core/parallel.hpp"
#include "egg/es/real/generation.hpp"
#include "egg/runtime/executor.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Up to this many weights, floats are about as fast as int8, whose blocks have 32 terms.
inline constexpr std::size_t most_float_product_weights = 1024;

inline bool has_same_bits(const void* first, const void* second, std::size_t floats) {
  return first == second || std::memcmp(first, second, floats * sizeof(float)) == 0;
}

template <class Arch>
class member_product {
 public:
  /// `y` has equally many rows for each of `members`, and `x` has those of one, or of all.
  member_product(generation<Arch>& all, parameter_id matrix, const real_tensor* bias,
                 member_range members, matrix_view<const float> x, matrix_view<float> y)
      : all_(&all),
        tensor_(&all.at(matrix)),
        bias_(bias),
        members_(members),
        x_(x),
        y_(y),
        each_(y.rows() / members.count) {
    // A batch that was copied for each member is multiplied once too.
    if (repeats(x, each_, 1)) x_ = x.block(0, 0, each_, x.cols());
    if (!tensor_->is_low_rank || tensor_->values.size() <= most_float_product_weights) return;
    const std::scoped_lock guard(all.lock);
    all.packed.resize(all.tensors.size());
    auto& kept = all.packed[matrix.index];
    if (!kept) kept = std::make_unique<scaled_weights<dynamic, dynamic, Arch>>(tensor_->matrix());
    packed_ = kept.get();
  }

  void run() {
    const std::size_t cost = tensor_->is_low_rank
                                 ? cost_of({y_.rows(), y_.cols()}, is_shared() ? 16 : x_.cols())
                                 : 16 * (y_.rows() + 8 * members_.count) * tensor_->values.size();
    const int threads = cost < 8 * least_thread_cost ? 1 : all_->threads;
    if (is_shared() && tensor_->is_low_rank) {
      shared_.resize(each_ * y_.cols());
      multiply(x_, {shared_.data(), each_, y_.cols()}, threads);
    }
    // A task's outputs stay in a near cache from the shared product to the low-rank term.
    const std::size_t task_pairs = ceil_div(24, each_);
    const std::size_t first_pair = members_.first / 2;
    const std::size_t pairs = ceil_div(members_.end(), 2) - first_pair;
    parallel_for(threads, ceil_div(pairs, task_pairs), [&](std::size_t task, std::size_t /*by*/) {
      const std::size_t start = 2 * (first_pair + task * task_pairs);
      const std::size_t first = max(start, members_.first);
      const member_range some{first, min(start + 2 * task_pairs, members_.end()) - first};
      tensor_->is_low_rank ? run_low_rank(some) : run_dense(some);
    });
    record();
  }

 private:
  [[nodiscard]] bool is_shared() const { return x_.rows() != y_.rows(); }

  /// Whether row `first`, and every `step`th after it, is a copy of the one `first` rows before it.
  static bool repeats(const matrix_view<const float>& x, std::size_t first, std::size_t step) {
    for (std::size_t row = first; row < x.rows(); row += step) {
      if (!has_same_bits(x.row(row), x.row(row - first), x.cols())) return false;
    }
    return true;
  }

  /// x Wᵀ for some members. A pair that has one example is multiplied once.
  void multiply_own(member_range some) const {
    const matrix_view<const float> x = rows_of(x_, some);
    const matrix_view<float> y = rows_of(y_, some);
    if (each_ != 1 || some.count % 2 != 0 || !repeats(x, 1, 2)) return multiply(x, y, 1);
    multiply({x.data(), x.rows() / 2, x.cols(), 2 * x.stride()},
             {y.data(), y.rows() / 2, y.cols(), 2 * y.stride()}, 1);
    for (std::size_t row = 0; row < y.rows(); row += 2)
      std::copy_n(y.row(row), y.cols(), y.row(row + 1));
  }

  template <class T>
  [[nodiscard]] matrix_view<T> rows_of(const matrix_view<T>& all, member_range some) const {
    if (all.rows() != y_.rows()) return all;
    return all.block((some.first - members_.first) * each_, 0, some.count * each_, all.cols());
  }

  void multiply(const matrix_view<const float>& x, const matrix_view<float>& y, int threads) const {
    if (packed_ != nullptr) return linear(x, *packed_, y, {.threads = threads});
    run_kernel<row_dots_op, Arch>(x, tensor_->matrix(), strided<float>{y.data(), y.stride()});
  }

  /// Each member multiplies by its own copy.
  void run_dense(member_range some) const {
    float_noise<Arch> noise(tensor_->noise);
    aligned_buffer<float> own(tensor_->values.size());
    for (std::size_t member = some.first; member < some.end(); ++member) {
      const matrix_view<float> y = rows_of(y_, {member, 1});
      const strided<float> sums{y.data(), y.stride()};
      noise.perturb(*tensor_, member, own.data());
      run_kernel<row_dots_op, Arch>(rows_of(x_, {member, 1}),
                                    matrix_view<const float>(own.data(), y.cols(), x_.cols()),
                                    sums);
      if (bias_ == nullptr) continue;
      float_noise<Arch>(bias_->noise).perturb(*bias_, member, own.data());
      run_kernel<combine_rows_op, Arch>(combination{y, sums, {own.data(), 1, y.cols()}});
    }
  }

  void run_low_rank(member_range some) const {
    if (!is_shared()) multiply_own(some);
    const std::size_t rank = tensor_->noise.rank;
    float_noise<Arch> noise(tensor_->noise);
    std::optional<float_noise<Arch>> bias_noise;
    if (bias_ != nullptr) bias_noise.emplace(bias_->noise);
    aligned_buffer<float> scratch(each_ * rank + (bias_ != nullptr ? y_.cols() : 0));
    float* const along = scratch.data();
    float* const own_bias = bias_ != nullptr ? along + each_ * rank : nullptr;
    for (std::size_t member = some.first; member < some.end(); ++member) {
      const bool starts_pair = member == some.first || member % 2 == 0;
      noise.make_factors(member / 2);
      if (starts_pair || !is_shared()) {
        run_kernel<row_dots_op, Arch>(rows_of(x_, {member, 1}), noise.b(),
                                      strided<float>{along, rank});
      }
      if (bias_noise) bias_noise->perturb(*bias_, member, own_bias);
      const matrix_view<float> y = rows_of(y_, {member, 1});
      run_kernel<combine_rows_op, Arch>(
          combination{y,
                      is_shared() ? strided<const float>{shared_.data(), y.cols()}
                                  : strided<const float>{y.data(), y.stride()},
                      noise.a(),
                      {along, rank},
                      member % 2 == 0 ? tensor_->multiplier : -tensor_->multiplier,
                      own_bias});
    }
  }

  void record() const {
    const std::scoped_lock guard(all_->lock);
    parameter_uses& uses = tensor_->uses;
    uses.inputs.resize(all_->population / 2);
    if (members_.first % 2 != 0 || members_.count % 2 != 0) uses.has_unseen_use = true;
    for (std::size_t pair = ceil_div(members_.first, 2); 2 * pair + 1 < members_.end(); ++pair)
      record_pair(uses.inputs[pair], pair);
  }

  void record_pair(pair_inputs& seen, std::size_t pair) const {
    const std::size_t cols = x_.cols();
    if (each_ > max_projected_inputs) seen.count = each_;
    for (std::size_t t = 0; t < each_ && seen.count <= max_projected_inputs; ++t) {
      seen.rows.resize((seen.count + 1) * cols);
      float* const row = &seen.rows[seen.count * cols];
      run_kernel<combine_rows_op, Arch>(
          combination{{row, 1, cols},
                      {rows_of(x_, {2 * pair, 1}).row(t), 0},
                      rows_of(x_, {2 * pair + 1, 1}).block(t, 0, 1, cols)});
      const float* same = seen.rows.data();
      while (!has_same_bits(same, row, cols)) same += cols;
      if (same == row) ++seen.count;
    }
    seen.rows.resize(seen.count > max_projected_inputs ? 0 : seen.count * cols);
  }

  generation<Arch>* all_;
  real_tensor* tensor_;
  const real_tensor* bias_;
  member_range members_;
  matrix_view<const float> x_;
  matrix_view<float> y_;
  std::size_t each_;  // rows of a member
  const scaled_weights<dynamic, dynamic, Arch>* packed_ = nullptr;
  aligned_buffer<float> shared_;  // x Wᵀ, where all members have the same x
};

}  // namespace egg::detail::inline EGG_TARGET
