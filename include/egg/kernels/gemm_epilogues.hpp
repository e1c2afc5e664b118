// What becomes of gemm's sums. Each epilogue takes a tile in registers, or from the reference a
// stretch of one row in memory.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>

#include "egg/core/matrix_view.hpp"
#include "egg/core/operands.hpp"
#include "egg/kernels/lanes.hpp"
#include "egg/kernels/rules.hpp"
#include "egg/kernels/tiling.hpp"
#include "egg/reference/gemm.hpp"

namespace egg::detail {

class store_epilogue {
 public:
  explicit store_epilogue(matrix_view<std::int32_t> out) : out_(out) {}

  template <class Arch, std::size_t Rows>
  EGG_INLINE void take(std::size_t row, std::size_t col, wide<Arch> (&sums)[Rows]) const {
    for_each_row<Rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
      store_first<Arch>(out_.row(row + i) + col, out_.cols() - col, sums[i]);
    });
  }

  void take(std::size_t row, std::size_t col, const std::int32_t* sums, std::size_t count) const {
    std::copy_n(sums, count, out_.row(row) + col);
  }

 private:
  matrix_view<std::int32_t> out_;
};

class requantize_epilogue {
 public:
  explicit requantize_epilogue(const requantize& rule) : rule_(rule) {}

  template <class Arch, std::size_t Rows>
  EGG_INLINE void take(std::size_t row, std::size_t col, wide<Arch> (&sums)[Rows]) const {
    const std::size_t count = rule_.out.cols() - col;
    if (!rule_.bias.empty()) {
      const wide<Arch> bias = load_first<Arch>(rule_.bias.data() + col, count);
      for_each_row<Rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
        sums[i] = {add_saturated(sums[i].low, bias.low), add_saturated(sums[i].high, bias.high)};
      });
    }
    i16<Arch> values[Rows];
    rescaler<Arch>({rule_.shift, rule_.multiplier})(sums, values);
    for_each_row<Rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
      store_first<Arch>(rule_.out.row(row + i) + col, count,
                        activated_lanes<Arch>(values[i], rule_.function));
    });
  }

  void take(std::size_t row, std::size_t col, const std::int32_t* sums, std::size_t count) const {
    for (std::size_t n = 0; n < count; ++n) {
      rule_.out(row, col + n) = reference::requantized(sums[n], rule_, col + n);
    }
  }

 private:
  // Saturating changes no output: even shifted by 23 and halved, 2³¹ − 1 reaches 127.
  template <class Batch>
  EGG_INLINE static Batch add_saturated(Batch sum, Batch bias) {
    const Batch lowest = Batch(INT32_MIN) - xsimd::min(bias, Batch(0));
    const Batch highest = Batch(INT32_MAX) - xsimd::max(bias, Batch(0));
    return xsimd::min(xsimd::max(sum, lowest), highest) + bias;
  }

  requantize rule_;
};

template <class Callable>
class callable_epilogue {
 public:
  callable_epilogue(Callable& callable, std::size_t cols) : callable_(&callable), cols_(cols) {}

  template <class Arch, std::size_t Rows>
  EGG_INLINE void take(std::size_t row, std::size_t col, wide<Arch> (&sums)[Rows]) const {
    std::int32_t values[Rows * Arch::lanes];
    for_each_row<Rows>([&](std::size_t i)
                           EGG_INLINE_LAMBDA { store<Arch>(values + i * Arch::lanes, sums[i]); });
    (*callable_)(tile{row, col, {values, Rows, smaller(Arch::lanes, cols_ - col), Arch::lanes}});
  }

  void take(std::size_t row, std::size_t col, const std::int32_t* sums, std::size_t count) const {
    (*callable_)(tile{row, col, {sums, 1, count}});
  }

 private:
  Callable* callable_;
  std::size_t cols_;
};

/// The epilogue for what the caller gave as an M × N result.
template <std::size_t M, std::size_t N, class Result>
auto make_epilogue(Result& result, std::size_t rows, std::size_t cols) {
  if constexpr (std::convertible_to<Result, matrix_view<std::int32_t>>) {
    static_assert(extents_agree(Result::static_rows, M) && extents_agree(Result::static_cols, N),
                  "gemm: y must be M × N, for x of M × K and weights of N × K");
    require_shape("gemm: y", result, rows, cols);
    return store_epilogue(result);
  } else if constexpr (std::convertible_to<Result, requantize>) {
    require_valid(result, rows, cols);
    return requantize_epilogue(result);
  } else {
    static_assert(std::invocable<Result&, const tile&>,
                  "gemm: the result must be an int32 view, a requantize, or a callable on a tile");
    return callable_epilogue<Result>(result, cols);
  }
}

}  // namespace egg::detail
