// The rows of a product, made ready for the atoms a block at a time.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/arch/lanes.hpp"
#include "egg/core/gemm_task.hpp"
#include "egg/core/matrix_view.hpp"
#include "egg/core/row_summary.hpp"
#include "egg/gemm/bounded_sums.hpp"
#include "egg/gemm/row_summaries.hpp"
#include "egg/gemm/saturating_sums.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Rows that can be read to a multiple of `depth_unit`, and what the atom must know of them.
struct ready_rows {
  strided<const std::int8_t> values;
  const std::int32_t* corrections;
  const chunk_summary* chunks;
  std::size_t level;
  bool are_far = false;  ///< not in the near caches, so each tile asks for the next
  const centred_rows* centred = nullptr;  ///< for the saturating atom
  /// For `add_strip`, where it takes every term: each row's correction, in each lane of a vector.
  const std::int32_t* spread_corrections = nullptr;

  /// Those from `row` on, which starts a group.
  [[nodiscard]] EGG_INLINE ready_rows from(std::size_t row, std::size_t depth) const {
    return {{values.row(row), values.stride},
            corrections == nullptr ? nullptr : corrections + row,
            chunks == nullptr ? nullptr : chunks + summary_chunks(row, depth),
            level};
  }
};

/// Whether staging subtracts the zero points. That takes nine bits, which only the tags with a
/// widening atom have. The others stage the signed form, or that plus 128 with `unsigned_rows`,
/// and leave the rest to the column sums.
template <class Arch>
inline constexpr bool stages_differences = has_bounded_atom<Arch>;

