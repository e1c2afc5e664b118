// Row kernels that treat each element alone: activations, perturbed embeddings and vectors.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "egg/arch/lanes.hpp"
#include "egg/arch/native.hpp"
#include "egg/core/matrix_view.hpp"
#include "egg/core/operands.hpp"
#include "egg/core/overlap.hpp"
#include "egg/core/row_kernels.hpp"
#include "egg/ops/rules.hpp"
#include "egg/reference/gemm.hpp"
#include "egg/reference/perturb.hpp"

namespace egg {
namespace detail::inline EGG_TARGET {

/// Sets out[k] to `on_lanes` of the inputs at k, or where there are no lanes to `on_scalars`.
template <class Arch, std::size_t Cols, class OnScalars, class OnLanes, class... Inputs>
void map_row(std::int8_t* out, extent<Cols> cols, OnScalars on_scalars, OnLanes on_lanes,
             const Inputs*... inputs) {
  if constexpr (is_scalar<Arch>) {
    for (std::size_t k = 0; k < cols.size(); ++k) out[k] = on_scalars(inputs[k]...);
  } else {
    for_each_vector<Arch>(cols.size(), [&](std::size_t k, std::size_t count) EGG_INLINE_LAMBDA {
      store_first<Arch>(out + k, count, on_lanes(load_first<Arch>(inputs + k, count)...));
    });
  }
}

/// One member's `values`, perturbed; `a(r, k, count)` gives the lanes of aᵣ that go with b from k.
template <class Arch, std::size_t Cols, class FactorA>
void perturb_row(std::int8_t* out, const std::int8_t* values, extent<Cols> cols,
                 const perturbation& noise, std::size_t member, FactorA a) {
  const std::int8_t* b = noise.b.row(member);
  const std::size_t rank = noise.rank;
  const std::int32_t multiplier = noise.multiplier;
  const int shift = noise.shift;
  for_each_vector<Arch>(cols.size(), [&](std::size_t k, std::size_t count) EGG_INLINE_LAMBDA {
    const wide<Arch> products = sum_over_rank<Arch>(rank, [&](std::size_t r) EGG_INLINE_LAMBDA {
      return a(r, k, count) * load_first<Arch>(b + r * cols.size() + k, count);
    });
    store_first<Arch>(
        out + k, count,
        perturbed_lanes<Arch>(load_first<Arch>(values + k, count), products, multiplier, shift));
  });
}

template <class Arch, std::size_t N = dynamic>
EGG_KERNEL void activate_rows(const byte_rows& values, activation function) {
  for (std::size_t row = 0; row < values.rows(); ++row) {
    map_row<Arch>(
        values.row(row), extent<N>(values.cols()),
        [=](auto x) { return reference::activated(x, function); },
        [=]<class A = Arch>(auto x) { return activated_lanes<A>(x, function); }, values.row(row));
  }
}

template <class Arch, std::size_t N = dynamic>
EGG_KERNEL void embed_rows(const const_rows& table, const std::uint32_t* tokens,
                           const perturbation& noise, const byte_rows& out) {
  if constexpr (is_scalar<Arch>) {
    reference::embed<std::int8_t>(table, tokens, &noise, out);
  } else {
    for (std::size_t member = 0; member < out.rows(); ++member) {
      perturb_row<Arch>(out.row(member), table.row(tokens[member]), extent<N>(out.cols()), noise,
                        member,
                        [a = noise.a.row(member) + tokens[member], size = table.rows()](
                            std::size_t r, std::size_t /*k*/, std::size_t /*count*/)
                            EGG_INLINE_LAMBDA { return splat<Arch>(a[r * size]); });
    }
  }
}

template <class Arch, std::size_t N = dynamic>
EGG_KERNEL void perturb_vector_rows(const std::int8_t* values, const perturbation& noise,
                                    const byte_rows& out) {
  if constexpr (is_scalar<Arch>) {
    reference::perturb_vector<std::int8_t>(values, &noise, out);
  } else {
    const extent<N> cols(out.cols());
    for (std::size_t member = 0; member < out.rows(); ++member) {
      perturb_row<Arch>(
          out.row(member), values, cols, noise, member,
          [a = noise.a.row(member), cols](std::size_t r, std::size_t k, std::size_t count)
              EGG_INLINE_LAMBDA { return load_first<Arch>(a + r * cols.size() + k, count); });
    }
  }
}

inline void require_indices(const char* what, std::span<const std::uint32_t> indices,
                            std::size_t count, std::size_t limit) {
  if (indices.size() != count) throw error(std::string(what) + ": give one for each row");
  if (std::ranges::any_of(indices, [&](std::uint32_t index) { return index >= limit; })) {
    throw error(std::string(what) + ": each must be less than " + std::to_string(limit));
  }
}

}  // namespace detail::inline EGG_TARGET

/// Applies an activation in place. `requantize` does the same inside a product.
template <class Arch = arch::native, std::size_t M, std::size_t N>
EGG_PER_TARGET void activate(matrix_view<std::int8_t, M, N> values, activation function) {
  if constexpr (detail::is_dispatched<Arch>) {
    Arch::kernels().activate(values, function);
  } else {
    detail::activate_rows<Arch, N>(values, function);
  }
}

/// Row m of `out` becomes clip(table[token] + (multiplier · Σᵣ aᵣ[token] · bᵣ >> shift)), with
/// member m's token and noise.
template <class Arch = arch::native, std::size_t M, std::size_t N>
EGG_PER_TARGET void embed(matrix_view<const std::int8_t> table,
                          std::span<const std::uint32_t> tokens, const perturbation& noise,
                          matrix_view<std::int8_t, M, N> out) {
  detail::require_shape("embed: out", out, out.rows(), table.cols());
  detail::require_indices("embed: tokens", tokens, out.rows(), table.rows());
  detail::require_valid(noise, out.rows(), table.rows(), table.cols());
  detail::require(
      !detail::overlap(out, table) && !detail::overlap(out, tokens) &&
          !detail::overlap(out, noise.a) && detail::is_same_or_apart(out, noise.b),
      "embed: out overlaps the table, the tokens or the noise: give it memory of its own");
  if constexpr (detail::is_dispatched<Arch>) {
    Arch::kernels().embed(table, tokens.data(), noise, out);
  } else {
    detail::embed_rows<Arch, N>(table, tokens.data(), noise, out);
  }
}

/// Row m of `out` becomes clip(values + (multiplier · Σᵣ aᵣ · bᵣ >> shift)), element by element,
/// with member m's noise. `values` is one row.
template <class Arch = arch::native, std::size_t M, std::size_t N>
EGG_PER_TARGET void perturb_vector(matrix_view<const std::int8_t> values, const perturbation& noise,
                                   matrix_view<std::int8_t, M, N> out) {
  detail::require_shape("perturb_vector: values", values, 1, out.cols());
  detail::require_valid(noise, out.rows(), out.cols(), out.cols());
  detail::require(
      detail::is_same_or_apart(out, values) && detail::is_same_or_apart(out, noise.a) &&
          detail::is_same_or_apart(out, noise.b),
      "perturb_vector: out overlaps the values or the noise: give it memory of its own");
  if constexpr (detail::is_dispatched<Arch>) {
    Arch::kernels().perturb_vector(values.data(), noise, out);
  } else {
    detail::perturb_vector_rows<Arch, N>(values.data(), noise, out);
  }
}

}  // namespace egg
