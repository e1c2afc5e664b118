// What the standard layers on rows of floats share: their operands, and the checks of them.
#pragma once

#include <concepts>
#include <cstddef>
#include <string>

#include "egg/arch/float_loops.hpp"
#include "egg/arch/native.hpp"
#include "egg/core/error.hpp"
#include "egg/core/matrix_view.hpp"
#include "egg/core/overlap.hpp"
#include "egg/ops/descriptor.hpp"

namespace egg::detail::inline EGG_TARGET {

template <class T>
concept float_type = std::same_as<const T, const float>;

struct layer_rows {
  strided<const float> x;
  strided<float> out;
  std::size_t rows;
  std::size_t cols;
};

inline constexpr std::size_t max_rows_in_step = 8;

/// Calls `visit(first, count)` for groups of rows that fit the first cache. A kernel takes a whole
/// group through each of its passes, since a narrow row's next pass waits on a sum across lanes.
template <class Visit>
EGG_INLINE void for_each_row_group(std::size_t rows, std::size_t cols, Visit visit) {
  const std::size_t step = cols <= 256 ? max_rows_in_step : 1;
  for (std::size_t first = 0; first < rows; first += step) visit(first, min(rows - first, step));
}

[[noreturn, gnu::cold]] inline void refuse_operand(const char* kernel, const char* operand,
                                                   const matrix_view<const float>& in,
                                                   const matrix_view<float>& out) {
  require_shape((std::string(kernel) + ": " + operand).c_str(), in, out.rows(), out.cols());
  throw error(std::string(kernel) + ": out overlaps " + operand + ": it must be " + operand +
              " itself, or lie apart from it");
}

/// `out` has the shape of `in`, and is either `in` itself or apart from it.
template <class In>
EGG_INLINE layer_rows checked_rows(const char* kernel, const char* operand, const In& in,
                                   const matrix_view<float>& out) {
  if (in.rows() != out.rows() || in.cols() != out.cols() || !is_same_or_apart(out, in))
    refuse_operand(kernel, operand, in, out);
  return {{in.data(), in.stride()},
          {out.data(), out.stride()},
          in.cols() == 0 ? 0 : in.rows(),
          in.cols()};
}

/// Three rows of a self-test's inputs.
inline layer_rows rows_to_test(auto& t) {
  return {{t.floats(3 * t.cols), t.cols}, {t.floats(3 * t.cols), t.cols}, 3, t.cols};
}

}  // namespace egg::detail::inline EGG_TARGET
