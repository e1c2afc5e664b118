// Layer norm, GELU and the softmax, in floats. Compiled with -ffp-contract=off, they give the same
// bits at every width of vector: a sum is kept as 16 partial sums, and nothing comes from libm.
#pragma once

#include <cstddef>
#include <cstdint>
#include <numbers>

#include "egg/arch/floats.hpp"
#include "egg/core/float_task.hpp"
#include "egg/ops/descriptor.hpp"

namespace egg::detail::inline EGG_TARGET {

inline constexpr std::size_t partial_sums = 16;

template <class Arch>
using partials = floats<Arch>[partial_sums / float_lanes<Arch>];

/// Calls `visit(partial, first, values)` for each vector of a row that `fill` pads to a multiple of
/// 16.
template <class Arch, class Visit>
EGG_INLINE void for_each_float_vector(const float* row, std::size_t size, float fill, Visit visit) {
  constexpr std::size_t lanes = float_lanes<Arch>;
  float padded[partial_sums];
  for (std::size_t first = 0; first < size; first += partial_sums) {
    const float* from = row + first;
    if (size - first < partial_sums) [[unlikely]] {
      for (float& value : padded) value = fill;
      __builtin_memcpy(padded, from, (size - first) * sizeof(float));
      from = padded;
    }
    for_each_row<partial_sums / lanes>([&](std::size_t i) EGG_INLINE_LAMBDA {
      visit(i, first + i * lanes, load_vector<floats<Arch>>(from + i * lanes));
    });
  }
}

/// Σ term(first, values), where `fill` gives a term of zero.
template <class Arch, class Term>
EGG_INLINE float sum_of_terms(const float* row, std::size_t size, float fill, Term term) {
  partials<Arch> sums = {};
  for_each_float_vector<Arch>(row, size, fill,
                              [&](std::size_t i, std::size_t first, floats<Arch> values)
                                  EGG_INLINE_LAMBDA { sums[i] += term(first, values); });
  const auto four = sum_to_four<float>(sums);
  return (four[0] + four[1]) + (four[2] + four[3]);
}

template <class Arch>
EGG_INLINE float largest_of(const float* row, std::size_t size) {
  partials<Arch> tops;
  for (floats<Arch>& top : tops) top = repeated<Arch>(row[0]);
  for_each_float_vector<Arch>(row, size, row[0],
                              [&](std::size_t i, std::size_t /*first*/, floats<Arch> values)
                                  EGG_INLINE_LAMBDA { tops[i] = max_lanes(values, tops[i]); });
  return largest_float(tops);
}

/// eˣ = 2ⁿ eʳ with |r| ≤ ln 2 / 2, and eʳ by seven terms of its series: within 3 · 10⁻⁷ for
/// |x| ≤ 80. The first part of ln 2 has nine bits, so its product with n is exact.
template <class Arch>
EGG_INLINE floats<Arch> exponential(floats<Arch> x) {
  const floats<Arch> rounded = x * std::numbers::log2e_v<float> + rounding_offset;
  const floats<Arch> n = rounded - rounding_offset;
  const floats<Arch> r = (x - n * (355 / 512.0F)) + n * 2.12194440e-4F;
  const floats<Arch> tail = 1 / 6.0F + r * (1 / 24.0F + r * (1 / 120.0F + r * (1 / 720.0F)));
  const floats<Arch> series = 1.0F + r * (1.0F + r * (0.5F + r * tail));
  const float_bits<Arch> power = (__builtin_bit_cast(float_bits<Arch>, rounded) + 127U) << 23;
  return series * __builtin_bit_cast(floats<Arch>, power);
}

/// exp(logit − top), or zero from e⁻⁴⁰ down, which keeps its products from being subnormal.
template <class Arch>
EGG_INLINE floats<Arch> softmax_terms_of(floats<Arch> logits, float top) {
  const floats<Arch> below = max_lanes(repeated<Arch>(-40), logits - top);
  return below <= -40.0F ? floats<Arch>{} : exponential<Arch>(below);
}

/// Σ exp(logit − top), where `top` is the largest.
struct softmax_total {
  float top;
  float sum;
};

struct float_softmax_op : on_floats {
  static constexpr const char* name = "float softmax";

  template <class Arch>
  EGG_KERNEL static softmax_total run(const float* logits, std::size_t count) {
    const float top = largest_of<Arch>(logits, count);
    return {top, sum_of_terms<Arch>(
                     logits, count, -__builtin_inff(),
                     [&](std::size_t /*first*/, floats<Arch> values)
                         EGG_INLINE_LAMBDA { return softmax_terms_of<Arch>(values, top); })};
  }

  static void self_test(auto& t) {
    *t.floats(1) = t.template call<float_softmax_op>(t.floats(t.cols), t.cols).sum;
  }
};

/// (x − mean) / √(variance + epsilon) · gain + bias.
struct float_layernorm_op : on_floats {
  static constexpr const char* name = "float layernorm";

  template <class Arch>
  EGG_KERNEL static void run(const float* x, std::size_t size, const float* gain, const float* bias,
                             float epsilon, float* out) {
    const auto count = static_cast<float>(size);
    const float mean = sum_of_terms<Arch>(x, size, 0,
                                          [](std::size_t /*first*/, floats<Arch> values)
                                              EGG_INLINE_LAMBDA { return values; }) /
                       count;
    const float squares = sum_of_terms<Arch>(
        x, size, mean, [&](std::size_t /*first*/, floats<Arch> values) EGG_INLINE_LAMBDA {
          return (values - mean) * (values - mean);
        });
    const float inverse = 1 / __builtin_sqrtf(squares / count + epsilon);
    for (std::size_t k = 0; k < size; ++k) out[k] = (x[k] - mean) * inverse * gain[k] + bias[k];
  }

  static void self_test(auto& t) {
    t.template call<float_layernorm_op>(t.floats(t.cols), t.cols, t.floats(t.cols),
                                        t.floats(t.cols), 0.125F, t.floats(t.cols));
  }
};

/// x (1 + tanh u) / 2 = x / (1 + e⁻²ᵘ), with u = √(2/π) (x + 0.044715 x³), on `scaled_block_size`
/// values of each row.
struct float_gelu_op : on_floats {
  static constexpr const char* name = "float gelu";

  template <class Arch>
  EGG_KERNEL static void run(strided<float> values, std::size_t rows) {
    for (std::size_t row = 0; row < rows; ++row) {
      for (std::size_t k = 0; k < scaled_block_size; k += float_lanes<Arch>) {
        const auto x = load_vector<floats<Arch>>(values.row(row) + k);
        const floats<Arch> power = x * (-1.59576912F - 0.0713548163F * (x * x));
        const floats<Arch> bounded =
            min_lanes(max_lanes(power, repeated<Arch>(-30)), repeated<Arch>(30));
        store_vector(values.row(row) + k, x / (1.0F + exponential<Arch>(bounded)));
      }
    }
  }

  static void self_test(auto& t) {
    t.template call<float_gelu_op>(strided<float>{t.floats(scaled_block_size), 0}, 1U);
  }
};

}  // namespace egg::detail::inline EGG_TARGET
