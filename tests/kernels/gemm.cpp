#include <doctest/doctest.h>

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <type_traits>
#include <vector>

#include "kernels/formulas.hpp"
#include "portable/registry.hpp"

namespace egg::test {
namespace {

template <class Arch>
using packed_on = packed_weights<dynamic, dynamic, Arch>;

struct product_case {
  product_case(std::uint64_t seed, std::size_t rows, std::size_t cols, std::size_t depth)
      : random(seed), m(rows), n(cols), k(depth), x(random, m, k), w(random, n, k) {}

  static product_case awkward(std::uint64_t seed) {
    random_source sizes(~seed);
    const std::size_t m = awkward_size(sizes);
    const std::size_t n = awkward_size(sizes);
    return {seed, m, n, awkward_size(sizes)};
  }

  auto sums(const perturbation* noise = nullptr) const {
    return [this, noise](std::size_t row, std::size_t col) {
      return exact_sum(x.view(), w.view(), noise, row, col);
    };
  }

  random_source random;
  std::size_t m;
  std::size_t n;
  std::size_t k;
  guarded_bytes x;
  guarded_bytes w;
};

template <class Arch>
bool is_exact(product_case& in) {
  const guarded_matrix<std::int32_t> y(in.random, in.m, in.n);
  gemm(in.x.view(), packed_on<Arch>(in.w.view()), y.view());
  return y.holds(in.sums());
}

template <class Arch>
bool is_exact_when_perturbed(product_case& in, const perturbation& noise) {
  const guarded_matrix<std::int32_t> y(in.random, in.m, in.n);
  const packed_on<Arch> packed(in.w.view());
  gemm(in.x.view(), perturbed(packed, noise), y.view());
  return y.holds(in.sums(&noise));
}

// Only these families of processors have vector kernels.
#if (defined(__x86_64__) || defined(__aarch64__)) && !defined(EGG_FORCE_SCALAR)
TEST_CASE("the vector kernels are among those tested") {
  CHECK_FALSE(detail::is_scalar<arch::native>);
  CHECK(usable_backends().front() != reference_backend().name());
}
#endif

TEST_CASE("the portable kernels are those that EGG_BACKEND names") {
  const char* named = std::getenv("EGG_BACKEND");
  const std::string name = named != nullptr ? named : usable_backends().front();
  CHECK(portable_backend().name() == name);
  CHECK((detail::dispatched_kernel<detail::gemm_op, arch::portable>() ==
         detail::find_kernels(name).on_rows<detail::gemm_op>()));
}

TEST_CASE("gemm gives a result worked by hand") {
  const std::int8_t x_data[] = {1, 2, 3, -128, 127, 0};
  const std::int8_t w_data[] = {4, 5, 6, -128, -128, 1};
  std::vector<std::int32_t> y(4);
  const matrix_view<const std::int8_t> x(x_data, 2, 3);
  const packed_weights packed(matrix_view<const std::int8_t>(w_data, 2, 3));
  gemm(x, packed, matrix_view<std::int32_t>(y.data(), 2, 2));
  CHECK(y == std::vector<std::int32_t>{32, -381, 123, 128});
}

TEST_CASE_TEMPLATE("gemm is exact for any size, stride and values", Arch, EGG_ARCHITECTURES) {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    product_case in = product_case::awkward(seed);
    REQUIRE(is_exact<Arch>(in));
  }
}

TEST_CASE_TEMPLATE("gemm is exact across row blocks, deep pieces and empty sizes", Arch,
                   EGG_ARCHITECTURES) {
  const std::size_t shapes[][3] = {{301, 19, 250}, {19, 17, 2048}, {19, 170, 2049}, {9, 3, 9001},
                                   {35, 70, 1024}, {1, 2100, 9},   {2, 300, 5},     {0, 5, 5},
                                   {5, 0, 5},      {5, 5, 0}};
  for (const auto& shape : shapes) {
    for (std::uint64_t seed = 0; seed < 3; ++seed) {
      CAPTURE(shape[2]);
      product_case in(seed, shape[0], shape[1], shape[2]);
      CHECK(is_exact<Arch>(in));
      const random_perturbation noise(in.random, in.m, in.n, in.k);
      CHECK(is_exact_when_perturbed<Arch>(in, noise.view));
    }
  }
}

TEST_CASE_TEMPLATE("gemm is exact where only some rows are small enough for 16-bit sums", Arch,
                   EGG_ARCHITECTURES) {
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    random_source sizes(seed);
    product_case in(seed, 1 + sizes.below(140), 1 + sizes.below(40), 1 + sizes.below(600));
    const int spread = sizes.one_of({20, 50, 90});
    for (std::size_t i = 0; i < in.n * in.k; ++i)
      in.w(i / in.k, i % in.k) = static_cast<std::int8_t>(sizes.between(-spread, spread));
    for (std::size_t row = 0; row < in.m; ++row) {
      const pattern kind = sizes.below(12) == 0 ? pattern::extremes : pattern::small;
      for (std::size_t k = 0; k < in.k; ++k)
        in.x(row, k) = static_cast<std::int8_t>(sizes.value(kind));
    }
    REQUIRE(is_exact<Arch>(in));
    const random_perturbation noise(in.random, in.m, in.n, in.k);
    REQUIRE(is_exact_when_perturbed<Arch>(in, noise.view));
  }
}

