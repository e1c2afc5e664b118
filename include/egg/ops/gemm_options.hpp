// The options of the standard product, and the checks that turn them into an `output_stage`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "egg/core/gemm_task.hpp"
#include "egg/core/overlap.hpp"
#include "egg/core/quantized.hpp"
#include "egg/core/workers.hpp"

namespace egg {

/// A value for each output, or none. The array must outlive this.
struct biases {
  EGG_INLINE biases() = default;
  /// In units of x's scale times the output's weight scale, as in ONNX.
  template <detail::array_of<std::int32_t> Range>
  EGG_INLINE biases(Range&& each) : integers(each) {}
  /// In real units.
  template <detail::array_of<float> Range>
  EGG_INLINE biases(Range&& each) : reals(each) {}

  std::span<const std::int32_t> integers;
  std::span<const float> reals;
};

/// y = clamp(function(x wᵀ + bias + y)), where y is added only with `accumulate`.
struct gemm_options {
  biases bias{};
  bool accumulate = false;
  nonlinearity function = nonlinearity::none;
  /// In real units, or for an int32 result in its own.
  std::optional<double> lowest{};
  std::optional<double> highest{};
  workers threads{};
};

namespace detail::inline EGG_TARGET {

EGG_INLINE bool has_epilogue(const gemm_options& options) {
  return !options.bias.integers.empty() || !options.bias.reals.empty() || options.accumulate ||
         options.function != nonlinearity::none || options.lowest || options.highest;
}

inline void set_clamp(output_stage& stage, const gemm_options& options) {
  const bool is_relu = options.function == nonlinearity::relu;
  stage.function = is_relu ? nonlinearity::none : options.function;
  stage.clamps = is_relu || options.lowest || options.highest;
  if (!stage.clamps) return;
  const auto bound = [](const std::optional<double>& given, std::uint32_t infinity) {
    if (!given) return __builtin_bit_cast(float, opaque(infinity));
    const auto rounded = static_cast<float>(*given);
    require_option(magnitude_bits(rounded) <= 0x7f800000U, "gemm: lowest or highest is NaN");
    return rounded;
  };
  stage.lowest = bound(options.lowest, 0xff800000U);
  stage.highest = bound(options.highest, 0x7f800000U);
  require_option(!options.lowest || !options.highest || *options.lowest <= *options.highest,
                 "gemm: lowest is more than highest");
  // The nearest integers that lie within the bounds.
  const auto sum_bound = [](double given, int inward) {
    const auto within = min<double>(max<double>(given, INT32_MIN), INT32_MAX);
    const auto whole = static_cast<std::int32_t>(within);
    return whole + ((within - whole) * inward > 0 ? inward : 0);
  };
  if (options.lowest) stage.lowest_sum = sum_bound(*options.lowest, 1);
  if (options.highest) stage.highest_sum = sum_bound(*options.highest, -1);
  if (!is_relu) return;
  stage.lowest = min(max(stage.lowest, 0.0F), stage.highest);
  stage.lowest_sum = min(max(stage.lowest_sum, 0), stage.highest_sum);
}

/// Fills in what the options decide, for a result of `outputs` columns in the bytes `written`.
inline void apply_options(output_stage& stage, const gemm_options& options, std::size_t outputs,
                          const footprint& written) {
  const auto checked = [&](auto bias) {
    require(bias.empty() || bias.size() == outputs,
            "gemm: the bias needs one value for each column");
    require(!overlap(written, bias),
            "gemm: the result overlaps the bias: give it memory of its own, or use `accumulate`");
    return bias.empty() ? nullptr : bias.data();
  };
  stage.integer_bias = checked(options.bias.integers);
  stage.real_bias = checked(options.bias.reals);
  stage.accumulates = options.accumulate;
  set_clamp(stage, options);
  require_option(stage.type != output_type::int32 ||
                     (stage.real_bias == nullptr && stage.function == nonlinearity::none),
                 "gemm: a float bias, GELU or SiLU needs a float or quantized result, not int32");
}

}  // namespace detail::inline EGG_TARGET
}  // namespace egg
