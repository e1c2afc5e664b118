#include <doctest/doctest.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <numbers>
#include <span>
#include <stdexcept>
#include <thread>
#include <type_traits>
#include <vector>

#include "kernels/quantized_layer.hpp"
#include "support/backends.hpp"

namespace egg::test {
namespace {

TEST_CASE("a quantised product gives a result worked by hand, with ties to even") {
  const std::uint8_t x[] = {13, 10, 0, 255};
  const std::int8_t w[] = {1, 3, -1, 0, 0, 127};  // K × N
  const float scales[] = {1, 1, 0.25F};
  const std::int32_t bias[] = {2, -2, 0};
  const packed_weights packed(matrix_view(w, 2, 3),
                              {.scale = scales, .layout = weight_layout::k_by_n});
  std::vector<std::uint8_t> y(6);
  gemm(quantized{matrix_view(x, 2, 2), 0.5F, 10}, packed,
       quantized{matrix_view(y.data(), 2, 3), 1, 100}, {.bias = bias});
  // 2.5, 3.5, −0.375; −4, −16, 3890.625
  CHECK(y == std::vector<std::uint8_t>{102, 104, 100, 96, 84, 255});
}

TEST_CASE_TEMPLATE("a quantised product follows its formulas for each kind of result", Arch,
                   EGG_ARCHITECTURES) {
  for (std::uint64_t seed = 0; seed < 240; ++seed) {
    CAPTURE(seed);
    random_layer layer = random_layer::awkward(seed);
    const auto multiply = product_of<Arch>(layer);
    REQUIRE(layer.gives_sums(multiply));
    layer.choose_options(seed % 3 != 0);
    if (seed % 3 == 0) REQUIRE(layer.gives_sums(multiply));
    REQUIRE(layer.gives_reals(multiply));
    REQUIRE(layer.gives_bytes(multiply));
  }
}

TEST_CASE_TEMPLATE("a quantised product is the same in cache blocks and on threads", Arch,
                   EGG_ARCHITECTURES) {
  const std::size_t shapes[][3] = {{133, 300, 900}, {70, 700, 1100}, {1, 1500, 700},
                                   {3, 70, 23'000}, {700, 7, 300},   {18, 40, 5000}};
  std::uint64_t seed = 0;
  for (const auto& shape : shapes) {
    CAPTURE(++seed);
    random_layer layer(seed, shape[0], shape[1], shape[2]);
    const auto multiply = product_of<Arch>(layer);
    CHECK(layer.gives_sums(multiply));
    layer.options.threads = 3;
    CHECK(layer.gives_sums(multiply));
    layer.choose_options(true);
    CHECK(layer.gives_bytes(multiply));
  }
}

TEST_CASE_TEMPLATE("uint8 with no gap between its rows is not read past its end", Arch,
                   EGG_ARCHITECTURES) {
  check_unsigned_rows<Arch>();
}

TEST_CASE("a large product is right when the pool has no buffer left") {
  std::vector<std::unique_ptr<detail::scratch_lease>> taken;
  while (taken.size() < detail::pool::buffer_count)
    taken.push_back(std::make_unique<detail::scratch_lease>(true));
  random_layer layer(1, 40, 150, 2500);
  CHECK(layer.gives_sums(product_of<arch::native>(layer)));
}

void in_turn(std::size_t parts, workers::task task) {
  while (parts > 0) task(--parts);
}

TEST_CASE("the caller's pool shares even one row, and an epilogue's exception comes back") {
  random_layer layer(2, 1, 1500, 700);
  std::size_t shared = 0;
  const auto pool = [&](std::size_t parts, const std::function<void(std::size_t)>& task) {
    std::vector<std::thread> threads;
    while (threads.size() < parts) threads.emplace_back(task, threads.size());
    for (std::thread& each : threads) each.join();
    shared = parts;
  };
  layer.options.threads = {4, pool};
  CHECK(layer.gives_sums(product_of<arch::portable>(layer)));
  CHECK(shared == 4);
  layer.options.threads = {4, in_turn};
  CHECK(layer.gives_sums(product_of<arch::portable>(layer)));
  const auto fail = [](const tile& done) {
    if (done.first_col > 1000) throw std::range_error("mine");
  };
  CHECK_THROWS_AS(product_of<arch::portable>(layer)(fail), std::range_error);
}

TEST_CASE("threads share a perturbed product") {
  random_source random(3);
  for (const std::size_t rows : {2U, 150U}) {
    const guarded_bytes x(random, rows, 600);
    const guarded_bytes w(random, 500, 600);
    const random_perturbation noise(random, rows, 500, 600);
    const guarded_matrix<std::int32_t> one(random, rows, 500);
    const guarded_matrix<std::int32_t> several(random, rows, 500);
    const portable_weights packed(w.view());
    gemm(x.view(), perturbed(packed, noise.view), one.view());
    gemm(x.view(), perturbed(packed, noise.view), several.view(), {.threads = 4});
    CHECK(several.holds([&](std::size_t i, std::size_t j) { return one(i, j); }));
  }
}

TEST_CASE_TEMPLATE("a fused GELU or SiLU is that function of the real values", Arch,
                   EGG_ARCHITECTURES) {
  const auto expected = [](nonlinearity function, double x) {
    if (function == nonlinearity::silu) return x / (1 + std::exp(-x));
    if (function == nonlinearity::gelu) return x * std::erfc(-x / std::numbers::sqrt2) / 2;
    return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
  };
  for (const nonlinearity function :
       {nonlinearity::gelu, nonlinearity::gelu_tanh, nonlinearity::silu}) {
    random_layer layer(4, 9, 37, 20);
    for (float& scale : layer.x.scale) scale /= 2000;
    std::vector<float> plain(layer.m * layer.n);
    std::vector<float> fused(plain.size());
    std::vector<float> by_reference(plain.size());
    std::vector<std::int8_t> bytes(plain.size());
    const auto multiply = product_of<Arch>(layer);
    multiply(matrix_view(plain.data(), layer.m, layer.n));
    layer.options.function = function;
    multiply(matrix_view(fused.data(), layer.m, layer.n));
    multiply(quantized{matrix_view(bytes.data(), layer.m, layer.n), 0.0625F, -100});
    product_of<arch::scalar>(layer)(matrix_view(by_reference.data(), layer.m, layer.n));
    CHECK(fused == by_reference);
    for (std::size_t i = 0; i < plain.size(); ++i) {
      REQUIRE(std::abs(fused[i] - expected(function, plain[i])) <= 1e-6 * (1 + std::abs(plain[i])));
      REQUIRE(bytes[i] == std::min(std::nearbyint(fused[i] * 16) - 100, 127.0F));
    }
  }
}

TEST_CASE("the portable batched product follows the same formulas") {
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    const std::size_t count = 2 + seed % 3;
    random_layer layer = random_layer::awkward(seed, count);
    layer.choose_options(true);
    layer.options.threads = 1 + static_cast<int>(seed % 4);
    const auto multiply = [&](const auto& y) {
      layer.x.visit([&](const auto& x) {
        layer.w.visit([&](const auto& w) {
          batched_gemm<arch::portable>(count, x, w.values, layer.how(), y, layer.options);
        });
      });
    };
    REQUIRE(layer.gives_reals(multiply));
  }
}

template <std::size_t M, std::size_t N, std::size_t K>
void check_static_shape() {
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    random_layer layer(seed, M, N, K);
    layer.x.zero.assign(1, layer.x.lowest + layer.random.one_of({128, 128, 135, 0}));
    const auto packed = layer.packed<arch::native, N, K>();
    const guarded_matrix<std::int32_t> expected(layer.random, M, N);
    const guarded_matrix<std::int32_t> y(layer.random, M, N);
    product_of<arch::scalar>(layer)(expected.view());
    layer.x.visit([&]<class T>(const quantized<T>& x) {
      gemm(quantized{matrix_view<T, M, K>(x.values), 1, layer.x.zero}, packed, y.view());
    });
    REQUIRE(y.holds([&](std::size_t i, std::size_t j) { return expected(i, j); }));
  }
}

TEST_CASE("small static shapes give the reference's sums") {
  check_static_shape<1, 32, 16>();
  check_static_shape<7, 70, 128>();
  check_static_shape<2, 3, 256>();
}

TEST_CASE_TEMPLATE("zero points hold the largest sums that fit, and more terms are refused", Arch,
                   EGG_ARCHITECTURES) {
  random_source random(0);
  const guarded_bytes lowest(random, 17, 33'026, pattern::all_lowest);
  const auto multiply = [&](std::size_t outputs, std::size_t depth) {
    std::vector<std::int32_t> y(outputs);
    const packed_weights<dynamic, dynamic, Arch> packed(lowest.view().block(0, 0, outputs, depth),
                                                        {.zero_point = 127});
    gemm(quantized{lowest.view().block(0, 0, 1, depth), 1, 127}, packed,
         matrix_view(y.data(), 1, outputs));
    return y.back();
  };
  CHECK(multiply(1, 33'025) == 33'025 * 255 * 255);
  CHECK(multiply(17, 33'025) == 33'025 * 255 * 255);
  CHECK(mentions(error_from([&] { multiply(1, 33'026); }), "could overflow"));
}

TEST_CASE("bad scales, zero points and options are refused by name") {
  random_layer layer(1, 4, 6, 8);
  const auto x = layer.x.bytes.view();
  const guarded_bytes w(layer.random, 6, 8);
  const guarded_bytes bytes(layer.random, 4, 6);
  const guarded_matrix<std::int32_t> sums(layer.random, 4, 6);
  const portable_weights packed(w.view());
  const std::vector<float> five(5, 1);
  const std::vector<float> six(6, 1);
  const auto refuses = [](const char* cause, const std::function<void()>& action) {
    CAPTURE(cause);
    CHECK(mentions(error_from(action), cause));
  };
  const auto with = [&](const quantized<std::int8_t>& in, const gemm_options& options) {
    return [&, in, options] { gemm(in, packed, sums.view(), options); };
  };
  refuses("one for each row", with({x, five}, {}));
  refuses("-128 to 127", with({x, 1, 128}, {}));
  refuses("infinite or NaN", with({x, NAN}, {}));
  refuses("one value for each column", with(x, {.bias = five}));
  refuses("not int32", with(x, {.bias = six}));
  refuses("not int32", with(x, {.function = nonlinearity::gelu}));
  refuses("lowest is more than highest", with(x, {.lowest = 2, .highest = 1}));
  refuses("is NaN", with(x, {.lowest = NAN}));
  refuses("for each column", with({x, 1, 0, scale_axis::column}, {}));
  CHECK_THROWS_AS(with(x, {.lowest = 2, .highest = 1})(), option_error);
  static_assert(!std::is_constructible_v<scales, std::vector<float>> &&
                    !std::is_constructible_v<zero_points, std::vector<std::int8_t>> &&
                    !std::is_constructible_v<biases, std::vector<float>>,
                "a temporary array would dangle");
  static_assert(std::is_constructible_v<biases, std::span<float>> &&
                std::is_convertible_v<quantized<std::int8_t>, quantized<const std::int8_t>>);
  refuses("1 to 1024", [] { static_cast<void>(workers(0)); });
  refuses("zero or negative", [&] { gemm(x, packed, quantized{bytes.view(), 0}); });
  refuses("its own epilogue",
          [&] { gemm(x, packed, requantize{bytes.view()}, {.accumulate = true}); });
  refuses("one for each row or channel", [&] { portable_weights(w.view(), {.scale = five}); });
  refuses("0 to 255", [&] { portable_weights(as_unsigned(w.view()), {.zero_point = -1}); });
  refuses("may not have zero points", [&] {
    const portable_weights shifted(w.view(), {.zero_point = 1});
    static_cast<void>(perturbed(shifted, perturbation{bytes.view(), x}));
  });
  refuses("`count` matrices",
          [&] { batched_gemm<arch::portable>(3, x, w.view(), {}, sums.view()); });
}

}  // namespace
}  // namespace egg::test
