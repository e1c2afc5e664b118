// From credits to the weights, under node perturbation. See reference/nodes.hpp.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/arch/lanes.hpp"
#include "egg/ops/descriptor.hpp"
#include "egg/reference/row_update.hpp"

namespace egg::detail::inline EGG_TARGET {

/// gradient[n][k] += Σ credits[e][n] · inputs[e][k], over the examples e. The gradient is dense.
struct outer_gradient_op {
  static constexpr const char* name = "outer gradient";

  template <class Arch>
  EGG_KERNEL static void run(const word_rows& credits, const const_rows& inputs,
                             std::int64_t* gradient) {
    const std::size_t cols = inputs.cols();
    if constexpr (is_scalar<Arch>) {
      for (std::size_t e = 0; e < credits.rows(); ++e) {
        for (std::size_t n = 0; n < credits.cols(); ++n) {
          for (std::size_t k = 0; k < cols; ++k)
            gradient[n * cols + k] += std::int64_t{credits(e, n)} * inputs(e, k);
        }
      }
    } else {
      for (std::size_t first = 0; first < credits.rows(); first += 2 * chunk_pairs) {
        const std::size_t pairs = min(chunk_pairs, ceil_div(credits.rows() - first, 2));
        for (std::size_t n = 0; n < credits.cols(); n += Arch::lanes) {
          std::int32_t of_outputs[chunk_pairs][Arch::lanes];
          zip_examples<Arch>(credits, first, pairs, n, of_outputs);
          for (std::size_t k = 0; k < cols; k += Arch::lanes) {
            std::int32_t of_inputs[chunk_pairs][Arch::lanes];
            zip_examples<Arch>(inputs, first, pairs, k, of_inputs);
            add_tiles<Arch>(of_outputs, of_inputs, pairs, min(Arch::lanes, credits.cols() - n),
                            min(Arch::lanes, cols - k), {gradient + n * cols + k, cols});
          }
        }
      }
    }
  }

  static void self_test(auto& t) {
    t.template call<outer_gradient_op>(word_rows(t.words()), t.input(), t.longs(t.cols * t.cols));
  }

 private:
  /// Two examples share a word. 128 products of at most 2²² fit int32.
  static constexpr std::size_t chunk_pairs = 64;

  template <class Arch, class T>
  EGG_INLINE static void zip_examples(const matrix_view<const T>& values, std::size_t first,
                                      std::size_t pairs, std::size_t col,
                                      std::int32_t (*words)[Arch::lanes]) {
    const auto at = [&](std::size_t e) EGG_INLINE_LAMBDA {
      return e < values.rows() ? load_first<Arch>(values.row(e) + col, values.cols() - col)
                               : splat<Arch>(0);
    };
    for (std::size_t i = 0; i < pairs; ++i) {
      store<Arch>(words[i],
                  Arch::to_memory_order(Arch::zip(at(first + 2 * i), at(first + 2 * i + 1))));
    }
  }

  template <class Arch>
  EGG_INLINE static void add_tiles(const std::int32_t (*of_outputs)[Arch::lanes],
                                   const std::int32_t (*of_inputs)[Arch::lanes], std::size_t pairs,
                                   std::size_t rows, std::size_t cols,
                                   strided<std::int64_t> gradient) {
    const auto as_pairs = [](i32<Arch> words)
                              EGG_INLINE_LAMBDA { return reinterpret_lanes<i16<Arch>>(words); };
    for (std::size_t row = 0; row < rows; row += 4) {
      wide<Arch> sums[4] = {Arch::zero(), Arch::zero(), Arch::zero(), Arch::zero()};
      for (std::size_t i = 0; i < pairs; ++i) {
        const wide<Arch> inputs = load<Arch>(of_inputs[i]);
        for_each_row<4>([&](std::size_t j) EGG_INLINE_LAMBDA {
          const i16<Arch> credits = as_pairs(i32<Arch>(of_outputs[i][row + j]));
          sums[j] = {Arch::add_dot_pairs(sums[j].low, credits, as_pairs(inputs.low)),
                     Arch::add_dot_pairs(sums[j].high, credits, as_pairs(inputs.high))};
        });
      }
      std::int32_t tile[4][Arch::lanes];
      for_each_row<4>([&](std::size_t j) EGG_INLINE_LAMBDA { store<Arch>(tile[j], sums[j]); });
      for (std::size_t j = 0; j < min<std::size_t>(4, rows - row); ++j) {
        for (std::size_t k = 0; k < cols; ++k) gradient.row(row + j)[k] += tile[j][k];
      }
    }
  }
};

/// gradient[rows[e]] += credits[e] · inputs[e], for each example e. Every instruction set compiles
/// the same loops.
struct scattered_gradient_op {
  static constexpr const char* name = "scattered gradient";

  template <class Arch>
  EGG_KERNEL static void run(const std::uint32_t* rows, const std::int16_t* credits,
                             const const_rows& inputs, std::int64_t* gradient) {
    const std::size_t cols = inputs.cols();
    for (std::size_t e = 0; e < inputs.rows(); ++e) {
      std::int64_t* __restrict const out = gradient + rows[e] * cols;
      const std::int8_t* __restrict const x = inputs.row(e);
      const std::int16_t credit = credits[e];
      for (std::size_t k = 0; k < cols; ++k) out[k] += static_cast<std::int32_t>(credit * x[k]);
    }
  }

  static void self_test(auto& t) {
    static constexpr std::uint32_t rows[] = {2, 0, 2};
    t.template call<scattered_gradient_op>(rows, t.words().data(), t.input(3), t.longs(3 * t.cols));
  }
};

/// Every instruction set compiles the same loops.
struct row_update_op {
  static constexpr const char* name = "row update";

  template <class Arch>
  EGG_KERNEL static void run(const row_update_task& given) {
    const row_update_task task = given;
    const std::size_t cols = task.cols;
    // A large table's rows come from memory, in no order.
    constexpr std::size_t ahead = 8;
    for (std::size_t i = 0; i < task.count; ++i) {
      const read_row later = task.rows[min(i + ahead, task.count - 1)];
      prefetch(task.weights, later.row * cols, cols);
      prefetch(task.master_bits, 2 * cols * later.row, 2 * cols);
      prefetch(task.states + later.row, 0, 1);
      prefetch(task.reads[later.first].credit, 0, 2 * cols);
      const read_row now = task.rows[i];
      reference::sum_credits(task.reads, now.first, cols, task.scratch);
      reference::update_row(task.step, cols, task.scratch, task.weights + now.row * cols,
                            task.master_bits + now.row * cols, task.states[now.row]);
    }
  }

  static void self_test(auto& t) {
    const matrix_view<std::int16_t> credits = t.words();
    const credited_read reads[] = {
        {}, {credits.row(0), 0}, {credits.row(1), 3}, {credits.row(2), 0}};
    const read_row rows[] = {{3, 1}, {0, 2}};
    row_state states[4] = {};
    t.template call<row_update_op>(
        row_update_task{{.number = 9, .rate = 1 << 26, .shrink = 1 << 28},
                        rows,
                        2,
                        reads,
                        t.cols,
                        t.output().data(),
                        t.words().data(),
                        states,
                        t.sums().data()});
  }
};

}  // namespace egg::detail::inline EGG_TARGET
