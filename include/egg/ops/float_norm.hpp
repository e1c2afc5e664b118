// Layer norm and RMS norm on floats, as PyTorch defines them. ops/layernorm.hpp has the int8 norm
// of egg's own models.
#pragma once

#include <cstddef>
#include <span>

#include "egg/core/nan.hpp"
#include "egg/core/quantized.hpp"
#include "egg/ops/float_rows.hpp"

namespace egg {
namespace detail::inline EGG_TARGET {

struct norm_task {
  layer_rows rows;
  const float* gain;  ///< or null
  const float* bias;  ///< or null
  float epsilon;
  bool centres;  ///< an RMS norm takes the mean to be zero
};

/// (x − mean) · (1 / √(variance + epsilon)) · gain + bias.
struct float_norm_op : on_floats {
  static constexpr const char* name = "float norm";

  template <class Arch, std::size_t Width = dynamic>
  EGG_KERNEL static void run(const norm_task& given) {
    const norm_task task = given;
    const std::size_t size = extent<Width>(task.rows.cols).size();
    for_each_row_group(
        task.rows.rows, size, [&](std::size_t first, std::size_t count) EGG_INLINE_LAMBDA {
          const float* x[max_rows_in_step];
          float means[max_rows_in_step];
          float inverses[max_rows_in_step];
          for (std::size_t i = 0; i < count; ++i) {
            x[i] = task.rows.x.row(first + i);
            means[i] = task.centres ? mean_of<Arch, Width>(x[i], size) : 0;
          }
          for (std::size_t i = 0; i < count; ++i) {
            moments found{means[i], variance_of<Arch, Width>(x[i], size, means[i]), task.epsilon};
            if (!is_finite(found.variance) || has_large_mean(found)) [[unlikely]] {
              float* const out = task.rows.out.row(first + i);
              found = recondition<Arch>(x[i], out, size, task.centres, found);
              x[i] = out;
              means[i] = found.mean;
            }
            inverses[i] = divide(1.0F, square_root(found.variance + found.epsilon));
          }
          for (std::size_t i = 0; i < count; ++i) {
            const float* const row = x[i];
            const float mean = means[i];
            const float inverse = inverses[i];
            fill_row<Arch, Width>(task.rows.out.row(first + i), size,
                                  [&](auto at) EGG_INLINE_LAMBDA {
                                    ordered y = (in_order(at.load(row)) - mean) * inverse;
                                    if (task.gain != nullptr) y = y * at.load(task.gain);
                                    if (task.bias != nullptr) y = y + at.load(task.bias);
                                    return y.value;
                                  });
          }
        });
  }

  static void self_test(auto& t) {
    for (const bool centres : {false, true}) {
      t.template call<float_norm_op>(
          norm_task{rows_to_test(t), t.floats(t.cols), t.floats(t.cols), 0.125F, centres});
    }
  }

 private:
  struct moments {
    float mean;
    float variance;
    float epsilon;
  };

  template <class Arch, std::size_t Width>
  EGG_INLINE static float mean_of(const float* x, std::size_t size) {
    const auto value = [&](auto at) EGG_INLINE_LAMBDA { return at.load(x); };
    return divide(sum_of_terms<Arch, Width>(size, value), static_cast<float>(size));
  }

  template <class Arch, std::size_t Width>
  EGG_INLINE static float variance_of(const float* x, std::size_t size, float mean) {
    const auto square = [&](auto at) EGG_INLINE_LAMBDA {
      const ordered centred = ordered{at.load(x, mean)} - mean;
      return (centred * centred).value;
    };
    return divide(sum_of_terms<Arch, Width>(size, square), static_cast<float>(size));
  }

  /// From four standard deviations on, the mean's own rounding shows in the result.
  EGG_INLINE static bool has_large_mean(const moments& found) {
    return unfused(found.mean * found.mean) > unfused(16 * found.variance);
  }

