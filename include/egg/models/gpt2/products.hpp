// A GPT-2's matrix products in either precision: their operands, and their sharing among threads.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "egg/arch/floats.hpp"
#include "egg/arch/lanes.hpp"
#include "egg/core/aligned_buffer.hpp"
#include "egg/core/parallel.hpp"
#include "egg/io/float_tensor.hpp"
#include "egg/models/gpt2/smoothing.hpp"
#include "egg/ops/kernel_table.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Rows of floats that are padded to whole blocks, and for int8 products their quantised copy.
struct float_rows {
  float_rows(std::size_t rows, std::size_t col_count, bool is_quantized = false)
      : cols(col_count),
        // An odd number of cache lines, so that the rows of a tile fall in different sets.
        stride(round_up(cols, scaled_block_size) + 16),
        values(rows * stride),
        blocks(is_quantized ? rows * blocks_in(cols) : 0),
        outliers(is_quantized ? rows * most_outliers : 0) {}

  [[nodiscard]] strided<float> from(std::size_t row, std::size_t col = 0) {
    return {&values[row * stride + col], stride};
  }

  std::size_t cols;
  std::size_t stride;
  aligned_buffer<float> values;
  aligned_buffer<scaled_block> blocks;
  aligned_buffer<float> outliers;
};

struct row_range {
  std::size_t first;
  std::size_t count;
};

struct gpt2_linear {
  float_tensor stored;
  std::size_t outputs;
  std::size_t inputs;
  bool is_transposed;  ///< stored as inputs × outputs, as all but the head are
  std::vector<float> bias{};
  std::size_t outliers = 0;  ///< the inputs that stay floats beside int8 ones
  /// Each band has its outliers' panels, and then the rest.
  std::byte* packed = nullptr;
  bool is_packed = false;
  feature_smoothing smoothing{};
};

class matmul_engine {
 public:
  matmul_engine(const kernel_table& kernels, bool is_int8, int threads)
      : kernels_(&kernels), is_int8_(is_int8), threads_(threads) {}

  template <class Op>
  [[nodiscard]] auto kernel() const {
    return kernels_->on_rows<Op>();
  }
  [[nodiscard]] bool is_int8() const { return is_int8_; }
  [[nodiscard]] int threads() const { return threads_; }

  [[nodiscard]] std::size_t packed_bytes(const gpt2_linear& layer) const {
    return blocks_in(layer.outputs) * band_bytes(layer);
  }

  /// Fills `layer.packed`. For int8, `typical` is some rows of the layer's input.
  /// `release()` is called after each 16 MiB of floats that are read.
  template <class Release>
  void pack(gpt2_linear& layer, matrix_view<const float> typical, const Release& release) const {
    if (is_int8_) layer.smoothing = feature_smoothing(typical, layer.outliers);
    constexpr std::size_t squares_at_once = 4096;
    const std::size_t squares = blocks_in(layer.outputs) * blocks_in(layer.inputs);
    for (std::size_t first = 0; first < squares; first += squares_at_once) {
      parallel_for(
          threads_, std::min(squares_at_once, squares - first),
          [&](std::size_t index, std::size_t /*worker*/) { pack_square(layer, first + index); });
      release();
    }
    layer.is_packed = true;
  }

  /// Readies some of x for the layer, once its floats are written. It spoils them. `col` starts a
  /// block.
  void prepare(float_rows& x, row_range rows, const gpt2_linear& layer, std::size_t col = 0,
               std::size_t count = SIZE_MAX) const {
    if (!is_int8_ || !layer.is_packed) return;
    count = std::min(count, x.cols - col);
    const float* const factors = &layer.smoothing.input_factors[col];
    for (std::size_t row = rows.first; row < rows.first + rows.count; ++row) {
      float* const values = x.from(row, col).data;
      for (std::size_t i = 0; i < layer.outliers; ++i) {
        const std::size_t k = layer.smoothing.outliers[i] - col;
        if (k < count) x.outliers[row * most_outliers + i] = to_twelve_bits(values[k]);
      }
      for (std::size_t k = 0; k < count; ++k) values[k] *= factors[k];
    }
    const std::size_t blocks = blocks_in(x.cols);
    kernel<quantize_op>()({x.from(rows.first, col).data, rows.count, count, x.stride},
                          {&x.blocks[rows.first * blocks + col / scaled_block_size], blocks});
  }

