// Calls whose static shapes are right if EGG_EXCESS is 0. If it is 1, each must fail to compile,
// with the message above it. tests/headers/check-shapes tries both.

#include <cstddef>
#include <cstdint>

#include "egg/ops/attention.hpp"
#include "egg/ops/gemm.hpp"
#include "egg/ops/gru.hpp"
#include "egg/ops/layernorm.hpp"

namespace egg::test {

constexpr std::size_t m = 4;
constexpr std::size_t n = 16;
constexpr std::size_t k = 32;
constexpr std::size_t excess = EGG_EXCESS;

template <std::size_t Rows, std::size_t Cols>
using bytes = matrix_view<std::int8_t, Rows, Cols>;
template <std::size_t Rows, std::size_t Cols>
using sums = matrix_view<std::int32_t, Rows, Cols>;

void call_with_shapes(std::int8_t* data, std::int32_t* y, const packed_weights<n, k>& w,
                      const perturbation& noise, const gru_cell<packed_weights<>>& cell,
                      const rope_table& angles) {
  const bytes<m, k> x(data);
  // refused: x and the weights must have the same number of columns
  gemm(bytes<m, k + excess>(data), w, sums<m, n>(y));
  // refused: gemm: y must be
  gemm(x, w, sums<m + excess, n>(y));
  // refused: gemm: y must be
  gemm(x, w, sums<m, n + excess>(y));
  // refused: out must be M
  gemm(x, w, requantize{bytes<m + excess, n>(data), 8});
  // refused: out must be M
  gemm(x, perturbed(w, noise), requantize{bytes<m, n + excess>(data), 8});
#if !defined(__clang__) || __clang_major__ >= 17
  const requantize rule{.out = bytes<m, n - excess>(data), .shift = 8};
#else
  const requantize rule{bytes<m, n - excess>(data), 8};
#endif
  // refused: out must be M
  gemm(x, w, rule);
  // refused: out must have the shape of x
  layernorm(x, x, bytes<m + excess, k>(data));
  // refused: out must have the shape of x
  layernorm(x, x, bytes<m, k + excess>(data));
  // refused: x and the state need the same rows
  gru_step(x, cell, bytes<m + excess, k>(data), x);
  // refused: must be a multiple of 8
  rope<arch::native, 8 + excess>(x, angles);
  // refused: must be at most 131,071
  static_assert(sizeof(packed_weights<n, max_depth + excess>) > 0);
}

}  // namespace egg::test
