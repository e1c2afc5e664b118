// The standard layers as C functions on contiguous arrays, for test_encoder.py.

#include <cstddef>
#include <cstdint>

#include "egg/ops/dot_product_attention.hpp"
#include "egg/ops/float_activation.hpp"
#include "egg/ops/float_norm.hpp"
#include "egg/ops/quantize.hpp"
#include "egg/ops/softmax.hpp"

using std::size_t;

extern "C" {

/// A mask has `mask_rows` rows, which is 1 or `queries`.
void attention(const float* q, const float* k, const float* v, const bool* mask, float* out,
               size_t heads, size_t kv_heads, size_t queries, size_t keys, size_t size,
               size_t mask_rows, size_t causal, size_t products, size_t threads) {
  egg::scaled_dot_product_attention({q, 1, heads, queries, size}, {k, 1, kv_heads, keys, size},
                                    {v, 1, kv_heads, keys, size}, {out, 1, heads, queries, size},
                                    {.mask = {mask, 1, 1, mask_rows, keys},
                                     .causal = causal != 0,
                                     .products = static_cast<egg::attention_products>(products),
                                     .threads = static_cast<int>(threads)});
}

/// `other` is the gain and then the bias, or the `up` of a gate.
void layer(size_t kind, const float* in, const float* other, float* out, size_t rows, size_t cols) {
  const egg::matrix_view x(in, rows, cols);
  const egg::matrix_view y(out, rows, cols);
  if (kind == 0) egg::layer_norm(x, {other, cols}, {other + cols, cols}, y);
  if (kind == 1) egg::rms_norm(x, {other, cols}, y);
  if (kind == 2) egg::softmax(x, y);
  if (kind == 3) egg::silu(x, y);
  if (kind == 4) egg::gelu(x, y);
  if (kind == 5) egg::gelu(x, y, egg::gelu_form::tanh);
  if (kind == 6) egg::swiglu(x, {other, rows, cols}, y);
}

/// DynamicQuantizeLinear, and then DequantizeLinear.
void round_trip(const float* x, std::uint8_t* bytes, float* y, size_t rows, size_t cols) {
  egg::dequantize(egg::dynamic_quantize({x, rows, cols}, egg::matrix_view(bytes, rows, cols)),
                  {y, rows, cols});
}

}  // extern "C"
