// reference::store_output, on a patch. What depends only on the column is worked out once for a
// stretch of columns, and padded, so that the loops over a row have neither branches nor tails.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/arch/float_formulas.hpp"
#include "egg/arch/floats.hpp"
#include "egg/arch/lanes.hpp"
#include "egg/core/gemm_task.hpp"
#include "egg/gemm/scalar_stage.hpp"

namespace egg::detail::inline EGG_TARGET {

/// A `wide` of floats.
template <class Arch>
struct float_pair {
  floats<Arch> low;
  floats<Arch> high;

  template <class Map>
  EGG_INLINE float_pair map(Map each) const {
    return {each(low), each(high)};
  }
  EGG_INLINE float_pair operator+(const float_pair& other) const {
    return {unfused(low + other.low), unfused(high + other.high)};
  }
  EGG_INLINE float_pair operator*(const float_pair& other) const {
    return {unfused(low * other.low), unfused(high * other.high)};
  }

  EGG_INLINE static float_pair of(float value) {
    return {repeated<Arch>(value), repeated<Arch>(value)};
  }
  EGG_INLINE static float_pair of(wide<Arch> values) {
    const auto convert = [](i32<Arch> half) EGG_INLINE_LAMBDA {
      return __builtin_convertvector(__builtin_bit_cast(whole_numbers<Arch>, half.data),
                                     floats<Arch>);
    };
    return {convert(values.low), convert(values.high)};
  }
  EGG_INLINE static float_pair at(const void* values) {
    return {load_vector<floats<Arch>>(values),
            load_vector<floats<Arch>>(static_cast<const floats<Arch>*>(values) + 1)};
  }
  EGG_INLINE static float_pair first(const float* values, std::size_t count) {
    return read_first<Arch, Arch::lanes>(
        values, count, 0.0F, [](const float* all) EGG_INLINE_LAMBDA { return at(all); });
  }
  EGG_INLINE void store_at(void* to) const {
    store_vector(to, low);
    store_vector(static_cast<floats<Arch>*>(to) + 1, high);
  }
};

/// The integer bias of one vector of columns, and the sums to which it can be added.
template <class Arch>
struct saturating_bias {
  saturating_bias() = default;
  EGG_INLINE saturating_bias(const output_stage& stage, std::size_t first, std::size_t count)
      : bias(stage.integer_bias == nullptr ? Arch::zero()
                                           : load_first<Arch>(stage.integer_bias + first, count)),
        lowest{lowest_addend(bias.low), lowest_addend(bias.high)},
        highest{highest_addend(bias.low), highest_addend(bias.high)} {}

  [[nodiscard]] EGG_INLINE wide<Arch> added_to(const std::int32_t* sums) const {
    const wide<Arch> given = load<Arch>(sums);
    return wide<Arch>{xsimd::min(xsimd::max(given.low, lowest.low), highest.low),
                      xsimd::min(xsimd::max(given.high, lowest.high), highest.high)} +
           bias;
  }

  wide<Arch> bias;
  wide<Arch> lowest;
  wide<Arch> highest;
};

/// What a sum of one is worth, in one vector of columns.
template <class Arch>
EGG_INLINE float_pair<Arch> units_of(const output_stage& stage, std::size_t row,
                                     std::size_t first) {
  using pair = float_pair<Arch>;
  const pair unit = pair::of(stage.x_scale[row]) * (stage.channel_scales == nullptr
                                                        ? pair::of(stage.weight_scale)
                                                        : pair::at(stage.channel_scales + first));
  if (!stage.requantizes()) return unit;
  const floats<Arch> out_scale = repeated<Arch>(stage.out_scale[row]);
  return {divide(unit.low, out_scale), divide(unit.high, out_scale)};
}

/// The constants of at most `size` columns.
template <class Arch>
class column_constants {
 public:
  static constexpr std::size_t size = 256;

  EGG_KERNEL void set_bias(const output_stage& stage, std::size_t first, std::size_t count) {
    for (std::size_t n = 0; n < count; n += Arch::lanes) {
      biases_[n / Arch::lanes] = saturating_bias<Arch>(stage, first + n, count - n);
    }
  }

  EGG_KERNEL void set_units(const output_stage& stage, std::size_t row, std::size_t first,
                            std::size_t count) {
    for (std::size_t n = 0; n < count; n += Arch::lanes) {
      units_of<Arch>(stage, row, first + n).store_at(units_ + n);
    }
  }

  [[nodiscard]] EGG_INLINE wide<Arch> biased(const std::int32_t* sums, std::size_t n) const {
    return biases_[n / Arch::lanes].added_to(sums + n);
  }

