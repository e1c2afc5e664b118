// Products by the saturating byte multiply, widened at once, and still exact. It is for rows that
// are too large for bounded sums, or that meet too few panels to repay their bounds.
//
// A pair of products cannot saturate while |r₀ + r₁| ≤ 128. So rows are staged as bytes about a
// *centre* that keeps nearly all pairs within that. A step of four terms that breaks it, or that
// does not fit four bytes, is an *outlier*: it is staged as zeros, and added later in 32 bits.
//
//   Σ (x − zero)·p = Σ r·(p + 128) − 128 · Σ r + Σ outliers·p + (centre − zero) · Σ p
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/arch/lanes.hpp"
#include "egg/arch/steps.hpp"
#include "egg/core/gemm_task.hpp"
#include "egg/core/matrix_view.hpp"
#include "egg/gemm/bounded_sums.hpp"
#include "egg/gemm/row_summaries.hpp"

namespace egg::detail::inline EGG_TARGET {

struct outlier {
  std::uint32_t row;
  std::uint32_t k;
  std::int16_t terms[4];    ///< less the centre: the two even ones, then the two odd ones
  std::int32_t correction;  ///< takes the step out of its row's correction again
};

/// What rows that are staged about a centre leave out.
struct centred_rows {
  outlier* outliers = nullptr;
  std::size_t outlier_count = 0;
  int centre = 0;                ///< in the signed form
  int shift = 0;                 ///< centre − zero point
  std::uintptr_t next_rows = 0;  ///< where the caller's rows go on
};

/// An outlier takes as long as this atom saves on some hundreds of terms.
EGG_INLINE constexpr std::size_t outlier_limit(std::size_t terms) { return 2 + terms / 512; }

/// Where a zero point is near an end of the range, as after a ReLU, values lie on one side of it. A
/// centre a quarter of the range from that end admits every pair that adds up to 256 or less.
EGG_INLINE constexpr int centre_of(int zero) { return min(max(zero, -64), 64); }

/// Moves a staged step to the list if it is an outlier. Its bytes may have wrapped.
EGG_INLINE void set_aside(centred_rows& centred, std::int8_t* step, std::size_t row,
                          std::size_t k) {
  outlier found{static_cast<std::uint32_t>(row), static_cast<std::uint32_t>(k), {}, 0};
  bool has_wrapped = false;
#pragma GCC unroll 1
  for (std::size_t i = 0; i < 4; ++i) {
    const int term = static_cast<std::int8_t>(step[i] + centred.centre) - centred.centre;
    found.terms[i % 2 * 2 + i / 2] = static_cast<std::int16_t>(term);
    found.correction += 128 * step[i];
    has_wrapped |= term != step[i];
  }
  if (!has_wrapped && magnitude(step[0] + step[1]) <= largest_safe_pair &&
      magnitude(step[2] + step[3]) <= largest_safe_pair) {
    return;
  }
  centred.outliers[centred.outlier_count++] = found;
  __builtin_memset(step, 0, 4);
}

/// Looks at a vector from term `first` of the rows from `row` to before `end`, in the steps whose
/// word of `faults` is not zero. Returns false once there are more than `most` outliers.
template <class Arch>
EGG_KERNEL bool list_outliers(centred_rows& centred, strided<std::int8_t> staged, std::size_t row,
                              std::size_t end, std::size_t first, const std::int32_t* faults,
                              std::size_t most) {
#pragma GCC unroll 1
  for (std::size_t k = first; k < first + i8<Arch>::size; k += 4) {
    if (*faults++ == 0) continue;
    for (std::size_t i = row; i < end; ++i) {
      set_aside(centred, staged.row(i) + k, i, k);
      if (centred.outlier_count > most) return false;
    }
  }
  return true;
}

/// Copies whole groups of rows to `to`, padded to whole vectors, and sets their corrections.
/// Returns false as soon as it has listed one outlier too many.
template <class Arch>
EGG_INLINE bool stage_centred(const byte_operand& given, std::size_t count, std::size_t depth,
                              const strided<std::int8_t> to, std::int32_t* corrections,
                              centred_rows& centred) {
  constexpr std::size_t bytes = i8<Arch>::size;
  const strided<const std::int8_t> rows = given.bytes;
  const std::size_t whole = depth - depth % bytes;
  const auto repeat = [](int value)
                          EGG_INLINE_LAMBDA { return i8<Arch>(static_cast<std::int8_t>(value)); };
  const i8<Arch> centre = repeat(centred.centre ^ given.flip);
  // Only a difference that has wrapped lies outside these.
  const i8<Arch> least = repeat(INT8_MIN - min(centred.centre, 0));
  const i8<Arch> most = repeat(INT8_MAX - max(centred.centre, 0));
  // All the tails are moved first, since a load waits long for the several stores that it spans.
  for (std::size_t row = 0; whole < depth && row < count; ++row) {
    centre.store_unaligned(to.row(row) + whole);
    copy_first<Arch, bytes>(to.row(row) + whole, rows.row(row) + whole, depth - whole);
  }
  for (std::size_t row = 0; row < count; row += group_rows) {
    const std::size_t last = min(count - row, group_rows) - 1;
    const std::int8_t* from[group_rows];
    const auto read = [&](const std::int8_t* first, std::size_t stride) EGG_INLINE_LAMBDA {
      for_each_row<group_rows>([&](std::size_t i)
                                   EGG_INLINE_LAMBDA { from[i] = first + min(i, last) * stride; });
    };
    read(rows.row(row), rows.stride);
    i32<Arch> totals(0);
    for (std::size_t k = 0; k < depth; k += bytes) {
      if (k == whole) {
        keep_loads_in_branch();
        read(to.row(row), to.stride);
      }
      i8<Arch> terms[group_rows];
      for_each_row<group_rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
        terms[i] = i8<Arch>::load_unaligned(from[i] + k) - centre;
      });
      i16<Arch> pairs[group_rows];
      i8<Arch> lowest = least;
      i8<Arch> highest = most;
      i16<Arch> largest = splat<Arch>(largest_safe_pair);
      for_each_row<group_rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
        terms[i].store_unaligned(to.row(row + i) + k);
        pairs[i] = Arch::dot_bytes(i8<Arch>(1), terms[i]);
        lowest = xsimd::min(lowest, terms[i]);
        highest = xsimd::max(highest, terms[i]);
        largest = xsimd::max(largest, xsimd::abs(pairs[i]));
      });
      totals += Arch::dot_pairs(sums_by_unit<Arch>(pairs), splat<Arch>(-128));
      const i8<Arch> faults = (lowest ^ least) | (highest ^ most) |
                              reinterpret_lanes<i8<Arch>>(largest ^ splat<Arch>(largest_safe_pair));
      if (Arch::is_zero(faults)) [[likely]]
        continue;
      std::int32_t words[i32<Arch>::size];
      reinterpret_lanes<i32<Arch>>(faults).store_unaligned(words);
      if (!list_outliers<Arch>(centred, to, row, row + last + 1, k, words,
                               outlier_limit(row * depth + (last + 1) * k))) {
        return false;
      }
    }
    store_corrections<Arch>(corrections + row, totals);
  }
  return true;
}

