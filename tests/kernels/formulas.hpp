// The documented formulas in 64 bits, sharing no code with the library, so that the reference is
// tested along with the vector kernels.
#pragma once

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numbers>

#include "egg/portable.hpp"
#include "support/guarded_matrix.hpp"

/// Every kernel test runs on the kernels as they are included directly, and on those that
/// EGG_BACKEND chooses. CTest tries each back end, the reference among them.
#ifndef EGG_ARCHITECTURES
#define EGG_ARCHITECTURES egg::arch::native, egg::arch::portable
#endif
TYPE_TO_STRING(egg::arch::portable);

namespace egg::test {

using const_bytes = matrix_view<const std::int8_t>;

/// One rounding to float32 of an operation that is exact, or rounds harmlessly, in 64 bits.
inline float rounded(double value) {
  const volatile auto result = static_cast<float>(value);
  return result;
}

inline std::int64_t clipped(std::int64_t value) {
  return std::clamp<std::int64_t>(value, -127, 127);
}

inline std::int64_t real_gelu(std::int64_t value) {
  const auto x = static_cast<double>(clipped(value));
  return std::llround(x * std::erfc(-x / 16 / std::numbers::sqrt2) / 2);
}

inline std::int64_t exact_dot(const std::int8_t* x, const std::int8_t* w, std::size_t depth) {
  std::int64_t sum = 0;
  for (std::size_t k = 0; k < depth; ++k) sum += x[k] * w[k];
  return sum;
}

inline std::int64_t exact_sum(const_bytes x, const_bytes w, const perturbation* noise,
                              std::size_t m, std::size_t n) {
  std::int64_t term = 0;
  for (std::size_t r = 0; noise != nullptr && r < noise->rank; ++r) {
    term += exact_dot(x.row(m), noise->b.row(m) + r * w.cols(), w.cols()) *
            noise->a(m, r * w.rows() + n) * noise->multiplier;
  }
  if (noise != nullptr) term = std::clamp<std::int64_t>(term >> noise->shift, -(1 << 30), 1 << 30);
  return exact_dot(x.row(m), w.row(n), w.cols()) + term;
}

inline std::int64_t exact_scaled(std::int64_t sum, int shift, std::int32_t multiplier) {
  return clipped(((sum >> shift) * multiplier + (1 << 14)) >> 15);
}

/// Sizes on and around the edges of vectors and tiles.
inline std::size_t awkward_size(random_source& random) {
  return random.coin() ? random.one_of<std::size_t>({1, 1, 2, 7, 8, 15, 16, 17, 31, 32, 33, 64, 65})
                       : 1 + random.below(150);
}

struct random_perturbation {
  random_perturbation(random_source& random, std::size_t members, std::size_t a_size,
                      std::size_t b_size)
      : rank(random.one_of<std::size_t>({1, 1, 1, 2, 5})),
        a(random, members, rank * a_size),
        b(random, members, rank * b_size),
        view{a.view(), b.view(), rank, random.one_of({0, 1, 1, 3, 1024}),
             random.one_of({0, 0, 8, 12, 30})} {}

  std::size_t rank;
  guarded_bytes a;
  guarded_bytes b;
  perturbation view;
};

}  // namespace egg::test
