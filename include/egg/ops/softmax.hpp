// The softmax of rows of floats.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/core/nan.hpp"
#include "egg/ops/float_rows.hpp"

namespace egg {
namespace detail::inline EGG_TARGET {

/// Below this the exponential is subnormal.
inline constexpr float lowest_logit = -87;
/// Attention drops smaller terms, which keeps their products from being subnormal.
inline constexpr float lowest_attended_logit = -40;

inline constexpr std::uint32_t minus_infinity_bits = 0xff800000U;

EGG_INLINE float minus_infinity() { return __builtin_bit_cast(float, opaque(minus_infinity_bits)); }

/// exp(logit − top), or zero where that difference is `lowest` or less. NaN stays NaN.
template <class Arch>
EGG_INLINE floats<Arch> softmax_terms(floats<Arch> logits, float top, float lowest) {
  using bits = float_bits<Arch>;
  const floats<Arch> below = at_least(unfused(logits - top), lowest);
  // As integers, since -ffast-math lets a NaN compare as it likes.
  const auto is_kept = __builtin_bit_cast(bits, below) != __builtin_bit_cast(std::uint32_t, lowest);
  return __builtin_bit_cast(floats<Arch>, __builtin_bit_cast(bits, exp_lanes<Arch>(below)) &
                                              __builtin_bit_cast(bits, is_kept));
}

/// Σ exp(logit − top), where `top` is the largest.
struct softmax_total {
  float top;
  float sum;
};

/// Σ exp(logit − top). It stores the terms too, unless `terms` is null.
template <class Arch, std::size_t Width>
EGG_INLINE float softmax_sum(const float* logits, std::size_t count, float top, float* terms) {
  const float nothing = minus_infinity();
  return sum_of_terms<Arch, Width>(count, [&](auto at) EGG_INLINE_LAMBDA {
    const floats<Arch> term = softmax_terms<Arch>(at.load(logits, nothing), top, lowest_logit);
    if (terms != nullptr) at.store(terms, term);
    return term;
  });
}

/// The total alone, which is all that a log-probability needs.
struct float_softmax_op : on_floats {
  static constexpr const char* name = "softmax total";

  template <class Arch>
  EGG_KERNEL static softmax_total run(const float* logits, std::size_t count) {
    const float top = largest_of<Arch>(logits, count);
    return {top, softmax_sum<Arch, dynamic>(logits, count, top, nullptr)};
  }

  static void self_test(auto& t) {
    *t.floats(1) = t.template call<float_softmax_op>(t.floats(t.cols), t.cols).sum;
  }
};

/// The place of the first of the largest logits, or `count` where the softmax would give NaN.
struct likeliest_op : on_floats {
  static constexpr const char* name = "likeliest";

  template <class Arch>
  EGG_KERNEL static std::size_t run(const float* logits, std::size_t count) {
    constexpr std::size_t chunk = 512;
    whole_numbers<Arch> magnitudes = {};
    float top = logits[0];
    std::size_t best = 0;
    for (std::size_t first = 0; first < count; first += chunk) {
      const std::size_t size = min(chunk, count - first);
      for_each_float_vector<Arch, dynamic, 2>(
          size, [&](std::size_t /*i*/, auto at) EGG_INLINE_LAMBDA {
            const auto bits = __builtin_bit_cast(whole_numbers<Arch>, at.load(logits + first));
            magnitudes = max_lanes(magnitudes, bits & INT32_MAX);
          });
      const float own_top = largest_of<Arch>(logits + first, size);
      if (own_top > top) best = first;
      top = max(top, own_top);
    }
    constexpr std::int32_t infinity_bits = minus_infinity_bits & INT32_MAX;
    if (largest_whole_lane(magnitudes) > infinity_bits || !is_finite(top)) return count;
    while (logits[best] != top) ++best;
    return best;
  }

  static void self_test(auto& t) {
    *t.floats(1) = static_cast<float>(t.template call<likeliest_op>(t.floats(t.cols), t.cols));
  }
};

/// exp(x − top) · (1 / Σ exp(x − top)).
struct softmax_op : on_floats {
  static constexpr const char* name = "softmax";

  template <class Arch, std::size_t Width = dynamic>
  EGG_KERNEL static void run(const layer_rows& given) {
    const layer_rows task = given;
    const std::size_t size = extent<Width>(task.cols).size();
    for_each_row_group(task.rows, size,
                       [&](std::size_t first, std::size_t count) EGG_INLINE_LAMBDA {
                         float tops[max_rows_in_step];
                         float sums[max_rows_in_step];
                         for (std::size_t i = 0; i < count; ++i)
                           tops[i] = largest_of<Arch, Width>(task.x.row(first + i), size);
                         for (std::size_t i = 0; i < count; ++i) {
                           sums[i] = softmax_sum<Arch, Width>(task.x.row(first + i), size, tops[i],
                                                              task.out.row(first + i));
                         }
                         for (std::size_t i = 0; i < count; ++i) {
                           float* const out = task.out.row(first + i);
                           const float inverse = divide(1.0F, sums[i]);
                           fill_row<Arch, Width>(out, size, [&](auto at) EGG_INLINE_LAMBDA {
                             return unfused(at.load(out)) * inverse;
                           });
                         }
                       });
  }

  static void self_test(auto& t) { t.template call<softmax_op>(rows_to_test(t)); }
};

}  // namespace detail::inline EGG_TARGET

/// The softmax of each row, as torch.softmax. −∞ gives zero. A row with a NaN or +∞, or with
/// nothing but −∞, gives NaN. `out` may be x.
template <class Arch = arch::preferred, detail::float_type T = const float,
          std::size_t Rows = dynamic, std::size_t Cols = dynamic>
EGG_PER_TARGET void softmax(matrix_view<T, Rows, Cols> x, matrix_view<float> out) {
  detail::run_kernel<detail::softmax_op, Arch, Cols>(detail::checked_rows("softmax", "x", x, out));
}

}  // namespace egg