  [[nodiscard]] EGG_INLINE float_pair<Arch> scaled(const std::int32_t* sums, std::size_t n) const {
    return float_pair<Arch>::of(biased(sums, n)) * float_pair<Arch>::at(units_ + n);
  }

 private:
  saturating_bias<Arch> biases_[size / Arch::lanes];
  alignas(64) float units_[size];
};

/// Rounds the quotients of one row, and stores them as int8 or uint8.
template <class Arch>
class byte_rounder {
 public:
  EGG_INLINE byte_rounder(const output_stage& stage, std::size_t row)
      : flip_(-128 - stage.least_byte()),
        zero_(whole_numbers<Arch>{} + (stage.out_zero[row] + flip_)) {
    const quotient_range range = quotient_range_of(stage, row);
    lowest_ = range.lowest;
    highest_ = range.highest;
  }

  EGG_INLINE void operator()(std::int8_t* out, std::size_t count, float_pair<Arch> values) const {
    // Narrowing saturates as signed, so it is the signed form that passes through it.
    const whole_numbers<Arch> bytes[2] = {
        rounded_within<Arch>(values.low, lowest_, highest_, zero_),
        rounded_within<Arch>(values.high, lowest_, highest_, zero_)};
    std::int8_t padded[Arch::lanes];
    if (count >= Arch::lanes) [[likely]]
      return store_as_bytes<Arch>(out, bytes, flip_);
    store_as_bytes<Arch>(padded, bytes, flip_);
    write_first<Arch>(out, padded, count);
  }

