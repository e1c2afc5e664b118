// Copies between rows, one for each of a block's first members, and lanes.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/arch/lanes.hpp"
#include "egg/ops/descriptor.hpp"

namespace egg::detail::inline EGG_TARGET {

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
    for_each_transposed<Arch>(
        to, from, [](std::int16_t& lane, std::int8_t value) EGG_INLINE_LAMBDA { lane = value; });
  }
};

template <class T>
struct from_lanes_op {
  static constexpr const char* name = "read";

  template <class Arch>
  static void run_lanes(const matrix_view<T>& to, lane_values from) {
    for_each_transposed<Arch>(from, to, [](std::int16_t lane, T& value) EGG_INLINE_LAMBDA {
      value = static_cast<T>(lane);
    });
  }
};

}  // namespace egg::detail::inline EGG_TARGET
