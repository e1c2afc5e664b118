// Each member's copy of a vector: clip(value + ((multiplier · Σᵣ aᵣ · bᵣ) >> shift)), element by
// element. The sum is at most 2¹⁰ · 2⁶ · 2¹⁴, so int32 is exact.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/arch/formulas.hpp"
#include "egg/arch/native.hpp"
#include "egg/arch/noise_lanes.hpp"
#include "egg/core/overlap.hpp"
#include "egg/ops/descriptor.hpp"

namespace egg {
namespace detail::inline EGG_TARGET {

/// clip(value + ((multiplier · Σᵣ aᵣ[a_index] · bᵣ[b_index]) >> shift)).
inline std::int8_t perturbed_value(int value, const perturbation* noise, std::size_t member,
                                   std::size_t a_index, std::size_t b_index) {
  if (noise == nullptr) return clip8(value);
  const std::size_t a_size = noise->a.cols() / noise->rank;
  const std::size_t b_size = noise->b.cols() / noise->rank;
  std::int32_t term = 0;
  for (std::size_t r = 0; r < noise->rank; ++r) {
    term += noise->a(member, r * a_size + a_index) * noise->b(member, r * b_size + b_index);
  }
  return clip8(value + ((term * noise->multiplier) >> noise->shift));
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

/// Sets the planes of the members of `Signs` signs, from `first_sign` on, to `value(k)` perturbed,
/// where `a(r, k)` is factor aᵣ. `value(k)` may read feature k of either plane.
template <class Arch, std::size_t Signs, class Value, class FactorA>
EGG_INLINE void perturb_planes(std::int16_t* planes, const block_weights& weights,
                               std::size_t first_sign, Value value, FactorA a) {
  const noise_spec spec = weights.spec;
  const std::size_t features = weights.cols;
  const noise_planes<Arch> noise(weights);
  const auto product = [&](std::size_t r, std::size_t k)
                           EGG_INLINE_LAMBDA { return a(r, k) * noise.b(r, k); };
  const auto fill = [&](auto term_of, auto perturbed) EGG_INLINE_LAMBDA {
#pragma GCC unroll 2
    for (std::size_t k = 0; k < features; ++k) {
      const i16<Arch> values = value(k);
      const auto term = term_of(k);
      for_each_row<Signs>([&](std::size_t i) EGG_INLINE_LAMBDA {
        store<Arch>(planes + plane_offset<Arch>(first_sign + i, features, k),
                    perturbed(values, term, first_sign + i));
      });
    }
  };
  const auto add = [](i16<Arch> values, i16<Arch> term, std::size_t sign) EGG_INLINE_LAMBDA {
    return clip_lanes<Arch>(sign == 0 ? values + term : values - term);
  };
  if (weights.noise == nullptr) {
    fill([](std::size_t /*k*/) EGG_INLINE_LAMBDA { return splat<Arch>(0); }, add);
  } else if (spec.kind == noise_kind::sign && spec.rank == 1 && spec.shift == 0) {
    // One term of ±1 noise times at most 1,024 needs no 32-bit lanes.
    fill([&](std::size_t k)
             EGG_INLINE_LAMBDA { return product(0, k) * splat<Arch>(spec.multiplier); },
         add);
  } else {
    fill(
        [&](std::size_t k) EGG_INLINE_LAMBDA {
          return sum_over_rank<Arch>(
              spec.rank, [&](std::size_t r) EGG_INLINE_LAMBDA { return product(r, k); });
        },
        [&](i16<Arch> values, wide<Arch> products, std::size_t sign) EGG_INLINE_LAMBDA {
          return perturbed_lanes<Arch>(values, products,
                                       sign == 0 ? spec.multiplier : -spec.multiplier, spec.shift);
        });
  }
}

struct perturb_vector_op {
  static constexpr const char* name = "perturb_vector";

  template <class Arch, std::size_t N = dynamic>
  EGG_KERNEL static void run(const byte_rows& out, const row_weights& vector) {
    const std::int8_t* values = vector.values.data();
    const extent<N> cols(out.cols());
    for (std::size_t m = 0; m < out.rows(); ++m) {
      if constexpr (!is_scalar<Arch>) {
        if (vector.noise != nullptr) {
          perturb_row<Arch>(
              out.row(m), values, cols, *vector.noise, m,
              [a = vector.noise->a.row(m), cols](std::size_t r, std::size_t k, std::size_t count)
                  EGG_INLINE_LAMBDA { return load_first<Arch>(a + r * cols.size() + k, count); });
          continue;
        }
      }
      for (std::size_t k = 0; k < cols.size(); ++k) {
        out(m, k) = perturbed_value(values[k], vector.noise, m, k, k);
      }
    }
  }

  template <class Arch>
  EGG_KERNEL static void run_lanes(lane_values out, const block_weights& vector) {
    const std::int8_t* values = vector.values;
    const noise_planes<Arch> noise(vector);
    perturb_planes<Arch, pair_signs>(
        out.data, vector, 0,
        [=](std::size_t k) EGG_INLINE_LAMBDA { return splat<Arch>(values[k]); },
        [=](std::size_t r, std::size_t k)
            EGG_INLINE_LAMBDA { return Arch::narrow(noise.a(r, k)); });
  }
};

}  // namespace detail::inline EGG_TARGET

/// Row m of `out` becomes clip(values + (multiplier · Σᵣ aᵣ · bᵣ >> shift)), element by element,
/// with member m's noise. `values` is one row.
template <class Arch = arch::preferred, std::size_t M, std::size_t N>
EGG_PER_TARGET void perturb_vector(matrix_view<const std::int8_t> values, const perturbation& noise,
                                   matrix_view<std::int8_t, M, N> out) {
  detail::require_shape("perturb_vector: values", values, 1, out.cols());
  detail::require_valid(noise, out.rows(), out.cols(), out.cols());
  detail::require(
      detail::is_same_or_apart(out, values) && detail::is_same_or_apart(out, noise.a) &&
          detail::is_same_or_apart(out, noise.b),
      "perturb_vector: out overlaps the values or the noise: give it memory of its own");
  detail::run_kernel<detail::perturb_vector_op, Arch, N>(
      out, detail::row_weights{values, nullptr, &noise});
}

}  // namespace egg