/// Σ p in each lane. The packed column sums would not do for a piece of the depth.
template <class Arch>
EGG_INLINE wide<Arch> panel_sums(const std::int8_t* panel, std::size_t depth) {
  const std::size_t padded = round_up(depth, depth_unit);
  const i32<Arch> offsets(static_cast<std::int32_t>(padded) * -128);
  wide<Arch> sums{offsets, offsets};
  for (std::size_t k = 0; k < padded; k += depth_unit) {
    i16<Arch> partial[2] = {splat<Arch>(0), splat<Arch>(0)};
    for_each_row<depth_unit / 2>([&](std::size_t i) EGG_INLINE_LAMBDA {
      const auto terms = i8<Arch>::load_unaligned(panel + (k + 2 * i) * Arch::lanes);
      partial[i % 2] += Arch::dot_bytes(terms, i8<Arch>(1));
    });
    sums = sums + wide<Arch>{Arch::dot_pairs(partial[0], splat<Arch>(1)),
                             Arch::dot_pairs(partial[1], splat<Arch>(1))};
  }
  return sums;
}

/// Adds a group of rows by the first `Halves` halves of a panel. Unrolling gains nothing, since the
/// multiplies bound it.
template <class Arch, std::size_t Halves>
EGG_INLINE void accumulate_saturating(wide<Arch> (&sums)[group_rows],
                                      strided<const std::int8_t> rows, const std::int8_t* panel,
                                      std::size_t depth, lookahead& next) {
#pragma GCC unroll 1
  for (std::size_t k = 0; k < depth; k += Arch::step_depth) {
    const auto low = i8<Arch>::load_unaligned(panel + k * Arch::lanes);
    const auto high = i8<Arch>::load_unaligned(panel + (k + 2) * Arch::lanes);
    for_each_row<group_rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
      const auto terms = reinterpret_lanes<i8<Arch>>(i32<Arch>(Arch::word_at(rows.row(i) + k)));
      const i16<Arch> ones = splat<Arch>(1);
      sums[i].low = Arch::add_dot_pairs(sums[i].low, Arch::dot_bytes(low, terms), ones);
      if constexpr (Halves == 2)
        sums[i].high = Arch::add_dot_pairs(sums[i].high, Arch::dot_bytes(high, terms), ones);
    });
    next.fetch();
  }
}

template <class Arch>
EGG_INLINE void add_outliers(strided<std::int32_t> sums, const centred_rows& centred,
                             const std::int8_t* panel) {
  for (std::size_t i = 0; i < centred.outlier_count; ++i) {
    const outlier& each = centred.outliers[i];
    i16<Arch> step[2];
    load_step<Arch>(step, panel, each.k);
    const auto products = [&](i16<Arch> pairs) EGG_INLINE_LAMBDA {
      const i16<Arch> weights = pairs ^ splat<Arch>(0x8080);
      return i32<Arch>(each.correction) +
             Arch::dot_pairs((weights << 8) >> 8, repeated_word<Arch>(each.terms)) +
             Arch::dot_pairs(weights >> 8, repeated_word<Arch>(each.terms + 2));
    };
    std::int32_t* const own = sums.row(each.row);
    store<Arch>(own, load<Arch>(own) + wide<Arch>{products(step[0]), products(step[1])});
  }
}

}  // namespace egg::detail::inline EGG_TARGET
