// The arguments of gemm, checked, as plain data that any instruction set's code can read.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/core/matrix_view.hpp"
#include "egg/core/operands.hpp"
#include "egg/core/quantized.hpp"

namespace egg {

/// How a matrix of weights lies in memory, for N outputs of K terms each.
enum class weight_layout : std::uint8_t {
  n_by_k,  ///< a row for each output, as in PyTorch's Linear
  k_by_n   ///< a column for each output, as in ONNX's MatMul
};

/// A function of a product's real values. `gelu` is PyTorch's default, with erf.
enum class nonlinearity : std::uint8_t { none, relu, gelu, gelu_tanh, silu };

namespace detail::inline EGG_TARGET {

/// Rows of int8 or uint8. Kernels work on the *signed form* of a byte: an int8 as it is, and a
/// uint8 minus 128. A zero point moves by as much, so no difference changes.
struct byte_operand {
  strided<const std::int8_t> bytes;
  std::int8_t flip = 0;               ///< −128 for uint8; its exclusive or gives the signed form
  const zero_points* zero = nullptr;  ///< null where all are zero in the signed form
  std::size_t first_row = 0;          ///< the first row's index in `zero`

  [[nodiscard]] EGG_INLINE bool is_plain() const { return flip == 0 && zero == nullptr; }

  /// A row's zero point, in the signed form.
  [[nodiscard]] EGG_INLINE int zero_of(std::size_t row) const {
    return zero == nullptr ? 0 : (*zero)[first_row + row] + flip;
  }

  [[nodiscard]] EGG_INLINE byte_operand from(std::size_t row, std::size_t col = 0) const {
    return {{bytes.row(row) + col, bytes.stride}, flip, zero, first_row + row};
  }
};

struct pack_task {
  byte_operand weights;  ///< without zero points
  std::size_t outputs;
  std::size_t depth;
  weight_layout layout = weight_layout::n_by_k;
};

/// Finished sums, and where they belong in the whole product.
struct patch {
  std::size_t row;
  std::size_t col;
  std::size_t rows;
  std::size_t cols;
  strided<std::int32_t> sums;
};

enum class output_type : std::uint8_t { int32, float32, int8, uint8 };

/// The standard epilogue. gemm/scalar_stage.hpp has its formulas.
struct output_stage {
  void* out;
  std::size_t stride;
  output_type type;
  scales x_scale{};
  float weight_scale = 1;
  const float* channel_scales = nullptr;  ///< or else these, padded to `column_unit`
  scales out_scale{};
  zero_points out_zero{};
  const std::int32_t* integer_bias = nullptr;
  const float* real_bias = nullptr;
  bool accumulates = false;
  nonlinearity function = nonlinearity::none;  ///< never `relu`, which is a clamp
  bool clamps = false;
  float lowest = 0;
  float highest = 0;
  std::int32_t lowest_sum = INT32_MIN;  ///< the clamp of an int32 output
  std::int32_t highest_sum = INT32_MAX;

  /// Whether sums become bytes by one multiplier, with no real value in between.
  [[nodiscard]] EGG_INLINE bool requantizes() const {
    return type >= output_type::int8 && real_bias == nullptr && !accumulates &&
           function == nonlinearity::none;
  }
  [[nodiscard]] EGG_INLINE int least_byte() const { return type == output_type::int8 ? -128 : 0; }

  template <class T>
  [[nodiscard]] EGG_INLINE T* row(std::size_t index) const {
    return static_cast<T*>(out) + index * stride;
  }
};

/// The sums go through `rule` or `stage`, or to `take`, if there is one, and otherwise to `sums`.
struct gemm_result {
  strided<std::int32_t> sums{};
  const requantize<>* rule = nullptr;
  const output_stage* stage = nullptr;
  void (*take)(void* callable, const patch& part) = nullptr;
  void* callable = nullptr;
};

/// `finish(patch)` gets every sum once. It must outlive the call.
template <class Finish>
EGG_INLINE gemm_result handing_patches_to(Finish& finish) {
  return {
      .take = [](void* callable, const patch& part) { (*static_cast<Finish*>(callable))(part); },
      .callable = &finish};
}

/// Threads divide a product's columns at multiples of this: whole panels, and whole cache lines.
inline constexpr std::size_t column_unit = 64;

struct gemm_task {
  byte_operand x;
  std::size_t depth;
  const std::int8_t* packed;
  std::size_t outputs;
  patch part;  ///< the rows and columns to compute; its sums are not used
  gemm_result result{};
  const perturbation* noise = nullptr;
  const std::int32_t* weight_zeros = nullptr;  ///< in the signed form, padded to `column_unit`
};

EGG_INLINE gemm_task whole_product(const matrix_view<const std::int8_t>& x,
                                   const std::int8_t* packed, std::size_t outputs,
                                   const gemm_result& result, const perturbation* noise = nullptr) {
  return {{{x.data(), x.stride()}},      x.cols(), packed, outputs,
          {0, 0, x.rows(), outputs, {}}, result,   noise};
}

}  // namespace detail::inline EGG_TARGET
}  // namespace egg
