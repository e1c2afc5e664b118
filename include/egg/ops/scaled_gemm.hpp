// y = x wᵀ for floats, through int8 multiplies. Every 32 values of a row have a scale of their own,
// so an outlier costs only its neighbours their precision.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "egg/arch/native.hpp"
#include "egg/core/aligned_buffer.hpp"
#include "egg/core/error.hpp"
#include "egg/core/float_task.hpp"
#include "egg/core/overlap.hpp"
#include "egg/core/workers.hpp"
#include "egg/gemm/partition.hpp"
#include "egg/gemm/scaled_matmul.hpp"
#include "egg/ops/descriptor.hpp"
#include "egg/ops/packed_weights.hpp"

namespace egg {
namespace detail::inline EGG_TARGET {

struct quantize_op : on_floats {
  static constexpr const char* name = "quantize";

  template <class Arch>
  static void run(const matrix_view<const float>& x, strided<scaled_block> out) {
    quantize_rows<Arch>(x, out);
  }
};

struct pack_scaled_op : on_floats {
  static constexpr const char* name = "pack scaled";

  template <class Arch>
  static void run(const weight_square& square, std::int8_t* band) {
    pack_scaled<Arch>(square, band);
  }
};

struct scaled_gemm_op : on_floats {
  static constexpr const char* name = "scaled gemm";

  template <class Arch, std::size_t K = dynamic>
  static void run(const scaled_task& task) {
    scaled_matmul<Arch, K>(task);
  }

  static void self_test(auto& t) {
    constexpr std::size_t side = scaled_block_size;
    constexpr std::size_t rows = 9;
    aligned_buffer<std::int8_t> band(2 * side * packed_block_bytes);
    for (const std::size_t block : {0U, 1U}) {
      weight_square square{{}, block, 2};
      __builtin_memcpy(square.values, t.floats(side * side), sizeof(square.values));
      t.template call<pack_scaled_op>(square, band.data());
    }
    scaled_block x[2 * rows];
    t.template call<quantize_op>(
        matrix_view<const float>(t.floats(2 * rows * side), rows, 2 * side),
        strided<scaled_block>{x, 2});
    t.template call<scaled_gemm_op>(
        scaled_task{x, band.data(), 2 * side, {{t.floats(rows * side), side}, rows, side}});
  }
};

}  // namespace detail::inline EGG_TARGET

/// An N × K matrix of floats, quantised and packed as `Arch` multiplies it fastest.
template <std::size_t N = dynamic, std::size_t K = dynamic, class Arch = arch::preferred>
class scaled_weights {
 public:
  EGG_PER_TARGET explicit scaled_weights(matrix_view<const float, N, K> weights)
      : rows_(weights.rows()), cols_(weights.cols()) {
    constexpr std::size_t side = scaled_block_size;
    const std::size_t blocks = detail::blocks_in(cols());
    values_.resize(detail::round_up(rows(), side) * blocks * detail::packed_block_bytes);
    for (std::size_t first = 0; first < rows(); first += side) {
      std::int8_t* band = values_.data() + first * blocks * detail::packed_block_bytes;
      for (std::size_t block = 0; block < blocks; ++block) {
        detail::weight_square square{{}, block, blocks};
        for (std::size_t n = first; n < std::min(rows(), first + side); ++n) {
          std::copy_n(weights.row(n) + block * side, std::min(side, cols() - block * side),
                      square.values[n - first]);
        }
        detail::run_kernel<detail::pack_scaled_op, Arch>(square, band);
      }
    }
  }

  [[nodiscard]] EGG_PER_TARGET std::size_t rows() const { return rows_.size(); }
  [[nodiscard]] EGG_PER_TARGET std::size_t cols() const { return cols_.size(); }

  EGG_COPYABLE(scaled_weights);

 private:
  friend detail::packed_access;

  detail::aligned_buffer<std::int8_t> values_;
  [[no_unique_address]] detail::extent<N> rows_;
  [[no_unique_address]] detail::extent<K> cols_;
};

template <class T, std::size_t N, std::size_t K>
scaled_weights(matrix_view<T, N, K>) -> scaled_weights<N, K>;

/// Quantised activations, which may serve several products.
template <class Arch = arch::preferred>
class scaled_rows {
 public:
  /// Zeros.
  EGG_PER_TARGET scaled_rows(std::size_t rows, std::size_t cols)
      : values_(rows * detail::blocks_in(cols)), rows_(rows), cols_(cols) {}

  EGG_PER_TARGET explicit scaled_rows(matrix_view<const float> x)
      : scaled_rows(x.rows(), x.cols()) {
    assign(x);
  }

  /// Replaces the rows from `first_row` on, without allocating. Threads may assign different rows.
  EGG_PER_TARGET void assign(matrix_view<const float> x, std::size_t first_row = 0) {
    detail::require(x.cols() == cols_ && first_row <= rows_ && x.rows() <= rows_ - first_row,
                    "scaled_rows: x must have as many columns, and rows that fit from first_row");
    const std::size_t blocks = detail::blocks_in(cols_);
    const detail::strided<detail::scaled_block> out{values_.data() + first_row * blocks, blocks};
    detail::run_kernel<detail::quantize_op, Arch>(x, out);
  }

