// exp, SiLU and GELU on vectors of floats. Each step is one IEEE operation, in the order written,
// whatever the instruction set and the compiler's flags. Nothing comes from libm.
#pragma once

#include <cstddef>
#include <numbers>
#include <type_traits>

#include "egg/arch/floats.hpp"
#include "egg/core/float_task.hpp"

namespace egg::detail::inline EGG_ISA_NAMESPACE {

/// Vectors that go through a formula in step. One vector's operations wait on each other, for
/// longer than a processor looks ahead.
template <class Vector, std::size_t Count>
struct several {
  Vector each[Count];
};

template <class Floats>
EGG_INLINE Floats vector_at(const Floats& one, std::size_t /*index*/) {
  return one;
}
template <class Vector, std::size_t Count>
EGG_INLINE Vector vector_at(const several<Vector, Count>& all, std::size_t index) {
  return all.each[index];
}

/// `step(first, second)`, or that for each of `several`.
template <class Floats, class Other, class Step>
EGG_INLINE Floats in_step(const Floats& first, const Other& second, Step step) {
  return step(first, second);
}
template <class Vector, std::size_t Count, class Other, class Step>
EGG_INLINE several<Vector, Count> in_step(const several<Vector, Count>& first, const Other& second,
                                          Step step) {
  several<Vector, Count> results;
#pragma GCC unroll 4
  for (std::size_t i = 0; i < Count; ++i)
    results.each[i] = step(first.each[i], vector_at(second, i));
  return results;
}

/// A float, a vector or `several`, whose results the compiler can neither fuse nor reassociate. The
/// other operand may be a plain one.
template <class Floats>
struct ordered {
  Floats value;

  template <class Other>
  EGG_INLINE ordered operator+(const Other& other) const {
    return with(other, [](auto a, auto b) EGG_INLINE_LAMBDA { return unfused(a + b); });
  }
  template <class Other>
  EGG_INLINE ordered operator-(const Other& other) const {
    return with(other, [](auto a, auto b) EGG_INLINE_LAMBDA { return unfused(a - b); });
  }
  template <class Other>
  EGG_INLINE ordered operator*(const Other& other) const {
    return with(other, [](auto a, auto b) EGG_INLINE_LAMBDA { return unfused(a * b); });
  }

  /// `step(vector, other's vector)` for each vector.
  template <class Other, class Step>
  EGG_INLINE ordered with(const Other& other, Step step) const {
    if constexpr (std::is_same_v<Other, ordered>) {
      return {in_step(value, other.value, step)};
    } else {
      return {in_step(value, other, step)};
    }
  }

