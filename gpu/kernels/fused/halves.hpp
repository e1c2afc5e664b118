// Arithmetic on two 16-bit values in a word, which Hopper adds and clamps in one instruction.
//
// A *raised* value is a clipped one plus 127. It lies from 0 to 254, so one instruction clamps a
// sum to that range, and a plain 32-bit add of raised pairs carries nothing between the halves.
#pragma once

#include "egg/reference/gemm.hpp"
#include "gpu/kernels/fused/panels.hpp"

#ifdef EGG_HAS_MMA
namespace egg::detail::gpu {

EGG_DEVICE u32 in_both_halves(int value) { return (static_cast<u32>(value) & 0xffff) * 0x10001U; }

/// Values 2j and 2j + 1 of a fragment.
EGG_DEVICE u32 widened(const packed<4>& bytes, u32 j) {
  return permute_bytes(bytes.words[j / 2], 0, j % 2 == 0 ? 0x9180 : 0xb3a2);
}

/// The low byte of each of the 16 halves that `pair(0)` to `pair(7)` give.
template <class Pair>
EGG_DEVICE packed<4> narrowed(const Pair& pair) {
  packed<4> bytes;
  unrolled<4>([&](u32 i) { bytes.words[i] = permute_bytes(pair(2 * i), pair(2 * i + 1), 0x6420); });
  return bytes;
}

/// first + second, clamped to ±limit. The sum must fit 16 bits.
EGG_DEVICE u32 clipped_sum(u32 first, u32 second, int limit = int8_limit) {
  return max_halves(add_min_halves(first, second, in_both_halves(limit)), in_both_halves(-limit));
}

/// first + second, clamped to the range of a raised value.
EGG_DEVICE u32 raised_sum(u32 first, u32 second) {
  return add_min_relu_halves(first, second, in_both_halves(2 * int8_limit));
}

/// Values 2j and 2j + 1 of a matmul over `Depth` terms, divided but not clipped. Up to a depth of
/// 256, the host has shown that they are within `fused_product_limit`. Deeper ones saturate.
template <u32 Depth>
EGG_DEVICE u32 divided(pair_sums& sums, u32 member, u32 j) {
  constexpr scale divisor = unit_variance(Depth);
  const int low = sums.at(member, 2 * j);
  const int high = sums.at(member, 2 * j + 1);
  if constexpr (divisor.multiplier != q15_one) {
    return pack_halves(reference::rescale(low, divisor), reference::rescale(high, divisor));
  } else if constexpr (divisor.shift == 8) {
    return permute_bytes(static_cast<u32>(low), static_cast<u32>(high), 0x6521);
  } else {
    return pack_halves(low >> divisor.shift, high >> divisor.shift);
  }
}

/// One member's fragment of such a matmul, clamped from `floor` to 127.
template <u32 Depth>
EGG_DEVICE packed<4> activated(pair_sums& sums, u32 member, int floor) {
  constexpr scale divisor = unit_variance(Depth);
  if constexpr (divisor.multiplier == q15_one && divisor.shift == 8) {
    // The high byte of a sum that has saturated to 16 bits is its quotient, at most 127.
    const auto pair = [&](u32 j) {
      return max_halves(pack_halves(sums.at(member, 2 * j), sums.at(member, 2 * j + 1)),
                        in_both_halves(256 * floor));
    };
    packed<4> bytes;
    unrolled<4>(
        [&](u32 i) { bytes.words[i] = permute_bytes(pair(2 * i), pair(2 * i + 1), 0x7531); });
    return bytes;
  } else {
    return narrowed([&](u32 j) {
      return max_halves(min_halves(divided<Depth>(sums, member, j), in_both_halves(int8_limit)),
                        in_both_halves(floor));
    });
  }
}

}  // namespace egg::detail::gpu
#endif
