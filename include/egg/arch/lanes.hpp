// Loads, stores and sums that every kernel builds from an instruction set's primitives.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/arch/batches.hpp"
#include "egg/core/config.hpp"
#include "egg/core/fixed_point.hpp"

namespace egg::detail::inline EGG_TARGET {

template <class Arch>
using i8 = typename Arch::i8;
template <class Arch>
using i16 = typename Arch::i16;
template <class Arch>
using u16 = typename Arch::u16;
template <class Arch>
using i32 = typename Arch::i32;
template <class Arch>
using u32 = typename Arch::u32;
template <class Arch>
using wide = typename Arch::wide;

template <class Arch>
EGG_INLINE i16<Arch> splat(int value) {
  return i16<Arch>(static_cast<std::int16_t>(value));
}

template <class Arch>
EGG_INLINE i16<Arch> clamp_lanes(i16<Arch> values, int lowest, int highest) {
  return xsimd::min(xsimd::max(values, splat<Arch>(lowest)), splat<Arch>(highest));
}

template <class Arch>
EGG_INLINE i16<Arch> clip_lanes(i16<Arch> values) {
  return clamp_lanes<Arch>(values, -int8_limit, int8_limit);
}

template <class Arch>
EGG_INLINE i16<Arch> load(const std::int16_t* values) {
  return i16<Arch>::load_unaligned(values);
}

template <class Arch>
EGG_INLINE i16<Arch> load(const std::int8_t* values) {
  return Arch::load_bytes(values);
}

/// A `wide` as it lies in memory, with no change of order.
template <class Arch>
EGG_INLINE wide<Arch> load(const std::int32_t* values) {
  return {i32<Arch>::load_unaligned(values), i32<Arch>::load_unaligned(values + Arch::lanes / 2)};
}

template <class Arch>
EGG_INLINE void store(std::int16_t* out, i16<Arch> values) {
  values.store_unaligned(out);
}

template <class Arch>
EGG_INLINE void store(std::int8_t* out, i16<Arch> values) {
  Arch::store_bytes(out, values);
}

template <class Arch>
EGG_INLINE void store(std::int32_t* out, wide<Arch> values) {
  values.low.store_unaligned(out);
  values.high.store_unaligned(out + Arch::lanes / 2);
}

/// Calls `visit(first, count)` for each vector of `size` values. `count` is a constant for whole
/// ones, so that only the last pays for a partial load or store.
template <class Arch, class Visit>
EGG_INLINE void for_each_vector(std::size_t size, Visit visit) {
  const std::size_t whole = size - size % Arch::lanes;
#pragma GCC unroll 2
  for (std::size_t first = 0; first < whole; first += Arch::lanes) visit(first, Arch::lanes);
  if (whole < size) visit(whole, size - whole);
}

/// GCC hoists the work that two branches share, and then has to spill its results. This hides that
/// their loads are the same.
EGG_INLINE void keep_loads_in_branch() { asm volatile("" ::: "memory"); }

/// Asks for `size` bytes from `offset` on. They may lie past the end of what `base` points into.
EGG_INLINE void prefetch(const void* base, std::size_t offset, std::size_t size) {
  const std::uintptr_t first = reinterpret_cast<std::uintptr_t>(base) + offset;
#pragma GCC unroll 4
  for (std::size_t at = 0; at < size; at += 64) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a pointer may not leave its array
    __builtin_prefetch(reinterpret_cast<const void*>(first + at));
  }
}

/// Asks to own a line, which another core may hold. x86 compilers ignore the wish to write unless
/// they are given a flag, and the x86-64 processors that lack the instruction pass over it.
EGG_INLINE void prefetch_to_write(const void* line) {
#ifdef __x86_64__
  asm("prefetchw (%0)" : : "r"(line));
#else
  __builtin_prefetch(line, 1);
#endif
}

