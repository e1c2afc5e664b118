// The inputs and outputs of the kernel cases.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "egg/core/aligned_buffer.hpp"
#include "egg/core/matrix_view.hpp"
#include "egg/reference/noise.hpp"

namespace egg::bench {

/// A product's M × N × K. The other kernels take M rows of N = K values.
struct shape {
  std::size_t m;
  std::size_t n;
  std::size_t k;

  std::string rows_label() const { return std::to_string(m) + "x" + std::to_string(n); }
  std::string label() const { return rows_label() + "x" + std::to_string(k); }
};

template <class T>
struct matrix {
  matrix(std::size_t row_count, std::size_t col_count)
      : rows(row_count), cols(col_count), values(rows * cols) {}

  matrix_view<T> view() { return {values.data(), rows, cols}; }

  std::size_t rows;
  std::size_t cols;
  detail::aligned_buffer<T> values;
};

/// The standard deviations of activations and weights. Zero stands for uniform over all of int8.
struct input_kind {
  const char* name;
  int x_deviation;
  int w_deviation;
};

inline constexpr input_kind typical{"typical", 16, 16};
inline constexpr input_kind spread{"spread", 16, 40};
inline constexpr input_kind full_range{"full-range", 0, 0};

template <class T = std::int8_t>
matrix<T> random_matrix(std::size_t rows, std::size_t cols, std::uint64_t seed, int deviation) {
  matrix<T> result(rows, cols);
  const std::uint64_t key = detail::mix(0, seed);
  for (std::size_t i = 0; i < result.values.size(); ++i) {
    result.values[i] = deviation == 0
                           ? static_cast<std::int8_t>(detail::mix(key, i))
                           : detail::reference::initial_weight(key, i, 0, deviation << 16);
  }
  return result;
}

struct operands {
  operands(shape chosen, input_kind inputs) : size(chosen), kind(inputs) {
    for (std::size_t m = 0; m < size.m; ++m)
      tokens.push_back(static_cast<std::uint32_t>(m * 7 % size.n));
  }

  /// Gives the outputs the same values again, since some kernels update them in place.
  void reset_outputs() {
    bytes.values = a.values;
    sums.values.assign(sums.values.size(), 0);
  }

  shape size;
  input_kind kind;
  std::vector<std::uint32_t> tokens;
  matrix<std::int8_t> x = random_matrix(size.m, size.k, 1, kind.x_deviation);
  matrix<std::int8_t> w = random_matrix(size.n, size.k, 2, kind.w_deviation);
  matrix<std::int8_t> a = random_matrix(size.m, size.n, 3, 16);
  matrix<std::int8_t> b = random_matrix(size.m, size.k, 4, 16);
  matrix<std::int8_t> vector = random_matrix(1, size.n, 5, 16);
  matrix<std::int8_t> bytes{size.m, size.n};
  matrix<std::int32_t> sums{size.m, size.n};
};

}  // namespace egg::bench