TEST_CASE_TEMPLATE("gemm holds the largest sums at its depth limit, and refuses more", Arch,
                   EGG_ARCHITECTURES) {
  random_source random(0);
  const guarded_bytes lowest(random, 9, max_depth, pattern::all_lowest);
  const guarded_bytes highest(random, 1, max_depth, pattern::all_highest);
  const guarded_matrix<std::int32_t> y(random, 9, 1);
  gemm(lowest.view(), packed_on<Arch>(lowest.view().block(0, 0, 1, max_depth)), y.view());
  CHECK(y.holds([](auto, auto) { return 131'071 * 128 * 128; }));
  gemm(lowest.view(), packed_on<Arch>(highest.view()), y.view());
  CHECK(y.holds([](auto, auto) { return 131'071 * -128 * 127; }));

  const guarded_bytes too_deep(random, 1, max_depth + 1);
  CHECK_THROWS_AS(packed_on<Arch>(too_deep.view()), error);
}

TEST_CASE_TEMPLATE("requantize follows its formula, with any bias", Arch, EGG_ARCHITECTURES) {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    product_case in = product_case::awkward(seed);
    std::vector<std::int32_t> bias(in.random.coin() ? in.n : 0);
    for (std::int32_t& each : bias) {
      each = in.random.one_of({INT32_MIN, INT32_MAX, in.random.between(-9999, 9999), 0});
    }
    const guarded_bytes y(in.random, in.m, in.n);
    const requantize rule{y.view(), in.random.one_of({0, 4, 8, 11, 23}), bias,
                          in.random.one_of({activation::clip, activation::relu}),
                          in.random.one_of({32'768, 32'767, 26'214, 16'384})};
    gemm(in.x.view(), packed_on<Arch>(in.w.view()), rule);
    REQUIRE(y.holds([&](std::size_t m, std::size_t n) {
      const std::int64_t value =
          exact_scaled(in.sums()(m, n) + (bias.empty() ? 0 : bias[n]), rule.shift, rule.multiplier);
      return rule.function == activation::relu && value < 0 ? 0 : value;
    }));
  }
}

TEST_CASE_TEMPLATE("a callable epilogue is handed every sum once", Arch, EGG_ARCHITECTURES) {
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    product_case in = product_case::awkward(seed);
    const guarded_matrix<std::int32_t> y(in.random, in.m, in.n, pattern::all_zero);
    gemm(in.x.view(), packed_on<Arch>(in.w.view()), [&](const tile& done) {
      for (std::size_t i = 0; i < done.sums.rows(); ++i) {
        for (std::size_t j = 0; j < done.sums.cols(); ++j)
          y(done.first_row + i, done.first_col + j) += done.sums(i, j) + 1;
      }
    });
    REQUIRE(y.holds([&](std::size_t m, std::size_t n) { return in.sums()(m, n) + 1; }));
  }
}

TEST_CASE_TEMPLATE("the perturbed product follows its formula", Arch, EGG_ARCHITECTURES) {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    product_case in = product_case::awkward(seed);
    const random_perturbation noise(in.random, in.m, in.n, in.k);
    REQUIRE(is_exact_when_perturbed<Arch>(in, noise.view));
  }
}

TEST_CASE_TEMPLATE("a low-rank term is exact on both sides of what 32 bits hold", Arch,
                   EGG_ARCHITECTURES) {
  // 512 · 128² is the largest projection that takes the narrow path.
  for (const std::size_t depth : {512U, 513U, 1049U, 65'535U}) {
    for (const int shift : {0, 8}) {
      CAPTURE(depth);
      product_case in(0, 5, 3, depth);
      const guarded_bytes a(in.random, 5, 3, pattern::extremes);
      const guarded_bytes b(in.random, 5, depth, pattern::all_lowest);
      for (std::size_t i = 0; i < 5 * depth; ++i) in.x(i / depth, i % depth) = -128;
      for (std::size_t i = 0; i < 3 * depth; ++i) in.w(i / depth, i % depth) = -128;
      CHECK(is_exact_when_perturbed<Arch>(in, {a.view(), b.view(), 1, 1, shift}));
    }
  }
}

TEST_CASE_TEMPLATE("static dimensions give the same result", Arch, EGG_ARCHITECTURES) {
  product_case in(1, 5, 19, 40);
  const matrix_view<const std::int8_t, 5, 40> x = in.x.view();
  const packed_weights<19, 40, Arch> packed(in.w.view());
  const guarded_matrix<std::int32_t> y(in.random, 5, 19);
  gemm(x, packed, matrix_view<std::int32_t, 5, 19>(y.view()));
  CHECK(y.holds(in.sums()));
  const random_perturbation noise(in.random, 5, 19, 40);
  gemm(x, perturbed(packed, noise.view), y.view());
  CHECK(y.holds(in.sums(&noise.view)));

  static_assert(std::is_same_v<decltype(packed_weights(x)), packed_weights<5, 40>>);
  static_assert(!std::is_constructible_v<packed_weights<19, 40, Arch>, decltype(x)>);
}

TEST_CASE("bad shapes and settings throw") {
  product_case in(1, 4, 6, 8);
  const packed_weights packed(in.w.view());
  const guarded_matrix<std::int32_t> y(in.random, 4, 6);
  const guarded_bytes out(in.random, 4, 6);
  const std::vector<std::int32_t> short_bias(5);
  CHECK_THROWS_WITH_AS(gemm(in.x.view().block(0, 0, 4, 7), packed, y.view()),
                       "gemm: x is 4 x 7, but must be 4 x 8", error);
  CHECK_THROWS_AS(gemm(in.x.view(), packed, y.view().block(0, 0, 3, 6)), error);
  CHECK_THROWS_AS(gemm(in.x.view(), packed, requantize{out.view(), 24}), error);
  CHECK_THROWS_AS(gemm(in.x.view(), packed, requantize{out.view(), 8, short_bias}), error);
  CHECK_THROWS_AS(gemm(in.x.view(), packed, requantize{.out = out.view(), .multiplier = 1}), error);
  CHECK_THROWS_AS((packed_weights<6, 9>(in.w.view())), error);
  CHECK_THROWS_AS(matrix_view<std::int8_t>(in.x.view().data(), 2, 8, 7), error);
  CHECK_THROWS_AS(static_cast<void>(in.x.view().block(1, 0, 4, 8)), error);

  const random_perturbation three_members(in.random, 3, 6, 8);
  CHECK_THROWS_AS(gemm(in.x.view(), perturbed(packed, three_members.view), y.view()), error);
  CHECK_THROWS_AS(perturbed(packed, perturbation{out.view(), out.view()}), error);
  CHECK_THROWS_AS(perturbed(packed, perturbation{out.view(), in.x.view(), 1, 1025}), error);
}

}  // namespace
}  // namespace egg::test
