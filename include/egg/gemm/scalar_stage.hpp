// The standard epilogue, for one sum. Every operation on floats is one IEEE single-precision
// operation, rounded to nearest, in the order written.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/arch/float_formulas.hpp"
#include "egg/core/fixed_point.hpp"
#include "egg/core/float_task.hpp"
#include "egg/core/gemm_task.hpp"
#include "egg/core/nan.hpp"

namespace egg::detail::inline EGG_TARGET {

/// What a row's quotients are clamped to, before they are rounded and the zero point is added.
struct quotient_range {
  float lowest;
  float highest;
};

/// Rounding keeps the order of values, so the user's real bounds can join those of the type.
EGG_INLINE quotient_range quotient_range_of(const output_stage& stage, std::size_t row) {
  const auto least = static_cast<float>(stage.least_byte() - stage.out_zero[row]);
  const float most = least + 255;
  if (!stage.clamps) return {least, most};
  const auto within = [&](float bound) EGG_INLINE_LAMBDA {
    return min(max(divide(bound, stage.out_scale[row]), least), most);
  };
  return {within(stage.lowest), within(stage.highest)};
}

/// Calls `use` with the formula of `function`, which is a GELU or SiLU.
template <class Arch, class Use>
EGG_INLINE auto with_nonlinearity(nonlinearity function, Use use) {
  if (function == nonlinearity::silu)
    return use([](const auto& x) EGG_INLINE_LAMBDA { return silu_lanes<Arch>(x); });
  if (function == nonlinearity::gelu)
    return use([](const auto& x) EGG_INLINE_LAMBDA { return gelu_erf_lanes<Arch>(x); });
  return use([](const auto& x) EGG_INLINE_LAMBDA { return gelu_tanh_lanes<Arch>(x); });
}

template <class Arch>
EGG_INLINE floats<Arch> nonlinear_lanes(floats<Arch> values, nonlinearity function) {
  return with_nonlinearity<Arch>(function,
                                 [&](auto formula) EGG_INLINE_LAMBDA { return formula(values); });
}

namespace reference {

EGG_INLINE std::int32_t add_saturated(std::int32_t first, std::int32_t second) {
  return static_cast<std::int32_t>(
      min<std::int64_t>(max<std::int64_t>(std::int64_t{first} + second, INT32_MIN), INT32_MAX));
}

inline void store_output(const output_stage& stage, std::int32_t sum, std::size_t row,
                         std::size_t col) {
  if (stage.integer_bias != nullptr) sum = add_saturated(sum, stage.integer_bias[col]);
  if (stage.type == output_type::int32) {
    std::int32_t& out = stage.row<std::int32_t>(row)[col];
    out = min(max(stage.accumulates ? add_saturated(sum, out) : sum, stage.lowest_sum),
              stage.highest_sum);
    return;
  }

  const bool is_float = stage.type == output_type::float32;
  const float weight_scale =
      stage.channel_scales == nullptr ? stage.weight_scale : stage.channel_scales[col];
  float unit = unfused(stage.x_scale[row] * weight_scale);
  if (stage.requantizes()) unit = divide(unit, stage.out_scale[row]);
  float value = unfused(static_cast<float>(sum) * unit);
  if (stage.real_bias != nullptr) value = unfused(value + stage.real_bias[col]);
  if (stage.accumulates && is_float) {
    value += stage.row<float>(row)[col];
  } else if (stage.accumulates) {
    const int old = stage.type == output_type::int8 ? int{stage.row<std::int8_t>(row)[col]}
                                                    : int{stage.row<std::uint8_t>(row)[col]};
    value += unfused(static_cast<float>(old - stage.out_zero[row]) * stage.out_scale[row]);
  }
  if (stage.function != nonlinearity::none) {
    value = nonlinear_lanes<arch::scalar>(repeated<arch::scalar>(value), stage.function)[0];
  }
  if (is_float) {
    const bool stays = !stage.clamps || is_nan(value);
    stage.row<float>(row)[col] = stays ? value : min(max(value, stage.lowest), stage.highest);
    return;
  }

  if (!stage.requantizes()) value = divide(value, stage.out_scale[row]);
  const quotient_range range = quotient_range_of(stage, row);
  value = is_nan(value) ? range.lowest : min(max(value, range.lowest), range.highest);
  const std::int32_t rounded =
      __builtin_bit_cast(std::int32_t, value + rounding_offset) - rounding_offset_bits;
  stage.row<std::uint8_t>(row)[col] = static_cast<std::uint8_t>(rounded + stage.out_zero[row]);
}

}  // namespace reference
}  // namespace egg::detail::inline EGG_TARGET
