// Values and fitness as the bytes that ranks send each other.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <type_traits>

#include "egg/core/error.hpp"
#include "egg/core/extent.hpp"
#include "egg/core/tasks.hpp"
#include "egg/distributed/transport.hpp"

namespace egg::detail::inline EGG_TARGET {

inline void require_well_formed(bool condition) {
  require(condition, "the ranks are out of step: make the same calls on all, with the same egg");
}

template <class T>
void append(payload& out, std::span<T> values) {
  const std::span<const std::byte> bytes = std::as_bytes(values);
  out.insert(out.end(), bytes.begin(), bytes.end());
}

template <class T>
  requires std::is_trivially_copyable_v<T>
payload payload_of(const T& value) {
  const auto bytes = std::as_bytes(std::span(&value, 1));
  return {bytes.begin(), bytes.end()};
}

inline payload payload_of(const std::string& text) {
  const auto bytes = std::as_bytes(std::span(text));
  return {bytes.begin(), bytes.end()};
}

/// Takes `size` bytes off the front of `in`.
inline std::span<const std::byte> take_front(std::span<const std::byte>& in, std::size_t size) {
  require_well_formed(size <= in.size());
  const std::span<const std::byte> front = in.first(size);
  in = in.subspan(size);
  return front;
}

template <class T>
void copy_out(std::span<const std::byte> in, std::span<T> values) {
  require_well_formed(in.size() == values.size_bytes());
  std::ranges::copy(in, std::as_writable_bytes(values).begin());
}

template <class T>
T value_of(std::span<const std::byte> in) {
  if constexpr (std::is_same_v<T, std::string>) {
    return {reinterpret_cast<const char*>(in.data()), in.size()};
  } else {
    T value{};
    copy_out(in, std::span(&value, 1));
    return value;
  }
}

/// Appends `part` after its length, for `take_part` to read.
inline void append_part(payload& out, const payload& part) {
  const auto size = static_cast<std::uint32_t>(part.size());
  append(out, std::span(&size, 1));
  append(out, std::span(part));
}

inline std::span<const std::byte> take_part(std::span<const std::byte>& in) {
  return take_front(in, value_of<std::uint32_t>(take_front(in, sizeof(std::uint32_t))));
}

/// Five base-3 digits have 243 values, which fit a byte.
inline constexpr std::size_t signs_per_byte = 5;

/// Packs shaped fitness in base 3, lowest digit first: −unit, 0 and unit become 0, 1 and 2.
inline payload pack_signs(std::span<const std::int8_t> shaped) {
  payload packed(ceil_div(shaped.size(), signs_per_byte));
  for (std::size_t i = shaped.size(); i-- > 0;) {
    std::byte& digits = packed[i / signs_per_byte];
    digits =
        static_cast<std::byte>(3 * static_cast<int>(digits) + shaped[i] / sign_fitness_unit + 1);
  }
  return packed;
}

inline void unpack_signs(std::span<const std::byte> packed, std::span<std::int8_t> shaped) {
  require_well_formed(packed.size() == ceil_div(shaped.size(), signs_per_byte));
  for (std::size_t i = 0, digits = 0; i < shaped.size(); ++i, digits /= 3) {
    if (i % signs_per_byte == 0) digits = static_cast<std::size_t>(packed[i / signs_per_byte]);
    shaped[i] = static_cast<std::int8_t>((static_cast<int>(digits % 3) - 1) * sign_fitness_unit);
  }
}

}  // namespace egg::detail::inline EGG_TARGET
