// A matmul of floats, for a pretrained model's float32 baseline and for its outlying features.
#pragma once

#include <cstddef>

#include "egg/core/aligned_buffer.hpp"
#include "egg/gemm/float_matmul.hpp"
#include "egg/ops/descriptor.hpp"

namespace egg::detail::inline EGG_TARGET {

/// A column of the square becomes term `k` of a band whose panels have `depth` terms.
struct pack_floats_op : on_floats {
  static constexpr const char* name = "pack floats";

  template <class Arch>
  EGG_KERNEL static void run(const weight_square& square, std::size_t column, float* band,
                             std::size_t k, std::size_t depth) {
#pragma GCC unroll 32
    for (std::size_t n = 0; n < scaled_block_size; ++n) {
      const std::size_t at = panel_position<Arch, float>(n, k, depth);
      band[at] = square.values[n][column];
    }
  }
};

struct float_gemm_op : on_floats {
  static constexpr const char* name = "float gemm";

  template <class Arch>
  static void run(const float_task& task) {
    float_matmul<Arch, float>(task);
  }

  static void self_test(auto& t) {
    constexpr std::size_t side = scaled_block_size;
    constexpr std::size_t rows = 9;
    weight_square square{{}, 0, 1};
    __builtin_memcpy(square.values, t.floats(side * side), sizeof(square.values));
    aligned_buffer<float> band(side * side);
    for (std::size_t k = 0; k < side; ++k)
      t.template call<pack_floats_op>(square, k, band.data(), k, side);
    t.template call<float_gemm_op>(float_task{{t.floats(rows * side), side},
                                              band.data(),
                                              side,
                                              side,
                                              {{t.floats(rows * side), side}, rows, side}});
  }
};

}  // namespace egg::detail::inline EGG_TARGET
