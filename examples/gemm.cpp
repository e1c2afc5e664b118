// An exact int8 product, and the same product with a fused epilogue. It needs only egg::egg,
// and on x86-64 a flag such as -march=native.

#include <cstdint>
#include <egg/gemm.hpp>
#include <iostream>
#include <vector>

int main() try {
  constexpr std::size_t m = 3;
  constexpr std::size_t n = 2;
  constexpr std::size_t k = 1000;
  const std::vector<std::int8_t> x_data(m * k, -128);
  const std::vector<std::int8_t> w_data(n * k, -128);

  const egg::matrix_view<const std::int8_t> x(x_data.data(), m, k);
  const egg::matrix_view<const std::int8_t> w(w_data.data(), n, k);
  const egg::packed_weights packed(w);

  std::vector<std::int32_t> sums(m * n);
  egg::gemm(x, packed, egg::matrix_view<std::int32_t>(sums.data(), m, n));

  std::vector<std::int8_t> outputs(m * n);
  egg::gemm(x, packed, egg::requantize{.out = {outputs.data(), m, n}, .shift = 18});

  std::cout << egg::arch::native::name << ": " << sums[0] << " >> 18 = " << +outputs[0] << '\n';
  return sums[0] == 128 * 128 * 1000 && outputs[0] == sums[0] >> 18 ? 0 : 1;
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
