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
concept has_neighbouring_sums = requires(wide<Arch> sums) { Arch::add_neighbouring_sums(sums); };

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

/// Lane i of the result is the sum of the lanes of `vectors[i]`. Each level of the tree halves the
/// lanes that a vector's sum is spread over, from `Spread` down to one.
template <class Arch, std::size_t Count, std::size_t Spread = i32<Arch>::size>
EGG_INLINE i32<Arch> sums_of_lanes(const i32<Arch> (&vectors)[Count]) {
  if constexpr (Spread == 1) {
    return vectors[0];
  } else {
    i32<Arch> halved[ceil_div(Count, 2)];
    for_each_row<ceil_div(Count, 2)>([&](std::size_t i) EGG_INLINE_LAMBDA {
      halved[i] = Arch::add_neighbouring_sums({vectors[2 * i], vectors[min(2 * i + 1, Count - 1)]});
    });
    return sums_of_lanes<Arch, ceil_div(Count, 2), Spread / 2>(halved);
  }
}

/// Stores a row of a tile, less `zero` times the column sums. These may wrap on the way to a result
/// that fits. Wide vectors also write over later outputs, for which the row has room.
template <class Arch>
EGG_INLINE void store_narrow(std::int32_t* out, const i32<Arch> (&sums)[narrow_cols], int zero,
                             const std::int32_t* column_sums) {
  if constexpr (i32<Arch>::size >= narrow_cols && has_neighbouring_sums<Arch>) {
    (sums_of_lanes<Arch>(sums) - i32<Arch>::load_unaligned(column_sums) * i32<Arch>(zero))
        .store_unaligned(out);
  } else {
    for_each_row<narrow_cols>([&](std::size_t i) EGG_INLINE_LAMBDA {
      out[i] = static_cast<std::int32_t>(sum_lanes(reinterpret_lanes<u32<Arch>>(sums[i])) -
                                         static_cast<std::uint32_t>(zero) *
                                             static_cast<std::uint32_t>(column_sums[i]));
    });
  }
}

/// Sets `part.sums` to the sums of its rows, less their zero points, with every output.
template <class Arch, std::size_t Depth>
EGG_KERNEL void narrow_sums(const byte_operand& given, const patch& given_part,
                            const extent<Depth> depth_extent, const std::int8_t* const packed,
                            const std::int32_t* const column_sums) {
  constexpr std::size_t size = narrow_depth<Arch>;
  constexpr std::size_t height = 2;
  const patch part = given_part;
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
  for (std::size_t first = 0; first < part.rows; first += height) {
    const std::int8_t* rows[height];
    std::int32_t* out[height];
    int zeros[height];
    for_each_row<height>([&](std::size_t i) EGG_INLINE_LAMBDA {
      const std::size_t row = min(first + i, part.rows - 1);
      rows[i] = x.bytes.row(row);
      out[i] = part.sums.row(row);
      zeros[i] = x.zero_of(row) + offset;
      store<Arch>(out[i], Arch::zero());
    });
    const std::int8_t* weights = packed;
    for (std::size_t col = 0; col < part.cols; col += narrow_cols) {
      i32<Arch> sums[height][narrow_cols];
      for_each_row<height * narrow_cols>(
          [&](std::size_t i) EGG_INLINE_LAMBDA { sums[i % height][i / height] = i32<Arch>(0); });
#pragma GCC unroll 1
      for (std::size_t k = 0; k < depth; k += size, weights += narrow_cols * i8<Arch>::size) {
        decltype(terms_at(nullptr)) terms[height];
        for_each_row<height>([&](std::size_t i) EGG_INLINE_LAMBDA {
          terms[i] = terms_at(rows[i] + min(k, depth - size));
        });
        for_each_row<height * narrow_cols>([&](std::size_t i) EGG_INLINE_LAMBDA {
          const auto own = i8<Arch>::load_unaligned(weights + i / height * i8<Arch>::size);
          i32<Arch>& sum = sums[i % height][i / height];
          if constexpr (has_byte_dots<Arch>) {
            sum = Arch::add_dot_bytes(sum, terms[i % height], own);
          } else {
            sum = Arch::add_dot_pairs(sum, terms[i % height], reinterpret_lanes<i16<Arch>>(own));
          }
        });
      }
      for_each_row<height>([&](std::size_t i) EGG_INLINE_LAMBDA {
        store_narrow<Arch>(out[i] + col, sums[i], zeros[i], column_sums + col);
      });
    }
  }
}

}  // namespace egg::detail::inline EGG_TARGET
