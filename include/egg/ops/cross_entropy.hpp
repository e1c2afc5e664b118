// The cross-entropy of logits, which are in sixteenths of a bit. reference/loss.hpp has the
// formulas.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "egg/arch/formulas.hpp"
#include "egg/arch/native.hpp"
#include "egg/core/aligned_buffer.hpp"
#include "egg/core/overlap.hpp"
#include "egg/ops/descriptor.hpp"
#include "egg/ops/embed.hpp"
#include "egg/reference/loss.hpp"

namespace egg {
namespace detail::inline EGG_TARGET {

/// reference::sum_terms.
template <class Arch, std::size_t N>
slice_terms row_terms(const std::int16_t* logits, extent<N> classes) {
  const std::size_t size = classes.size();
  if constexpr (is_scalar<Arch>) {
    return reference::sum_terms(logits, size);
  } else {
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
    return {sum_lanes(totals), static_cast<std::int16_t>(top), 0};
  }
}

/// Each row's loss, from all of its logits.
struct row_losses_op {
  static constexpr const char* name = "cross_entropy";

  template <class Arch, std::size_t N = dynamic>
  EGG_KERNEL static void run(const word_rows& logits, const std::uint32_t* targets,
                             std::int32_t* losses) {
    for (std::size_t row = 0; row < logits.rows(); ++row) {
      const slice_terms sum = row_terms<Arch>(logits.row(row), extent<N>(logits.cols()));
      losses[row] = loss_from_terms(sum.total, sum.top - logits(row, targets[row]));
    }
  }

  static void self_test(auto& t) {
    const const_rows bytes = t.input();
    const aligned_buffer<std::int16_t> logits(bytes.data(), bytes.row(t.rows));
    const aligned_buffer<std::uint32_t> targets(t.rows, t.cols - 1);
    t.template call<row_losses_op>(word_rows(logits.data(), t.rows, t.cols), targets.data(),
                                   t.sums().data());
  }
};

/// A model's loss. It takes the slices of `class_slice` logits in order, and the last adds each
/// member's cross-entropy to its loss.
struct cross_entropy_op {
  static constexpr const char* name = "loss";

  activations logits;
  token_rows targets;
  class_range classes;

  static void operands(auto& op, auto&& visit) {
    visit(op.logits, op.targets, op.classes,
          member_losses{ceil_div(op.classes.total, class_slice)});
  }

  EGG_INLINE static void add_slice(const loss_sums& into, std::size_t row, std::size_t member,
                                   const class_range& range, slice_terms own,
                                   std::uint32_t target) {
    slice_terms* all = into.terms + row * into.slices;
    all[range.first / class_slice] = own;
    if (range.first + range.count < range.total) return;
    into.losses[member] += reference::loss_from_slices(all, into.slices, 1, target);
  }

  template <class Arch>
  EGG_KERNEL static void run(const any_rows& x, strided<const std::uint32_t> ids, class_range range,
                             loss_sums into) {
    for (std::size_t row = 0; row < x.rows; ++row) {
      std::int16_t widened[class_slice];
      const std::int16_t* values = widened;
      if (x.is_wide) {
        values = static_cast<const std::int16_t*>(x.data) + row * x.cols;
      } else {
        const std::int8_t* bytes = static_cast<const std::int8_t*>(x.data) + row * x.cols;
        for (std::size_t c = 0; c < x.cols; ++c) widened[c] = bytes[c];
      }
      slice_terms own = row_terms<Arch>(values, extent<>(range.count));
      own.target = values[min(ids.data[row] - range.first, range.count - 1)];
      add_slice(into, row, row % into.members, range, own, ids.data[row]);
    }
  }

  template <class Arch>
  EGG_KERNEL static void run_lanes(lane_values x, strided<const std::uint32_t> ids,
                                   class_range range, loss_sums into) {
    const std::size_t count = range.count;
    constexpr std::size_t lanes = Arch::lanes;
    for (std::size_t sign = 0; sign < pair_signs; ++sign) {
      const std::int16_t* plane = x.data + plane_offset<Arch>(sign, x.features);
      const i16<Arch> top = largest_logits<Arch>(plane, count);

      std::uint64_t totals[lanes] = {};  // the even lanes', then the odd lanes'
      for (std::size_t first = 0; first < count; first += softmax_run) {
        const std::size_t end = min(first + softmax_run, count);
        softmax_sums<Arch> sums;
        for (std::size_t c = first; c < end; ++c) sums.add(top - load<Arch>(plane + c * lanes));
        std::uint32_t partial[lanes];
        sums.even.store_unaligned(partial);
        sums.odd.store_unaligned(partial + lanes / 2);
        for (std::size_t i = 0; i < lanes; ++i) totals[i] += partial[i];
      }

      std::int16_t tops[lanes];
      store<Arch>(tops, top);
#pragma GCC unroll 2
      for (std::size_t lane = 0; lane < lanes; ++lane) {
        const std::size_t member = 2 * lane + sign;
        const std::size_t target = min(ids.data[member] - range.first, count - 1);
        add_slice(
            into, member, member, range,
            {totals[lane % 2 * (lanes / 2) + lane / 2], tops[lane], plane[target * lanes + lane]},
            ids.data[member]);
      }
    }
  }

  static void self_test(auto& t) {
    t.run(cross_entropy_op{t.input(t.broad), t.tokens(t.broad - 3), {0, t.broad - 3, t.broad - 3}});
    t.run(cross_entropy_op{t.wide_input(), t.tokens(t.broad), {0, t.broad, t.broad}});
  }
};

}  // namespace detail::inline EGG_TARGET

/// For each row of int16 logits l, in sixteenths of a bit: log₂ Σ 2^(l/16) − l[target]/16, in
/// units of 1/`loss_units_per_bit`. It is within 0.002 + classes · 2⁻²⁴ bits of the real value.
template <class Arch = arch::preferred, class T, std::size_t M, std::size_t N>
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
  detail::run_kernel<detail::row_losses_op, Arch, N>(logits, targets.data(), losses.data());
}

}  // namespace egg
