// A random quantised layer, and its documented formulas, sharing no code with the library.
#pragma once

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/formulas.hpp"

namespace egg::test {

/// The same bytes, read as uint8.
inline matrix_view<std::uint8_t> as_unsigned(matrix_view<std::int8_t> bytes) {
  return {reinterpret_cast<std::uint8_t*>(bytes.data()), bytes.rows(), bytes.cols(),
          bytes.stride()};
}

/// Bytes of either type, with a scale and a zero point for all or for each of `count`.
struct random_operand {
  random_operand(random_source& random, std::size_t rows, std::size_t cols, std::size_t count)
      : bytes(random, rows, cols),
        lowest(random.coin() ? 0 : -128),
        scale(random.coin() ? 1 : count),
        zero(random.coin() ? 1 : count) {
    // Powers of two make many ties.
    const bool are_powers = random.coin();
    for (float& each : scale) {
      each = std::ldexp(are_powers ? 1 : static_cast<float>(random.between(500, 999)) / 997,
                        -random.between(0, 4));
    }
    for (std::int32_t& each : zero)
      each = lowest + random.one_of({0, 255, 128, 128, random.between(0, 255)});
  }

  /// Values near their zero points with a few outliers, as real activations are.
  void gather_at_zero(random_source& random, int spread, std::size_t outlier_gap,
                      bool by_rows) const {
    for (std::size_t i = 0; i < bytes.view().rows(); ++i) {
      for (std::size_t j = 0; j < bytes.view().cols(); ++j) {
        const int reach = random.below(outlier_gap) == 0 ? 255 : spread;
        const int value = zero_at(by_rows ? i : j) + random.between(-reach, reach);
        bytes(i, j) = static_cast<std::int8_t>(std::clamp(value, lowest, lowest + 255));
      }
    }
  }

  [[nodiscard]] float scale_at(std::size_t i) const { return scale[scale.size() == 1 ? 0 : i]; }
  [[nodiscard]] int zero_at(std::size_t i) const { return zero[zero.size() == 1 ? 0 : i]; }
  [[nodiscard]] int at(std::size_t row, std::size_t col) const {
    return lowest == 0 ? int{static_cast<std::uint8_t>(bytes(row, col))} : int{bytes(row, col)};
  }

  /// Calls `use` with a `quantized` of the right type.
  template <class Use>
  void visit(const Use& use) const {
    if (lowest == 0) {
      use(quantized{as_unsigned(bytes.view()), scale, zero});
    } else {
      use(quantized{bytes.view(), scale, zero});
    }
  }

