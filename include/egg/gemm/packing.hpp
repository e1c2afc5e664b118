// gemm's packed weights, in the signed form. The reference keeps plain rows. The others keep the
// panels' norms, each output's sum, and then the panels, whose lanes are in the order that leaves
// sums in a row. A matrix with few outputs keeps padded rows in place of panels.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "egg/arch/scalar.hpp"
#include "egg/core/gemm_task.hpp"
#include "egg/gemm/narrow_matmul.hpp"
#include "egg/gemm/panels.hpp"

namespace egg::detail::inline EGG_TARGET {

template <class Arch>
struct weights_tag_of {
  using type = Arch;
};
template <class Arch>
  requires std::is_class_v<typename Arch::for_packed_weights>
struct weights_tag_of<Arch> {
  using type = typename Arch::for_packed_weights;
};

/// The tag that packs gemm's weights, and multiplies by them.
template <class Arch>
using weights_tag = typename weights_tag_of<Arch>::type;

/// Where the parts of a packed matrix start.
template <class Arch>
inline constexpr std::size_t column_sums_offset = sizeof(panel_norms<Arch>);

template <class Arch>
EGG_INLINE constexpr std::size_t panels_offset(std::size_t outputs) {
  return column_sums_offset<Arch> + round_up(outputs, 32) * sizeof(std::int32_t);
}

template <class Arch>
EGG_INLINE std::size_t packed_size(std::size_t outputs, std::size_t depth) {
  if constexpr (is_scalar<Arch>) {
    return outputs * depth;
  } else {
    return panels_offset<Arch>(outputs) +
           (is_narrow<Arch>(outputs, depth)
                ? narrow_size<Arch>(outputs, depth)
                : ceil_div(outputs, Arch::lanes) * panel_size<Arch>(depth));
  }
}

/// Σ of a row's signed form.
template <class Arch>
EGG_KERNEL std::int32_t row_sum(const std::int8_t* row, std::size_t depth, std::int8_t flip) {
  std::int32_t sum = 0;
  std::size_t k = 0;
  if constexpr (!is_scalar<Arch>) {
    i32<Arch> sums(0);
    for (; k + Arch::lanes <= depth; k += Arch::lanes) {
      sums += Arch::dot_pairs(load<Arch>(row + k) ^ splat<Arch>(flip), splat<Arch>(1));
    }
    sum = sum_lanes(sums);
  }
#pragma GCC unroll 1
  for (; k < depth; ++k) sum += row[k] ^ flip;
  return sum;
}

/// Fills part of a panel from `words`, which hold four terms of each lane.
template <class Arch>
EGG_KERNEL void pack_words(const std::int32_t (*words)[Arch::lanes], std::size_t depth,
                           std::int8_t* panel, panel_norms<Arch>& norms) {
  pack_panel<Arch>(
      depth,
      [&](std::size_t k) EGG_INLINE_LAMBDA {
        // x86's atoms read these words as they are.
        if constexpr (Arch::unsigned_panels || Arch::unsigned_rows) {
          return load<Arch>(words[k / 4]);
        } else {
          return byte_of_words<Arch>(load<Arch>(words[k / 4]), k % 4);
        }
      },
      panel, norms);
}

/// Packs `count` rows, at most `lanes`, as one panel. Rows move four bytes at a time, and a chunk
/// as a whole, so that no vector waits for its own bytes' stores.
template <class Arch>
EGG_KERNEL void pack_rows(const byte_operand rows, std::size_t count, std::size_t depth,
                          std::int8_t* panel, panel_norms<Arch>& norms) {
  const auto flips = static_cast<std::int32_t>(rows.flip == 0 ? 0 : 0x80808080U);
  for (std::size_t start = 0; start < depth; start += chunk_depth) {
    const std::size_t size = min(chunk_depth, depth - start);
    const std::size_t whole = size / 4;
    alignas(64) std::int32_t words[chunk_depth / 4][Arch::lanes];
    for (std::size_t i = count < Arch::lanes ? 0 : whole; 4 * i < round_up(size, depth_unit); ++i) {
      store<Arch>(words[i], Arch::zero());
    }
    for (std::size_t row = 0; row < count; ++row) {
      const std::int8_t* terms = rows.bytes.row(row) + start;
#pragma GCC unroll 4
      for (std::size_t i = 0; i < whole; ++i) words[i][row] = Arch::word_at(terms + 4 * i) ^ flips;
      if (size % 4 == 0) continue;
      std::int32_t last = flips;
      copy_few<4>(&last, terms + 4 * whole, size % 4);
      words[whole][row] = last ^ flips;
    }
    pack_words<Arch>(words, size, panel, norms);
    panel += panel_size<Arch>(size);
  }
}

/// Packs `count` columns, at most `lanes`, and `size` rows, at most `chunk_depth`, as part of a
/// panel. Adds each column's terms to `sums`.
template <class Arch>
EGG_KERNEL void pack_columns(const byte_operand columns, std::size_t count, std::size_t size,
                             std::int8_t* panel, panel_norms<Arch>& norms, std::int32_t* sums) {
  alignas(64) std::int32_t words[chunk_depth / 4][Arch::lanes];
  i16<Arch> total = splat<Arch>(0);  // 128 terms fit
  i16<Arch> pair[2] = {total, total};
  for (std::size_t k = 0; k < round_up(size, depth_unit); k += 2) {
    i16<Arch> terms[2];
    for_each_row<2>([&](std::size_t i) EGG_INLINE_LAMBDA {
      terms[i] = k + i < size ? load_first<Arch>(columns.bytes.row(k + i), count, columns.flip) ^
                                    splat<Arch>(columns.flip)
                              : splat<Arch>(0);
    });
    total += terms[0] + terms[1];
    pair[0] = pair[1];
    pair[1] = Arch::byte_pairs(terms[0], terms[1]);
    if (k % 4 == 2) store<Arch>(words[k / 4], Arch::to_memory_order(Arch::zip(pair[0], pair[1])));
  }
  store<Arch>(sums, load<Arch>(sums) + Arch::to_memory_order(Arch::widen(total)));
  pack_words<Arch>(words, size, panel, norms);
}

/// Only the tags that leave zero points to the column sums need those.
template <class Arch>
EGG_INLINE void pack_all_rows(const byte_operand& weights, std::size_t outputs, std::size_t depth,
                              std::int8_t* panels, panel_norms<Arch>& norms, std::int32_t* sums) {
  for (std::size_t n = 0; n < outputs; n += Arch::lanes) {
    const std::size_t count = min(Arch::lanes, outputs - n);
    pack_rows<Arch>(weights.from(n), count, depth, panels + n * round_up(depth, depth_unit), norms);
    for (std::size_t i = n; !has_bounded_atom<Arch> && i < n + count; ++i) {
      sums[i] = row_sum<Arch>(weights.bytes.row(i), depth, weights.flip);
    }
  }
}

/// Term `k` of an output, in the signed form.
EGG_INLINE std::int8_t weight_at(const pack_task& task, std::size_t output, std::size_t k) {
  const strided<const std::int8_t> bytes = task.weights.bytes;
  const std::int8_t stored =
      task.layout == weight_layout::n_by_k ? bytes.row(output)[k] : bytes.row(k)[output];
  return static_cast<std::int8_t>(stored ^ task.weights.flip);
}

template <class Arch>
EGG_KERNEL void pack_weights(const pack_task& task, std::int8_t* packed) {
  const std::size_t outputs = task.outputs;
  const std::size_t depth = task.depth;
  if constexpr (is_scalar<Arch>) {
    for (std::size_t n = 0; n < outputs; ++n) {
      for (std::size_t k = 0; k < depth; ++k) packed[n * depth + k] = weight_at(task, n, k);
    }
  } else {
    panel_norms<Arch> norms;
    auto* const sums = reinterpret_cast<std::int32_t*>(packed + column_sums_offset<Arch>);
    std::int8_t* const panels = packed + panels_offset<Arch>(outputs);
    __builtin_memset(packed, 0, panels_offset<Arch>(outputs));
    if (is_narrow<Arch>(outputs, depth)) {
      pack_narrow<Arch>(outputs, depth, panels, sums,
                        [&](std::size_t n, std::size_t k) { return weight_at(task, n, k); });
    } else if (task.layout == weight_layout::n_by_k) {
      pack_all_rows<Arch>(task.weights, outputs, depth, panels, norms, sums);
    } else {
      // Across the rows first, so that each cache line is fetched once.
      for (std::size_t k = 0; k < depth; k += chunk_depth) {
        for (std::size_t n = 0; n < outputs; n += Arch::lanes) {
          pack_columns<Arch>(
              task.weights.from(k, n), min(Arch::lanes, outputs - n), min(chunk_depth, depth - k),
              panels + n * round_up(depth, depth_unit) + k * Arch::lanes, norms, sums + n);
        }
      }
    }
    __builtin_memcpy(packed, &norms, sizeof(norms));
  }
}

}  // namespace egg::detail::inline EGG_TARGET
