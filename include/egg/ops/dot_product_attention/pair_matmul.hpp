// The int16 product of float attention. A word holds a pair of int16, and a panel is two vectors of
// words for each step of the depth. The sums are exact, so which values share a word may depend on
// the instruction set: they are those one vector apart.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/arch/float_formulas.hpp"
#include "egg/arch/floats.hpp"
#include "egg/core/matrix_view.hpp"

namespace egg::detail::inline EGG_TARGET {

template <class Arch>
inline constexpr std::size_t pair_panel_width = 2 * float_lanes<Arch>;

/// Each lane of `low` and `high`, rounded to int16, as the halves of a word.
template <class Arch>
EGG_INLINE float_bits<Arch> rounded_pairs(ordered<floats<Arch>> low, ordered<floats<Arch>> high) {
  return (__builtin_bit_cast(float_bits<Arch>, (low + rounding_offset).value) & 0xffffU) |
         (__builtin_bit_cast(float_bits<Arch>, (high + rounding_offset).value) << 16);
}

/// The same for values that are not negative, in one step less. What is added to `high` cancels the
/// upper half of `low`'s offset: 0x4b40 + 0xb4c0 = 2¹⁶.
template <class Arch>
EGG_INLINE float_bits<Arch> rounded_unsigned_pairs(ordered<floats<Arch>> low,
                                                   ordered<floats<Arch>> high) {
  return __builtin_bit_cast(float_bits<Arch>, (low + rounding_offset).value) +
         (__builtin_bit_cast(float_bits<Arch>, (high + (rounding_offset + 0xb4c0)).value) << 16);
}

/// The low half of each word of `words` times that of `pair`, plus the same of the high halves.
EGG_INLINE float_bits<arch::scalar> scalar_dot_pairs(float_bits<arch::scalar> words,
                                                     std::uint32_t pair) {
  using bits = float_bits<arch::scalar>;
  const auto upper = [](bits both) EGG_INLINE_LAMBDA {
    return __builtin_bit_cast(bits, __builtin_bit_cast(whole_numbers<arch::scalar>, both) >> 16);
  };
  const bits pairs = bits{} + pair;
  return upper(words << 16) * upper(pairs << 16) + upper(words) * upper(pairs);
}

/// sums += the dot products of one word of a row with a step of a panel.
template <class Arch>
EGG_INLINE void add_pair_products(float_bits<Arch> (&sums)[2], const std::uint32_t* word,
                                  const float_bits<Arch> (&step)[2]) {
  const auto pair = load_vector<std::uint32_t>(word);
  for_each_row<2>([&](std::size_t j) EGG_INLINE_LAMBDA {
    if constexpr (is_scalar<Arch>) {
      sums[j] += scalar_dot_pairs(step[j], pair);
    } else {
      using i16 = typename Arch::i16;
      const auto total =
          Arch::add_dot_pairs(as_batch<typename Arch::i32>(sums[j]), as_batch<i16>(step[j]),
                              as_batch<i16>(float_bits<Arch>{} + pair));
      sums[j] = __builtin_bit_cast(float_bits<Arch>, total.data);
    }
  });
}

/// Writes lane i of four vectors side by side at `to` + i · `stride`.
template <class Arch>
EGG_INLINE void store_transposed(std::uint32_t* to, std::size_t stride,
                                 const float_bits<Arch> (&rows)[4]) {
  using four = typename vector_of<std::uint32_t, 4>::type;
  const auto low = [](four a, four b) EGG_INLINE_LAMBDA { return four{a[0], b[0], a[1], b[1]}; };
  const auto high = [](four a, four b) EGG_INLINE_LAMBDA { return four{a[2], b[2], a[3], b[3]}; };
  for_each_row<float_lanes<Arch> / 4>([&](std::size_t part) EGG_INLINE_LAMBDA {
    const auto of = [&](std::size_t row) EGG_INLINE_LAMBDA {
      return load_vector<four>(reinterpret_cast<const char*>(&rows[row]) + part * sizeof(four));
    };
    const four even[2] = {low(of(0), of(2)), high(of(0), of(2))};
    const four odd[2] = {low(of(1), of(3)), high(of(1), of(3))};
    for_each_row<2>([&](std::size_t i) EGG_INLINE_LAMBDA {
      store_vector(to + (4 * part + 2 * i) * stride, low(even[i], odd[i]));
      store_vector(to + (4 * part + 2 * i + 1) * stride, high(even[i], odd[i]));
    });
  });
}

struct pair_product {
  strided<const std::uint32_t> rows;  ///< with room for whole tiles
  std::size_t row_count;
  strided<const std::uint32_t> panels;
  std::size_t panel_count;
  std::size_t depth;    ///< in words
  strided<float> sums;  ///< receives int32, for whole tiles
};

template <class Arch>
EGG_KERNEL void multiply_pairs(const pair_product& given) {
  using bits = float_bits<Arch>;
  constexpr std::size_t lanes = float_lanes<Arch>;
  constexpr std::size_t height = float_tile_rows<Arch>;
  const pair_product task = given;
  for (std::size_t panel = 0; panel < task.panel_count; ++panel) {
    for (std::size_t row = 0; row < task.row_count; row += height) {
      bits sums[height][2] = {};
      const std::uint32_t* steps = task.panels.row(panel);
      const std::uint32_t* words = task.rows.row(row);
#pragma GCC unroll 2
      for (std::size_t k = 0; k < task.depth; ++k, steps += 2 * lanes) {
        const bits step[2] = {load_vector<bits>(steps), load_vector<bits>(steps + lanes)};
        for_each_row<height>([&](std::size_t i) EGG_INLINE_LAMBDA {
          add_pair_products<Arch>(sums[i], words + i * task.rows.stride + k, step);
        });
      }
      for_each_row<2 * height>([&](std::size_t i) EGG_INLINE_LAMBDA {
        store_vector(task.sums.row(row + i / 2) + (2 * panel + i % 2) * lanes, sums[i / 2][i % 2]);
      });
    }
  }
}

}  // namespace egg::detail::inline EGG_TARGET