  guarded_bytes bytes;
  int lowest;
  std::vector<float> scale;
  std::vector<std::int32_t> zero;
};

inline std::int64_t saturated(std::int64_t value) {
  return std::clamp<std::int64_t>(value, INT32_MIN, INT32_MAX);
}

/// `count` products, one below another.
struct random_layer {
  random_layer(std::uint64_t seed, std::size_t rows, std::size_t cols, std::size_t depth,
               std::size_t count = 1)
      : random(seed),
        m(rows),
        n(cols),
        k(depth),
        by_rows(random.coin()),
        x(random, count * m, k, count * m),
        w(random, count * (by_rows ? n : k), by_rows ? k : n, count * n) {
    if (count == 1 && random.below(3) > 0) {
      x.gather_at_zero(random, random.one_of({10, 30, 60}),
                       random.one_of<std::size_t>({40, 400, 40'000}), true);
      if (random.coin()) w.zero.assign(1, w.lowest + 128);
      w.gather_at_zero(random, random.one_of({20, 70}), 500, by_rows);
    }
    for (std::size_t i = 0; i < count * m * n; ++i) {
      const std::size_t row = i / n;
      const std::size_t own = channel(row, i % n);
      std::int64_t sum = 0;
      for (std::size_t j = 0; j < k; ++j) {
        const int weight = by_rows ? w.at(own, j) : w.at(row / m * k + j, i % n);
        sum += std::int64_t{x.at(row, j) - x.zero_at(row)} * (weight - w.zero_at(own));
      }
      sums.push_back(sum);
    }
  }

  static random_layer awkward(std::uint64_t seed, std::size_t count = 1) {
    random_source sizes(~seed);
    const std::size_t rows = awkward_size(sizes);
    const std::size_t cols = awkward_size(sizes);
    return {seed, rows, cols, awkward_size(sizes) + (sizes.coin() ? 0 : 200), count};
  }

  [[nodiscard]] std::size_t channel(std::size_t row, std::size_t col) const {
    return row / m * n + col;
  }

  [[nodiscard]] weight_options how() const {
    return {w.scale, w.zero, by_rows ? weight_layout::n_by_k : weight_layout::k_by_n};
  }

  template <class Arch, std::size_t N = dynamic, std::size_t K = dynamic>
  [[nodiscard]] packed_weights<N, K, Arch> packed() const {
    if (w.lowest == 0) return {as_unsigned(w.bytes.view()), how()};
    return {w.bytes.view(), how()};
  }

  /// Any bias, accumulation and clamp.
  void choose_options(bool allows_reals) {
    if (random.coin()) {
      for (std::size_t i = 0; i < n; ++i)
        integer_bias.push_back(random.one_of(
            {INT32_MIN, INT32_MAX, 0, random.between(-99, 99), random.between(-9999, 9999)}));
      options.bias = integer_bias;
    } else if (allows_reals && random.coin()) {
      for (std::size_t i = 0; i < n; ++i)
        real_bias.push_back(static_cast<float>(random.between(-999, 999)) / 6);
      options.bias = real_bias;
    }
    options.accumulate = random.below(4) == 0;
    if (random.below(4) == 0) options.function = nonlinearity::relu;
    if (random.below(4) == 0) options.lowest = random.between(-4000, 10) / 4.0;
    if (random.below(4) == 0) options.highest = random.between(20, 4000) / 4.0;
  }

  [[nodiscard]] std::int64_t biased(std::size_t row, std::size_t col) const {
    return saturated(sums[row * n + col] + (integer_bias.empty() ? 0 : integer_bias[col]));
  }

  [[nodiscard]] double clamped(double value) const {
    if (options.function == nonlinearity::relu && value < 0) value = 0;
    return std::clamp(value, options.lowest.value_or(-HUGE_VAL),
                      options.highest.value_or(HUGE_VAL));
  }

  [[nodiscard]] std::int64_t expected_sum(std::size_t row, std::size_t col,
                                          std::int64_t old) const {
    return static_cast<std::int64_t>([&](double value) {
      const double within = clamped(value);
      return within > value ? std::ceil(within) : std::floor(within);
    }(static_cast<double>(saturated(biased(row, col) + (options.accumulate ? old : 0)))));
  }

  [[nodiscard]] float unit(std::size_t row, std::size_t col) const {
    return rounded(double{x.scale_at(row)} * w.scale_at(channel(row, col)));
  }

  [[nodiscard]] float expected_real(std::size_t row, std::size_t col, float old) const {
    float value = rounded(double{rounded(static_cast<double>(biased(row, col)))} * unit(row, col));
    if (!real_bias.empty()) value = rounded(double{value} + real_bias[col]);
    if (options.accumulate) value = rounded(double{value} + old);
    return rounded(clamped(value));
  }

  [[nodiscard]] std::int8_t expected_byte(std::size_t row, std::size_t col, const random_operand& y,
                                          int old) const {
    const double scale = y.scale_at(row);
    double quotient = 0;
    if (real_bias.empty() && !options.accumulate) {
      quotient = rounded(double{rounded(static_cast<double>(biased(row, col)))} *
                         rounded(unit(row, col) / scale));
      quotient = std::clamp<double>(quotient, rounded(clamped(-HUGE_VAL) / scale),
                                    rounded(clamped(HUGE_VAL) / scale));
    } else {
      quotient = rounded(expected_real(row, col, rounded((old - y.zero_at(row)) * scale)) / scale);
    }
    return static_cast<std::int8_t>(static_cast<int>(
        std::clamp<double>(std::nearbyint(quotient) + y.zero_at(row), y.lowest, y.lowest + 255)));
  }

  // Each calls `multiply(y)` for a result of one kind, and says whether it is right.

  template <class Multiply>
  bool gives_sums(const Multiply& multiply) {
    const guarded_matrix<std::int32_t> y(random, x.bytes.view().rows(), n);
    std::vector<std::int64_t> expected(sums.size());
    for (std::size_t i = 0; i < sums.size(); ++i)
      expected[i] = expected_sum(i / n, i % n, y(i / n, i % n));
    multiply(y.view());
    return y.holds([&](std::size_t i, std::size_t j) { return expected[i * n + j]; });
  }

  template <class Multiply>
  bool gives_reals(const Multiply& multiply) {
    const guarded_matrix<float> y(random, x.bytes.view().rows(), n);
    std::vector<float> expected(sums.size());
    for (std::size_t i = 0; i < sums.size(); ++i)
      expected[i] = expected_real(i / n, i % n, y(i / n, i % n));
    multiply(y.view());
    return y.holds([&](std::size_t i, std::size_t j) { return expected[i * n + j]; });
  }

  template <class Multiply>
  bool gives_bytes(const Multiply& multiply) {
    const std::size_t rows = x.bytes.view().rows();
    random_operand y(random, rows, n, rows);
    const int growth = random.one_of({1, 4, 8, 12});
    for (float& scale : y.scale) scale = std::ldexp(scale, growth);
    std::vector<std::int8_t> expected(sums.size());
    for (std::size_t i = 0; i < sums.size(); ++i)
      expected[i] = expected_byte(i / n, i % n, y, y.at(i / n, i % n));
    y.visit(multiply);
    return y.bytes.holds([&](std::size_t i, std::size_t j) { return expected[i * n + j]; });
  }

  random_source random;
  std::size_t m;
  std::size_t n;
  std::size_t k;
  bool by_rows;
  random_operand x;
  random_operand w;
  std::vector<std::int64_t> sums;
  std::vector<std::int32_t> integer_bias;
  std::vector<float> real_bias;
  gemm_options options;
};

/// What the `gives_` functions take, for `gemm` on packed weights.
template <class Arch>
auto product_of(const random_layer& layer) {
  return [&layer, packed = layer.packed<Arch>()](const auto& y) {
    layer.x.visit([&](const auto& x) { gemm(x, packed, y, layer.options); });
  };
}

/// What VNNI reads in place: depths that are no multiple of four, parts of panels, tiles of three
/// and six rows, and a great depth, whole and in pieces.
template <class Arch>
void check_unsigned_rows() {
  const std::size_t shapes[][3] = {
      {67, 24, 147}, {70, 40, 27}, {35, 9, 3}, {131, 65, 4500}, {131, 33, 8500}};
  for (const auto& shape : shapes) {
    CAPTURE(shape[2]);
    for (std::uint64_t seed = 0, left = shape[2] < 1000 ? 6 : 1; left > 0; ++seed) {
      random_source trial(seed);
      trial.coin();
      const random_operand x(trial, shape[0], shape[2], shape[0]);
      if (x.lowest != 0 || x.bytes.view().stride() != shape[2]) continue;
      --left;
      random_layer layer(seed, shape[0], shape[1], shape[2]);
      REQUIRE((layer.x.lowest == 0 && layer.x.bytes.view().stride() == shape[2]));
      CHECK(layer.gives_sums(product_of<Arch>(layer)));
    }
  }
}

}  // namespace egg::test
