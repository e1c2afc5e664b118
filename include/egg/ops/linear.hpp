// A model's linear layer: each member's x (W + a bᵀ)ᵀ, and then
//
//   int8 outputs   function(clip(clip(sum / divisor) + addend + bias))
//   int16 outputs  sum / divisor + addend + bias, where each operation saturates to int16
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/gemm/lanes_matmul.hpp"
#include "egg/ops/descriptor.hpp"
#include "egg/ops/gemm.hpp"

namespace egg::detail::inline EGG_TARGET {

struct linear_op {
  static constexpr const char* name = "linear";

  activations out;  ///< not `in`, but it may be the addend
  activations in;
  matrix_part weights;
  scale divisor{};
  activation function = activation::clip;
  activations addend{};
  vector_part bias{};

  bool operator==(const linear_op&) const = default;
  static void operands(auto& op, auto&& visit) {
    visit(op.out, op.in, op.weights, op.divisor, op.function, op.addend, op.bias,
          scratch_bytes{op.in.features});
  }
  [[nodiscard]] activations overwritable() const { return addend == in ? activations{} : addend; }

  /// Every instruction set compiles the same epilogue, in loops that its compiler vectorises.
  template <class Arch>
  EGG_KERNEL static void run(const any_rows& y, const const_rows& x, const row_weights& w, scale by,
                             activation then, const const_rows& addends, const const_rows& biases,
                             void* /*scratch*/) {
    const auto finish_row = [&, by, then](std::int32_t* sums, std::size_t row, std::size_t col,
                                          std::size_t count) EGG_INLINE_LAMBDA {
      const auto apply = [=](auto step) EGG_INLINE_LAMBDA {
        for (std::size_t n = 0; n < count; ++n) sums[n] = step(sums[n], n);
      };
      const auto add = [&](const const_rows& terms) EGG_INLINE_LAMBDA {
        if (terms.rows() == 0) return;
        apply([from = shared_or_own_row(terms, row) + col](int sum, std::size_t n)
                  EGG_INLINE_LAMBDA { return saturate16(sum + from[n]); });
      };
      const auto clamp_from = [&](int lowest) EGG_INLINE_LAMBDA {
        if (y.is_wide) return;
        apply([=](int sum, std::size_t /*n*/)
                  EGG_INLINE_LAMBDA { return min(max(sum, lowest), +int8_limit); });
      };
      const auto store_as = [&]<class T>(T* to) EGG_INLINE_LAMBDA {
        to += row * y.cols + col;
        for (std::size_t n = 0; n < count; ++n) to[n] = static_cast<T>(sums[n]);
      };
      apply([=](int sum, std::size_t /*n*/)
                EGG_INLINE_LAMBDA { return reference::rescale(sum, by); });
      clamp_from(-int8_limit);
      add(addends);
      add(biases);
      if (y.is_wide) return store_as(static_cast<std::int16_t*>(y.data));
      clamp_from(activation_floor(then));
      if (then == activation::gelu) {
        apply([](int sum, std::size_t /*n*/) EGG_INLINE_LAMBDA { return reference::gelu(sum); });
      }
      store_as(static_cast<std::int8_t*>(y.data));
    };
    auto finish = [&](const patch& part) {
      for (std::size_t i = 0; i < part.rows; ++i) {
        finish_row(part.sums.row(i), part.row + i, part.col, part.cols);
      }
    };
    gemm_op::run<Arch>(whole_product(x, w.packed, y.cols, handing_patches_to(finish), w.noise));
  }

  /// Returns whether it ran in bounded 16-bit sums.
  template <class Arch>
  static bool run_lanes(lane_values y, lane_values x, const block_weights& w, scale by,
                        activation then, lane_values addends, const std::int16_t* biases,
                        void* scratch) {
    return lanes_matmul<Arch>({y.data, x.data, &w, by, then, y.is_wide, addends.data, biases,
                               static_cast<std::int8_t*>(scratch)});
  }

  static void self_test(auto& t) {
    const activations x = t.input(t.narrow);
    const activations hidden = t.output(t.broad);
    t.run(linear_op{t.output(t.broad, buffer_kind::words), x, t.up, scale_for_divisor(80)});
    t.run(linear_op{
        t.output(3 * t.narrow, buffer_kind::words), x, {{t.up.parameter, 3 * t.narrow, 32}}, {5}});
    t.run(linear_op{hidden, x, t.up, {7}, activation::relu});
    t.run(linear_op{x, hidden, t.down, {9}, activation::clip, x, t.vector});
    // Only small weights and activations reach the bounded 16-bit sums.
    t.run(linear_op{hidden, x, t.up, {11}});
    t.run(linear_op{x, hidden, t.small, {6}, activation::gelu});
  }
};

}  // namespace egg::detail::inline EGG_TARGET
