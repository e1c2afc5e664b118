// Integers that stand for real numbers, as in ONNX: real = scale · (value − zero point).
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <limits>
#include <span>
#include <type_traits>

#include "egg/core/error.hpp"
#include "egg/core/matrix_view.hpp"

namespace egg {

namespace detail::inline EGG_TARGET {

template <class T>
concept byte_type =
    std::same_as<const T, const std::int8_t> || std::same_as<const T, const std::uint8_t>;

/// What a byte gains in the signed form, in which kernels take a uint8 as an int8.
template <class T>
inline constexpr std::int8_t signed_offset = std::is_signed_v<T> ? 0 : -128;

/// An array that is only referred to. A temporary that owns its values would be gone too soon.
template <class Range, class T>
concept array_of = std::convertible_to<Range&, std::span<const T>> &&
                   (std::is_lvalue_reference_v<Range> ||
                    std::ranges::enable_borrowed_range<std::remove_cv_t<Range>>);

}  // namespace detail::inline EGG_TARGET

/// One scale for a whole matrix, or an array of them, which must outlive this.
class scales {
 public:
  EGG_INLINE scales(float all = 1) : all_(all) {}
  template <detail::array_of<float> Range>
  EGG_INLINE scales(Range&& each)
      : each_(std::span<const float>(each).data()), size_(std::span<const float>(each).size()) {}

  /// An array of one value serves the whole matrix too.
  [[nodiscard]] EGG_INLINE std::size_t size() const { return size_; }
  [[nodiscard]] EGG_INLINE float operator[](std::size_t index) const {
    return each_ == nullptr ? all_ : each_[size_ == 1 ? 0 : index];
  }

  /// Those of `count` rows from `first`.
  [[nodiscard]] EGG_INLINE scales part(std::size_t first, std::size_t count) const {
    return size_ == 1 ? *this : scales(std::span<const float>(each_ + first, count));
  }

 private:
  float all_ = 1;
  const float* each_ = nullptr;
  std::size_t size_ = 1;
};

/// The same for zero points. An array may hold int8, uint8 or int32.
class zero_points {
 public:
  EGG_INLINE zero_points(std::int32_t all = 0) : all_(all) {}
  template <detail::array_of<std::int8_t> Range>
  EGG_INLINE zero_points(Range&& each) : zero_points(std::span<const std::int8_t>(each), 0) {}
  template <detail::array_of<std::uint8_t> Range>
  EGG_INLINE zero_points(Range&& each) : zero_points(std::span<const std::uint8_t>(each), 0) {}
  template <detail::array_of<std::int32_t> Range>
  EGG_INLINE zero_points(Range&& each) : zero_points(std::span<const std::int32_t>(each), 0) {}

  [[nodiscard]] EGG_INLINE std::size_t size() const { return size_; }
  [[nodiscard]] EGG_INLINE std::int32_t operator[](std::size_t index) const {
    if (each_ == nullptr) return all_;
    const std::size_t at = size_ == 1 ? 0 : index;
    if (is_wide_) return static_cast<const std::int32_t*>(each_)[at];
    return is_signed_ ? std::int32_t{static_cast<const std::int8_t*>(each_)[at]}
                      : std::int32_t{static_cast<const std::uint8_t*>(each_)[at]};
  }

  [[nodiscard]] EGG_INLINE zero_points part(std::size_t first, std::size_t count) const {
    zero_points some = *this;
    if (size_ == 1) return some;
    some.each_ = static_cast<const char*>(each_) + first * (is_wide_ ? sizeof(std::int32_t) : 1);
    some.size_ = count;
    return some;
  }

 private:
  template <class T>
  EGG_INLINE zero_points(std::span<const T> each, std::int32_t all)
      : all_(all),
        is_wide_(sizeof(T) > 1),
        is_signed_(std::is_signed_v<T>),
        each_(each.data()),
        size_(each.size()) {}

  std::int32_t all_ = 0;
  bool is_wide_ = false;
  bool is_signed_ = false;
  const void* each_ = nullptr;
  std::size_t size_ = 1;
};

/// What an array of scales or zero points has one value for.
enum class scale_axis : std::uint8_t { row, column };

/// A matrix of int8 or uint8, with one scale and zero point for all of it, or arrays of them.
template <detail::byte_type T, std::size_t Rows = dynamic, std::size_t Cols = dynamic>
struct quantized {
  EGG_INLINE quantized(matrix_view<T, Rows, Cols> matrix, scales unit = {}, zero_points zero = {},
                       scale_axis along = scale_axis::row)
      : values(matrix), scale(unit), zero_point(zero), axis(along) {}

  /// Converts as a `matrix_view` does.
  template <class U, std::size_t OtherRows, std::size_t OtherCols>
    requires std::convertible_to<matrix_view<U, OtherRows, OtherCols>, matrix_view<T, Rows, Cols>>
  EGG_INLINE quantized(const quantized<U, OtherRows, OtherCols>& other)
      : quantized(other.values, other.scale, other.zero_point, other.axis) {}

  matrix_view<T, Rows, Cols> values;
  scales scale;            ///< the real size of one integer step
  zero_points zero_point;  ///< the integer that stands for 0, within the range of T
  scale_axis axis;
};

namespace detail::inline EGG_TARGET {

[[noreturn, gnu::cold]] inline void refuse(const char* what, const char* cause) {
  // Joining std::strings would add to the compile time of every file that multiplies.
  char message[256];
  std::snprintf(message, sizeof(message), "%s%s", what, cause);
  throw error(message);
}

/// Of the matrix `what`, which holds T and has `count` rows or channels. A scale that `divides`
/// must be positive.
template <class T>
EGG_INLINE void require_valid(const char* what, const scales& scale, const zero_points& zero_point,
                              std::size_t count, bool divides) {
  if (scale.size() != 1 && scale.size() != count)
    refuse(what, ": give one scale, or one for each row or channel");
  if (zero_point.size() != 1 && zero_point.size() != count)
    refuse(what, ": give one zero point, or one for each row or channel");
  for (std::size_t i = 0; i < scale.size(); ++i) {
    if (!is_finite(scale[i])) refuse(what, ": a scale is infinite or NaN");
    if (divides && !(scale[i] > 0)) refuse(what, ": a scale is zero or negative");
  }
  for (std::size_t i = 0; i < zero_point.size(); ++i) {
    if (zero_point[i] < std::numeric_limits<T>::min() ||
        zero_point[i] > std::numeric_limits<T>::max()) {
      refuse(what, std::is_signed_v<T> ? ": an int8 zero point must be -128 to 127"
                                       : ": a uint8 zero point must be 0 to 255");
    }
  }
}

/// The same for an operand or a result of a product, whose sums run along its rows.
template <class T, std::size_t Rows, std::size_t Cols>
EGG_INLINE void require_valid_rows(const char* what, const quantized<T, Rows, Cols>& matrix,
                                   bool divides) {
  if (matrix.axis != scale_axis::row) refuse(what, " cannot have a scale for each column");
  require_valid<T>(what, matrix.scale, matrix.zero_point, matrix.values.rows(), divides);
}

}  // namespace detail::inline EGG_TARGET
}  // namespace egg
