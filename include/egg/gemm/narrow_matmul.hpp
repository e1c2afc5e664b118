// A product with few outputs, such as a classifier's last layer, would leave most lanes of a panel
// empty. So here a vector runs along the depth: the rows are read where they lie, and each sum is a
// dot product whose lanes are added up at its end.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "egg/arch/lanes.hpp"
#include "egg/core/extent.hpp"
#include "egg/core/gemm_task.hpp"

namespace egg::detail::inline EGG_TARGET {

/// A tile is two rows by this many outputs, which with their operands fill 16 registers.
inline constexpr std::size_t narrow_cols = 5;

template <class Arch>
concept has_byte_dots =
    requires(i32<Arch> sums, i8<Arch> bytes) { Arch::add_dot_bytes(sums, bytes, bytes); };

/// A weight as it is kept, and how many of them a vector holds.
template <class Arch>
using narrow_term = std::conditional_t<has_byte_dots<Arch>, std::int8_t, std::int16_t>;
template <class Arch>
inline constexpr std::size_t narrow_depth = i8<Arch>::size / sizeof(narrow_term<Arch>);

/// Under four vectors of depth, adding up the lanes costs more than the empty ones.
template <class Arch>
EGG_INLINE constexpr bool is_narrow(std::size_t outputs, std::size_t depth) {
  return 3 * round_up(outputs, narrow_cols) <= 2 * Arch::lanes && depth >= 4 * narrow_depth<Arch>;
}

template <class Arch>
EGG_INLINE constexpr std::size_t narrow_size(std::size_t outputs, std::size_t depth) {
  return round_up(outputs, narrow_cols) * ceil_div(depth, narrow_depth<Arch>) * i8<Arch>::size;
}

/// Lays out a vector of each of a tile's outputs, then the next vector of each. The last vector
/// ends with the row, so it overlaps the one before, and has zeros there.
template <class Arch, class Weight>
EGG_INLINE void pack_narrow(std::size_t outputs, std::size_t depth, std::int8_t* packed,
                            std::int32_t* sums, Weight weight) {
  constexpr std::size_t size = narrow_depth<Arch>;
  const std::size_t padded = round_up(depth, narrow_depth<Arch>);
  __builtin_memset(packed, 0, narrow_size<Arch>(outputs, depth));
  for (std::size_t n = 0; n < outputs; ++n) {
    auto* const row = reinterpret_cast<narrow_term<Arch>*>(packed) +
                      (n - n % narrow_cols) * padded + n % narrow_cols * size;
    std::int32_t sum = 0;
#pragma GCC unroll 1
    for (std::size_t k = 0; k < depth; ++k) {
      const std::size_t start = k - k % size;
      sum += row[start * narrow_cols + k - min(start, depth - size)] = weight(n, k);
    }
    sums[n] = sum;
  }
}

/// Sets `part.sums` to the sums of its rows, less their zero points, with every output.
template <class Arch, std::size_t Depth>
EGG_KERNEL void narrow_sums(const byte_operand& given, const patch& part,
                            const extent<Depth> depth_extent, const std::int8_t* const packed,
                            const std::int32_t* const column_sums) {
  constexpr std::size_t size = narrow_depth<Arch>;
  const byte_operand x = given.from(part.row);
  const std::size_t depth = depth_extent.size();
  // The byte atom takes the rows as uint8, and the other takes them as they are.
  const int offset = has_byte_dots<Arch> ? 128 : -x.flip;
  const auto terms_at = [flip = x.flip](const std::int8_t* at) EGG_INLINE_LAMBDA {
    if constexpr (has_byte_dots<Arch>) {
      return i8<Arch>::load_unaligned(at) ^ i8<Arch>(static_cast<std::int8_t>(flip ^ -128));
    } else {
      return load<Arch>(at) & splat<Arch>(flip == 0 ? -1 : 0xff);
    }
  };
  for (std::size_t first = 0; first < part.rows; first += 2) {
    const std::size_t rows[2] = {first, min(first + 1, part.rows - 1)};
    const std::int8_t* weights = packed;
    for (const std::size_t row : rows) store<Arch>(part.sums.row(row), Arch::zero());
    for (std::size_t col = 0; col < part.cols; col += narrow_cols) {
      i32<Arch> sums[2 * narrow_cols];
      for_each_row<2 * narrow_cols>([&](std::size_t i)
                                        EGG_INLINE_LAMBDA { sums[i] = i32<Arch>(0); });
#pragma GCC unroll 1
      for (std::size_t k = 0; k < depth; k += size) {
        const std::size_t at = min(k, depth - size);
        const decltype(terms_at(nullptr)) terms[2] = {terms_at(x.bytes.row(rows[0]) + at),
                                                      terms_at(x.bytes.row(rows[1]) + at)};
        for_each_row<2 * narrow_cols>([&](std::size_t i) EGG_INLINE_LAMBDA {
          const auto own = i8<Arch>::load_unaligned(weights + i / 2 * i8<Arch>::size);
          if constexpr (has_byte_dots<Arch>) {
            sums[i] = Arch::add_dot_bytes(sums[i], terms[i % 2], own);
          } else {
            sums[i] = Arch::add_dot_pairs(sums[i], terms[i % 2], reinterpret_lanes<i16<Arch>>(own));
          }
        });
        weights += narrow_cols * i8<Arch>::size;
      }
      // These may wrap on the way to a result that fits.
      const std::uint32_t zeros[2] = {static_cast<std::uint32_t>(x.zero_of(rows[0]) + offset),
                                      static_cast<std::uint32_t>(x.zero_of(rows[1]) + offset)};
      for_each_row<2 * narrow_cols>([&](std::size_t i) EGG_INLINE_LAMBDA {
        part.sums.row(rows[i % 2])[col + i / 2] = static_cast<std::int32_t>(
            sum_lanes(reinterpret_lanes<u32<Arch>>(sums[i])) -
            zeros[i % 2] * static_cast<std::uint32_t>(column_sums[col + i / 2]));
      });
    }
  }
}

}  // namespace egg::detail::inline EGG_TARGET
