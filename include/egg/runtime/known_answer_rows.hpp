// The known-answer check of the public kernels, on full-range and on small values.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

#include "egg/core/aligned_buffer.hpp"
#include "egg/core/row_kernels.hpp"
#include "egg/ops/row_table.hpp"
#include "egg/runtime/known_answer.hpp"

namespace egg::detail::inline EGG_TARGET {

struct kernel_answer {
  const char* kernel;
  std::vector<std::int32_t> values;
};

/// The bits of a block-scaled product of one band, with some of `bytes` as its floats.
inline std::vector<std::int32_t> scaled_answer(const row_kernels& kernels,
                                               const std::vector<std::int8_t>& bytes) {
  constexpr std::size_t side = scaled_block_size;
  constexpr std::size_t rows = 9;
  const std::vector<float> values(bytes.begin(), bytes.end());
  aligned_buffer<std::int8_t> band(2 * side * packed_block_bytes);
  for (const std::size_t block : {0U, 1U}) {
    weight_square square{{}, block, 2};
    std::memcpy(square.values, &values[(block + 1) * side * side], sizeof(square.values));
    kernels.pack_scaled(square, band.data());
  }
  scaled_block x[2 * rows];
  kernels.quantize({values.data(), rows, 2 * side}, {x, 2});
  float y[rows * side];
  kernels.scaled_gemm({x, band.data(), 2 * side, {{y, side}, rows, side}});
  std::vector<std::int32_t> bits(rows * side);
  std::memcpy(bits.data(), y, sizeof(y));
  return bits;
}

/// Runs each kernel once, on values divided by 2^`shift`.
inline std::vector<kernel_answer> row_answers(const row_kernels& kernels, int shift) {
  constexpr std::size_t rows = 21;  // tiles of every height
  constexpr std::size_t size = 70;  // whole vectors, and a part of one
  const std::vector<std::int8_t> inputs = scrambled_bytes(6, 2 * size * size, shift);
  const auto input = [&](std::size_t first, std::size_t count) {
    return const_rows(&inputs[first * size], count, size);
  };
  const perturbation noise{input(size, rows), input(size + rows, rows), 1, 3, 4};
  std::vector<std::uint32_t> tokens(rows);
  for (std::size_t m = 0; m < rows; ++m) tokens[m] = static_cast<std::uint32_t>(11 * m % size);
  std::vector<std::int8_t> bytes = scrambled_bytes(7, 4 * rows * size, shift);
  const auto output = [&](std::size_t index) {
    return byte_rows(&bytes[index * rows * size], rows, size);
  };
  std::vector<kernel_answer> answers;
  const auto record = [&](const char* kernel) {
    answers.push_back({kernel, {bytes.begin(), bytes.end()}});
  };

  aligned_buffer<std::int8_t> packed(kernels.packed_size(size, size));
  kernels.pack(input(0, size), packed.data());
  std::vector<std::int32_t> sums(rows * size);
  kernels.gemm({output(0), packed.data(), size, nullptr, {.sums = {sums.data(), size}}});
  answers.push_back({"gemm", sums});
  answers.push_back({"scaled gemm", scaled_answer(kernels, inputs)});
  const requantize rule{output(1), 8};
  kernels.gemm({output(0), packed.data(), size, &noise, {.rule = &rule}});
  record("perturbed gemm");
  kernels.layernorm(output(1), input(0, 1), input(1, 1), output(2));
  record("layernorm");
  kernels.activate(output(1), activation::gelu);
  kernels.activate(output(2), activation::relu);
  record("activate");
  constexpr std::size_t head = 40;
  const auto heads = [&](std::size_t first) {
    return strided<const std::int8_t>{input(first, rows).data(), size};
  };
  kernels.attention({{heads(0),
                      heads(1),
                      heads(size),
                      {output(3).data(), size},
                      rows,
                      rows + 2,
                      head,
                      attention_scale(head)}});
  record("attention");
  kernels.rope(output(3).block(0, 0, rows, head), rope_table(head, rows).at(0).data(), head);
  record("rope");
  kernels.embed(input(0, size), tokens.data(), noise, output(0));
  record("embed");
  kernels.perturb_vector(inputs.data(), noise, output(3));
  record("perturb_vector");
  kernels.gru_gate({output(0), output(1), output(2), output(3), input(1, 1)});
  kernels.gru_blend({output(0), output(1), output(2), output(3), input(2, 1)});
  record("gru_step");
  const std::vector<std::int16_t> logits(bytes.begin(), bytes.end());
  kernels.cross_entropy({logits.data(), rows, size}, tokens.data(), sums.data());
  answers.push_back({"cross_entropy", sums});
  kernels.rescale({logits.data(), rows, size}, 100, output(0));
  record("rescale");
  return answers;
}

/// Throws an error that names the first kernel to differ.
inline void run_known_answer_check(const row_kernels& tested) {
  for (const int shift : {0, 2}) {
    const std::vector<kernel_answer> actual = row_answers(tested, shift);
    const std::vector<kernel_answer> expected = row_answers(row_table<arch::scalar>, shift);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      if (actual[i].values != expected[i].values) {
        throw error(std::string(expected[i].kernel) + " differs from the reference");
      }
    }
  }
}

}  // namespace egg::detail::inline EGG_TARGET
