// One binary for every processor of a family: link egg::portable, and pass no -march flag.

#include <cstdint>
#include <egg/portable.hpp>
#include <iostream>
#include <vector>

int main() try {
  constexpr std::size_t m = 5;
  constexpr std::size_t n = 40;
  constexpr std::size_t k = 300;
  const std::vector<std::int8_t> x_data(m * k, 127);
  const std::vector<std::int8_t> w_data(n * k, -128);

  // A product follows its weights. Other kernels take egg::arch::portable as their architecture.
  const egg::portable_weights packed(egg::matrix_view<const std::int8_t>(w_data.data(), n, k));
  std::vector<std::int32_t> sums(m * n);
  egg::gemm(egg::matrix_view<const std::int8_t>(x_data.data(), m, k), packed,
            egg::matrix_view<std::int32_t>(sums.data(), m, n));

  // An optimiser or a trainer takes it as a back end.
  const egg::backend chosen = egg::portable_backend();
  std::cout << chosen.name() << ": " << sums.back() << '\n';
  return sums.back() == 127 * -128 * 300 ? 0 : 1;
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
