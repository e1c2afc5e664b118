#include <doctest/doctest.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/scaled_formulas.hpp"

namespace egg::test {
namespace {

template <class Arch>
using scaled_on = scaled_weights<dynamic, dynamic, Arch>;

TEST_CASE_TEMPLATE("the scaled gemm follows its formula for any size, stride and values", Arch,
                   EGG_ARCHITECTURES) {
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    REQUIRE(scaled_gemm_follows_formula<Arch>(seed));
  }
}

TEST_CASE("linear has the scaled gemm's bits, however threads and blocks of rows cut it") {
  random_source random(2);
  // One row is shared by columns, and 700 rows of this depth are more than one block.
  for (const std::size_t rows : {0U, 1U, 700U}) {
    const std::size_t outputs = rows == 1 ? 1000 : 70;
    const guarded_matrix<float> x(random, rows, 401, pattern::full_range);
    const guarded_matrix<float> w(random, outputs, 401, pattern::full_range);
    const guarded_matrix<float> bias(random, 1, outputs, pattern::full_range);
    const scaled_weights<> packed(w.view());
    std::vector<float> expected(rows * outputs);
    gemm(scaled_rows<>(x.view()), packed, {expected.data(), rows, outputs},
         {.bias = {bias.view().data(), outputs}});
    for (const int threads : {1, 3}) {
      std::vector<float> y(expected.size());
      linear(x.view(), packed, {y.data(), rows, outputs}, {{bias.view().data(), outputs}, threads});
      CHECK(y == expected);
    }
    CHECK_THROWS_AS(linear(w.view(), packed, {expected.data(), rows, outputs}), error);
  }
}

TEST_CASE_TEMPLATE("an outlier costs the scaled gemm only its own block's precision", Arch,
                   EGG_ARCHITECTURES) {
  constexpr std::size_t depth = 768;
  random_source random(1);
  const guarded_matrix<float> x(random, 1, depth, pattern::full_range);
  const guarded_matrix<float> w(random, 64, depth, pattern::full_range);
  x(0, 5) = 1e9F;
  for (std::size_t i = 0; i < 64 * scaled_block_size; ++i) w(i / 32, i % 32) = 0;
  const guarded_matrix<float> y(random, 1, 64);
  gemm(scaled_rows<Arch>(x.view()), scaled_on<Arch>(w.view()), y.view());
  double errors = 0;
  double squares = 0;
  for (std::size_t n = 0; n < 64; ++n) {
    double exact = 0;
    for (std::size_t k = 0; k < depth; ++k) exact += double{x(0, k)} * w(n, k);
    errors += (y(0, n) - exact) * (y(0, n) - exact);
    squares += exact * exact;
  }
  CHECK(std::sqrt(errors / squares) < 0.015);
}

TEST_CASE_TEMPLATE("a value that is too large or no number makes its scaled sums NaN", Arch,
                   EGG_ARCHITECTURES) {
  random_source random(2);
  for (const float bad : {NAN, INFINITY, -0x1p40F}) {
    const guarded_matrix<float> x(random, 2, 70, pattern::small);
    const guarded_matrix<float> w(random, 2, 70, pattern::small);
    x(1, 69) = w(1, 3) = bad;
    const guarded_matrix<float> y(random, 2, 2);
    gemm(scaled_rows<Arch>(x.view()), scaled_on<Arch>(w.view()), y.view());
    CHECK(std::isfinite(y(0, 0)));
    CHECK((std::isnan(y(0, 1)) && std::isnan(y(1, 0)) && std::isnan(y(1, 1))));
  }
}

TEST_CASE("the scaled gemm takes static sizes, and refuses shapes that disagree") {
  const std::vector<float> ones(40 * 3, 1);
  std::vector<float> out(40 * 2);
  const scaled_weights w(matrix_view<const float, 40, 3>(ones.data()));
  scaled_rows x(2, 3);
  x.assign({ones.data(), 1, 3}, 1);
  const matrix_view<float> y(out.data(), 2, 40);
  gemm(x, w, y);
  CHECK(y(0, 39) == 0);
  CHECK(y(1, 39) == doctest::Approx(3).epsilon(0.01));

  CHECK_THROWS_AS(x.assign({ones.data(), 2, 3}, 1), error);
  CHECK_THROWS_AS(x.assign({ones.data(), 2, 4}), error);
  CHECK_THROWS_AS(gemm(scaled_rows(2, 4), w, y), error);
  CHECK_THROWS_AS(gemm(x, w, y, {.first_row = 1}), error);
  CHECK_THROWS_AS(gemm(x, w, y, {.first_col = 32}), error);
  CHECK_THROWS_AS(gemm(x, w, y.block(0, 0, 2, 8), {.first_col = 16}), error);
  CHECK_THROWS_AS(gemm(x, w, y, {.bias = ones}), error);
}

}  // namespace
}  // namespace egg::test
