// One digest of every standard layer's results, which no instruction set, compiler or flag may
// change. The inputs are exact, and no result is subnormal, since -ffast-math flushes those.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "egg/core/digest.hpp"
#include "egg/ops/dot_product_attention.hpp"
#include "egg/ops/float_activation.hpp"
#include "egg/ops/float_norm.hpp"
#include "egg/ops/quantize.hpp"
#include "egg/ops/softmax.hpp"
#include "support/random_data.hpp"

namespace egg::test {

inline constexpr std::string_view expected_layer_digest = "ac0c927ded32dc49";

/// Uniform from −4 to 4, with 24 significant bits.
inline float any_real(random_source& random) {
  return static_cast<float>(random.between(-(1 << 23), 1 << 23)) * 0x1p-21F;
}

template <class Arch>
std::string layer_digest() {
  constexpr std::size_t rows = 300;
  constexpr std::size_t cols = 2 * 37;
  random_source random(0);
  std::vector<float> reals((rows + 2) * cols);
  for (float& value : reals) value = any_real(random);
  for (std::size_t k = 0; k < cols; ++k) reals[k] += 64;
  const matrix_view<const float> x(reals.data(), rows, cols);
  const matrix_view<const float> up(reals.data() + 2 * cols, rows, cols);
  const std::span<const float> gain(x.row(1), cols);
  std::vector<float> results(rows * cols);
  const matrix_view<float> y(results.data(), rows, cols);
  detail::digest all;
  const auto keep = [&] { all.add(std::as_bytes(std::span(results))); };

  layer_norm<Arch>(x, gain, {x.row(2), cols}, y);
  keep();
  rms_norm<Arch>(x, gain, y);
  keep();
  softmax<Arch>(x, y);
  keep();
  swiglu<Arch>(x, up, y);
  keep();
  for (const gelu_form form : {gelu_form::erf, gelu_form::tanh}) {
    gelu<Arch>(x, y, form);
    keep();
  }
  std::vector<std::uint8_t> bytes(rows * cols);
  std::vector<float> scale(rows);
  std::vector<std::uint8_t> zero(rows);
  dequantize<Arch>(dynamic_quantize<Arch>(x, matrix_view(bytes.data(), rows, cols), scale, zero),
                   y);
  keep();
  for (const auto products : {attention_products::int16, attention_products::float32}) {
    for (const bool is_biased : {false, true}) {
      dot_product_options options{.causal = !is_biased, .products = products};
      if (is_biased) options.bias = {x.row(1), 1, 1, 1, rows};
      scaled_dot_product_attention<Arch>(split_heads(x, 2).slice(rows - 30, 30), split_heads(up, 2),
                                         split_heads(x, 2), split_heads(y, 2).slice(0, 30),
                                         options);
      keep();
    }
  }
  return all.hex();
}

}  // namespace egg::test
