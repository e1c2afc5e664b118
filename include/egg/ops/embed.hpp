// Each member's perturbed row of a table, with a indexed by its token and b by the feature.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "egg/ops/perturb_vector.hpp"
#include "egg/ops/transpose.hpp"

namespace egg {
namespace detail::inline EGG_TARGET {

struct embed_op {
  static constexpr const char* name = "embed";

  activations out;
  table_part table;
  token_rows tokens;

  static void operands(auto& op, auto&& visit) { visit(op.out, op.table, op.tokens); }

  template <class Arch, std::size_t N = dynamic>
  EGG_KERNEL static void run(const byte_rows& y, const row_weights& weights,
                             strided<const std::uint32_t> ids) {
    const extent<N> cols(y.cols());
    for (std::size_t m = 0; m < y.rows(); ++m) {
      const std::uint32_t token = ids.data[m];
      const std::int8_t* values = weights.values.row(token);
      if constexpr (!is_scalar<Arch>) {
        if (weights.noise != nullptr) {
          perturb_row<Arch>(y.row(m), values, cols, *weights.noise, m,
                            [a = weights.noise->a.row(m) + token, size = weights.values.rows()](
                                std::size_t r, std::size_t /*k*/, std::size_t /*count*/)
                                EGG_INLINE_LAMBDA { return splat<Arch>(a[r * size]); });
          continue;
        }
      }
      for (std::size_t k = 0; k < cols.size(); ++k) {
        y(m, k) = perturbed_value(values[k], weights.noise, m, token, k);
      }
    }
  }

  template <class Arch>
  EGG_KERNEL static void run_lanes(lane_values y, const block_weights& weights,
                                   strided<const std::uint32_t> ids) {
    const std::size_t features = weights.cols;
    const std::size_t rank = weights.noise != nullptr ? weights.spec.rank : 0;
    const noise_planes<Arch> noise(weights);
    std::int16_t a[max_rank * Arch::lanes];
    // In training both members of a pair read the same token, and one gather serves both planes.
    bool shared = true;
    for (std::size_t lane = 0; lane < Arch::lanes; ++lane) {
      shared &= ids.data[2 * lane] == ids.data[2 * lane + 1];
    }
    const auto embed_signs = [&]<std::size_t Signs>(std::size_t sign) EGG_INLINE_LAMBDA {
      std::int16_t* rows = y.data + plane_offset<Arch>(sign, features);
      gather_plane<Arch>(rows, features,
                         [=, table = weights.values](std::size_t lane) EGG_INLINE_LAMBDA {
                           return table + ids.data[2 * lane + sign] * features;
                         });
      for (std::size_t i = 0; i < rank * Arch::lanes; ++i) {
        const std::size_t lane = i % Arch::lanes;
        a[i] = noise.a(i / Arch::lanes, ids.data[2 * lane + sign], lane);
      }
      perturb_planes<Arch, Signs>(
          y.data, weights, sign,
          [=](std::size_t k) EGG_INLINE_LAMBDA { return load<Arch>(rows + k * Arch::lanes); },
          [&](std::size_t r, std::size_t /*k*/)
              EGG_INLINE_LAMBDA { return load<Arch>(a + r * Arch::lanes); });
    };
    if (shared) return embed_signs.template operator()<pair_signs>(0);
#pragma GCC unroll 1
    for (std::size_t sign = 0; sign < pair_signs; ++sign) embed_signs.template operator()<1>(sign);
  }

  static void self_test(auto& t) {
    t.run(embed_op{t.output(t.narrow), t.table, t.tokens(t.broad)});
  }
};

inline void require_indices(const char* what, std::span<const std::uint32_t> indices,
                            std::size_t count, std::size_t limit) {
  if (indices.size() != count) throw error(std::string(what) + ": give one for each row");
  if (std::ranges::any_of(indices, [&](std::uint32_t index) { return index >= limit; })) {
    throw error(std::string(what) + ": each must be less than " + std::to_string(limit));
  }
}

}  // namespace detail::inline EGG_TARGET

/// Row m of `out` becomes clip(table[token] + (multiplier · Σᵣ aᵣ[token] · bᵣ >> shift)), with
/// member m's token and noise.
template <class Arch = arch::preferred, std::size_t M, std::size_t N>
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
  detail::run_kernel<detail::embed_op, Arch, N>(
      out, detail::row_weights{table, nullptr, &noise},
      detail::strided<const std::uint32_t>{tokens.data(), 0});
}

}  // namespace egg
