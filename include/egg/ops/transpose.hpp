// Copies between rows, one for each of a block's first members, and lanes.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/arch/lanes.hpp"
#include "egg/ops/descriptor.hpp"

namespace egg::detail::inline EGG_TARGET {

/// A plane and rows of bytes, `row_of(lane)`, exchange this many features at a time, as two words.
inline constexpr std::size_t transposed_unit = 8;

template <class Arch, class Row>
EGG_INLINE void gather_plane(std::int16_t* plane, std::size_t features, Row row_of) {
  // Some features are gathered before any is read, since a load waits long for the stores it spans.
  constexpr std::size_t run = 4 * transposed_unit;
  for (std::size_t first = 0; first < features; first += run) {
    const std::size_t size = min(run, features - first);
    alignas(64) std::int32_t words[run / 4][Arch::lanes];
    for (std::size_t k = 0; k < size; k += transposed_unit) {
#pragma GCC unroll 8
      for (std::size_t lane = 0; lane < Arch::lanes; ++lane) {
        const std::int8_t* bytes = row_of(lane) + first + k;
        words[k / 4][Arch::wide_position(lane)] = Arch::word_at(bytes);
        words[k / 4 + 1][Arch::wide_position(lane)] = Arch::word_at(bytes + 4);
      }
    }
    for (std::size_t k = 0; k < size; k += 4) {
      const wide<Arch> four = load<Arch>(words[k / 4]);
      for_each_row<4>([&](std::size_t i) EGG_INLINE_LAMBDA {
        store<Arch>(plane + (first + k + i) * Arch::lanes, byte_of_words<Arch>(four, i));
      });
    }
  }
}

template <class Arch, class Row>
EGG_INLINE void scatter_plane(const std::int16_t* plane, std::size_t features, Row row_of) {
  const auto byte_pair = [&](std::size_t k) EGG_INLINE_LAMBDA {
    return Arch::byte_pairs(load<Arch>(plane + k * Arch::lanes),
                            load<Arch>(plane + (k + 1) * Arch::lanes));
  };
  for (std::size_t k = 0; k < features; k += transposed_unit) {
    alignas(64) std::int32_t words[2][Arch::lanes];
    store<Arch>(words[0], Arch::zip(byte_pair(k), byte_pair(k + 2)));
    store<Arch>(words[1], Arch::zip(byte_pair(k + 4), byte_pair(k + 6)));
#pragma GCC unroll 8
    for (std::size_t lane = 0; lane < Arch::lanes; ++lane) {
      std::int8_t* bytes = row_of(lane) + k;
      __builtin_memcpy(bytes, &words[0][Arch::wide_position(lane)], 4);
      __builtin_memcpy(bytes + 4, &words[1][Arch::wide_position(lane)], 4);
    }
  }
}

/// The rows of the members of one sign, by lane.
template <class T>
EGG_INLINE auto rows_of_sign(const matrix_view<T>& rows, std::size_t sign) {
  return [first = rows.row(sign), stride = pair_signs * rows.stride()](std::size_t lane)
             EGG_INLINE_LAMBDA { return first + lane * stride; };
}

/// Calls `copy(a value among the lanes, the same among the rows)` for each.
template <class Arch, class T, class Copy>
EGG_INLINE void for_each_transposed(lane_values lanes, const matrix_view<T>& rows, Copy copy) {
  const strided<T> all{rows.data(), rows.stride()};
  for (std::size_t member = 0, members = rows.rows(); member < members; ++member) {
    std::int16_t* lane = lanes.data + member_offset<Arch>(member, lanes.features);
    T* row = all.row(member);
    for (std::size_t k = 0; k < lanes.features; k += feature_unit) {
      asm volatile("");  // or GCC vectorises this loop, into 13 KB that are no faster
      for_each_row<feature_unit>(
          [&](std::size_t i) EGG_INLINE_LAMBDA { copy(lane[(k + i) * Arch::lanes], row[k + i]); });
    }
  }
}

struct to_lanes_op {
  static constexpr const char* name = "write";

  template <class Arch>
  static void run_lanes(lane_values to, const const_rows& from) {
    if (from.rows() < pair_signs * Arch::lanes) {
      for_each_transposed<Arch>(
          to, from, [](std::int16_t& lane, std::int8_t value) EGG_INLINE_LAMBDA { lane = value; });
      return;
    }
    for (std::size_t sign = 0; sign < pair_signs; ++sign) {
      gather_plane<Arch>(to.data + plane_offset<Arch>(sign, to.features), to.features,
                         rows_of_sign(from, sign));
    }
  }
};

template <class T>
struct from_lanes_op {
  static constexpr const char* name = "read";

  template <class Arch>
  static void run_lanes(const matrix_view<T>& to, lane_values from) {
    if constexpr (sizeof(T) == 1) {
      if (to.rows() == pair_signs * Arch::lanes) {
        for (std::size_t sign = 0; sign < pair_signs; ++sign) {
          scatter_plane<Arch>(from.data + plane_offset<Arch>(sign, from.features), from.features,
                              rows_of_sign(to, sign));
        }
        return;
      }
    }
    for_each_transposed<Arch>(from, to, [](std::int16_t lane, T& value) EGG_INLINE_LAMBDA {
      value = static_cast<T>(lane);
    });
  }
};

}  // namespace egg::detail::inline EGG_TARGET