/// Copies fewer than `Limit` bytes, in two overlapping moves and without a call.
template <std::size_t Limit>
EGG_INLINE void copy_few(void* to, const void* from, std::size_t size) {
  constexpr std::size_t half = Limit / 2;
  if (size >= half) {
    __builtin_memcpy(to, from, half);
    __builtin_memcpy(static_cast<char*>(to) + size - half,
                     static_cast<const char*>(from) + size - half, half);
  } else if constexpr (half > 1) {
    copy_few<half>(to, from, size);
  }
}

/// Copies the first `count` of `Size` values, and leaves the rest of `to` as it is.
template <class Arch, std::size_t Size, class T>
EGG_INLINE void copy_first(T* to, const T* from, std::size_t count) {
  if constexpr (Arch::masks_bytes) {
    Arch::template copy_masked<Size * sizeof(T)>(to, from, count * sizeof(T));
  } else {
    copy_few<Size * sizeof(T)>(to, from, count * sizeof(T));
  }
}

/// The same from a whole array.
template <class Arch, class T, std::size_t Size>
EGG_INLINE void write_first(T* to, const T (&padded)[Size], std::size_t count) {
  if constexpr (Arch::masks_bytes) {
    Arch::template store_masked<sizeof(padded)>(to, padded, count * sizeof(T));
  } else {
    copy_few<sizeof(padded)>(to, padded, count * sizeof(T));
  }
}

/// `read(values)`, which takes `Size` of them, where only `count` may be touched. The others are
/// `fill`.
template <class Arch, std::size_t Size, class T, class Read>
EGG_INLINE auto read_first(const T* values, std::size_t count, T fill, Read read) {
  if (count >= Size) [[likely]] {
    return read(values);
  }
  T padded[Size];
  for (T& value : padded) value = fill;
  if constexpr (Arch::masks_bytes) {
    Arch::template merge_masked<sizeof(padded)>(padded, values, count * sizeof(T));
  } else {
    copy_few<sizeof(padded)>(padded, values, count * sizeof(T));
  }
  return read(padded);
}

template <class Arch, class T>
EGG_INLINE auto load_first(const T* values, std::size_t count, T fill = 0) {
  return read_first<Arch, Arch::lanes>(
      values, count, fill, [](const T* all) EGG_INLINE_LAMBDA { return load<Arch>(all); });
}

/// To int32, in memory order.
template <class Arch>
EGG_INLINE wide<Arch> load_first_widened(const std::int8_t* values, std::size_t count) {
  return read_first<Arch, Arch::lanes, std::int8_t>(
      values, count, 0,
      [](const std::int8_t* all) EGG_INLINE_LAMBDA { return Arch::load_widened(all); });
}

template <class Arch>
EGG_INLINE i8<Arch> load_first_bytes(const std::int8_t* values, std::size_t count) {
  return read_first<Arch, i8<Arch>::size, std::int8_t>(
      values, count, 0,
      [](const std::int8_t* all) EGG_INLINE_LAMBDA { return i8<Arch>::load_unaligned(all); });
}

/// Writes only the first `count` lanes to memory.
template <class Arch, class T, class Lanes>
EGG_INLINE void store_first(T* out, std::size_t count, Lanes values) {
  if (count >= Arch::lanes) [[likely]] {
    store<Arch>(out, values);
    return;
  }
  T padded[Arch::lanes];
  store<Arch>(padded, values);
  write_first<Arch>(out, padded, count);
}

/// The range of what can be added to int32 lanes without wrapping.
template <class Batch>
EGG_INLINE Batch lowest_addend(Batch values) {
  return Batch(INT32_MIN) - xsimd::min(values, Batch(0));
}

template <class Batch>
EGG_INLINE Batch highest_addend(Batch values) {
  return Batch(INT32_MAX) - xsimd::max(values, Batch(0));
}

template <class Batch>
EGG_INLINE Batch add_saturated(Batch first, Batch second) {
  return xsimd::min(xsimd::max(first, lowest_addend(second)), highest_addend(second)) + second;
}

