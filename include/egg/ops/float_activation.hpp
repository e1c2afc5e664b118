// SiLU and GELU on floats, alone or as the gate of a gated MLP. ops/activate.hpp has the int8
// forms.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/core/gemm_task.hpp"
#include "egg/gemm/scalar_stage.hpp"
#include "egg/ops/float_rows.hpp"

namespace egg {

/// `erf` is PyTorch's default and BERT's. `tanh` is its approximate="tanh", and GPT-2's.
enum class gelu_form : std::uint8_t { erf, tanh };

namespace detail::inline EGG_TARGET {

EGG_INLINE nonlinearity nonlinearity_of(gelu_form form) {
  return form == gelu_form::tanh ? nonlinearity::gelu_tanh : nonlinearity::gelu;
}

struct float_activation_task {
  layer_rows rows;
  nonlinearity function;      ///< a GELU or SiLU
  strided<const float> up{};  ///< null for none
};

/// function(x) · up.
struct float_activation_op : on_floats {
  static constexpr const char* name = "float activation";

  template <class Arch, std::size_t Width = dynamic>
  EGG_KERNEL static void run(const float_activation_task& given) {
    const float_activation_task task = given;
    constexpr std::size_t step = several_vectors<Arch>::size;
    const std::size_t cols = extent<Width>(task.rows.cols).size();
    const auto apply = [&](auto function) EGG_INLINE_LAMBDA {
      for (std::size_t row = 0; row < task.rows.rows; ++row) {
        const float* const x = task.rows.x.row(row);
        const float* const up = task.up.row(row);
        float* const out = task.rows.out.row(row);
        const auto gate = [&](auto at) EGG_INLINE_LAMBDA {
          ordered y{function(at.load(x))};
          if (up != nullptr) y = y * at.load(up);
          at.store(out, y.value);
        };
        std::size_t k = 0;
        for (; k + step <= cols; k += step) gate(several_vectors<Arch>{k});
        for (; k < cols; k += float_lanes<Arch>) gate(vector_within<Arch>(k, cols));
      }
    };
    with_nonlinearity<Arch>(task.function, apply);
  }

  static void self_test(auto& t) {
    for (const nonlinearity function :
         {nonlinearity::silu, nonlinearity::gelu, nonlinearity::gelu_tanh}) {
      t.template call<float_activation_op>(
          float_activation_task{rows_to_test(t), function, {t.floats(t.cols), 0}});
    }
  }
};

template <class Arch, class X>
EGG_INLINE void activate_floats(const char* kernel, const X& x, const matrix_view<float>& out,
                                nonlinearity function) {
  run_kernel<float_activation_op, Arch, X::static_cols>(
      float_activation_task{checked_rows(kernel, "x", x, out), function});
}

template <class Arch, class Gate>
EGG_INLINE void gate_floats(const char* kernel, const Gate& gate,
                            const matrix_view<const float>& up, const matrix_view<float>& out,
                            nonlinearity function) {
  run_kernel<float_activation_op, Arch, Gate::static_cols>(float_activation_task{
      checked_rows(kernel, "gate", gate, out), function, checked_rows(kernel, "up", up, out).x});
}

}  // namespace detail::inline EGG_TARGET

/// x / (1 + e⁻ˣ), as torch.nn.SiLU. `out` may be x.
template <class Arch = arch::preferred, detail::float_type T = const float,
          std::size_t Rows = dynamic, std::size_t Cols = dynamic>
EGG_PER_TARGET void silu(matrix_view<T, Rows, Cols> x, matrix_view<float> out) {
  detail::activate_floats<Arch>("silu", x, out, nonlinearity::silu);
}

/// x Φ(x), as torch.nn.GELU. `out` may be x.
template <class Arch = arch::preferred, detail::float_type T = const float,
          std::size_t Rows = dynamic, std::size_t Cols = dynamic>
EGG_PER_TARGET void gelu(matrix_view<T, Rows, Cols> x, matrix_view<float> out,
                         gelu_form form = gelu_form::erf) {
  detail::activate_floats<Arch>("gelu", x, out, detail::nonlinearity_of(form));
}

/// silu(gate) · up, the gated multiply of Llama's MLP. `out` may be either.
template <class Arch = arch::preferred, detail::float_type T = const float,
          std::size_t Rows = dynamic, std::size_t Cols = dynamic>
EGG_PER_TARGET void swiglu(matrix_view<T, Rows, Cols> gate, matrix_view<const float> up,
                           matrix_view<float> out) {
  detail::gate_floats<Arch>("swiglu", gate, up, out, nonlinearity::silu);
}

/// gelu(gate) · up. `out` may be either.
template <class Arch = arch::preferred, detail::float_type T = const float,
          std::size_t Rows = dynamic, std::size_t Cols = dynamic>
EGG_PER_TARGET void geglu(matrix_view<T, Rows, Cols> gate, matrix_view<const float> up,
                          matrix_view<float> out, gelu_form form = gelu_form::erf) {
  detail::gate_floats<Arch>("geglu", gate, up, out, detail::nonlinearity_of(form));
}

}  // namespace egg
