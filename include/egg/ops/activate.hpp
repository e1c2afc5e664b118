// Clip, ReLU and GELU on their own. A matmul's epilogue has them too.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/arch/native.hpp"
#include "egg/ops/elementwise.hpp"
#include "egg/reference/gemm.hpp"

namespace egg {
namespace detail::inline EGG_TARGET {

struct activate_op {
  static constexpr const char* name = "activate";

  template <class Arch, std::size_t N = dynamic>
  EGG_KERNEL static void run(const byte_rows& values, activation function) {
    for (std::size_t row = 0; row < values.rows(); ++row) {
      map_row<Arch>(
          values.row(row), extent<N>(values.cols()),
          [=](auto x) { return reference::activated(x, function); },
          [=]<class A = Arch>(auto x) { return activated_lanes<A>(x, function); }, values.row(row));
    }
  }

  static void self_test(auto& t) {
    for (const activation function : {activation::relu, activation::gelu}) {
      t.template call<activate_op>(t.output(), function);
    }
  }
};

}  // namespace detail::inline EGG_TARGET

/// Applies an activation in place. `requantize` does the same inside a matmul.
template <class Arch = arch::preferred, std::size_t M, std::size_t N>
EGG_PER_TARGET void activate(matrix_view<std::int8_t, M, N> values, activation function) {
  detail::run_kernel<detail::activate_op, Arch, N>(values, function);
}

}  // namespace egg