/// All ones in the first `count` lanes, and zero in the others.
template <class Arch>
EGG_INLINE i16<Arch> first_lanes(std::size_t count) {
  static constexpr std::int16_t window[64] = {-1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1,
                                              -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1,
                                              -1, -1, -1, -1, -1, -1, -1, -1, -1, -1};
  return load<Arch>(window + 32 - count);
}

/// Signed byte `index` of each word, in the lane order of `narrow`.
template <class Arch>
EGG_INLINE i16<Arch> byte_of_words(wide<Arch> words, std::size_t index) {
  const auto above = static_cast<int>(24 - 8 * index);
  return Arch::narrow({(words.low << above) >> 24, (words.high << above) >> 24});
}

/// −1 in each negative byte, and 0 in the others.
template <class Arch>
EGG_INLINE i8<Arch> negative_bytes(i8<Arch> values) {
  using bytes [[gnu::vector_size(2 * Arch::lanes)]] = std::int8_t;
  return i8<Arch>(__builtin_bit_cast(typename i8<Arch>::register_type,
                                     __builtin_bit_cast(bytes, values.data) < 0));
}

template <class Arch>
EGG_INLINE std::int32_t sum_of(wide<Arch> values) {
  return sum_lanes(values.low + values.high);
}

/// Sets `out` to the sum of each vector's lanes, or with `adds` adds those to it.
template <class Arch>
EGG_INLINE void store_four_sums(std::int32_t* out, const i32<Arch> (&values)[4], bool adds) {
  using four = std::int32_t __attribute__((vector_size(16)));
  four folded[4];
  for_each_row<4>([&](std::size_t i) EGG_INLINE_LAMBDA {
    folded[i] = fold_halves<four, sizeof(values[i].data), std::int32_t>(
        &values[i].data, [](auto low, auto high) EGG_INLINE_LAMBDA { return low + high; });
  });
  const auto merged = [](four a, four b) EGG_INLINE_LAMBDA {
    return four{a[0], b[0], a[1], b[1]} + four{a[2], b[2], a[3], b[3]};
  };
  four sums = merged(merged(folded[0], folded[2]), merged(folded[1], folded[3]));
  if (adds) sums += four{out[0], out[1], out[2], out[3]};
  __builtin_memcpy(out, &sums, sizeof(sums));
}

/// In a block, a lane is a pair. Activations are two planes of features × lanes: first that of the
/// members which add their pair's perturbation, then that of those which subtract it. Sums over
/// features are then vertical, and both planes read the same noise.
inline constexpr std::size_t pair_signs = 2;

template <class Arch>
EGG_INLINE constexpr std::size_t plane_offset(std::size_t sign, std::size_t features,
                                              std::size_t feature = 0) {
  return (sign * features + feature) * Arch::lanes;
}

/// Where a member's first feature is. Each further one is `lanes` on.
template <class Arch>
EGG_INLINE std::size_t member_offset(std::size_t member, std::size_t features) {
  return plane_offset<Arch>(member % 2, features) + member / 2;
}

/// Σ term(sign, i) for i < count, in each lane of both planes. Runs of `Run` terms are added in 16
/// bits, so the caller must know that they fit.
template <class Arch, std::size_t Run, class Term>
EGG_INLINE void widening_sums(wide<Arch> (&totals)[pair_signs], std::size_t count, Term term) {
  const auto add_run = [&](std::size_t first, std::size_t size) EGG_INLINE_LAMBDA {
    i16<Arch> partial[pair_signs] = {splat<Arch>(0), splat<Arch>(0)};
#pragma GCC unroll 16
    for (std::size_t i = 0; i < size; ++i) {
      partial[0] += term(0, first + i);
      partial[1] += term(1, first + i);
    }
    totals[0] = totals[0] + Arch::widen(partial[0]);
    totals[1] = totals[1] + Arch::widen(partial[1]);
  };
  const std::size_t rest = count % Run;
  totals[0] = totals[1] = Arch::zero();
  add_run(count - rest, rest);
  for (std::size_t first = 0; first < count - rest; first += Run) add_run(first, Run);
}

}  // namespace egg::detail::inline EGG_TARGET