  [[nodiscard]] EGG_PER_TARGET std::size_t rows() const { return rows_; }
  [[nodiscard]] EGG_PER_TARGET std::size_t cols() const { return cols_; }

  EGG_COPYABLE(scaled_rows);

 private:
  friend detail::packed_access;

  detail::aligned_buffer<detail::scaled_block> values_;
  std::size_t rows_;
  std::size_t cols_;
};

struct scaled_gemm_options {
  std::span<const float> bias{};  ///< none, or one for each row of the weights
  bool accumulate = false;        ///< adds to y
  /// Where y lies in the whole product. `first_col` is a multiple of `scaled_block_size`.
  std::size_t first_row = 0;
  std::size_t first_col = 0;
};

/// Any block of x wᵀ + bias, with the same bits however the product is cut up.
template <std::size_t N, std::size_t K, class Arch>
EGG_PER_TARGET void gemm(const scaled_rows<Arch>& x, const scaled_weights<N, K, Arch>& weights,
                         matrix_view<float> y, const scaled_gemm_options& options = {}) {
  using detail::require;
  const std::size_t row = options.first_row;
  const std::size_t col = options.first_col;
  require(x.cols() == weights.cols(),
          "gemm: x and the weights must have the same number of columns");
  require(
      row <= x.rows() && y.rows() <= x.rows() - row && col <= weights.rows() &&
          y.cols() <= weights.rows() - col,
      "gemm: y reaches outside the product, which is M × N for x of M × K and weights of N × K");
  require(col % scaled_block_size == 0, "gemm: first_col must be a multiple of 32");
  require(options.bias.empty() || options.bias.size() == weights.rows(),
          "gemm: the bias needs one value for each row of the weights");
  require(options.bias.empty() || !detail::overlap(y, options.bias.subspan(col, y.cols())),
          "gemm: y overlaps the bias: give it memory of its own, or use `accumulate`");
  const std::size_t blocks = detail::blocks_in(x.cols());
  const detail::scaled_task task{
      detail::packed_access::values(x) + row * blocks,
      detail::packed_access::values(weights) + col * blocks * detail::packed_block_bytes,
      x.cols(),
      {{y.data(), y.stride()},
       y.rows(),
       y.cols(),
       options.bias.empty() ? nullptr : options.bias.data() + col,
       options.accumulate}};
  detail::run_kernel<detail::scaled_gemm_op, Arch, K>(task);
}

struct linear_options {
  std::span<const float> bias{};  ///< none, or one for each row of the weights
  workers threads{};
};

/// y = x wᵀ + bias from floats to floats, as torch.nn.Linear. It quantises x as it goes, and has
/// the bits of `gemm` on `scaled_rows`.
template <std::size_t N, std::size_t K, class Arch>
EGG_PER_TARGET void linear(matrix_view<const float> x, const scaled_weights<N, K, Arch>& weights,
                           matrix_view<float> y, const linear_options& options = {}) {
  using detail::min;
  detail::require_shape("linear: x", x, x.rows(), weights.cols());
  detail::require_shape("linear: y", y, x.rows(), weights.rows());
  detail::require(options.bias.empty() || options.bias.size() == weights.rows(),
                  "linear: the bias needs one value for each row of the weights");
  detail::require(!detail::overlap(y, x) && !detail::overlap(y, options.bias),
                  "linear: y overlaps x or the bias: give it memory of its own");
  if (y.rows() == 0 || y.cols() == 0) return;
  const detail::partition grid = detail::best_partition(
      y.rows(), y.cols(), x.cols(), static_cast<std::size_t>(options.threads.count()));
  static_assert(detail::column_unit % scaled_block_size == 0);
  const std::size_t across = detail::ceil_div(y.cols(), grid.cols);
  // Every panel of weights passes all the rows at hand, so those must stay in the second cache.
  const std::size_t together = detail::round_up(1 + (std::size_t{256} << 10) / (x.cols() + 1), 24);
  options.threads.share(detail::ceil_div(y.rows(), grid.rows) * across, [&](std::size_t part) {
    const std::size_t col = part % across * grid.cols;
    const std::size_t first = part / across * grid.rows;
    const std::size_t end = min(first + grid.rows, y.rows());
    scaled_rows<Arch> rounded(min(together, end - first), x.cols());
    for (std::size_t row = first; row < end; row += together) {
      const std::size_t rows = min(together, end - row);
      rounded.assign(x.block(row, 0, rows, x.cols()));
      gemm(rounded, weights, y.block(row, col, rows, min(grid.cols, y.cols() - col)),
           {.bias = options.bias, .first_col = col});
    }
  });
}

}  // namespace egg
