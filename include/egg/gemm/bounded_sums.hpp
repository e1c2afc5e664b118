// Products in 16-bit sums, at twice the widening rate, where bounds prove it exact.
//
// The atom multiplies a panel's unsigned bytes u = p + 128 by a row's signed bytes r, adds
// neighbouring products with saturation, and adds that to a wrapping 16-bit sum. Of every four
// terms, the first two go to one sum and the last two to another. Both are widened after each
// segment of the depth. Two things could go wrong:
//
//  - A pair could saturate. It cannot while |r₀ + r₁| ≤ 128, since u ≤ 255. The few steps that
//    hold a larger pair take their even and odd terms in turn, and one product alone always fits.
//  - A sum could wrap. It starts at −128 · Σr, so modulo 2¹⁶ it ends as Σ p·r, and by
//    Cauchy–Schwarz that fits while ‖p‖² · ‖r‖² < 2³⁰ over the sum's own terms. Real activations
//    have outliers, so gemm marks the few *heavy* units that break this, and takes them in 32 bits.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/arch/lanes.hpp"
#include "egg/arch/steps.hpp"
#include "egg/core/matrix_view.hpp"
#include "egg/core/row_summary.hpp"

namespace egg::detail::inline EGG_TARGET {

template <class Arch>
concept has_bounded_atom = Arch::bounded_atom;

/// A norm here is Σ ⌈(x₀² + x₁²) / 32⌉ over pairs. It is kept negative, so that even 64 terms of
/// −128 fit 16 bits.
inline constexpr int norm_shift = 5;
inline constexpr std::int32_t largest_norm_product = (1 << (30 - 2 * norm_shift)) - 1;
inline constexpr int largest_safe_pair = 128;
/// Stands for a level where no segment is short enough.
inline constexpr std::size_t no_level = segment_levels;
/// A heavy unit costs three times a plain one, and the widening atom under twice. So this path
/// pays while at most one unit in so many is heavy.
inline constexpr std::size_t heavy_unit_share = 3;

template <class Arch>
EGG_INLINE i16<Arch> minus_pair_norms(i8<Arch> terms) {
  const i8<Arch> magnitudes = xsimd::abs(terms);
  return Arch::dot_bytes(magnitudes, i8<Arch>(0) - magnitudes) >> norm_shift;
}

/// Minus the largest norms in some panels, for each length of segment.
template <class Arch>
struct panel_norms {
  i16<Arch> least[segment_levels] = {splat<Arch>(0), splat<Arch>(0), splat<Arch>(0),
                                     splat<Arch>(0)};

  /// The level of the longest segments whose sums with these rows cannot wrap.
  template <std::size_t Levels = segment_levels>
  [[nodiscard]] EGG_INLINE std::size_t safe_level(const row_summary& rows) const {
    if constexpr (has_bounded_atom<Arch>) {
      for (std::size_t level = Levels; level-- > 0;) {
        const i16<Arch> within = xsimd::max(least[level], splat<Arch>(-rows.norm_limits[level]));
        if (Arch::is_zero(reinterpret_lanes<i8<Arch>>(within ^ least[level]))) return level;
      }
    }
    return no_level;
  }

  /// The largest norm of a unit of rows whose sums cannot wrap. Where some terms are `saturated`,
  /// it is also less than the norm of such a term alone.
  [[nodiscard]] EGG_INLINE std::int16_t heaviest_unit(bool saturated) const {
    const int norm = max<int>(1, largest_lane(splat<Arch>(0) - least[0]));
    return saturate16(
        min(largest_norm_product / norm, saturated ? 127 * 127 >> norm_shift : INT16_MAX));
  }
};

/// Four bytes, in every word of a vector.
template <class Arch>
EGG_INLINE i16<Arch> repeated_word(const void* bytes) {
  return reinterpret_lanes<i16<Arch>>(i32<Arch>(Arch::word_at(bytes)));
}

template <class Arch, std::size_t Rows>
EGG_INLINE void add_step(i16<Arch> (&partial)[Rows][2], strided<const std::int8_t> rows,
                         std::size_t k, const i16<Arch> (&step)[2]) {
  for_each_row<Rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
    Arch::multiply_add_bytes(partial[i], rows.row(i) + k, step);
  });
}

/// Adds `size` terms to the 16-bit sums of a tile, and moves `rows` and `panel` past them.
template <class Arch, std::size_t Rows>
EGG_INLINE void accumulate_segment(i16<Arch> (&partial)[Rows][2], strided<const std::int8_t>& rows,
                                   const std::int8_t*& panel, std::size_t size, auto& next) {
  const std::int8_t* const end = rows.data + size;
  do {
    if constexpr (requires { Arch::multiply_add_unit(partial, rows.data, rows.stride, panel); }) {
      Arch::multiply_add_unit(partial, rows.data, rows.stride, panel);
    } else {
      for_each_step_of_unit<Arch>(0, [&](std::size_t k) EGG_INLINE_LAMBDA {
        i16<Arch> step[2];
        load_step<Arch>(step, panel, k);
        add_step<Arch>(partial, rows, k, step);
      });
    }
    next.template fetch_for_unit<Arch>();
    panel += depth_unit * Arch::lanes;
  } while ((rows.data += depth_unit) != end);
}

