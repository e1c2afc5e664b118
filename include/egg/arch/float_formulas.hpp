// exp, SiLU and GELU on vectors of floats. Each step is one IEEE operation, in the order written,
// whatever the instruction set and the compiler's flags. Nothing comes from libm.
#pragma once

#include <numbers>
#include <type_traits>

#include "egg/arch/floats.hpp"
#include "egg/core/float_task.hpp"

namespace egg::detail::inline EGG_ISA_NAMESPACE {

/// A float or a vector of them, whose results the compiler can neither fuse nor reassociate. The
/// other operand may be a plain one.
template <class Floats>
struct ordered {
  Floats value;

  template <class Other>
  EGG_INLINE ordered operator+(Other other) const {
    return {unfused(value + plain(other))};
  }
  template <class Other>
  EGG_INLINE ordered operator-(Other other) const {
    return {unfused(value - plain(other))};
  }
  template <class Other>
  EGG_INLINE ordered operator*(Other other) const {
    return {unfused(value * plain(other))};
  }

 private:
  EGG_INLINE static auto plain(auto other) {
    if constexpr (std::is_same_v<decltype(other), ordered>) {
      return other.value;
    } else {
      return other;
    }
  }
};

template <class Floats>
ordered(Floats) -> ordered<Floats>;

// `first = first OP second`, by an instruction that no flag can replace.
#ifdef __AVX__
#define EGG_X86_FLOATS(name, first, second) \
  asm("v" name " %2, %1, %0" : "=v"(first) : "v"(first), "v"(second))
#else
#define EGG_X86_FLOATS(name, first, second) asm(name " %1, %0" : "+x"(first) : "x"(second))
#endif

/// The rounded quotient of floats or vectors, where -ffast-math would multiply by a reciprocal.
template <class Floats>
EGG_INLINE Floats divide(Floats dividend, Floats divisor) {
#ifdef __x86_64__
  if constexpr (std::is_same_v<Floats, float>) {
    EGG_X86_FLOATS("divss", dividend, divisor);
  } else {
    EGG_X86_FLOATS("divps", dividend, divisor);
  }
  return dividend;
#else
  // Hidden together, so that no two divisions seem to share a divisor.
#ifdef __aarch64__
  asm("" : "+w"(dividend), "+w"(divisor));
#else
  asm("" : "+m"(dividend), "+m"(divisor));
#endif
  return unfused(dividend / divisor);
#endif
}

EGG_INLINE float square_root(float value) {
#ifdef __x86_64__
  EGG_X86_FLOATS("sqrtss", value, value);
#elif defined(__aarch64__)
  asm("fsqrt %s0, %s0" : "+w"(value));
#else
  value = unfused(__builtin_sqrtf(unfused(value)));
#endif
  return value;
}

/// The larger of each lane and `lowest`. A NaN in `values` stays NaN, also under -ffast-math.
template <class Vector>
EGG_INLINE Vector at_least(Vector values, float lowest) {
  Vector result = lowest - Vector{};  // NOLINT(misc-const-correctness): the asm writes it
#ifdef __x86_64__
  EGG_X86_FLOATS("maxps", result, values);
#elif defined(__aarch64__)
  asm("fmax %0.4s, %1.4s, %2.4s" : "=w"(result) : "w"(result), "w"(values));
#else
  result = max_lanes(result, values);
#endif
  return result;
}

/// The same, but a NaN becomes `lowest`.
template <class Vector>
EGG_INLINE Vector number_at_least(Vector values, float lowest) {
  const Vector bound = lowest - Vector{};
#ifdef __x86_64__
  EGG_X86_FLOATS("maxps", values, bound);
#elif defined(__aarch64__)
  // fmaxnm passes over quiet NaNs only, which are all that arithmetic gives.
  asm("fmaxnm %0.4s, %1.4s, %2.4s" : "=w"(values) : "w"(values), "w"(bound));
#else
  values = max_lanes(values, bound);
#endif
  return values;
}

#undef EGG_X86_FLOATS

/// c₀ + x (c₁ + x (c₂ + …)).
template <class Floats, class... Higher>
EGG_INLINE ordered<Floats> polynomial(ordered<Floats> x, float lowest, float next,
                                      Higher... higher) {
  if constexpr (sizeof...(Higher) == 0) {
    return x * next + lowest;
  } else {
    return x * polynomial(x, next, higher...) + lowest;
  }
}

/// 2ⁿ, from n + `rounding_offset`. It is zero for n = −127, and infinite for n = 128.
template <class Arch>
EGG_INLINE floats<Arch> power_of_two(floats<Arch> offset_exponent) {
  return __builtin_bit_cast(floats<Arch>,
                            (__builtin_bit_cast(float_bits<Arch>, offset_exponent) + 127U) << 23);
}

/// eˣ = 2ⁿ eʳ with |r| ≤ ln 2 / 2, and eʳ by seven terms of its series: within 3 · 10⁻⁷ for
/// |x| ≤ 87. The first part of ln 2 has nine bits, so its product with n is exact. x must lie in
/// [−88, 89]: the result is zero below −87.7, and infinite above 88.4.
template <class Arch>
EGG_INLINE floats<Arch> exp_lanes(floats<Arch> power) {
  const ordered x{unfused(power)};
  const ordered rounded = x * std::numbers::log2e_v<float> + rounding_offset;
  const ordered n = rounded - rounding_offset;
  const ordered r = (x - n * (355 / 512.0F)) + n * 2.12194440e-4F;
  const ordered series = polynomial(r, 1, 1, 0.5F, 1 / 6.0F, 1 / 24.0F, 1 / 120.0F, 1 / 720.0F);
  return (series * power_of_two<Arch>(rounded.value)).value;
}

/// x / (1 + e^power). Where the exponential overflows that is −0, or NaN for x = −∞ as in PyTorch.
template <class Arch>
EGG_INLINE floats<Arch> logistic_gate(floats<Arch> x, floats<Arch> power) {
  const floats<Arch> bounded = min_lanes(max_lanes(power, repeated<Arch>(-30)), repeated<Arch>(89));
  return divide(x, (ordered{exp_lanes<Arch>(bounded)} + 1.0F).value);
}

/// x / (1 + e⁻ˣ).
template <class Arch>
EGG_INLINE floats<Arch> silu_lanes(floats<Arch> values) {
  const floats<Arch> x = unfused(values);
  return logistic_gate<Arch>(x, -x);
}

/// x (1 + tanh u) / 2 = x / (1 + e⁻²ᵘ), with u = √(2/π) (x + 0.044715 x³).
template <class Arch>
EGG_INLINE floats<Arch> gelu_tanh_lanes(floats<Arch> values) {
  const ordered x{unfused(values)};
  return logistic_gate<Arch>(x.value, (x * polynomial(x * x, -1.59576912F, -0.0713548163F)).value);
}

/// x Φ(x) = x (1 + erf(x / √2)) / 2. The polynomial is the minimax fit of
/// Φ(x) = 1 / (1 + exp(x P(x²))), which is within 3 · 10⁻⁸ before rounding. P is negative
/// everywhere, so the tails are right too.
template <class Arch>
EGG_INLINE floats<Arch> gelu_erf_lanes(floats<Arch> values) {
  const ordered x{unfused(values)};
  const ordered slope =
      polynomial(x * x, -1.59576988F, -0.0726661691F, 6.5189947e-5F, 1.10612389e-4F,
                 -7.92948922e-6F, 2.64526713e-7F, -3.51234249e-9F);
  return logistic_gate<Arch>(x.value, (x * slope).value);
}

}  // namespace egg::detail::inline EGG_ISA_NAMESPACE
