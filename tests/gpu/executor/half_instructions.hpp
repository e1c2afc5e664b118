// Models of NVIDIA's instructions on the halves of a word; gpu/cuda/machine.hpp describes
// them.
#pragma once

#include <algorithm>
#include <cstdint>

namespace egg::detail::gpu {

inline int dot_halves(std::uint32_t halves, std::uint32_t bytes, std::uint32_t which, int sum = 0) {
  bytes >>= 16 * which;
  return sum + static_cast<std::int16_t>(halves) * static_cast<std::int8_t>(bytes) +
         static_cast<std::int16_t>(halves >> 16) * static_cast<std::int8_t>(bytes >> 8);
}

inline std::uint32_t dot_unsigned_halves(std::uint32_t halves, std::uint32_t bytes,
                                         std::uint32_t which, std::uint32_t sum) {
  bytes >>= 16 * which;
  return sum + halves % 65'536 * (bytes % 256) + (halves >> 16) * ((bytes >> 8) % 256);
}

inline std::uint32_t pack_halves(int low, int high) {
  const auto half = [](int value) -> std::uint32_t {
    return static_cast<std::uint16_t>(std::clamp(value, INT16_MIN, INT16_MAX));
  };
  return half(low) | half(high) << 16;
}

/// Applies `rule` to the low halves of some words, and to their high halves.
template <class Rule, class... Words>
std::uint32_t on_halves(const Rule& rule, Words... words) {
  return pack_halves(rule(static_cast<std::int16_t>(words)...),
                     rule(static_cast<std::int16_t>(words >> 16)...));
}

inline std::uint32_t max_halves(std::uint32_t a, std::uint32_t b) {
  return on_halves([](int x, int y) { return std::max(x, y); }, a, b);
}

inline std::uint32_t min_halves(std::uint32_t a, std::uint32_t b) {
  return on_halves([](int x, int y) { return std::min(x, y); }, a, b);
}

inline std::uint32_t min_relu_halves(std::uint32_t a, std::uint32_t limit) {
  return max_halves(min_halves(a, limit), 0);
}

inline std::uint32_t add_min_halves(std::uint32_t a, std::uint32_t b, std::uint32_t limit) {
  return min_halves(on_halves([](int x, int y) { return static_cast<std::int16_t>(x + y); }, a, b),
                    limit);
}

inline std::uint32_t add_min_relu_halves(std::uint32_t a, std::uint32_t b, std::uint32_t limit) {
  return max_halves(add_min_halves(a, b, limit), 0);
}

}  // namespace egg::detail::gpu