/// The same for a segment with large pairs. `hazards` are those of its units.
template <class Arch, std::size_t Rows>
EGG_INLINE void accumulate_large_pairs(i16<Arch> (&partial)[Rows][2],
                                       strided<const std::int8_t>& rows, const std::int8_t*& panel,
                                       std::size_t size, const std::uint8_t* hazards) {
  keep_loads_in_branch();
  const std::int8_t* const end = rows.data + size;
  unsigned steps = 1;  // the unit's bits that are left, below a marker
  do {
    if (steps == 1) steps = *hazards++ | 16U;
    i16<Arch> step[2];
    load_step<Arch>(step, panel, 0);
    if ((steps & 1) != 0) {
      const i16<Arch> even[2] = {step[0] & splat<Arch>(0xff), step[1] & splat<Arch>(0xff)};
      step[0] ^= even[0];
      step[1] ^= even[1];
      add_step<Arch>(partial, rows, 0, even);
    }
    add_step<Arch>(partial, rows, 0, step);
    steps >>= 1;
    panel += Arch::step_depth * Arch::lanes;
    // Hides the count, or this rare loop would be unrolled.
    asm("" : "+r"(rows.data));
  } while ((rows.data += Arch::step_depth) != end);
}

/// Adds one unit in 32 bits, and moves `rows` and `panel` past it. Its rows are in the signed form,
/// and `zeros` has each one's zero point twice.
template <class Arch, std::size_t Rows>
EGG_INLINE void accumulate_heavy_unit(wide<Arch> (&sums)[Rows], strided<const std::int8_t>& rows,
                                      const std::int8_t*& panel, const std::int16_t* zeros) {
  keep_loads_in_branch();
  const std::int8_t* const end = rows.data + depth_unit;
  do {
    i16<Arch> step[2];
    load_step<Arch>(step, panel, 0);
    for_each_row<2>([&](std::size_t odd) EGG_INLINE_LAMBDA {
      const auto term_of = [&](i16<Arch> pairs)
                               EGG_INLINE_LAMBDA { return (odd == 1 ? pairs : pairs << 8) >> 8; };
      const i16<Arch> signs = splat<Arch>(0x8080);
      const i16<Arch> weights[2] = {term_of(step[0] ^ signs), term_of(step[1] ^ signs)};
      for_each_row<Rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
        const i16<Arch> terms =
            term_of(repeated_word<Arch>(rows.row(i))) - repeated_word<Arch>(zeros + 2 * i);
        sums[i] = sums[i] + wide<Arch>{Arch::dot_pairs(weights[0], terms),
                                       Arch::dot_pairs(weights[1], terms)};
      });
    });
    panel += Arch::step_depth * Arch::lanes;
    asm("" : "+r"(rows.data));
  } while ((rows.data += Arch::step_depth) != end);
}

/// Adds a tile's products to `sums`. The tile starts at row `in_group` of the group that `chunk`
/// starts to describe.
template <class Arch, bool MayBeHeavy, std::size_t Rows>
EGG_INLINE void accumulate_bounded(wide<Arch> (&sums)[Rows], strided<const std::int8_t> rows,
                                   const chunk_summary* chunk, std::size_t in_group,
                                   const std::int8_t* panel, std::size_t depth, std::size_t level,
                                   auto& next) {
  const std::size_t segment = depth_unit << level;
  const std::size_t first_index = segment_index(level, 0);
  const std::size_t end_index = segment_index(level, chunk_units);
  for (std::size_t index = first_index; depth > 0; ++index) {
    if (index == end_index) {
      index = first_index;
      ++chunk;
    }
    const std::int16_t* const starts = chunk->starts[index] + 2 * in_group;
    const std::size_t size = level == 0 ? depth_unit : min(segment, depth);
    depth -= size;
    i16<Arch> partial[Rows][2];
    const auto start = [&]() EGG_INLINE_LAMBDA {
      for_each_row<Rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
        partial[i][0] = partial[i][1] = repeated_word<Arch>(starts + 2 * i);
      });
    };
    if (chunk->hazards[index] == 0) [[likely]] {
      start();
      accumulate_segment<Arch>(partial, rows, panel, size, next);
    } else if (MayBeHeavy && level == 0 && chunk->hazards[index] >= heavy_hazard) {
      accumulate_heavy_unit<Arch>(sums, rows, panel, starts);
      next.template fetch_for_unit<Arch>();
      continue;
    } else {
      start();
      accumulate_large_pairs<Arch>(partial, rows, panel, size,
                                   chunk->hazards + ((index - first_index) << level));
    }
    for_each_row<Rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
      sums[i] = sums[i] + wide<Arch>{Arch::dot_pairs(partial[i][0], splat<Arch>(1)),
                                     Arch::dot_pairs(partial[i][1], splat<Arch>(1))};
    });
  }
}

}  // namespace egg::detail::inline EGG_TARGET
