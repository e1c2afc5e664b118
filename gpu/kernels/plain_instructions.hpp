// Some of NVIDIA's instructions in terms of `dot_bytes` and shifts, for machines that lack them.
#pragma once

#include <cstdint>

namespace egg::detail::gpu {

EGG_DEVICE std::uint32_t permute_bytes(std::uint32_t low, std::uint32_t high,
                                       std::uint32_t choice) {
  const std::uint64_t bytes = std::uint64_t{high} << 32 | low;
  std::uint32_t word = 0;
  EGG_UNROLL
  for (int i = 0; i < 4; ++i, choice >>= 4) {
    const auto byte = static_cast<std::int8_t>(bytes >> (8 * (choice % 8)));
    word |= std::uint32_t{static_cast<std::uint8_t>(choice % 16 < 8 ? byte : byte >> 7)} << (8 * i);
  }
  return word;
}

EGG_DEVICE std::uint32_t low_bytes(int first, int second, int third, int fourth) {
  const auto byte = [](int value) { return static_cast<std::uint32_t>(value) & 0xff; };
  return byte(first) | byte(second) << 8 | byte(third) << 16 | byte(fourth) << 24;
}

/// A weight of up to 4,096 is two digits in base 128, and each of those fits a signed byte.
EGG_DEVICE int dot_weights(std::uint32_t low, std::uint32_t high, std::uint32_t bytes, int sum) {
  const auto digits = [&](int shift) {
    return low_bytes(static_cast<int>(low >> shift), static_cast<int>(low >> (16 + shift)),
                     static_cast<int>(high >> shift), static_cast<int>(high >> (16 + shift))) &
           0x7f7f7f7fU;
  };
  return dot_bytes(digits(0), bytes, sum) + 128 * dot_bytes(digits(7), bytes, 0);
}

}  // namespace egg::detail::gpu
