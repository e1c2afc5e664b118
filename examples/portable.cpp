// One binary for every processor of a family: link egg::portable, and pass no -march flag.

#include <cstdint>
#include <egg/portable.hpp>
#include <iostream>
#include <string>
#include <vector>

int main() try {
  constexpr std::size_t m = 5;
  constexpr std::size_t n = 40;
  constexpr std::size_t k = 300;
  const std::vector<std::int8_t> x_data(m * k, 127);
  const std::vector<std::int8_t> w_data(n * k, -128);

  // Linking the library is enough: every kernel now uses the best instructions that it finds.
  const egg::packed_weights packed(egg::matrix_view<const std::int8_t>(w_data.data(), n, k));
  std::vector<std::int32_t> sums(m * n);
  egg::gemm(egg::matrix_view<const std::int8_t>(x_data.data(), m, k), packed,
            egg::matrix_view<std::int32_t>(sums.data(), m, n));

  // So does an optimiser or a trainer that is given no back end. EGG_BACKEND may name another.
  std::cout << egg::preferred_backend().name() << ": " << sums.back()
            << "\nThis processor can run:";
  for (const std::string& name : egg::usable_backends()) std::cout << ' ' << name;
  std::cout << '\n';
  return sums.back() == 127 * -128 * 300 ? 0 : 1;
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
