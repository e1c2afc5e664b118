#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "egg/arch/lanes.hpp"
#include "egg/arch/native.hpp"
#include "egg/core/matrix_view.hpp"
#include "egg/core/operands.hpp"
#include "egg/core/overlap.hpp"
#include "egg/ops/elementwise.hpp"
#include "egg/ops/rules.hpp"
#include "egg/reference/loss.hpp"

namespace egg {
namespace detail::inline EGG_TARGET {

template <class Arch, std::size_t N>
std::int32_t row_cross_entropy(const std::int16_t* logits, extent<N> classes,
                               std::uint32_t target) {
  const std::size_t size = classes.size();
  i16<Arch> tops = splat<Arch>(logits[0]);
  for_each_vector<Arch>(size, [&](std::size_t c, std::size_t count) EGG_INLINE_LAMBDA {
    tops = xsimd::max(tops, load_first<Arch>(logits + c, count, logits[0]));
  });
  const int top = largest_lane(tops);

  // Lanes past the end hold top + 1, whose distance wraps to 65,535 and whose term is zero.
  const auto beyond = static_cast<std::int16_t>(top + 1);
  constexpr std::size_t run = softmax_run * Arch::lanes;
  using u64 = typename Arch::u64;
  u64 totals(0U);
  for (std::size_t first = 0; first < size; first += run) {
    softmax_sums<Arch> sums;
    for_each_vector<Arch>(
        min(run, size - first), [&](std::size_t c, std::size_t count) EGG_INLINE_LAMBDA {
          sums.add(splat<Arch>(top) - load_first<Arch>(logits + first + c, count, beyond));
        });
    const auto even = reinterpret_lanes<u64>(sums.even);
    const auto odd = reinterpret_lanes<u64>(sums.odd);
    totals += (even & u64(UINT32_MAX)) + (even >> 32) + (odd & u64(UINT32_MAX)) + (odd >> 32);
  }
  return loss_from_terms(sum_lanes(totals), top - logits[target]);
}

template <class Arch, std::size_t N = dynamic>
EGG_KERNEL void cross_entropy_rows(const matrix_view<const std::int16_t>& logits,
                                   const std::uint32_t* targets, std::int32_t* losses) {
  for (std::size_t row = 0; row < logits.rows(); ++row) {
    if constexpr (is_scalar<Arch>) {
      losses[row] = reference::cross_entropy(logits.row(row), logits.cols(), targets[row]);
    } else {
      losses[row] =
          row_cross_entropy<Arch>(logits.row(row), extent<N>(logits.cols()), targets[row]);
    }
  }
}

}  // namespace detail::inline EGG_TARGET

/// For each row of int16 logits l, in sixteenths of a bit: log₂ Σ 2^(l/16) − l[target]/16, in
/// units of 1/`loss_units_per_bit`. It is within 0.002 + classes · 2⁻²⁴ bits of the real value.
template <class Arch = arch::native, class T, std::size_t M, std::size_t N>
EGG_PER_TARGET void cross_entropy(matrix_view<T, M, N> logits,
                                  std::span<const std::uint32_t> targets,
                                  std::span<std::int32_t> losses) {
  detail::require(logits.cols() <= max_classes,
                  "cross_entropy: at most 262144 classes are allowed");
  detail::require_indices("cross_entropy: targets", targets, logits.rows(), logits.cols());
  detail::require(losses.size() == logits.rows(), "cross_entropy: losses: give one for each row");
  detail::require(
      !detail::overlap(losses, logits) && detail::is_same_or_apart(losses, targets),
      "cross_entropy: the losses overlap the logits or the targets: give them memory of their own");
  if constexpr (detail::is_dispatched<Arch>) {
    Arch::kernels().cross_entropy(logits, targets.data(), losses.data());
  } else {
    detail::cross_entropy_rows<Arch, N>(logits, targets.data(), losses.data());
  }
}

}  // namespace egg
