// The kernels of the matrix. A new one joins it with a function that binds it to the operands, and
// a row in `kernel_rows`.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "bench/attention_operands.hpp"
#include "bench/matrix.hpp"
#include "bench/operands.hpp"
#include "egg/egg.hpp"

namespace egg::bench {

inline constexpr std::size_t static_head_size = 64;

enum class coverage : std::uint8_t {
  every_product,   ///< all shapes and inputs, beside the peers
  model_products,  ///< the model shapes
  rows,            ///< M × N
};

struct kernel_row {
  const char* name;
  coverage covers;
  double macs_per_weight;  ///< for each member; zero counts the outputs instead
  bool writes_sums;        ///< or else bytes
  work (*bind)(operands& in, const backend& where);
  std::size_t column_unit = 1;  ///< it leaves the columns past the last multiple of this
};

/// Dispatches as arch::portable does, but to a variant that can change.
struct chosen_variant {
  static inline const detail::kernel_table* current = nullptr;
  static auto find_kernel(const char* operation) -> void (*)();

  static work pinned(const detail::kernel_table& chosen, const work& run) {
    return [&chosen, run] {
      current = &chosen;
      run();
    };
  }
};

template <class Arch, std::size_t N, std::size_t K>
struct bound_kernels {
  using packed = packed_weights<N, K, Arch>;

  /// Gives each thread its share of the rows, as a user would.
  template <class Run>
  static work by_rows(const operands& in, const backend& where, Run run) {
    const int threads = where.threads();
    const std::size_t rows = in.size.m;
    if (threads == 1) return [=] { run(0, rows); };
    return [=, share = detail::ceil_div(rows, static_cast<std::size_t>(threads))] {
      detail::parallel_for(threads, detail::ceil_div(rows, share),
                           [&](std::size_t index, std::size_t /*worker*/) {
                             run(index * share, std::min(share, rows - index * share));
                           });
    };
  }

  template <std::size_t Cols, class T>
  static matrix_view<T, dynamic, Cols> part(matrix<T>& all, std::size_t first, std::size_t count) {
    return {all.values.data() + first * all.cols, count, all.cols};
  }

  static perturbation noise(operands& in, std::size_t first, std::size_t count) {
    return {part<N>(in.a, first, count), part<K>(in.b, first, count), 1, 1, 8};
  }

  static work product(operands& in, const backend& where) {
    return [&in, w = packed(in.w.view()), threads = where.threads(), m = in.size.m] {
      gemm(part<K>(in.x, 0, m), w, part<N>(in.sums, 0, m), {.threads = threads});
    };
  }

  static work requantized(operands& in, const backend& where) {
    return [&in, w = packed(in.w.view()), threads = where.threads(), m = in.size.m] {
      gemm(part<K>(in.x, 0, m), w, requantize{part<N>(in.bytes, 0, m), 8}, {.threads = threads});
    };
  }

  static work perturbed_product(operands& in, const backend& where) {
    return [&in, w = packed(in.w.view()), threads = where.threads(), m = in.size.m] {
      gemm(part<K>(in.x, 0, m), perturbed(w, noise(in, 0, m)),
           requantize{part<N>(in.bytes, 0, m), 8}, {.threads = threads});
    };
  }

  static work gru(operands& in, const backend& where) {
    const packed w(in.w.view());
    const gru_cell<packed> cell{w, w, w, w, in.vector.view(), in.vector.view()};
    const auto workspace = std::make_shared<matrix<std::int8_t>>(in.size.m, 3 * in.size.n);
    return by_rows(in, where, [&in, cell, workspace](std::size_t first, std::size_t count) {
      gru_step(part<K>(in.x, first, count), cell, part<K>(in.bytes, first, count),
               part<dynamic>(*workspace, first, count));
    });
  }

  static work norm(operands& in, const backend& where) {
    return by_rows(in, where, [&in](std::size_t first, std::size_t count) {
      layernorm<Arch>(part<N>(in.x, first, count), in.vector.view(),
                      part<N>(in.bytes, first, count));
    });
  }

  static work biased_norm(operands& in, const backend& where) {
    return by_rows(in, where, [&in](std::size_t first, std::size_t count) {
      layernorm<Arch>(part<N>(in.x, first, count), in.vector.view(), in.vector.view(),
                      part<N>(in.bytes, first, count));
    });
  }

  template <activation Function>
  static work activated(operands& in, const backend& where) {
    return by_rows(in, where, [&in](std::size_t first, std::size_t count) {
      activate<Arch>(part<N>(in.bytes, first, count), Function);
    });
  }

  static work rescaled(operands& in, const backend& where) {
    const auto x = std::make_shared<matrix<std::int16_t>>(
        random_matrix<std::int16_t>(in.size.m, in.size.n, 6, 40));
    return by_rows(in, where, [&in, x](std::size_t first, std::size_t count) {
      rescale<Arch>(part<N>(*x, first, count), part<N>(in.bytes, first, count));
    });
  }

