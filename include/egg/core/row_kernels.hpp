// The public kernels after their checks, as a table, which a dispatched tag chooses at run time.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/core/attention_task.hpp"
#include "egg/core/float_task.hpp"
#include "egg/core/gemm_task.hpp"
#include "egg/core/matrix_view.hpp"
#include "egg/core/operands.hpp"

namespace egg::detail::inline EGG_TARGET {

using const_rows = matrix_view<const std::int8_t>;
using byte_rows = matrix_view<std::int8_t>;

/// What lies between a GRU's products. A gate is clip(first + second + bias).
struct gru_rows {
  byte_rows state;
  byte_rows forget;
  byte_rows first;
  byte_rows second;
  const_rows bias;
};

struct row_kernels {
  std::size_t (*packed_size)(std::size_t rows, std::size_t cols);
  void (*pack)(const const_rows& weights, std::int8_t* packed);
  void (*gemm)(const gemm_task& task);
  void (*quantize)(const matrix_view<const float>& x, strided<scaled_block> out);
  void (*pack_scaled)(const weight_square& square, std::int8_t* band);
  void (*scaled_gemm)(const scaled_task& task);
  void (*layernorm)(const const_rows& x, const const_rows& gain, const const_rows& bias,
                    const byte_rows& out);
  void (*rescale)(const matrix_view<const std::int16_t>& x, int peak, const byte_rows& out);
  void (*activate)(const byte_rows& values, activation function);
  void (*embed)(const const_rows& table, const std::uint32_t* tokens, const perturbation& noise,
                const byte_rows& out);
  void (*perturb_vector)(const std::int8_t* values, const perturbation& noise,
                         const byte_rows& out);
  void (*gru_gate)(const gru_rows& rows);
  void (*gru_blend)(const gru_rows& rows);
  void (*attention)(const attention_task& task);
  void (*rope)(const byte_rows& x, const std::int16_t* angles, std::size_t head_size);
  void (*cross_entropy)(const matrix_view<const std::int16_t>& logits, const std::uint32_t* targets,
                        std::int32_t* losses);
};

}  // namespace egg::detail::inline EGG_TARGET
