// How values, fitnesses and votes travel.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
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

/// 3⁵ = 243 fits a byte.
inline constexpr std::size_t signs_per_byte = 5;

/// Each is −unit, 0 or unit, and becomes the digit 0, 1 or 2, the first being the lowest.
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

/// Sums travel in runs of this many. A run is its width in bytes, then each sum in that width: the
/// least of 0, 2, 4 and 8 that holds them all.
inline constexpr std::size_t sums_per_run = 512;

template <class Narrow>
bool pack_run_as(payload& out, std::span<const std::int64_t> run) {
  constexpr int bits = 8 * sizeof(Narrow);
  std::array<Narrow, sums_per_run> narrowed;
  std::uint64_t offset = 0;  // has a bit at or above `bits` only if a sum is out of range
  for (std::size_t i = 0; i < run.size(); ++i) {
    offset |= static_cast<std::uint64_t>(run[i]) + (std::uint64_t{1} << (bits - 1));
    narrowed[i] = static_cast<Narrow>(run[i]);
  }
  if (offset >> (bits - 1) > 1) return false;
  out.push_back(std::byte{sizeof(Narrow)});
  append(out, std::span(narrowed).first(run.size()));
  return true;
}

inline void pack_sums(payload& out, std::span<const std::int64_t> sums) {
  for (std::size_t first = 0; first < sums.size(); first += sums_per_run) {
    const auto run = sums.subspan(first, std::min(sums_per_run, sums.size() - first));
    if (std::ranges::all_of(run, [](std::int64_t sum) { return sum == 0; })) {
      out.push_back(std::byte{0});
    } else if (!pack_run_as<std::int16_t>(out, run) && !pack_run_as<std::int32_t>(out, run)) {
      pack_run_as<std::int64_t>(out, run);
    }
  }
}

template <class Narrow>
void add_run(std::span<const std::byte> packed, std::span<std::int64_t> run) {
  std::array<Narrow, sums_per_run> terms;
  copy_out(packed, std::span(terms).first(run.size()));
  for (std::size_t i = 0; i < run.size(); ++i) run[i] += terms[i];
}

/// Takes them off the front of `packed`. They are added to `sums`, or replace them.
inline void unpack_sums(std::span<const std::byte>& packed, std::span<std::int64_t> sums,
                        bool adds) {
  for (std::size_t first = 0; first < sums.size(); first += sums_per_run) {
    const auto run = sums.subspan(first, std::min(sums_per_run, sums.size() - first));
    const auto width = value_of<std::uint8_t>(take_front(packed, 1));
    const std::span<const std::byte> terms = take_front(packed, width * run.size());
    if (!adds) std::ranges::fill(run, 0);
    if (width == 2) {
      add_run<std::int16_t>(terms, run);
    } else if (width == 4) {
      add_run<std::int32_t>(terms, run);
    } else if (width != 0) {
      add_run<std::int64_t>(terms, run);
    }
  }
}

}  // namespace egg::detail::inline EGG_TARGET
