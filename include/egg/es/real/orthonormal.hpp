#pragma once

#include <cstddef>
#include <span>

#include "egg/core/aligned_buffer.hpp"
#include "egg/ops/low_rank.hpp"

namespace egg::detail::inline EGG_TARGET {

template <class Arch>
float squared_norm(std::span<const float> values) {
  const matrix_view<const float> row(values.data(), 1, values.size());
  float square = 0;
  run_kernel<row_dots_op, Arch>(row, row, strided<float>{&square, 0});
  return square;
}

/// An orthonormal basis of up to `most` rows, by Gram-Schmidt.
template <class Arch>
class orthonormal_rows {
 public:
  orthonormal_rows(std::size_t most, std::size_t cols)
      : room_(most * cols), along_(most), cols_(cols) {}

  void clear() { count_ = 0; }
  [[nodiscard]] matrix_view<const float> rows() const { return {room_.data(), count_, cols_}; }

  /// Adds the direction of the part of `row` that lies outside the span so far, and returns that
  /// part's length. It adds nothing, and returns 0, if the part is under a hundredth of the row, or
  /// so short that its reciprocal could overflow.
  float add(const float* row) {
    const matrix_view<float> next(&room_[count_ * cols_], 1, cols_);
    const float whole = squared_norm<Arch>({row, cols_});
    float square = whole;
    if (count_ > 0) {
      float* const along = along_.data();
      run_kernel<row_dots_op, Arch>(matrix_view(row, 1, cols_), rows(), strided<float>{along, 0});
      combine_rows<Arch>({next, {row, 0}, rows(), {along}, -1});
      row = next.data();
      square = squared_norm<Arch>({row, cols_});
    }
    if (square < max(unfused(whole * 1e-4F), 0x1p-90F)) return 0;
    const float length = square_root(square);
    run_kernel<combine_rows_op, Arch>(
        combination{next, {}, {row, 1, cols_}, {}, divide(1.0F, length)});
    ++count_;
    return length;
  }

 private:
  aligned_buffer<float> room_;
  aligned_buffer<float> along_;
  std::size_t cols_;
  std::size_t count_ = 0;
};

}  // namespace egg::detail::inline EGG_TARGET
