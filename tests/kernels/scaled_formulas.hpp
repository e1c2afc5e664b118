// The documented block-scaled product, sharing no code with the library.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/formulas.hpp"

namespace egg::test {

struct quantized_row {
  std::vector<double> values;
  std::vector<double> scales;
};

inline quantized_row quantized_blocks(const float* row, std::size_t size, bool is_weights) {
  std::vector<double> values(row, row + size);
  std::vector<double> scales;
  values.resize((size + 31) / 32 * 32);
  for (std::size_t first = 0; first < values.size(); first += 32) {
    double* const x = &values[first];
    float least = std::ldexp(1.0F, -40);
    for (std::size_t k = 0; k < 32; ++k) {
      const double peak = std::max(std::abs(x[k]), is_weights ? 0 : std::abs(x[k] + x[k ^ 1]));
      least = std::max(least, rounded(peak) * (1 / 127.0F));
    }
    const auto squares = [&](std::size_t k) {
      return rounded(x[k] * x[k]) + rounded(x[k + 8] * x[k + 8]);
    };
    for (const std::size_t k : {0U, 2U, 16U, 18U}) {
      const float norm =
          std::sqrt((squares(k) + squares(k + 4)) + (squares(k + 1) + squares(k + 5)));
      least = std::max(least, norm * (1 / (is_weights ? 213.5F : 150.5F)));
    }
    int exponent = 0;
    const double fraction = std::frexp(least, &exponent);
    const double scale = std::ldexp(std::ceil(256 * fraction) / 256, exponent);
    for (std::size_t k = 0; k < 32; ++k) x[k] = std::nearbyint(rounded(x[k] * rounded(1 / scale)));
    scales.push_back(scale);
  }
  return {values, scales};
}

inline float scaled_sum(const quantized_row& x, const quantized_row& w) {
  float total = 0;
  for (std::size_t block = 0; block < x.scales.size(); ++block) {
    double sum = 0;
    for (std::size_t k = 32 * block; k < 32 * block + 32; ++k) sum += x.values[k] * w.values[k];
    total += rounded(rounded(sum * w.scales[block]) * x.scales[block]);
  }
  return total;
}

/// Constant rows reach the bound on the norms, and two large neighbours the one on their sum.
inline void roughen(random_source& random, const matrix_view<float>& values) {
  for (std::size_t row = 0; row < values.rows(); ++row) {
    const float size = random.one_of({1e-30F, 3e-7F, 0.0013F, 1.0F, 777.0F}) *
                       static_cast<float>(random.between(100, 200));
    for (std::size_t k = 0; k < values.cols(); ++k) values(row, k) *= size;
    if (values.cols() < 2 || !random.coin()) continue;
    values(row, 0) = values(row, 1) = size * random.one_of({-1e5F, 1e5F});
  }
}

/// On a random block of a random product, with or without a bias and accumulation.
template <class Arch>
bool scaled_gemm_follows_formula(std::uint64_t seed) {
  random_source random(seed);
  const std::size_t m = random.below(20);
  const std::size_t n = awkward_size(random);
  const std::size_t k = seed == 0 ? 0 : awkward_size(random);
  const guarded_matrix<float> x(random, m, k);
  const guarded_matrix<float> w(random, n, k);
  const guarded_matrix<float> bias(random, 1, random.coin() ? n : 0);
  roughen(random, x.view());
  roughen(random, w.view());
  const scaled_gemm_options options{{bias.view().data(), bias.view().cols()},
                                    random.coin(),
                                    random.below(m / 4 + 1),
                                    32 * random.below(n / 64 + 1)};
  const guarded_matrix<float> y(random, m - options.first_row, n - options.first_col);

  std::vector<float> expected;
  std::vector<quantized_row> weights;
  for (std::size_t j = options.first_col; j < n; ++j)
    weights.push_back(quantized_blocks(w.view().row(j), k, true));
  for (std::size_t i = 0; i < y.view().rows(); ++i) {
    const quantized_row inputs = quantized_blocks(x.view().row(options.first_row + i), k, false);
    for (std::size_t j = 0; j < weights.size(); ++j) {
      const float sum = scaled_sum(inputs, weights[j]) +
                        (options.bias.empty() ? 0 : bias(0, options.first_col + j));
      expected.push_back(options.accumulate ? sum + y(i, j) : sum);
    }
  }
  gemm(scaled_rows<Arch>(x.view()), scaled_weights<dynamic, dynamic, Arch>(w.view()), y.view(),
       options);
  return y.holds([&](std::size_t i, std::size_t j) { return expected[i * weights.size() + j]; });
}

}  // namespace egg::test