 private:
  std::int32_t flip_;
  whole_numbers<Arch> zero_;
  float lowest_;
  float highest_;
};

/// By bits, since the instructions for a maximum differ on NaN and on −0.
template <class Floats, class Mask>
EGG_INLINE Floats replaced(Floats values, Mask where, Floats others) {
  const Mask mask = unfused(where);
  return __builtin_bit_cast(Floats, (__builtin_bit_cast(Mask, values) & ~mask) |
                                        (__builtin_bit_cast(Mask, others) & mask));
}

/// In place, on whole vectors.
template <class Arch>
EGG_KERNEL void apply_nonlinearity(void* values, std::size_t count, nonlinearity function) {
  for (std::size_t i = 0; i * float_lanes<Arch> < count; ++i) {
    void* const at = static_cast<floats<Arch>*>(values) + i;
    store_vector(at, nonlinear_lanes<Arch>(load_vector<floats<Arch>>(at), function));
  }
}

/// Replaces a row's sums by their real values, up to the clamp. `old(n, count)` gives what the
/// output stands for.
template <class Arch, class Old>
EGG_INLINE void to_real_values(const output_stage& stage, const column_constants<Arch>& columns,
                               std::int32_t* sums, std::size_t first, std::size_t cols, Old old) {
  const float* const bias = stage.real_bias;
  const bool accumulates = stage.accumulates;
  for (std::size_t n = 0; n < cols; n += Arch::lanes) {
    float_pair<Arch> values = columns.scaled(sums, n);
    if (bias != nullptr) values = values + float_pair<Arch>::first(bias + first + n, cols - n);
    if (accumulates) values = values + old(n, cols - n);
    values.store_at(sums + n);
  }
  if (stage.function != nonlinearity::none) apply_nonlinearity<Arch>(sums, cols, stage.function);
}

/// Calls `visit(columns, sums, row, first column, count)` for each row of each stretch of columns.
template <class Arch, bool Scales, class Visit>
EGG_INLINE void for_each_stretch(const output_stage& stage, const patch part, Visit visit) {
  column_constants<Arch> columns;
  const bool differs_by_row = stage.x_scale.size() > 1 || stage.out_scale.size() > 1;
  for (std::size_t done = 0; done < part.cols; done += columns.size) {
    const std::size_t first = part.col + done;
    const std::size_t cols = min(columns.size, part.cols - done);
    columns.set_bias(stage, first, cols);
    for (std::size_t i = 0; i < part.rows; ++i) {
      if constexpr (Scales) {
        if (i == 0 || differs_by_row) columns.set_units(stage, part.row + i, first, cols);
      }
      visit(columns, part.sums.row(i) + done, part.row + i, first, cols);
    }
  }
}

template <class Arch>
EGG_KERNEL void store_int32_outputs(const output_stage& given, const patch& part) {
  const output_stage stage = given;
  const auto clamp = [&](i32<Arch> sums) EGG_INLINE_LAMBDA {
    return xsimd::min(xsimd::max(sums, i32<Arch>(stage.lowest_sum)), i32<Arch>(stage.highest_sum));
  };
  for_each_stretch<Arch, false>(
      stage, part,
      [&](const auto& columns, const std::int32_t* sums, std::size_t row, std::size_t first,
          std::size_t cols) EGG_INLINE_LAMBDA {
        std::int32_t* const out = stage.row<std::int32_t>(row) + first;
        for (std::size_t n = 0; n < cols; n += Arch::lanes) {
          wide<Arch> values = columns.biased(sums, n);
          if (stage.accumulates) {
            const wide<Arch> old = load_first<Arch>(out + n, cols - n);
            values = {add_saturated(values.low, old.low), add_saturated(values.high, old.high)};
          }
          store_first<Arch>(out + n, cols - n, wide<Arch>{clamp(values.low), clamp(values.high)});
        }
      });
}

template <class Arch>
EGG_KERNEL void store_float_outputs(const output_stage& given, const patch& part) {
  using pair = float_pair<Arch>;
  const output_stage stage = given;
  const auto clamp = [&](floats<Arch> values) EGG_INLINE_LAMBDA {
    const floats<Arch> lowest = repeated<Arch>(stage.lowest);
    const floats<Arch> highest = repeated<Arch>(stage.highest);
    return replaced(replaced(values, values < lowest, lowest), values > highest, highest);
  };
  for_each_stretch<Arch, true>(
      stage, part,
      [&](const auto& columns, std::int32_t* sums, std::size_t row, std::size_t first,
          std::size_t cols) EGG_INLINE_LAMBDA {
        float* const out = stage.row<float>(row) + first;
        to_real_values<Arch>(stage, columns, sums, first, cols,
                             [&](std::size_t n, std::size_t count)
                                 EGG_INLINE_LAMBDA { return pair::first(out + n, count); });
        for (std::size_t n = 0; n < cols; n += Arch::lanes) {
          const pair values = stage.clamps ? pair::at(sums + n).map(clamp) : pair::at(sums + n);
          if (cols - n >= Arch::lanes) [[likely]] {
            values.store_at(out + n);
          } else {
            float padded[Arch::lanes];
            values.store_at(padded);
            write_first<Arch>(out + n, padded, cols - n);
          }
        }
      });
}

/// The usual case, in which nothing differs by row. A column's constants then stay in registers.
template <class Arch>
EGG_INLINE void requantize_columns(const output_stage& stage, const patch part) {
  const byte_rounder<Arch> round(stage, part.row);
  for (std::size_t n = 0; n < part.cols; n += Arch::lanes) {
    const std::size_t count = part.cols - n;
    const saturating_bias<Arch> bias(stage, part.col + n, count);
    const float_pair<Arch> unit = units_of<Arch>(stage, part.row, part.col + n);
    for (std::size_t i = 0; i < part.rows; ++i) {
      round(stage.row<std::int8_t>(part.row + i) + part.col + n, count,
            float_pair<Arch>::of(bias.added_to(part.sums.row(i) + n)) * unit);
    }
  }
}

template <class Arch>
EGG_KERNEL void store_byte_outputs(const output_stage& given, const patch& part) {
  using pair = float_pair<Arch>;
  const output_stage stage = given;
  const bool differs_by_row = stage.out_scale.size() > 1 || stage.out_zero.size() > 1;
  const bool requantizes = stage.requantizes();
  if (requantizes && !differs_by_row && stage.x_scale.size() == 1) {
    return requantize_columns<Arch>(stage, part);
  }
  byte_rounder<Arch> round(stage, part.row);
  for_each_stretch<Arch, true>(
      stage, part,
      [&](const auto& columns, std::int32_t* sums, std::size_t row, std::size_t first,
          std::size_t cols) EGG_INLINE_LAMBDA {
        std::int8_t* const out = stage.row<std::int8_t>(row) + first;
        if (differs_by_row) round = byte_rounder<Arch>(stage, row);
        if (requantizes) [[likely]] {
          for (std::size_t n = 0; n < cols; n += Arch::lanes) {
            round(out + n, cols - n, columns.scaled(sums, n));
          }
          return;
        }
        const pair scale = pair::of(stage.out_scale[row]);
        const i16<Arch> kept_bits = splat<Arch>(stage.type == output_type::int8 ? -1 : 0xff);
        const i16<Arch> zero = splat<Arch>(stage.out_zero[row]);
        to_real_values<Arch>(stage, columns, sums, first, cols,
                             [&](std::size_t n, std::size_t count) EGG_INLINE_LAMBDA {
                               const i16<Arch> old =
                                   (load_first<Arch>(out + n, count) & kept_bits) - zero;
                               return pair::of(Arch::to_memory_order(Arch::widen(old))) * scale;
                             });
        for (std::size_t n = 0; n < cols; n += Arch::lanes) {
          const pair values = pair::at(sums + n);
          round(out + n, cols - n, {divide(values.low, scale.low), divide(values.high, scale.low)});
        }
      });
}

}  // namespace egg::detail::inline EGG_TARGET
