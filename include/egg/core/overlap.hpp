// Whether two operands share a byte. The test is exact, since blocks of one matrix interleave
// without touching, as the q, k and v of one product do.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "egg/core/config.hpp"
#include "egg/core/matrix_view.hpp"

namespace egg::detail::inline EGG_TARGET {

/// The bytes of an operand: `rows` runs of `width`, which start `stride` apart.
struct footprint {
  std::uintptr_t start;
  std::size_t rows;
  std::size_t width;
  std::size_t stride;

  [[nodiscard]] EGG_INLINE bool is_empty() const { return rows == 0 || width == 0; }
  [[nodiscard]] EGG_INLINE std::uintptr_t end() const {
    return start + (rows - 1) * stride + width;
  }
  bool operator==(const footprint&) const = default;
};

/// A single row's stride means nothing, so it is left out of comparisons.
template <class T, std::size_t Rows, std::size_t Cols>
EGG_INLINE footprint footprint_of(const matrix_view<T, Rows, Cols>& view) {
  return {reinterpret_cast<std::uintptr_t>(view.data()), view.rows(), view.cols() * sizeof(T),
          (view.rows() > 1 ? view.stride() : view.cols()) * sizeof(T)};
}

template <class T>
EGG_INLINE footprint footprint_of(std::span<T> values) {
  return {reinterpret_cast<std::uintptr_t>(values.data()), 1, values.size_bytes(),
          values.size_bytes()};
}

EGG_INLINE footprint footprint_of(const footprint& bytes) { return bytes; }

/// For footprints that are not empty, and each of which starts before the other ends.
inline bool rows_meet(const footprint& first, const footprint& second) {
  const footprint& lower = first.start <= second.start ? first : second;
  const footprint& upper = first.start <= second.start ? second : first;
  // With equal strides, every later row lies as the first does.
  const std::size_t rows = lower.stride == upper.stride ? 1 : upper.rows;
  for (std::size_t i = 0; i < rows; ++i) {
    const std::size_t offset = upper.start - lower.start + i * upper.stride;
    // The first of the lower rows that ends after this one starts.
    const std::size_t row = offset < lower.width ? 0 : (offset - lower.width) / lower.stride + 1;
    if (row >= lower.rows) return false;
    if (row * lower.stride < offset + upper.width) return true;
  }
  return false;
}

/// Of views or spans. Operands in different buffers cost a few comparisons.
template <class First, class Second>
EGG_INLINE bool overlap(const First& first, const Second& second) {
  const footprint one = footprint_of(first);
  const footprint other = footprint_of(second);
  return one.start < other.end() && other.start < one.end() && !one.is_empty() &&
         !other.is_empty() && rows_meet(one, other);
}

/// What a kernel needs of an input whose every element it reads just before writing that of `out`.
template <class Out, class In>
EGG_INLINE bool is_same_or_apart(const Out& out, const In& in) {
  return footprint_of(out) == footprint_of(in) || !overlap(out, in);
}

}  // namespace egg::detail::inline EGG_TARGET
