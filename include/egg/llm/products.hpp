// A pretrained model's matmuls in either precision: their operands, and their sharing among
// threads.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "egg/arch/floats.hpp"
#include "egg/arch/lanes.hpp"
#include "egg/core/aligned_buffer.hpp"
#include "egg/core/parallel.hpp"
#include "egg/io/float_tensor.hpp"
#include "egg/llm/smoothing.hpp"
#include "egg/ops/kernel_table.hpp"

namespace egg::detail::inline EGG_TARGET {

struct row_range {
  std::size_t first;
  std::size_t count;
};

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

  [[nodiscard]] matrix_view<const float> view(row_range rows) const {
    return {&values[rows.first * stride], rows.count, cols, stride};
  }

  std::size_t cols;
  std::size_t stride;
  aligned_buffer<float> values;
  aligned_buffer<scaled_block> blocks;
  aligned_buffer<float> outliers;
};

struct packed_linear {
  float_tensor stored;
  std::size_t outputs;
  std::size_t inputs;
  bool is_transposed;  ///< stored as inputs × outputs, as GPT-2's layers are
  std::vector<float> bias{};
  std::string name{};        ///< of its tensor in the file
  std::size_t outliers = 0;  ///< the inputs that stay floats beside int8 ones
  /// Each band has its outliers' panels, and then the rest.
  std::byte* packed = nullptr;
  std::size_t band_stride = 0;  ///< in bytes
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

  [[nodiscard]] std::size_t band_bytes(const packed_linear& layer) const {
    const std::size_t blocks = scaled_block_size * blocks_in(layer.inputs);
    return is_int8_ ? outlier_bytes(layer) + blocks * packed_block_bytes
                    : blocks * scaled_block_size * sizeof(float);
  }

  [[nodiscard]] std::size_t packed_bytes(const packed_linear& layer) const {
    return blocks_in(layer.outputs) * band_bytes(layer);
  }

  /// Fills `layer.packed` from `weights`, by the layer's smoothing. `release()` is called after
  /// each 16 MiB of floats that are read.
  template <class Release>
  void pack(packed_linear& layer, const float_tensor& weights, const Release& release) const {
    constexpr std::size_t squares_at_once = 4096;
    const std::size_t squares = blocks_in(layer.outputs) * blocks_in(layer.inputs);
    for (std::size_t first = 0; first < squares; first += squares_at_once) {
      parallel_for(threads_, std::min(squares_at_once, squares - first),
                   [&](std::size_t index, std::size_t /*worker*/) {
                     pack_square(layer, weights, first + index);
                   });
      release();
    }
    layer.is_packed = true;
  }

  /// Readies some of x for the layer, once its floats are written. It spoils them. `col` starts a
  /// block.
  void prepare(float_rows& x, row_range rows, const packed_linear& layer, std::size_t col = 0,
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

  /// One band of x wᵀ + bias, or with `adds` that plus y. `y` is where the band's first row goes.
  void multiply_band(const float_rows& x, row_range rows, const packed_linear& layer,
                     std::size_t band, strided<float> y, bool adds = false) const {
    const std::size_t blocks = blocks_in(layer.inputs);
    const std::size_t col = band * scaled_block_size;
    const std::byte* const packed = layer.packed + band * layer.band_stride;
    float_result result{y, rows.count, std::min(scaled_block_size, layer.outputs - col),
                        layer.bias.empty() ? nullptr : &layer.bias[col], adds};
    // The weights push everything else out of the caches between two tokens.
    if (!layer.bias.empty())
      prefetch(layer.bias.data(), col * sizeof(float), 3 * scaled_block_size * sizeof(float));
    if (!is_int8_) {
      kernel<float_gemm_op>()({{&x.values[rows.first * x.stride], x.stride},
                               packed,
                               layer.inputs,
                               blocks * scaled_block_size,
                               result});
      return;
    }
    if (layer.outliers > 0) {
      kernel<float_gemm_op>()({{&x.outliers[rows.first * most_outliers], most_outliers},
                               packed,
                               layer.outliers,
                               layer.outliers,
                               result});
      result.bias = nullptr;
      result.adds = true;
    }
    kernel<scaled_gemm_op>()({&x.blocks[rows.first * blocks],
                              reinterpret_cast<const std::int8_t*>(packed + outlier_bytes(layer)),
                              layer.inputs, result});
  }

  /// The products of layers that share x, side by side in y, each from the start of a band. A
  /// thread takes all rows through a band.
  void multiply(const float_rows& x, row_range rows, std::span<const packed_linear> layers,
                strided<float> y) const {
    std::size_t bands = 0;
    for (const packed_linear& layer : layers) bands += blocks_in(layer.outputs);
    parallel_for(threads_, bands, [&](std::size_t index, std::size_t /*worker*/) {
      const packed_linear* layer = layers.data();
      std::size_t band = index;
      for (; band >= blocks_in(layer->outputs); ++layer) band -= blocks_in(layer->outputs);
      multiply_band(x, rows, *layer, band, {y.data + index * scaled_block_size, y.stride});
    });
  }

  /// Calls `work(row)` for each. Even a team of one thread costs more than a row's work.
  template <class Work>
  void for_each_row_of(row_range rows, const Work& work) const {
    if (rows.count == 1) return work(rows.first);
    parallel_for(threads_, rows.count,
                 [&](std::size_t row, std::size_t /*worker*/) { work(rows.first + row); });
  }

 private:
  static std::size_t outlier_bytes(const packed_linear& layer) {
    return layer.outliers * scaled_block_size * sizeof(float);
  }

  /// Squares are numbered in the order of the file.
  void pack_square(const packed_linear& layer, const float_tensor& weights,
                   std::size_t index) const {
    const std::size_t bands = blocks_in(layer.outputs);
    const std::size_t blocks = blocks_in(layer.inputs);
    const std::size_t band = layer.is_transposed ? index % bands : index / blocks;
    weight_square square;
    square.block = layer.is_transposed ? index / bands : index % blocks;
    square.blocks = blocks;
    read_square(layer, weights, band, square);
    std::byte* const out = layer.packed + band * layer.band_stride;
    if (is_int8_) {
      pack_smoothed(layer, square, out);
      return;
    }
    for (std::size_t k = 0; k < scaled_block_size; ++k) {
      kernel<pack_floats_op>()(square, k, reinterpret_cast<float*>(out),
                               square.block * scaled_block_size + k, blocks * scaled_block_size);
    }
  }

  void pack_smoothed(const packed_linear& layer, weight_square& square, std::byte* band) const {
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

  static void read_square(const packed_linear& layer, const float_tensor& weights, std::size_t band,
                          weight_square& square) {
    if (!layer.is_transposed) {
      weights.read_square(layer.inputs, band, square.block, square.values);
      return;
    }
    float transposed[scaled_block_size][scaled_block_size];
    weights.read_square(layer.outputs, square.block, band, transposed);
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