  /// Leaves in `out` a row with the same norm, whose squares do not overflow and whose mean is
  /// small. Both steps are exact for all the values that matter.
  template <class Arch>
  EGG_INLINE static moments recondition(const float* x, float* out, std::size_t size, bool centres,
                                        moments found) {
    if (!is_finite(found.variance)) {
      // Epsilon would underflow, and a constant row still needs something to divide by.
      found = rewrite<Arch>(x, 0, 0x1p-80F, out, size, centres, 0x1p-120F);
      x = out;
    }
    if (!has_large_mean(found)) return found;
    return rewrite<Arch>(x, found.mean, 1, out, size, centres, found.epsilon);
  }

  /// out = (x − shift) · factor, and its moments.
  template <class Arch>
  EGG_KERNEL static moments rewrite(const float* x, float shift, float factor, float* out,
                                    std::size_t size, bool centres, float epsilon) {
    fill_row<Arch>(out, size, [&](auto at) EGG_INLINE_LAMBDA {
      return ((in_order(at.load(x)) - shift) * factor).value;
    });
    const float mean = centres ? mean_of<Arch, dynamic>(out, size) : 0;
    return {mean, variance_of<Arch, dynamic>(out, size, mean), epsilon};
  }
};

template <class Arch, class X>
EGG_INLINE void float_norm(const char* kernel, const X& x, std::span<const float> gain,
                           std::span<const float> bias, const matrix_view<float>& out,
                           float epsilon, bool centres) {
  const layer_rows rows = checked_rows(kernel, "x", x, out);
  if (!gain.empty() && gain.size() != x.cols())
    refuse(kernel, ": the gain needs one value for each column, or none");
  if (!bias.empty() && bias.size() != x.cols())
    refuse(kernel, ": the bias needs one value for each column, or none");
  if (overlap(out, gain) || overlap(out, bias))
    refuse(kernel, ": out overlaps the gain or the bias: give it memory of its own");
  if (!is_finite(epsilon) || epsilon < 0) refuse(kernel, ": eps must be finite, and not negative");
  run_kernel<float_norm_op, Arch, X::static_cols>(
      norm_task{rows, gain.empty() ? nullptr : gain.data(), bias.empty() ? nullptr : bias.data(),
                epsilon, centres});
}

}  // namespace detail::inline EGG_TARGET

/// (x − mean) / √(variance + eps) · gain + bias for each row, as torch.nn.LayerNorm. The gain and
/// the bias may be empty. `out` may be x.
template <class Arch = arch::preferred, detail::float_type T = const float,
          std::size_t Rows = dynamic, std::size_t Cols = dynamic>
EGG_PER_TARGET void layer_norm(matrix_view<T, Rows, Cols> x, std::span<const float> gain,
                               std::span<const float> bias, matrix_view<float> out,
                               float eps = 1e-5F) {
  detail::float_norm<Arch>("layer_norm", x, gain, bias, out, eps, true);
}

template <class Arch = arch::preferred, detail::float_type T = const float,
          std::size_t Rows = dynamic, std::size_t Cols = dynamic>
EGG_PER_TARGET void layer_norm(matrix_view<T, Rows, Cols> x, std::span<const float> gain,
                               matrix_view<float> out, float eps = 1e-5F) {
  detail::float_norm<Arch>("layer_norm", x, gain, {}, out, eps, true);
}

/// x / √(mean(x²) + eps) · gain for each row, as torch.nn.RMSNorm, whose default eps this has. The
/// gain may be empty. `out` may be x.
template <class Arch = arch::preferred, detail::float_type T = const float,
          std::size_t Rows = dynamic, std::size_t Cols = dynamic>
EGG_PER_TARGET void rms_norm(matrix_view<T, Rows, Cols> x, std::span<const float> gain,
                             matrix_view<float> out, float eps = 0x1p-23F) {
  detail::float_norm<Arch>("rms_norm", x, gain, {}, out, eps, false);
}

}  // namespace egg