  /// On as many whole heads as a row has room for.
  static work rotated(operands& in, const backend& where) {
    const rope_table table(static_head_size, in.size.m);
    return by_rows(in, where, [&in, table](std::size_t first, std::size_t count) {
      const std::size_t cols = in.size.n - in.size.n % static_head_size;
      rope<Arch, N == dynamic ? dynamic : static_head_size>(
          in.bytes.view().block(first, 0, count, cols), table, first);
    });
  }

  static work embedding(operands& in, const backend& where) {
    return by_rows(in, where, [&in](std::size_t first, std::size_t count) {
      embed<Arch>(in.w.view(), {&in.tokens[first], count}, noise(in, first, count),
                  part<N>(in.bytes, first, count));
    });
  }

  static work vector(operands& in, const backend& where) {
    return by_rows(in, where, [&in](std::size_t first, std::size_t count) {
      perturb_vector<Arch>(in.vector.view(), noise(in, first, count),
                           part<N>(in.bytes, first, count));
    });
  }

  static work loss(operands& in, const backend& where) {
    const auto logits = std::make_shared<matrix<std::int16_t>>(
        random_matrix<std::int16_t>(in.size.m, in.size.n, 6, 40));
    return by_rows(in, where, [&in, logits](std::size_t first, std::size_t count) {
      cross_entropy<Arch>(part<N>(*logits, first, count), {&in.tokens[first], count},
                          {&in.sums.values[first], count});
    });
  }
};

inline std::shared_ptr<optimizer> square_optimizer(const operands& in, optimizer_options options,
                                                   const backend& where) {
  options.population = in.size.m;
  auto result = std::make_shared<optimizer>(options, where);
  result->add({.rows = in.size.n, .cols = in.size.k});
  return result;
}

/// Both factors, for every member.
template <noise_kind Kind>
work member_noise(operands& in, const backend& where) {
  return [&in, source = square_optimizer(in, {.noise = Kind}, where)] {
    const noise_slice made = source->ask().noise({0}, 0, in.size.m);
    std::copy_n(made.view().a.data(), in.bytes.values.size(), in.bytes.values.begin());
  };
}

/// Remaking the noise, the gradient and the update, for one square matrix.
template <update_rule Rule>
work gradient_and_update(operands& in, const backend& where) {
  return [&in, fitness = random_matrix<std::int64_t>(1, in.size.m, 7, 16),
          trained = square_optimizer(in, {.rule = Rule}, where)] {
    trained->tell(fitness.values);
    std::copy_n(trained->weights({0}).data(), std::min(in.size.m, in.size.k) * in.size.n,
                in.bytes.values.begin());
  };
}

/// The kernels that are templates on their dimensions come first, products before the rest.
template <class Arch, std::size_t N = dynamic, std::size_t K = dynamic>
std::vector<kernel_row> kernel_rows() {
  using kernels = bound_kernels<Arch, N, K>;
  std::vector<kernel_row> rows = {
      {"gemm", coverage::every_product, 1, true, kernels::product},
      {"gemm-requantize", coverage::model_products, 1, false, kernels::requantized},
      {"gemm-perturbed", coverage::model_products, 1, false, kernels::perturbed_product}};
  if constexpr (N == K) {
    rows.insert(rows.end(),
                {{"gru", coverage::rows, 4, false, kernels::gru},
                 {"layernorm", coverage::rows, 0, false, kernels::norm},
                 {"layernorm-bias", coverage::rows, 0, false, kernels::biased_norm},
                 {"rescale", coverage::rows, 0, false, kernels::rescaled},
                 {"relu", coverage::rows, 0, false, kernels::template activated<activation::relu>},
                 {"gelu", coverage::rows, 0, false, kernels::template activated<activation::gelu>},
                 {"rope", coverage::rows, 0, false, kernels::rotated, static_head_size},
                 {"embed", coverage::rows, 0, false, kernels::embedding},
                 {"vector", coverage::rows, 0, false, kernels::vector},
                 {"cross-entropy", coverage::rows, 0, true, kernels::loss}});
  }
  if constexpr (N == dynamic) {
    rows.insert(
        rows.end(),
        {{"noise-sign", coverage::rows, 0, false, member_noise<noise_kind::sign>},
         {"noise-uniform", coverage::rows, 0, false, member_noise<noise_kind::uniform>},
         {"noise-gaussian", coverage::rows, 0, false, member_noise<noise_kind::gaussian>},
         {"update-sgd", coverage::rows, 0.5, false, gradient_and_update<update_rule::sgd>},
         {"update-adamw", coverage::rows, 0.5, false, gradient_and_update<update_rule::adamw>},
         {"update-threshold", coverage::rows, 0.5, false,
          gradient_and_update<update_rule::threshold>}});
  }
  return rows;
}

template <class Arch, std::size_t HeadSize = dynamic>
work bind_attention(attention_operands& in) {
  return [&in] {
    attention<Arch, HeadSize>(in.q.view(), in.k.view(), in.v.view(), in.out.view(),
                              {.heads = in.size.heads, .sequences = in.size.sequences});
  };
}

// From native.cpp, the one file that is compiled with -march=native.
const char* native_name();
backend directly_included_backend();
std::vector<kernel_row> native_rows();
/// Empty where that shape has no static instance.
std::vector<kernel_row> static_rows(shape size);
work native_attention(attention_operands& in, bool is_static);

}  // namespace egg::bench