  /// y = x wᵀ + bias, or with `adds` that plus y. A thread takes all rows through a band, and then
  /// calls `finish(col)` while its outputs are in the cache.
  template <class Finish>
  void multiply(const float_rows& x, row_range rows, const gpt2_linear& layer, strided<float> y,
                bool adds, const Finish& finish) const {
    const std::size_t blocks = blocks_in(layer.inputs);
    parallel_for(threads_, blocks_in(layer.outputs), [&](std::size_t band, std::size_t /*worker*/) {
      const std::size_t col = band * scaled_block_size;
      const std::byte* const packed = layer.packed + band * band_bytes(layer);
      float_result result{{y.data + col, y.stride},
                          rows.count,
                          std::min(scaled_block_size, layer.outputs - col),
                          layer.bias.empty() ? nullptr : &layer.bias[col],
                          adds};
      // The weights push everything else out of the caches between two tokens.
      if (!layer.bias.empty())
        prefetch(layer.bias.data(), col * sizeof(float), 3 * scaled_block_size * sizeof(float));
      if (is_int8_) {
        if (layer.outliers > 0) {
          kernel<float_gemm_op>()({{&x.outliers[rows.first * most_outliers], most_outliers},
                                   packed,
                                   layer.outliers,
                                   layer.outliers,
                                   result});
          result.bias = nullptr;
          result.adds = true;
        }
        kernel<scaled_gemm_op>()(
            {&x.blocks[rows.first * blocks],
             reinterpret_cast<const std::int8_t*>(packed + outlier_bytes(layer)), layer.inputs,
             result});
      } else {
        kernel<float_gemm_op>()({{&x.values[rows.first * x.stride], x.stride},
                                 packed,
                                 layer.inputs,
                                 blocks * scaled_block_size,
                                 result});
      }
      finish(col);
    });
  }

  void multiply(const float_rows& x, row_range rows, const gpt2_linear& layer, strided<float> y,
                bool adds = false) const {
    multiply(x, rows, layer, y, adds, [](std::size_t /*col*/) {});
  }

 private:
  static std::size_t outlier_bytes(const gpt2_linear& layer) {
    return layer.outliers * scaled_block_size * sizeof(float);
  }

  [[nodiscard]] std::size_t band_bytes(const gpt2_linear& layer) const {
    const std::size_t blocks = scaled_block_size * blocks_in(layer.inputs);
    return is_int8_ ? outlier_bytes(layer) + blocks * packed_block_bytes
                    : blocks * scaled_block_size * sizeof(float);
  }

  /// Squares are numbered in the order of the file.
  void pack_square(const gpt2_linear& layer, std::size_t index) const {
    const std::size_t bands = blocks_in(layer.outputs);
    const std::size_t blocks = blocks_in(layer.inputs);
    const std::size_t band = layer.is_transposed ? index % bands : index / blocks;
    weight_square square;
    square.block = layer.is_transposed ? index / bands : index % blocks;
    square.blocks = blocks;
    read_square(layer, band, square);
    std::byte* const out = layer.packed + band * band_bytes(layer);
    if (is_int8_) {
      pack_smoothed(layer, square, out);
      return;
    }
    for (std::size_t k = 0; k < scaled_block_size; ++k) {
      kernel<pack_floats_op>()(square, k, reinterpret_cast<float*>(out),
                               square.block * scaled_block_size + k, blocks * scaled_block_size);
    }
  }

  void pack_smoothed(const gpt2_linear& layer, weight_square& square, std::byte* band) const {
    const std::size_t first = square.block * scaled_block_size;
    for (std::size_t i = 0; i < layer.outliers; ++i) {
      const std::size_t k = layer.smoothing.outliers[i] - first;
      if (k >= scaled_block_size) continue;
      for (auto& row : square.values) row[k] = to_twelve_bits(row[k]);
      kernel<pack_floats_op>()(square, k, reinterpret_cast<float*>(band), i, layer.outliers);
    }
    const float* const factors = &layer.smoothing.weight_factors[first];
    for (auto& row : square.values) {
      for (std::size_t k = 0; k < scaled_block_size; ++k) row[k] *= factors[k];
    }
    kernel<pack_scaled_op>()(square, reinterpret_cast<std::int8_t*>(band + outlier_bytes(layer)));
  }

  static void read_square(const gpt2_linear& layer, std::size_t band, weight_square& square) {
    if (!layer.is_transposed) {
      layer.stored.read_square(layer.inputs, band, square.block, square.values);
      return;
    }
    float transposed[scaled_block_size][scaled_block_size];
    layer.stored.read_square(layer.outputs, square.block, band, transposed);
    for (std::size_t n = 0; n < scaled_block_size; n += 4) {
      for (std::size_t k = 0; k < scaled_block_size; k += 4)
        transpose_four({&transposed[k][n], scaled_block_size},
                       {&square.values[n][k], scaled_block_size});
    }
  }

  /// Interleaving the first two rows with the last two, twice, transposes four by four.
  static void transpose_four(strided<const float> from, strided<float> to) {
    using four = vector_of<float, 4>::type;
    four rows[4];
    for (std::size_t i = 0; i < 4; ++i) rows[i] = load_vector<four>(from.row(i));
    for (int round = 0; round < 2; ++round) {
      const auto [a, b, c, d] = rows;
      rows[0] = four{a[0], c[0], a[1], c[1]};
      rows[1] = four{a[2], c[2], a[3], c[3]};
      rows[2] = four{b[0], d[0], b[1], d[1]};
      rows[3] = four{b[2], d[2], b[3], d[3]};
    }
    for (std::size_t i = 0; i < 4; ++i) store_vector(to.row(i), rows[i]);
  }

  const kernel_table* kernels_;
  bool is_int8_;
  int threads_;
};

}  // namespace egg::detail::inline EGG_TARGET
