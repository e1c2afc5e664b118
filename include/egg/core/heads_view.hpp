#pragma once

#include <cstddef>
#include <type_traits>

#include "egg/core/config.hpp"
#include "egg/core/error.hpp"
#include "egg/core/extent.hpp"
#include "egg/core/matrix_view.hpp"

namespace egg {

/// The elements from one batch entry, head or position to the next.
struct head_strides {
  std::size_t batch;
  std::size_t head;
  std::size_t position;
};

/// An array of batch × heads × positions × size in memory that someone else owns. Only its last
/// dimension need be contiguous.
template <class T, std::size_t Size = dynamic>
class heads_view {
 public:
  EGG_PER_TARGET heads_view()
    requires(Size == dynamic)
      : heads_view(nullptr, 0, 0, 0, 0) {}

  EGG_PER_TARGET heads_view(T* data, std::size_t batch, std::size_t heads, std::size_t positions,
                            std::size_t size)
      : heads_view(data, batch, heads, positions, size,
                   {heads * positions * size, positions * size, size}) {}

  EGG_PER_TARGET heads_view(T* data, std::size_t batch, std::size_t heads, std::size_t positions,
                            std::size_t size, head_strides strides)
      : data_(data),
        strides_(strides),
        batch_(batch),
        heads_(heads),
        positions_(positions),
        size_(size) {
    detail::require(detail::extents_agree(Size, size),
                    "heads_view: the size differs from the static size in its type");
    detail::require(data != nullptr || is_empty(), "heads_view: the data is null");
  }

  /// Adds const, or changes between a static and a dynamic size.
  template <class U, std::size_t OtherSize>
    requires(std::is_convertible_v<U (*)[], T (*)[]> && detail::extents_agree(Size, OtherSize))
  EGG_PER_TARGET heads_view(const heads_view<U, OtherSize>& other)
      : heads_view(other.data(), other.batch(), other.heads(), other.positions(), other.size(),
                   other.strides()) {}

  [[nodiscard]] EGG_INLINE T* data() const { return data_; }
  [[nodiscard]] EGG_INLINE std::size_t batch() const { return batch_; }
  [[nodiscard]] EGG_INLINE std::size_t heads() const { return heads_; }
  [[nodiscard]] EGG_INLINE std::size_t positions() const { return positions_; }
  [[nodiscard]] EGG_INLINE std::size_t size() const { return size_.size(); }
  [[nodiscard]] EGG_INLINE head_strides strides() const { return strides_; }
  [[nodiscard]] EGG_INLINE bool is_empty() const {
    return batch_ == 0 || heads_ == 0 || positions_ == 0 || size() == 0;
  }
  [[nodiscard]] EGG_INLINE T* row(std::size_t entry, std::size_t head, std::size_t position) const {
    return data_ + entry * strides_.batch + head * strides_.head + position * strides_.position;
  }

  /// `count` positions from `first`, such as the filled part of a KV cache.
  [[nodiscard]] EGG_PER_TARGET heads_view slice(std::size_t first, std::size_t count) const {
    detail::require(first <= positions_ && count <= positions_ - first,
                    "heads_view: the slice reaches past the last position");
    return {row(0, 0, first), batch_, heads_, count, size(), strides_};
  }

 private:
  T* data_;
  head_strides strides_;
  std::size_t batch_;
  std::size_t heads_;
  std::size_t positions_;
  [[no_unique_address]] detail::extent<Size> size_;
};

/// A matrix with a row for each position of `batch` sequences, one after another, and with the
/// heads side by side, as a linear layer leaves them. Nothing is copied.
template <std::size_t Size = dynamic, class T, std::size_t Rows, std::size_t Cols>
EGG_PER_TARGET heads_view<T, Size> split_heads(matrix_view<T, Rows, Cols> matrix, std::size_t heads,
                                               std::size_t batch = 1) {
  detail::require(heads != 0 && matrix.cols() % heads == 0,
                  "split_heads: the heads must divide the columns");
  detail::require(batch != 0 && matrix.rows() % batch == 0,
                  "split_heads: the batch must divide the rows");
  const std::size_t positions = matrix.rows() / batch;
  const std::size_t size = matrix.cols() / heads;
  return {matrix.data(), batch, heads,
          positions,     size,  {positions * matrix.stride(), size, matrix.stride()}};
}

}  // namespace egg