/// Whether 16-bit sums save more than their bounds cost. For each term, a vector of them costs
/// about 0.6 of a widened one, but they cannot skip half a panel. The bounds cost as much as twelve
/// widened lanes, for a whole group of rows, and a product of one group has more to set up.
template <class Arch>
EGG_INLINE constexpr bool are_bounds_worthwhile(std::size_t count, std::size_t cols,
                                                std::size_t depth) {
  const std::size_t rows = min(count, 2 * group_rows);
  return 10 * rows * round_up(cols, Arch::lanes / 2) * depth >
         6 * rows * round_up(cols, Arch::lanes) * depth +
             120 * round_up(rows, group_rows) * (depth + 32) + (count > rows ? 0 : 16'000);
}

/// Whether a whole product is so large that a failed try of the saturating atom costs little.
EGG_INLINE constexpr bool is_centring_worthwhile(std::size_t count, std::size_t cols,
                                                 std::size_t depth) {
  return count * cols * depth >= 262'144;
}

/// The bytes that `count` rows need. A widened row takes twice its terms, and a copy with its
/// summary or its outliers no more. A cache line pads its stride, and another holds a spread
/// correction.
template <class Arch>
EGG_INLINE constexpr std::size_t staging_size(std::size_t count, std::size_t depth) {
  return round_up(count, group_rows) *
         (round_up(depth, chunk_depth) * (has_bounded_atom<Arch> ? 2 : 1) +
          (Arch::adds_strips ? 128 : 64));
}

/// Rows a multiple of 1,024 bytes apart would crowd a few sets of the nearest cache.
EGG_INLINE constexpr std::size_t staged_stride(std::size_t bytes) {
  return bytes % 1024 == 0 ? bytes + 64 : bytes;
}

/// A copy that is padded, aligned and close together, whatever the caller's strides.
template <class Arch>
class staged_rows {
 public:
  /// `memory` is aligned to 64, and `corrections` has room for whole groups.
  EGG_INLINE staged_rows(std::int8_t* memory, std::int32_t* corrections, bool may_centre = false)
      : memory_(memory), corrections_(corrections), may_centre_(may_centre) {}

  /// For a product with `cols` lanes, whose panels have these norms.
  EGG_KERNEL void stage(const byte_operand& rows, const std::size_t count, const std::size_t depth,
                        const std::size_t cols, const panel_norms<Arch>& norms) {
    stage_inline<false>(byte_operand(rows), count, depth, cols, norms);
  }

  /// With `Static` sizes, rows of whole units that need no change are read where they lie.
  template <bool Static>
  EGG_INLINE void stage_inline(const byte_operand& rows, std::size_t count, std::size_t depth,
                               std::size_t cols, const panel_norms<Arch>& norms) {
    if constexpr (has_bounded_atom<Arch>) {
      if (are_bounds_worthwhile<Arch>(count, cols, depth) && refusals_-- <= 0 &&
          stage_bytes<Static>(rows, count, depth, norms)) {
        return;
      }
      if constexpr (!Static) {
        if (may_centre_ && centre(rows, count, depth)) return;
      }
      widen(rows, count, depth);
    } else if constexpr (Arch::unsigned_rows) {
      if (Static && rows.flip != 0 && depth % Arch::step_depth == 0) return leave(rows);
      const strided<std::int8_t> copied{memory_, staged_stride(round_up(depth, bytes))};
      copy({rows.bytes, static_cast<std::int8_t>(rows.flip ^ -128)}, count, depth, copied);
      ready_ = {copied, nullptr, nullptr, no_level};
    } else {
      stage_bytes<Static>(rows, count, depth, norms);
      if constexpr (Arch::adds_strips && !Static) spread_corrections(count, depth);
    }
  }

  /// For uint8 that an atom with `unsigned_rows` may read where it lies, in whole steps.
  EGG_INLINE void leave(const byte_operand& rows) {
    ready_ = {rows.bytes, nullptr, nullptr, no_level, true};
  }

  [[nodiscard]] EGG_INLINE const ready_rows& ready() const { return ready_; }

 private:
  static constexpr std::size_t bytes = i8<Arch>::size;

  /// Returns whether some difference did not fit a byte, and was saturated.
  EGG_INLINE static bool copy(const byte_operand& rows, std::size_t count, std::size_t depth,
                              strided<std::int8_t> to) {
    const std::size_t whole = depth - depth % bytes;
    const i8<Arch> flip(rows.flip);
    i8<Arch> lost(0);  // NOLINT(misc-const-correctness): only differences can be lost
    const auto zero_of = [&](std::size_t row) EGG_INLINE_LAMBDA {
      return i8<Arch>(static_cast<std::int8_t>(stages_differences<Arch> ? rows.zero_of(row) : 0));
    };
    const auto move = [&](std::int8_t* out, const std::int8_t* terms,
                          [[maybe_unused]] i8<Arch> zero) EGG_INLINE_LAMBDA {
      const i8<Arch> values = i8<Arch>::load_unaligned(terms) ^ flip;
      if constexpr (stages_differences<Arch>) {
        const i8<Arch> differences = Arch::subtract_saturating(values, zero);
        lost |= differences ^ (values - zero);
        differences.store_unaligned(out);
      } else {
        values.store_unaligned(out);
      }
    };
    for (std::size_t row = 0; row < count; ++row) {
      const std::int8_t* const from = rows.bytes.row(row);
      std::int8_t* const out = to.row(row);
      const i8<Arch> zero = zero_of(row);
#pragma GCC unroll 2
      for (std::size_t k = 0; k < whole; k += bytes) move(out + k, from + k, zero);
      if (whole == depth) continue;
      (zero ^ flip).store_unaligned(out + whole);
      copy_first<Arch, bytes>(out + whole, from + whole, depth - whole);
    }
    // The tails come last, since a load waits long for the several stores that it spans.
    for (std::size_t row = 0; whole < depth && !rows.is_plain() && row < count; ++row) {
      move(to.row(row) + whole, to.row(row) + whole, zero_of(row));
    }
    if constexpr (stages_differences<Arch>) return !Arch::is_zero(lost);
    return false;
  }

  /// Returns false where so many units are heavy that the widening atom is faster.
  template <bool Static>
  EGG_INLINE bool stage_bytes(const byte_operand& rows, std::size_t count, std::size_t depth,
                              const panel_norms<Arch>& norms) {
    const bool stays = Static && depth % depth_unit == 0 && rows.is_plain();
    const std::size_t padded = stays ? depth : round_up(depth, bytes);
    const strided<std::int8_t> copied{memory_, staged_stride(padded)};
    const bool saturated = !stays && copy(rows, count, depth, copied);
    ready_ = {stays ? rows.bytes : copied, corrections_, nullptr, no_level};
    if constexpr (Arch::unsigned_panels) {
      row_summary summary{corrections_, nullptr, {}};
      if constexpr (has_bounded_atom<Arch>) {
        ready_.chunks = summary.chunks =
            reinterpret_cast<chunk_summary*>(memory_ + round_up(count * copied.stride, 64));
        summary.heaviest_unit = norms.heaviest_unit(saturated);
      }
      if constexpr (Static) {
        summarize_rows_inline<Arch>(ready_.values, count, padded, summary);
      } else {
        summarize_rows<Arch>(ready_.values, count, padded, summary);
      }
      if constexpr (has_bounded_atom<Arch>) {
        if (heavy_unit_share * summary.heavy_units >
            ceil_div(count, group_rows) * ceil_div(depth, depth_unit)) {
          refusals_ = 7;
          return false;
        }
        const std::size_t level = norms.safe_level(summary);
        ready_.level = summary.heavy_units > 0 || level == no_level ? 0 : level;
        if (summary.heavy_units > 0)
          restore_heavy_units(rows, count, depth, copied, summary.chunks);
      }
    }
    return true;
  }

  /// Gives each heavy unit what `accumulate_heavy_unit` reads: the signed form, and zero points.
  EGG_KERNEL static void restore_heavy_units(const byte_operand rows, std::size_t count,
                                             std::size_t depth, strided<std::int8_t> copied,
                                             chunk_summary* chunks) {
    using unit_bytes = std::int8_t __attribute__((vector_size(depth_unit)));
    for (std::size_t first = 0; first < count; first += group_rows) {
      for (std::size_t k = 0; k < depth; k += depth_unit) {
        chunk_summary& chunk = chunks[summary_chunks(first, depth) + k / chunk_depth];
        const std::size_t unit = k % chunk_depth / depth_unit;
        if (chunk.hazards[unit] < heavy_hazard) continue;
        for (std::size_t row = first; row < min(count, first + group_rows); ++row) {
          std::int16_t* const zeros = chunk.starts[unit] + 2 * (row - first);
          zeros[0] = zeros[1] = static_cast<std::int16_t>(rows.zero_of(row));
          if (rows.is_plain()) continue;
          unit_bytes terms{};
          if (depth - k >= depth_unit) {
            __builtin_memcpy(&terms, rows.bytes.row(row) + k, depth_unit);
          } else {
            copy_few<depth_unit>(&terms, rows.bytes.row(row) + k, depth - k);
          }
          terms ^= rows.flip;
          __builtin_memcpy(copied.row(row) + k, &terms, depth_unit);
        }
      }
    }
  }

  /// Returns false where the widening atom is faster, for the outliers or for the rows that a last
  /// group lacks, and where rows differ in their zero points.
  EGG_KERNEL bool centre(const byte_operand rows, std::size_t count, std::size_t depth) {
    if (8 * round_up(count, group_rows) > 9 * count || centring_refusals_-- > 0) return false;
    const int zero = rows.zero_of(0);
    for (std::size_t row = 1; rows.zero != nullptr && rows.zero->size() > 1 && row < count; ++row) {
      if (rows.zero_of(row) != zero) return false;
    }
    const strided<std::int8_t> copied{memory_, staged_stride(round_up(depth, bytes))};
    auto* const centred = reinterpret_cast<centred_rows*>(copied.row(round_up(count, group_rows)));
    *centred = {
        .outliers = reinterpret_cast<outlier*>(centred + 1),
        .centre = centre_of(zero),
        .shift = centre_of(zero) - zero,
        .next_rows = reinterpret_cast<std::uintptr_t>(rows.bytes.data) + count * rows.bytes.stride};
    ready_ = {copied, corrections_, nullptr, no_level, false, centred};
    if (stage_centred<Arch>(rows, count, depth, copied, corrections_, *centred)) return true;
    centring_refusals_ = 15;
    return false;
  }

  /// Once for all panels, which spares each strip a pass over its sums.
  EGG_INLINE void spread_corrections(std::size_t count, std::size_t depth) {
    if (count < Arch::strip_rows || depth % Arch::strip_depth != 0) return;
    auto* const spread = reinterpret_cast<std::int32_t*>(memory_ + count * ready_.values.stride);
    for (std::size_t row = 0; row < count; ++row) {
      i32<Arch>(corrections_[row]).store_unaligned(spread + row * i32<Arch>::size);
    }
    ready_.spread_corrections = spread;
  }

  /// To int16, for the widening atom.
  EGG_INLINE void widen(const byte_operand& rows, std::size_t count, std::size_t depth) {
    const std::size_t stride = staged_stride(2 * round_up(depth, Arch::lanes));
    const std::size_t whole = depth - depth % Arch::lanes;
    // All the tails are moved first, since a load waits long for the several stores that it spans.
    for (std::size_t row = 0; whole < depth && row < count; ++row) {
      std::int8_t* const tail = memory_ + row * stride + 2 * whole;
      __builtin_memset(tail, 0, Arch::lanes);
      copy_first<Arch, Arch::lanes>(tail, rows.bytes.row(row) + whole, depth - whole);
    }
    const i16<Arch> flip = splat<Arch>(rows.flip);
    for (std::size_t row = 0; row < count; ++row) {
      const std::int8_t* from = rows.bytes.row(row);
      std::int8_t* to = memory_ + row * stride;
      const i16<Arch> zero = splat<Arch>(rows.zero_of(row));
      i32<Arch> correction(0);
      for_each_vector<Arch>(depth, [&](std::size_t k, std::size_t size) EGG_INLINE_LAMBDA {
        i16<Arch> terms = (load<Arch>(size == Arch::lanes ? from + k : to + 2 * k) ^ flip) - zero;
        if (size < Arch::lanes) terms &= first_lanes<Arch>(size);
        reinterpret_lanes<i8<Arch>>(terms).store_unaligned(to + 2 * k);
        correction += Arch::dot_pairs(terms, splat<Arch>(-128));
      });
      corrections_[row] = sum_lanes(correction);
    }
    ready_ = {{memory_, stride}, corrections_, nullptr, no_level};
  }

  std::int8_t* memory_;
  std::int32_t* corrections_;
  bool may_centre_;
  /// After a block that was too heavy, this many more skip the bounds.
  int refusals_ = 0;
  int centring_refusals_ = 0;  ///< the same after one with too many outliers
  ready_rows ready_{};
};

}  // namespace egg::detail::inline EGG_TARGET
