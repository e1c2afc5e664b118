// The saturating atom and its outliers, on both sides of each bound.

#include <doctest/doctest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <vector>

#include "kernels/quantized_layer.hpp"
#include "support/backends.hpp"

namespace egg::test {
namespace {

/// Terms that stay within 64 of their centre, but for one in `gap`. They are too large for bounded
/// sums, and the extreme weights make every pair beyond 128 saturate.
template <class Arch>
bool is_exact_with_outliers(random_source& random, std::size_t m, std::size_t n, std::size_t k) {
  const int zero = random.one_of({-128, -128, 127, 0, -64, -65, 65, random.between(-128, 127)});
  const int centre = std::clamp(zero, -64, 64);
  const auto gap = random.one_of<std::size_t>({100, 400, 1000, 5000});
  const int flip = random.coin() ? -128 : 0;
  const guarded_bytes x(random, m, k);
  const guarded_bytes w(
      random, n, k, random.one_of({pattern::extremes, pattern::all_highest, pattern::full_range}));
  for (std::size_t i = 0; i < m * k; ++i) {
    const int term = random.below(gap) == 0 ? random.between(-128, 127)
                                            : std::min(centre + random.between(-64, 64), 127);
    x(i / k, i % k) = static_cast<std::int8_t>(term ^ flip);
  }
  std::vector<std::int32_t> zeros(random.coin() ? 1 : m, zero - flip);
  if (random.coin()) zeros.back() = random.between(-128, 127) - flip;

  const packed_weights<dynamic, dynamic, Arch> packed(w.view());
  const guarded_matrix<std::int32_t> y(random, m, n);
  if (flip == 0) {
    gemm(quantized{x.view(), 1, zeros}, packed, y.view());
  } else {
    gemm(quantized{as_unsigned(x.view()), 1, zeros}, packed, y.view());
  }
  return y.holds([&](std::size_t i, std::size_t j) {
    const int own_zero = zeros[zeros.size() == 1 ? 0 : i] + flip;
    const std::int8_t* const row = x.view().row(i);
    const std::int8_t* const weights = w.view().row(j);
    std::int64_t sum = 0;
    for (std::size_t at = 0; at < k; ++at)
      sum += std::int64_t{(row[at] ^ flip) - own_zero} * weights[at];
    return sum;
  });
}

TEST_CASE_TEMPLATE("gemm is exact where a few terms lie far from the others", Arch,
                   EGG_ARCHITECTURES) {
  for (std::uint64_t seed = 0; seed < 120; ++seed) {
    CAPTURE(seed);
    random_source random(seed);
    // The first are staged in pieces, each of which chooses its own atom.
    const std::size_t k = seed < 8 ? 4200 + random.below(99) : 5 + random.below(300);
    const std::size_t n = 11 + random.below(60);
    const std::size_t m = (seed < 8 ? 31 : 262'144 / (n * k) + 1) + random.below(40);
    REQUIRE(is_exact_with_outliers<Arch>(random, m, n, k));
  }
}

/// The outliers of four rows at their centre but for one pair, or −1 if another atom takes them.
template <class Arch>
int outliers_of_pair(int zero, int first, int second, std::size_t k) {
  constexpr std::size_t depth = 70;
  std::vector<std::int8_t> x(4 * depth, static_cast<std::int8_t>(std::clamp(zero, -64, 64)));
  x[2 * depth + k] = static_cast<std::int8_t>(first);
  x[2 * depth + k + 1] = static_cast<std::int8_t>(second);
  const zero_points zeros(zero);
  alignas(64) std::int8_t memory[detail::staging_size<Arch>(4, depth)];
  std::int32_t corrections[4];
  detail::staged_rows<Arch> staged(memory, corrections, true);
  staged.stage({{x.data(), depth}, 0, &zeros}, 4, depth, 1, {});
  const detail::centred_rows* const centred = staged.ready().centred;
  return centred == nullptr ? -1 : static_cast<int>(centred->outlier_count);
}

TEST_CASE_TEMPLATE("a step is an outlier just when it would saturate or wrap", Arch, arch::native) {
  if constexpr (detail::has_bounded_atom<Arch>) {
    for (const int zero : {-128, -7, 0, 127}) {
      const int centre = std::clamp(zero, -64, 64);
      std::size_t wrong = 0;
      for (int i = 0; i < 65'536; ++i) {
        const int first = i / 256 - 128 - centre;
        const int second = i % 256 - 128 - centre;
        const bool fits = std::min(first, second) >= -128 && std::max(first, second) <= 127 &&
                          std::abs(first + second) <= 128;
        const std::size_t k = 2 * (static_cast<std::size_t>(i) % 35);
        if (outliers_of_pair<Arch>(zero, first + centre, second + centre, k) != (fits ? 0 : 1))
          ++wrong;
      }
      CHECK(wrong == 0);
    }
  }
}

}  // namespace
}  // namespace egg::test
