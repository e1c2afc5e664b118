// Real weights as an int8 and 16 more bits, in units of a power of two that each parameter has.
// Every conversion is exact, or rounds once to the last of those bits.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "egg/core/aligned_buffer.hpp"
#include "egg/core/nan.hpp"
#include "egg/reference/update.hpp"
#include "egg/runtime/parameter_store.hpp"

namespace egg::detail::inline EGG_TARGET {

/// From 2⁻¹²⁶ to 2¹²⁷.
inline float two_to(std::int64_t exponent) {
  return __builtin_bit_cast(float, static_cast<std::int32_t>((127 + exponent) << 23));
}

/// The exponent of the smallest unit in which `size` is below 64.
inline std::int64_t unit_for(float size) {
  return max<std::int64_t>(magnitude_bits(size) >> 23, 32) - 127 - 5;
}

/// Sets a parameter to `master(i)`, which is in Q16 units and within ±127 of them.
template <class Master>
void assign_masters(parameter_store& store, parameter_id id, const Master& master) {
  const std::size_t size = store.weights(id).size();
  aligned_buffer<std::int8_t> weights(size);
  aligned_buffer<std::int16_t> bits(size);
  for (std::size_t i = 0; i < size; ++i) {
    const std::int64_t value = master(i);
    const std::int64_t nearest = reference::rounded_shift(value, 16);
    weights[i] = static_cast<std::int8_t>(nearest);
    bits[i] = static_cast<std::int16_t>(value - nearest * q16_one);
  }
  store.assign_weights(id, weights);
  store.assign(id, slot::master_bits, std::as_bytes(std::span(bits)));
}

inline void assign_reals(parameter_store& store, parameter_id id, std::span<const float> values,
                         std::int64_t unit) {
  const float halves = two_to(17 - unit);
  assign_masters(store, id, [&](std::size_t i) {
    const auto doubled = static_cast<std::int64_t>(values[i] * halves);
    return (doubled + (doubled < 0 ? -1 : 1)) / 2;
  });
}

/// The master weights in real units, or with `are_rounded` only their int8 parts.
inline aligned_buffer<float> reals_of(const parameter_store& store, parameter_id id,
                                      std::int64_t unit, bool are_rounded) {
  const std::span<const std::int8_t> weights = store.weights(id);
  const std::int16_t* const bits = store.values<std::int16_t>(id, slot::master_bits).data();
  const float last_bit = two_to(unit - 16);
  const int kept = are_rounded ? 0 : -1;
  aligned_buffer<float> values(weights.size());
  for (std::size_t i = 0; i < weights.size(); ++i)
    values[i] = static_cast<float>(weights[i] * q16_one + (bits[i] & kept)) * last_bit;
  return values;
}

/// Doubles the unit until no weight can pass ±127 by moving `reach`, and returns its exponent. Each
/// doubling rounds one bit away.
inline std::int64_t make_room(parameter_store& store, parameter_id id, std::int64_t unit,
                              float reach) {
  const std::span<const std::int8_t> weights = store.weights(id);
  int peak = 0;
  for (const int weight : weights) peak = max(peak, magnitude(weight));
  // Half a unit covers the master bits, and the other half the rounding of the rate.
  const float farthest = unfused(static_cast<float>(peak + 1) * two_to(unit)) + reach;
  int doublings = 0;
  while (farthest > int8_limit * two_to(unit + doublings)) ++doublings;
  if (doublings == 0) return unit;
  const auto bits = store.values<std::int16_t>(id, slot::master_bits);
  assign_masters(store, id, [&](std::size_t i) {
    return reference::rounded_shift(weights[i] * q16_one + bits[i], min(doublings, 32));
  });
  return unit + doublings;
}

}  // namespace egg::detail::inline EGG_TARGET
