// Small kernels with every dimension static, beside the same calls with none static.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "bench/matrix.hpp"
#include "bench/operands.hpp"
#include "egg/egg.hpp"

namespace egg::bench {

/// A call takes about as long as the timer's own loop, so one run of the work makes this many.
inline constexpr int small_calls = 32;

template <class Arch, std::size_t M = dynamic, std::size_t N = dynamic, std::size_t K = dynamic>
struct small_kernels {
  using packed = packed_weights<N, K, Arch>;

  template <class Call>
  static work repeated(Call call) {
    return [call] {
      for (int i = 0; i < small_calls; ++i) {
        call();
        // Nothing of one call may be kept for the next.
        asm volatile("" : : "r"(&call) : "memory");
      }
    };
  }

  template <std::size_t Cols, class T>
  static matrix_view<T, M, Cols> whole(matrix<T>& all) {
    return {all.values.data(), all.rows, all.cols};
  }

  static work product(operands& in, const backend& /*where*/) {
    // With y as a temporary, the dynamic call is the one that kernel_rows.hpp has compiled already.
    return repeated([x = whole<K>(in.x), w = packed(in.w.view()), y = whole<N>(in.sums)] {
      gemm(x, w, matrix_view(y));
    });
  }

  static work gru(operands& in, const backend& /*where*/) {
    const packed w(in.w.view());
    const auto owner = std::make_shared<matrix<std::int8_t>>(in.size.m, 3 * in.size.n);
    return repeated([x = whole<K>(in.x),
                     cell = gru_cell<packed>{w, w, w, w, in.vector.view(), in.vector.view()},
                     state = whole<N>(in.bytes), owner,
                     workspace = owner->view()] { gru_step(x, cell, state, workspace); });
  }
};

struct small_shape {
  shape size;
  bool is_gru;
  work (*bind_dynamic)(operands& in, const backend& where);
  work (*bind_static)(operands& in, const backend& where);
};

template <class Arch, std::size_t M, std::size_t N, std::size_t K>
small_shape small_product() {
  return {{M, N, K}, false, small_kernels<Arch>::product, small_kernels<Arch, M, N, K>::product};
}

/// They are few, since each is compiled apart.
template <class Arch>
std::vector<small_shape> small_shapes() {
  return {small_product<Arch, 1, 32, 32>(),
          small_product<Arch, 1, 128, 128>(),
          small_product<Arch, 3, 20, 50>(),
          small_product<Arch, 4, 64, 64>(),
          small_product<Arch, 8, 128, 128>(),
          {{1, 64, 64}, true, small_kernels<Arch>::gru, small_kernels<Arch, 1, 64, 64>::gru}};
}

/// From native.cpp.
std::vector<small_shape> native_small_shapes();

}  // namespace egg::bench
