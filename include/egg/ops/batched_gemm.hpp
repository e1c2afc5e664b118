// Products whose second operand changes from call to call, such as those inside attention.
#pragma once

#include <cstddef>

#include "egg/ops/gemm.hpp"

namespace egg {
namespace detail::inline EGG_TARGET {

/// Matrix `index` of those that are stacked in a view, each of `rows` rows.
template <class T, std::size_t Rows, std::size_t Cols>
matrix_view<T> matrix_of(const matrix_view<T, Rows, Cols>& all, std::size_t index,
                         std::size_t rows) {
  return all.block(index * rows, 0, rows, all.cols());
}

template <class T, std::size_t Rows, std::size_t Cols>
quantized<T> matrix_of(const quantized<T, Rows, Cols>& all, std::size_t index, std::size_t rows) {
  return {matrix_of(all.values, index, rows), all.scale.part(index * rows, rows),
          all.zero_point.part(index * rows, rows)};
}

/// The view of an operand, once its scales and zero points have been checked.
template <class Operand>
auto checked_view(const char* what, const Operand& operand, bool divides) {
  if constexpr (is_quantized<Operand>) {
    require_valid_rows(what, operand, divides);
    return operand.values;
  } else {
    return operand;
  }
}

}  // namespace detail::inline EGG_TARGET

/// `count` products, as `gemm` computes each, with no packing beforehand. x, `weights` and `result`
/// each hold their matrices one below another. An array in `how` has N values for each matrix, or
/// N for all. It allocates room for one packed matrix on each thread.
template <class Arch = arch::preferred, class X, class W, std::size_t Rows, std::size_t Cols,
          class Result>
EGG_PER_TARGET void batched_gemm(std::size_t count, const X& x, matrix_view<W, Rows, Cols> weights,
                                 const weight_options& how, const Result& result,
                                 const gemm_options& options = {}) {
  using detail::require;
  const auto all_x = detail::checked_view("batched_gemm: x", x, false);
  const auto all_y = detail::checked_view("batched_gemm: y", result, true);
  const auto holds_count = [&](std::size_t rows) {
    return count == 0 ? rows == 0 : rows % count == 0;
  };
  require(holds_count(all_x.rows()) && holds_count(weights.rows()),
          "batched_gemm: x and the weights must each be `count` matrices, one below another");
  if (count == 0) return;
  const std::size_t rows = all_x.rows() / count;
  const std::size_t weight_rows = weights.rows() / count;
  const bool by_rows = how.layout == weight_layout::n_by_k;
  const std::size_t outputs = by_rows ? weight_rows : weights.cols();
  detail::require_shape("batched_gemm: x", all_x, all_x.rows(),
                        by_rows ? weights.cols() : weight_rows);
  detail::require_shape("batched_gemm: y", all_y, all_x.rows(), outputs);
  require(!detail::overlap(all_y, all_x) && !detail::overlap(all_y, weights),
          "batched_gemm: the result overlaps x or the weights: give it memory of its own");
  const auto channels_of = [&](const auto& all, std::size_t index) {
    require(all.size() == 1 || all.size() == outputs || all.size() == count * outputs,
            "batched_gemm: the weights need one scale and zero point, or N, or N for each matrix");
    return all.part(all.size() == outputs ? 0 : index * outputs, outputs);
  };
  const auto options_of = [&](std::size_t index) {
    return weight_options{channels_of(how.scale, index), channels_of(how.zero_point, index),
                          how.layout};
  };
  for (std::size_t i = 0; i < count; ++i) {
    const weight_options own = options_of(i);
    detail::require_valid<W>("batched_gemm: the weights", own.scale, own.zero_point, outputs,
                             false);
  }

  // Threads take whole products if there are enough, and otherwise share each.
  const auto threads = static_cast<std::size_t>(options.threads.count());
  const std::size_t cost = count * detail::cost_of({rows, outputs}, all_x.cols());
  const std::size_t parts =
      count < threads ? 1 : detail::min(threads, 1 + cost / (2 * detail::least_thread_cost));
  gemm_options each = options;
  if (parts > 1) each.threads = {};
  options.threads.share(parts, [&](std::size_t part) {
    const std::size_t first = count * part / parts;
    packed_weights<dynamic, dynamic, Arch> packed(detail::matrix_of(weights, first, weight_rows),
                                                  options_of(first));
    for (std::size_t i = first; i < count * (part + 1) / parts; ++i) {
      if (i > first) packed.assign(detail::matrix_of(weights, i, weight_rows), options_of(i));
      gemm(detail::matrix_of(x, i, rows), packed, detail::matrix_of(result, i, rows), each);
    }
  });
}

}  // namespace egg