  /// `step(vector)` for each vector.
  template <class Step>
  EGG_INLINE ordered map(Step step) const {
    return with(0, [&](auto vector, int /*none*/) EGG_INLINE_LAMBDA { return step(vector); });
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
  if constexpr (std::is_same_v<Floats, float>) {  // NOLINT(bugprone-branch-clone): the asm differs
    EGG_X86_FLOATS("divss", dividend, divisor);
  } else if constexpr (std::is_same_v<Floats, double>) {
    EGG_X86_FLOATS("divsd", dividend, divisor);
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

/// The smaller of each lane, which is no NaN, and `highest`. GCC would compare and blend.
template <class Vector>
EGG_INLINE Vector at_most(Vector values, float highest) {
  const Vector bound = highest - Vector{};
#ifdef __x86_64__
  EGG_X86_FLOATS("minps", values, bound);
  return values;
#else
  return min_lanes(values, bound);
#endif
}

#undef EGG_X86_FLOATS

/// Clamps each lane, rounds it with ties to even, and adds `zero`. A NaN becomes `lowest`. The
/// bounds must be within ±2²².
template <class Arch>
EGG_INLINE whole_numbers<Arch> rounded_within(floats<Arch> values, float lowest, float highest,
                                              whole_numbers<Arch> zero) {
  const floats<Arch> within = unfused(at_most(number_at_least(values, lowest), highest));
  return __builtin_bit_cast(whole_numbers<Arch>, within + rounding_offset) +
         unfused(zero - rounding_offset_bits);
}

/// c₀ + x (c₁ + x (c₂ + …)).
template <class Floats, class... Higher>
EGG_INLINE ordered<Floats> polynomial(ordered<Floats> x, float c0, float c1, Higher... higher) {
  if constexpr (sizeof...(Higher) == 0) {
    return x * c1 + c0;
  } else {
    return x * polynomial(x, c1, higher...) + c0;
  }
}

/// Hides how the values were made, so that the first step on them is not merged with that.
template <class Floats>
EGG_INLINE ordered<Floats> in_order(const Floats& values) {
  return ordered{values}.map([](auto vector) EGG_INLINE_LAMBDA { return unfused(vector); });
}

/// 2ⁿ, from an integer n + `rounding_offset` + `Bias`. It is zero for n = −127, and infinite for
/// n = 128. A bias of 127 saves a step.
template <class Arch, unsigned Bias = 0, class Floats>
EGG_INLINE ordered<Floats> power_of_two(const ordered<Floats>& offset_exponent) {
  return offset_exponent.map([](floats<Arch> sum) EGG_INLINE_LAMBDA {
    return __builtin_bit_cast(floats<Arch>,
                              (__builtin_bit_cast(float_bits<Arch>, sum) + (127 - Bias)) << 23);
  });
}

// Each formula takes `floats<Arch>`, or `several` of them.

/// eˣ = 2ⁿ eʳ with |r| ≤ ln 2 / 2, and eʳ by seven terms of its series: within 3 · 10⁻⁷ for
/// |x| ≤ 87. The first part of ln 2 has nine bits, so its product with n is exact. x must lie in
/// [−88, 89]: the result is zero below −87.7, and infinite above 88.4.
template <class Arch, class Floats>
EGG_INLINE Floats exp_lanes(const Floats& power) {
  const ordered x = in_order(power);
  const ordered rounded = x * std::numbers::log2e_v<float> + rounding_offset;
  const ordered n = rounded - rounding_offset;
  const ordered r = (x - n * (355 / 512.0F)) + n * 2.12194440e-4F;
  const ordered series = polynomial(r, 1, 1, 0.5F, 1 / 6.0F, 1 / 24.0F, 1 / 120.0F, 1 / 720.0F);
  return (series * power_of_two<Arch>(rounded)).value;
}

/// x / (1 + e^power). Where the exponential overflows that is −0, or NaN for x = −∞ as in PyTorch.
template <class Arch, class Floats>
EGG_INLINE Floats logistic_gate(const ordered<Floats>& x, const ordered<Floats>& power) {
  const ordered bounded = power.map([](floats<Arch> vector) EGG_INLINE_LAMBDA {
    return at_most(number_at_least(vector, -30), 89);
  });
  const auto quotient = [](floats<Arch> a, floats<Arch> b)
                            EGG_INLINE_LAMBDA { return divide(a, b); };
  return x.with(ordered{exp_lanes<Arch>(bounded.value)} + 1.0F, quotient).value;
}

/// x / (1 + e⁻ˣ).
template <class Arch, class Floats>
EGG_INLINE Floats silu_lanes(const Floats& values) {
  const ordered x = in_order(values);
  return logistic_gate<Arch>(x, x * -1.0F);
}

/// x (1 + tanh u) / 2 = x / (1 + e⁻²ᵘ), with u = √(2/π) (x + 0.044715 x³).
template <class Arch, class Floats>
EGG_INLINE Floats gelu_tanh_lanes(const Floats& values) {
  const ordered x = in_order(values);
  return logistic_gate<Arch>(x, x * polynomial(x * x, -1.59576912F, -0.0713548163F));
}

/// x Φ(x) = x (1 + erf(x / √2)) / 2. The polynomial is the minimax fit of
/// Φ(x) = 1 / (1 + exp(x P(x²))), which is within 3 · 10⁻⁸ before rounding. P is negative
/// everywhere, so the tails are right too.
template <class Arch, class Floats>
EGG_INLINE Floats gelu_erf_lanes(const Floats& values) {
  const ordered x = in_order(values);
  const ordered slope =
      polynomial(x * x, -1.59576988F, -0.0726661691F, 6.5189947e-5F, 1.10612389e-4F,
                 -7.92948922e-6F, 2.64526713e-7F, -3.51234249e-9F);
  return logistic_gate<Arch>(x, x * slope);
}

}  // namespace egg::detail::inline EGG_ISA_NAMESPACE
