// The standard layers on rows of floats, beside their definitions in double precision.

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numbers>
#include <span>
#include <vector>

#include "kernels/formulas.hpp"
#include "kernels/layer_digest.hpp"
#include "support/backends.hpp"

namespace egg::test {
namespace {

struct guarded_floats : guarded_matrix<float> {
  guarded_floats(random_source& random, std::size_t rows, std::size_t cols, float size = 1,
                 float centre = 0)
      : guarded_matrix(random, rows, cols, pattern::all_zero) {
    for (std::size_t i = 0; i < rows * cols; ++i)
      view()(i / cols, i % cols) = centre + size * any_real(random);
  }

  [[nodiscard]] std::span<float> first_row() const { return {view().data(), view().cols()}; }

  /// Whether each element is within `allowed` of `exact`, and nothing outside the rows changed.
  template <class Exact, class Allowed>
  [[nodiscard]] bool is_near(Exact exact, Allowed allowed) const {
    return holds([&](std::size_t row, std::size_t col) {
      const float value = view()(row, col);
      return std::abs(value - exact(row, col)) <= allowed(row, col) ? value : NAN;
    });
  }
};

std::size_t any_width(random_source& random) { return 1 + random.below(random.coin() ? 40 : 700); }

bool is_all_nan(std::span<const float> values) {
  return std::ranges::all_of(values, [](float value) { return std::isnan(value); });
}

TEST_CASE_TEMPLATE("the standard layers give the same bits everywhere", Arch, EGG_ARCHITECTURES) {
  CHECK(layer_digest<Arch>() == expected_layer_digest);
}

TEST_CASE_TEMPLATE("the float rope turns the halves of each head", Arch, EGG_ARCHITECTURES) {
  random_source random(1);
  for (const std::size_t size : {2U, 10U, 64U, 70U}) {
    const guarded_floats x(random, 3, 2 * size);
    const guarded_floats y(random, 3, 2 * size);
    for (std::size_t row = 0; row < 3; ++row)
      std::copy_n(x.view().row(row), 2 * size, y.view().row(row));
    rope<Arch>(y.view(), rope_frequencies(size, 500'000, {.factor = 8, .original_context = 300}),
               1000);
    const auto exact = [&](std::size_t row, std::size_t col) {
      const std::size_t half = size / 2;
      const double frequency =
          std::pow(5e5, -static_cast<double>(col % half) / static_cast<double>(half));
      const double kept = std::clamp((300 * frequency / (2 * std::numbers::pi) - 1) / 3, 0.0, 1.0);
      const double angle = static_cast<double>(1000 + row) * frequency * (kept + (1 - kept) / 8);
      const float other = col % size < half ? -x(row, col + half) : x(row, col - half);
      return x(row, col) * std::cos(angle) + other * std::sin(angle);
    };
    CHECK(y.is_near(exact, [](std::size_t /*row*/, std::size_t /*col*/) { return 5e-5; }));
    CHECK_THROWS_AS(rope<Arch>(y.view(), rope_frequencies(6)), error);
  }
}

TEST_CASE_TEMPLATE("the float norms are right for any size and mean", Arch, EGG_ARCHITECTURES) {
  for (std::uint64_t seed = 0; seed < 150; ++seed) {
    CAPTURE(seed);
    random_source random(seed);
    const std::size_t rows = random.below(4);
    const std::size_t cols = any_width(random);
    const float size = random.one_of({1e-3F, 1.0F, 1e4F, 1e30F});
    const guarded_floats x(random, rows, cols, size, size * random.one_of({0.0F, 7.0F, -1e6F}));
    const guarded_floats gain(random, 1, random.coin() ? cols : 0);
    const bool centres = random.coin();
    const guarded_floats bias(random, 1, centres && random.coin() ? cols : 0);
    const float eps = random.one_of({1e-12F, 1e-5F, 0.5F});
    const auto normalize = [&](matrix_view<float> out) {
      if (centres) return layer_norm<Arch>(x.view(), gain.first_row(), bias.first_row(), out, eps);
      rms_norm<Arch>(x.view(), gain.first_row(), out, eps);
    };
    std::vector<double> means(rows);
    std::vector<double> variances(rows);
    for (std::size_t row = 0; row < rows; ++row) {
      const auto count = static_cast<double>(cols);
      for (std::size_t k = 0; centres && k < cols; ++k) means[row] += x(row, k);
      means[row] /= count;
      for (std::size_t k = 0; k < cols; ++k)
        variances[row] += std::pow(x(row, k) - means[row], 2) / count;
    }
    const guarded_floats out(random, rows, cols);
    normalize(out.view());
    REQUIRE(out.is_near(
        [&](std::size_t row, std::size_t k) {
          return (x(row, k) - means[row]) / std::sqrt(variances[row] + eps) *
                     (gain.first_row().empty() ? 1 : gain(0, k)) +
                 (bias.first_row().empty() ? 0 : bias(0, k));
        },
        [](std::size_t /*row*/, std::size_t /*k*/) { return 5e-6; }));
    normalize(x.view());
    REQUIRE(x.holds(out.view()));
  }
}

TEST_CASE_TEMPLATE("softmax is right for any size, range and mask", Arch, EGG_ARCHITECTURES) {
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    random_source random(seed);
    const std::size_t cols = any_width(random);
    const guarded_floats x(random, 2, cols, random.one_of({0.0F, 1.0F, 20.0F, 1e30F}),
                           random.one_of({0.0F, -1e4F}));
    for (std::size_t k = 0; k + 1 < cols; ++k) x(1, k) = random.coin() ? x(1, k) : -INFINITY;
    double tops[2] = {};
    double sums[2] = {};
    for (const std::size_t row : {0U, 1U}) {
      tops[row] = *std::max_element(&x(row, 0), &x(row, 0) + cols);
      for (std::size_t k = 0; k < cols; ++k) sums[row] += std::exp(x(row, k) - tops[row]);
    }
    const auto exact = [&](std::size_t row, std::size_t k) {
      return std::exp(x(row, k) - tops[row]) / sums[row];
    };
    const guarded_floats out(random, 2, cols);
    softmax<Arch>(x.view(), out.view());
    REQUIRE(out.is_near(exact, [&](std::size_t row, std::size_t k) {
      return std::isinf(x(row, k)) ? 0 : 5e-6 * exact(row, k) + 2e-38;
    }));
    softmax<Arch>(x.view(), x.view());
    REQUIRE(x.holds(out.view()));
  }
}

TEST_CASE_TEMPLATE("the likeliest logit is the first of the largest", Arch, EGG_ARCHITECTURES) {
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    random_source random(seed);
    const std::size_t cols = any_width(random) + random.below(2) * 1000;
    const guarded_floats x(random, 1, cols, 1, random.one_of({0.0F, -100.0F}));
    const std::span<float> row = x.first_row();
    const auto likeliest = [&] {
      return detail::run_kernel<detail::likeliest_op, Arch>(row.data(), cols);
    };
    if (cols > 1) row[random.below(cols)] = -INFINITY;
    row[random.below(cols)] = *std::ranges::max_element(row);
    CHECK(likeliest() == static_cast<std::size_t>(std::ranges::max_element(row) - row.begin()));
    row[random.below(cols)] = random.one_of({NAN, -NAN, INFINITY});
    CHECK(likeliest() == cols);
    std::ranges::fill(row, -INFINITY);
    CHECK(likeliest() == cols);
  }
}

double exact_gate(std::uint64_t kind, double x) {
  if (kind == 0) return x / (1 + std::exp(-x));
  if (kind == 1) return x / 2 * std::erfc(-x / std::numbers::sqrt2);
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

TEST_CASE_TEMPLATE("SiLU and GELU are right, alone and as gates", Arch, EGG_ARCHITECTURES) {
  for (std::uint64_t seed = 0; seed < 90; ++seed) {
    CAPTURE(seed);
    random_source random(seed);
    const std::uint64_t kind = seed % 3;
    const gelu_form form = kind == 1 ? gelu_form::erf : gelu_form::tanh;
    const std::size_t cols = any_width(random);
    const guarded_floats x(random, 2, cols, random.one_of({1e-3F, 1.0F, 2.0F, 30.0F, 1e30F}));
    const guarded_floats up(random, 2, cols);
    const guarded_floats out(random, 2, cols);
    kind == 0 ? silu<Arch>(x.view(), out.view()) : gelu<Arch>(x.view(), out.view(), form);
    REQUIRE(out.is_near([&](std::size_t row, std::size_t k) { return exact_gate(kind, x(row, k)); },
                        [&](std::size_t row, std::size_t k) {
                          return x(row, k) < -100 ? 1e-37 : 2e-7 * std::abs(x(row, k));
                        }));
    for (std::size_t i = 0; i < 2 * cols; ++i) out(i % 2, i / 2) *= up(i % 2, i / 2);
    const guarded_floats& product = random.coin() ? x : up;
    kind == 0 ? swiglu<Arch>(x.view(), up.view(), product.view())
              : geglu<Arch>(x.view(), up.view(), product.view(), form);
    REQUIRE(product.holds(out.view()));
  }
}

TEST_CASE_TEMPLATE("a NaN spoils its own row or element", Arch, EGG_ARCHITECTURES) {
  constexpr std::size_t cols = 21;
  random_source random(0);
  const guarded_floats out(random, 2, cols);
  const auto only_first_row_is_nan = [&] {
    return is_all_nan(out.first_row()) && std::isfinite(out(1, 0));
  };
  for (std::size_t k = 0; k < cols; ++k) {
    CAPTURE(k);
    const guarded_floats x(random, 2, cols);
    for (const float bad : {INFINITY, -NAN, NAN}) {
      x(0, k) = bad;
      layer_norm<Arch>(x.view(), {}, out.view());
      REQUIRE(only_first_row_is_nan());
      softmax<Arch>(x.view(), out.view());
      REQUIRE(only_first_row_is_nan());
    }
    rms_norm<Arch>(x.view(), {}, out.view());
    REQUIRE(only_first_row_is_nan());
    gelu<Arch>(x.view(), out.view());
    REQUIRE((std::isnan(out(0, k)) && std::isfinite(out(0, (k + 1) % cols))));
  }
  std::ranges::fill(out.first_row(), -INFINITY);
  softmax<Arch>(out.view(), out.view());
  CHECK(is_all_nan(out.first_row()));
  std::ranges::fill(out.first_row(), 3.1e37F);
  layer_norm<Arch>(out.view(), {}, out.view());
  CHECK(out(0, 3) == 0);
}

template <class T>
int onnx_quantized(float x, float scale, int zero_point) {
  using limits = std::numeric_limits<T>;
  if (std::isnan(x)) return limits::min();
  return static_cast<int>(std::clamp<double>(
      std::nearbyint(x / scale) + static_cast<float>(zero_point), limits::min(), limits::max()));
}

template <class Arch, class T>
void check_quantization(random_source& random) {
  using limits = std::numeric_limits<T>;
  const std::size_t rows = 1 + random.below(3);
  const std::size_t cols = any_width(random);
  const scale_axis axis = random.coin() ? scale_axis::row : scale_axis::column;
  const std::size_t count = axis == scale_axis::row ? rows : cols;
  std::vector<float> scale(random.coin() ? count : 1);
  std::vector<T> zero(random.coin() ? count : 1);
  for (float& each : scale) each = random.one_of({0.25F, 0.1F, 0.0123F, 3.0F, 0.7F});
  for (T& each : zero)
    each = static_cast<T>(random.value(random.any_pattern(), limits::min(), limits::max()));
  const auto pick = [&](const auto& values, std::size_t row, std::size_t k) {
    return values[(axis == scale_axis::row ? row : k) % values.size()];
  };
  const guarded_floats x(random, rows, cols);
  for (std::size_t i = 0; i < rows * cols; ++i) {
    const float tie = static_cast<float>(random.between(-600, 600)) / 2;
    x(i / cols, i % cols) = random.below(20) == 0 ? random.one_of({NAN, INFINITY, -3e38F, -0.0F})
                                                  : tie * pick(scale, i / cols, i % cols);
  }
  const guarded_matrix<T> bytes(random, rows, cols);
  const quantized y{bytes.view(), scale, zero, axis};
  quantize<Arch>(x.view(), y);
  REQUIRE(bytes.holds([&](std::size_t row, std::size_t k) {
    return onnx_quantized<T>(x(row, k), pick(scale, row, k), pick(zero, row, k));
  }));
  dequantize<Arch>(y, x.view());
  REQUIRE(x.holds([&](std::size_t row, std::size_t k) {
    return static_cast<float>(bytes(row, k) - pick(zero, row, k)) * pick(scale, row, k);
  }));
}

template <class Arch, class T>
void check_dynamic_quantization(random_source& random) {
  const std::size_t cols = any_width(random);
  const guarded_floats x(random, 3, cols, random.one_of({0.0F, 1.0F, 1e20F}),
                         random.one_of({0.0F, 0.0F, 9.0F, -9.0F}));
  const guarded_matrix<T> bytes(random, 3, cols);
  const bool per_row = random.coin();
  float scale[3];
  T zero[3];
  const auto y = per_row ? dynamic_quantize<Arch>(x.view(), bytes.view(), scale, zero)
                         : dynamic_quantize<Arch>(x.view(), bytes.view());
  for (std::size_t row = 0; row < 3; ++row) {
    float lowest = 0;
    float highest = 0;
    for (std::size_t i = 0; i < 3 * cols; ++i) {
      lowest = std::min(lowest, x(per_row ? row : i % 3, i / 3));
      highest = std::max(highest, x(per_row ? row : i % 3, i / 3));
    }
    const float step = highest == lowest ? 1 : (highest - lowest) / 255;
    REQUIRE(y.scale[row] == step);
    REQUIRE(y.zero_point[row] ==
            onnx_quantized<T>(std::numeric_limits<T>::min() - lowest / step, 1, 0));
  }
  REQUIRE(bytes.holds([&](std::size_t row, std::size_t k) {
    return onnx_quantized<T>(x(row, k), y.scale[row], y.zero_point[row]);
  }));
  x(2, random.below(cols)) = random.one_of({NAN, -NAN, INFINITY, -INFINITY});
  REQUIRE_THROWS_AS(dynamic_quantize<Arch>(x.view(), bytes.view()), error);
}

TEST_CASE_TEMPLATE("quantisation follows ONNX, at ties and extreme zero points", Arch,
                   EGG_ARCHITECTURES) {
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    random_source random(seed);
    check_quantization<Arch, std::int8_t>(random);
    check_quantization<Arch, std::uint8_t>(random);
    check_dynamic_quantization<Arch, std::int8_t>(random);
    check_dynamic_quantization<Arch, std::uint8_t>(random);
  }
}

TEST_CASE("a static width changes no bit of a standard layer") {
  constexpr std::size_t cols = 43;
  random_source random(0);
  const guarded_floats x(random, 2, cols);
  const guarded_floats expected(random, 2, cols);
  const guarded_floats out(random, 2, cols);
  const guarded_bytes bytes(random, 2, cols);
  const auto agrees = [&](auto layer) {
    layer(x.view(), expected.view());
    layer(matrix_view<const float, dynamic, cols>(x.view()), out.view());
    return out.holds(expected.view());
  };
  CHECK(agrees([&](auto in, auto to) { layer_norm(in, x.first_row(), to); }));
  CHECK(agrees([](auto in, auto to) { softmax(in, to); }));
  CHECK(agrees([](auto in, auto to) { silu(in, to); }));
  CHECK(agrees([&]<class View>(View in, auto to) {
    dequantize(
        dynamic_quantize(in, matrix_view<std::int8_t, dynamic, View::static_cols>(bytes.view())),
        to);
  }));
}

TEST_CASE("the standard layers say what is wrong with their operands") {
  std::vector<float> memory(100, 1);
  const matrix_view<float> x(memory.data(), 2, 8);
  const matrix_view<float> shifted(memory.data() + 1, 2, 8);
  const matrix_view<float> out(memory.data() + 50, 2, 8);
  const std::span<const float> three(memory.data(), 3);
  std::int8_t storage[16];
  const matrix_view<std::int8_t> bytes(storage, 2, 8);
  const auto says = [](const char* part, auto action) {
    return mentions(error_from(action), part);
  };
  CHECK(says("softmax: out overlaps x", [&] { softmax(x, shifted); }));
  CHECK(says("silu: x is 2 x 8, but must be 2 x 7", [&] { silu(x, out.block(0, 0, 2, 7)); }));
  CHECK(says("swiglu: out overlaps up", [&] { swiglu(x, shifted, x); }));
  CHECK(says("the gain needs", [&] { rms_norm(x, three, out); }));
  CHECK(says("the bias needs", [&] { layer_norm(x, {}, three, out); }));
  CHECK(says("overlaps the gain", [&] { layer_norm(x, {out.data(), 8}, out); }));
  CHECK(says("eps", [&] { layer_norm(x, {}, out, -1); }));
  CHECK(says("a scale is zero", [&] { quantize(x, quantized{bytes, 0.0F}); }));
  CHECK(says("one scale", [&] { quantize(x, quantized{bytes, three}); }));
  CHECK(says("-128 to 127", [&] { dequantize(quantized{bytes, 1.0F, 128}, out); }));
  CHECK(says("overlaps x", [&] {
    quantize(x, quantized{matrix_view(reinterpret_cast<std::int8_t*>(x.data()), 2, 8)});
  }));
  CHECK(says("for each row", [&] { dynamic_quantize(x, bytes, {}, {}); }));
}

}  // namespace
}  // namespace egg::test
