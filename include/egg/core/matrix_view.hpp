#pragma once

#include <cstddef>
#include <cstdio>
#include <type_traits>

#include "egg/core/config.hpp"
#include "egg/core/error.hpp"
#include "egg/core/extent.hpp"

namespace egg {

/// A row-major matrix in memory that someone else owns, at any alignment. `stride` counts the
/// elements from one row to the next.
template <class T, std::size_t Rows = dynamic, std::size_t Cols = dynamic>
class matrix_view {
 public:
  static constexpr std::size_t static_rows = Rows;
  static constexpr std::size_t static_cols = Cols;

  EGG_PER_TARGET matrix_view()
    requires(Rows == dynamic && Cols == dynamic)
      : matrix_view(nullptr, 0, 0) {}

  EGG_PER_TARGET explicit matrix_view(T* data)
    requires(Rows != dynamic && Cols != dynamic)
      : matrix_view(data, Rows, Cols) {}

  EGG_PER_TARGET matrix_view(T* data, std::size_t rows, std::size_t cols)
      : matrix_view(data, rows, cols, cols) {}

  EGG_PER_TARGET matrix_view(T* data, std::size_t rows, std::size_t cols, std::size_t stride)
      : data_(data), stride_(stride), rows_(rows), cols_(cols) {
    detail::require(detail::extents_agree(Rows, rows) && detail::extents_agree(Cols, cols),
                    "matrix_view: the size differs from the static size in its type");
    detail::require(stride >= cols, "matrix_view: the stride is less than the column count");
    detail::require(data != nullptr || rows == 0 || cols == 0, "matrix_view: the data is null");
  }

  /// Adds const, or changes between static and dynamic sizes.
  template <class U, std::size_t OtherRows, std::size_t OtherCols>
    requires(std::is_convertible_v<U (*)[], T (*)[]> && detail::extents_agree(Rows, OtherRows) &&
             detail::extents_agree(Cols, OtherCols))
  EGG_PER_TARGET matrix_view(const matrix_view<U, OtherRows, OtherCols>& other)
      : matrix_view(other.data(), other.rows(), other.cols(), other.stride()) {}

  [[nodiscard]] EGG_INLINE T* data() const { return data_; }
  [[nodiscard]] EGG_INLINE std::size_t rows() const { return rows_.size(); }
  [[nodiscard]] EGG_INLINE std::size_t cols() const { return cols_.size(); }
  [[nodiscard]] EGG_INLINE std::size_t stride() const { return stride_; }
  [[nodiscard]] EGG_INLINE T* row(std::size_t index) const { return data_ + index * stride_; }
  EGG_INLINE T& operator()(std::size_t row, std::size_t col) const {
    return data_[row * stride_ + col];
  }

  /// The `rows` × `cols` part that starts at (`first_row`, `first_col`).
  [[nodiscard]] EGG_PER_TARGET matrix_view<T> block(std::size_t first_row, std::size_t first_col,
                                                    std::size_t rows, std::size_t cols) const {
    detail::require(first_row <= this->rows() && rows <= this->rows() - first_row &&
                        first_col <= this->cols() && cols <= this->cols() - first_col,
                    "matrix_view: the block reaches outside the matrix");
    return {row(first_row) + first_col, rows, cols, stride_};
  }

 private:
  T* data_;
  std::size_t stride_;
  [[no_unique_address]] detail::extent<Rows> rows_;
  [[no_unique_address]] detail::extent<Cols> cols_;
};

static_assert(sizeof(matrix_view<int, 2, 3>) == sizeof(int*) + sizeof(std::size_t));

namespace detail::inline EGG_TARGET {

/// Rows with no shape and no checks: what the inner kernels take.
template <class T>
struct strided {
  T* data;
  std::size_t stride;

  [[nodiscard]] EGG_INLINE constexpr T* row(std::size_t index) const {
    return data + index * stride;
  }
  /// Adds const.
  template <class U>
    requires std::is_same_v<U, const T>
  EGG_INLINE constexpr operator strided<U>() const {
    return {data, stride};
  }
};

[[noreturn, gnu::cold]] inline void refuse_shape(const char* what, std::size_t given_rows,
                                                 std::size_t given_cols, std::size_t rows,
                                                 std::size_t cols) {
  char message[256];
  std::snprintf(message, sizeof(message), "%.120s is %zu x %zu, but must be %zu x %zu", what,
                given_rows, given_cols, rows, cols);
  throw error(message);
}

template <class View>
EGG_INLINE void require_shape(const char* what, const View& view, std::size_t rows,
                              std::size_t cols) {
  if (view.rows() != rows || view.cols() != cols)
    refuse_shape(what, view.rows(), view.cols(), rows, cols);
}

/// The row that `member` reads from a vector operand, which is one shared row or one per member.
template <class T>
EGG_INLINE T* shared_or_own_row(const matrix_view<T>& vector, std::size_t member) {
  return vector.row(vector.rows() == 1 ? 0 : member);
}

template <class View>
void require_shared_or_own(const char* what, const View& vector, std::size_t members,
                           std::size_t cols) {
  require_shape(what, vector, vector.rows() == 1 ? 1 : members, cols);
}

}  // namespace detail::inline EGG_TARGET
}  // namespace egg
