// The known-answer check of a pretrained model's product, norm and attention, against plain loops.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <string>
#include <vector>

#include "egg/core/aligned_buffer.hpp"
#include "egg/core/float_kernels.hpp"
#include "egg/runtime/known_answer.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Throws an error that names the first kernel to differ by more than rounding could.
inline void run_known_answer_check(const float_kernels& tested) {
  constexpr std::size_t side = scaled_block_size;
  constexpr std::size_t rows = 9;
  std::vector<float> values;  // of 8 significant bits, which a short cache keeps
  for (const std::int8_t byte : scrambled_bytes(8, side * side))
    values.push_back(static_cast<float>(byte) / 128);
  const strided<const float> x{values.data(), side};
  const auto dot = [&](std::size_t i, std::size_t j) {
    return std::inner_product(x.row(i), x.row(i + 1), x.row(j), 0.0F);
  };
  float out[rows * side] = {};
  const auto expect = [&](const char* kernel, std::size_t at, float expected) {
    if (std::abs(out[at] - expected) < 1e-3F) return;
    throw error(std::string(kernel) + " differs from the reference");
  };

  weight_square square{{}, 0, 1};
  std::memcpy(square.values, x.data, sizeof(square.values));
  aligned_buffer<float> band(side * side);
  for (std::size_t k = 0; k < side; ++k) tested.pack(square, k, band.data(), k, side);
  tested.product({x, band.data(), side, side, {{out, side}, rows, side}});
  for (std::size_t i = 0; i < rows * side; ++i) expect("float product", i, dot(i / side, i % side));

  tested.layernorm(x.row(0), side, x.row(1), x.row(2), 0.125F, out);
  const float mean = std::accumulate(x.row(0), x.row(1), 0.0F) / side;
  const float deviation = std::sqrt(dot(0, 0) / side - mean * mean + 0.125F);
  for (std::size_t k = 0; k < side; ++k)
    expect("float layernorm", k, (x.row(0)[k] - mean) / deviation * x.row(1)[k] + x.row(2)[k]);

  // The queries, the keys and the values are `rows` rows each.
  for (const bool is_short : {false, true}) {
    aligned_buffer<std::byte> memory(2 * side * side * sizeof(float));
    const head_cache cache{memory.data(), side, side, is_short};
    aligned_buffer<float> scratch(rows * attention_scratch_stride(cache));
    for (std::size_t j = 0; j < rows; ++j)
      tested.remember(cache, j, x.row(rows + j), x.row(2 * rows + j));
    tested.attend({cache, x, 0, rows, 0.5F, {out, side}, scratch.data()});
    for (std::size_t i = 0; i < rows * side; ++i) {
      float mixed = 0;
      float total = 0;
      for (std::size_t j = 0; j <= i / side; ++j) {
        const float weight = std::exp(0.5F * dot(i / side, rows + j));
        mixed += weight * x.row(2 * rows + j)[i % side];
        total += weight;
      }
      expect("float attention", i, mixed / total);
    }
  }
}

}  // namespace egg::detail::inline EGG_TARGET
