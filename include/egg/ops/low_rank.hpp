// Low-rank terms on floats. A perturbed product, a member's weights and a projection on some inputs
// are each a few dot products and a combination of a few rows.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/ops/float_rows.hpp"

namespace egg::detail::inline EGG_TARGET {

/// out(i, j) = row i of x · row j of w.
struct row_dots_op : on_floats {
  static constexpr const char* name = "row dots";

  template <class Arch>
  EGG_KERNEL static void run(const matrix_view<const float>& x, const matrix_view<const float>& w,
                             strided<float> out) {
    for (std::size_t i = 0; i < x.rows(); ++i) {
      for (std::size_t j = 0; j < w.rows(); ++j) {
        const auto product = [left = x.row(i), right = w.row(j)](auto at)
                                 EGG_INLINE_LAMBDA { return at.load(left) * at.load(right); };
        out.row(i)[j] = sum_of_terms<Arch>(x.cols(), product);
      }
    }
  }

  static void self_test(auto& t) {
    const layer_rows rows = rows_to_test(t);
    const matrix_view<const float> x(rows.x.data, rows.rows, rows.cols);
    t.template call<row_dots_op>(x, x, rows.out);
  }
};

/// Coefficient (i, j) lies at i · per_row + j · per_term. Without `data`, each is 1.
struct coefficient_table {
  const float* data = nullptr;
  std::size_t per_row = 0;
  std::size_t per_term = 1;

  [[nodiscard]] EGG_INLINE float operator()(std::size_t i, std::size_t j) const {
    return data == nullptr ? 1 : data[i * per_row + j * per_term];
  }
};

/// Row i of `out` becomes row i of `base` + Σⱼ (scale · coefficient(i, j)) · row j of `terms`, and
/// then gains the bias.
struct combination {
  matrix_view<float> out;
  strided<const float> base;  ///< null for zeros; may be `out`
  matrix_view<const float> terms;
  coefficient_table coefficients{};
  float scale = 1;
  const float* bias = nullptr;
};

inline constexpr std::size_t max_combined_terms = 16;

struct combine_rows_op : on_floats {
  static constexpr const char* name = "combine rows";

  template <class Arch>
  EGG_KERNEL static void run(const combination& given) {
    const combination task = given;
    const std::size_t count = task.terms.rows();
    for (std::size_t i = 0; i < task.out.rows(); ++i) {
      float factors[max_combined_terms];
      for (std::size_t j = 0; j < count; ++j)
        factors[j] = unfused(task.scale * task.coefficients(i, j));
      fill_row<Arch>(task.out.row(i), task.out.cols(), [&](auto at) EGG_INLINE_LAMBDA {
        ordered<floats<Arch>> sum = in_order(at.load(task.terms.row(0))) * factors[0];
        for (std::size_t j = 1; j < count; ++j)
          sum = sum + in_order(at.load(task.terms.row(j))) * factors[j];
        if (task.base.data != nullptr) sum = sum + at.load(task.base.row(i));
        if (task.bias != nullptr) sum = sum + at.load(task.bias);
        return sum.value;
      });
    }
  }

  static void self_test(auto& t) {
    const layer_rows rows = rows_to_test(t);
    t.template call<combine_rows_op>(combination{{rows.out.data, rows.rows, rows.cols},
                                                 rows.x,
                                                 {t.floats(2 * t.cols), 2, t.cols},
                                                 {t.floats(2 * rows.rows), 2},
                                                 0.3F,
                                                 t.floats(t.cols)});
  }
};

/// Any number of terms, `max_combined_terms` at a time.
template <class Arch>
void combine_rows(combination task) {
  const matrix_view<const float> all = task.terms;
  for (std::size_t first = 0; first < all.rows(); first += max_combined_terms) {
    task.terms = all.block(first, 0, min(max_combined_terms, all.rows() - first), all.cols());
    run_kernel<combine_rows_op, Arch>(task);
    if (task.coefficients.data != nullptr)
      task.coefficients.data += task.terms.rows() * task.coefficients.per_term;
    task.base = {task.out.data(), task.out.stride()};
    task.bias = nullptr;
  }
}

/// What a member adds to one row of a product: its noise's a, times b · x.
struct row_perturbation {
  const float* a = nullptr;  ///< null for a row that is not perturbed
  float along = 0;
};

/// y(i, n) += along · a[col + n] of row i. It follows a product's tile while that is in the cache.
struct perturb_rows_op : on_floats {
  static constexpr const char* name = "perturb rows";

  template <class Arch>
  EGG_KERNEL static void run(const matrix_view<float>& given, const row_perturbation* rows,
                             std::size_t col) {
    const matrix_view<float> y = given;
    for (std::size_t i = 0; i < y.rows(); ++i) {
      const row_perturbation own = rows[i];
      if (own.a == nullptr) continue;
      fill_row<Arch>(y.row(i), y.cols(), [&](auto at) EGG_INLINE_LAMBDA {
        return (in_order(at.load(own.a + col)) * own.along + at.load(y.row(i))).value;
      });
    }
  }

  static void self_test(auto& t) {
    const row_perturbation rows[] = {{}, {t.floats(t.cols + 1), 0.3F}};
    t.template call<perturb_rows_op>(matrix_view<float>(t.floats(2 * t.cols), 2, t.cols), &rows[0],
                                     std::size_t{1});
  }
};

/// Noise as floats: the only row of `a`, or with a `b`, the sum over their rows of a · b, element
/// by element. The sums are small integers, so they are exact in any order.
struct widen_noise_op : on_floats {
  static constexpr const char* name = "widen noise";

  template <class Arch>
  EGG_KERNEL static void run(const const_rows& a, const std::int8_t* b, float* __restrict out) {
    const std::size_t size = a.cols();
    for (std::size_t r = 0; r < a.rows(); ++r) {
      const std::int8_t* const left = a.row(r);
      if (b == nullptr) {
        for (std::size_t i = 0; i < size; ++i) out[i] = left[i];
        continue;
      }
      if (r == 0) __builtin_memset(out, 0, size * sizeof(float));
      const std::int8_t* const right = b + r * size;
      for (std::size_t i = 0; i < size; ++i) out[i] += static_cast<float>(left[i] * right[i]);
    }
  }

  static void self_test(auto& t) {
    t.template call<widen_noise_op>(t.input(1), nullptr, t.floats(t.cols));
    t.template call<widen_noise_op>(t.input(3), t.input(3).data(), t.floats(t.cols));
  }
};

}  // namespace egg::detail::inline EGG_TARGET
