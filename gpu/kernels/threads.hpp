// What all kernels use: a thread's place, and sixteen values at a time.
//
// A machine's header comes before any kernel's, and supplies the instructions: gpu/cuda/machine.hpp
// lists them.
#pragma once

#ifndef EGG_DEVICE
#error "include a machine.hpp before the kernels"
#endif

#include "gpu/kernels/tasks.hpp"

namespace egg::detail::gpu {

EGG_DEVICE u64 global_thread() { return u64{group_index()} * group_threads + thread_index(); }

/// A thread's number as two coordinates.
struct place {
  u64 row;
  u32 col;
};

EGG_DEVICE place split_index(u64 index, u32 cols) {
  // A 64-bit division is a subroutine.
  const u64 row = index <= UINT32_MAX ? static_cast<u32>(index) / cols : index / cols;
  return {row, static_cast<u32>(index - row * cols)};
}

/// The row of this thread's unit, and its first feature.
EGG_DEVICE place unit_place(u32 features) {
  const place at = split_index(global_thread(), (features + unit - 1) / unit);
  return {at.row, at.col * unit};
}

template <u32 Words>
struct alignas(Words >= 4 ? 16 : 4 * Words) packed {
  u32 words[Words];

  /// A dot product with a single 1 extracts a byte and adds it in one instruction, and on the
  /// multiplier, which has less to do than the unit that shifts.
  [[nodiscard]] EGG_MEMBER int byte(u32 index, int plus = 0) const {
    return dot_bytes(words[index / 4], 1U << (8 * (index % 4)), plus);
  }
  [[nodiscard]] EGG_MEMBER int half(u32 index) const {
    return static_cast<std::int16_t>(words[index / 2] >> (16 * (index % 2)));
  }
} __attribute__((may_alias));

template <u32 Words = unit / 4>
EGG_DEVICE packed<Words> load(const void* from) {
  return *static_cast<const packed<Words>*>(from);
}

template <u32 Words>
EGG_DEVICE void store(void* to, const packed<Words>& values) {
  *static_cast<packed<Words>*>(to) = values;
}

/// Calls `visit(0)` to `visit(Count - 1)` with no loop left, so that arrays stay in registers.
template <u32 Count = unit, class Visit>
EGG_DEVICE void unrolled(const Visit& visit) {
  EGG_UNROLL
  for (u32 i = 0; i < Count; ++i) visit(i);
}

/// The low byte of `value(i)` for each i.
template <u32 Count = unit, class Value>
EGG_DEVICE packed<Count / 4> bytes_from(const Value& value) {
  packed<Count / 4> bytes;
  unrolled<Count / 4>([&](u32 i) {
    bytes.words[i] = low_bytes(value(4 * i), value(4 * i + 1), value(4 * i + 2), value(4 * i + 3));
  });
  return bytes;
}

template <u32 Count = unit, class Value>
EGG_DEVICE void store_bytes(void* to, const Value& value) {
  store(to, bytes_from<Count>(value));
}

/// Byte j of word i changes places with byte i of word j.
EGG_DEVICE packed<4> transposed(const packed<4>& rows) {
  packed<4> cols;
  unrolled<2>([&](u32 half) {
    const u32 zip = half == 0 ? 0x5140 : 0x7362;
    const u32 first_two = permute_bytes(rows.words[0], rows.words[1], zip);
    const u32 last_two = permute_bytes(rows.words[2], rows.words[3], zip);
    cols.words[2 * half] = permute_bytes(first_two, last_two, 0x5410);
    cols.words[2 * half + 1] = permute_bytes(first_two, last_two, 0x7632);
  });
  return cols;
}

template <class Value>
EGG_DEVICE void store_halves(void* to, const Value& value) {
  packed<unit / 2> halves;
  unrolled<unit / 2>([&](u32 i) {
    halves.words[i] = (static_cast<u32>(value(2 * i)) & 0xffff) | static_cast<u32>(value(2 * i + 1))
                                                                      << 16;
  });
  store(to, halves);
}

template <u32 Words>
EGG_DEVICE int dot(const packed<Words>& first, const packed<Words>& second, int sum) {
  unrolled<Words>([&](u32 i) { sum = dot_bytes(first.words[i], second.words[i], sum); });
  return sum;
}

/// The lanes of a row: the threads that share it. Every thread of a wave must reach a shuffle, so
/// those past the last row stay, with nothing to visit.
struct row_lanes {
  u64 row;
  u32 index;  ///< this thread's
  u32 count;
  u32 features;

  /// Calls `visit(first feature)` for each of this thread's units.
  template <class Visit>
  EGG_MEMBER void each_unit(const Visit& visit) const {
    for (u32 k = index * unit; k < features; k += count * unit) visit(k);
  }

  [[nodiscard]] EGG_MEMBER bool is_first() const { return index == 0 && features > 0; }

  [[nodiscard]] EGG_MEMBER int sum(int value) const {
    for (u32 mask = count / 2; mask > 0; mask /= 2) value += shuffle_xor(value, mask);
    return value;
  }

  [[nodiscard]] EGG_MEMBER int maximum(int value) const {
    for (u32 mask = count / 2; mask > 0; mask /= 2) value = max(value, shuffle_xor(value, mask));
    return value;
  }
};

EGG_DEVICE row_lanes lanes_of_row(u64 rows, u32 features) {
  const u32 count = lanes_for(features);
  const place at = split_index(global_thread(), count);
  return {at.row < rows ? at.row : 0, at.col, count, at.row < rows ? features : 0};
}

}  // namespace egg::detail::gpu
