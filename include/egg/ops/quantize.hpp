// ONNX's QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear, bit for bit.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <type_traits>

#include "egg/core/nan.hpp"
#include "egg/core/quantized.hpp"
#include "egg/ops/float_rows.hpp"

namespace egg {

namespace detail::inline EGG_TARGET {

/// A uint8 is handled as the int8 that is 128 less, which has its top bit flipped.
template <class Real, class Byte>
struct conversion_task {
  strided<Real> reals;
  strided<Byte> bytes;
  std::size_t rows;
  std::size_t cols;
  const scales* scale;
  const zero_points* zero_point;
  std::int32_t offset;  ///< −128 for uint8, else 0
  bool per_column;
};

using quantize_task = conversion_task<const float, std::int8_t>;
using dequantize_task = conversion_task<float, const std::int8_t>;

/// Two vectors of values, which is what an instruction set widens or narrows at once.
template <class Arch>
struct conversion_step {
  static constexpr std::size_t size = 2 * float_lanes<Arch>;

  floats<Arch> scale[2];
  floats<Arch> zero_point[2];  ///< with the task's offset
};

/// Calls `convert(reals, bytes, step)` for each whole step. The last part of a row is converted in
/// a copy.
template <class Arch, std::size_t Width, class Real, class Byte, class Convert>
EGG_INLINE void for_each_conversion(const conversion_task<Real, Byte>& task, Convert convert) {
  constexpr std::size_t unit = conversion_step<Arch>::size;
  constexpr std::size_t strip = 512;
  const std::size_t cols = extent<Width>(task.cols).size();
  const auto zero_at = [&](std::size_t index) EGG_INLINE_LAMBDA {
    return static_cast<float>((*task.zero_point)[index] + task.offset);
  };
  const auto convert_row = [&](Real* reals, Byte* bytes, std::size_t count,
                               const conversion_step<Arch>* steps,
                               std::size_t advance) EGG_INLINE_LAMBDA {
    std::size_t k = 0;
    for (; k + unit <= count; k += unit, steps += advance) convert(reals + k, bytes + k, *steps);
    if (k == count) return;
    float last_reals[unit] = {};
    std::int8_t last_bytes[unit] = {};
    if constexpr (std::is_const_v<Real>) {
      __builtin_memcpy(last_reals, reals + k, (count - k) * sizeof(float));
      convert(last_reals, last_bytes, *steps);
      __builtin_memcpy(bytes + k, last_bytes, count - k);
    } else {
      __builtin_memcpy(last_bytes, bytes + k, count - k);
      convert(last_reals, last_bytes, *steps);
      __builtin_memcpy(reals + k, last_reals, (count - k) * sizeof(float));
    }
  };

  if (!task.per_column) {
    for (std::size_t row = 0; row < task.rows; ++row) {
      const floats<Arch> scale = repeated<Arch>((*task.scale)[row]);
      const floats<Arch> zero = repeated<Arch>(zero_at(row));
      const conversion_step<Arch> step{{scale, scale}, {zero, zero}};
      convert_row(task.reals.row(row), task.bytes.row(row), cols, &step, 0);
    }
    return;
  }
  conversion_step<Arch> steps[strip / unit];
  for (std::size_t first = 0; first < cols; first += strip) {
    const std::size_t count = min(cols - first, strip);
    // Clang 22 overruns `steps` if this bound is written as k < count || k % unit != 0.
    for (std::size_t k = 0; k < round_up(count, unit); ++k) {
      const std::size_t col = first + min(k, count - 1);
      const std::size_t half = k % unit / float_lanes<Arch>;
      steps[k / unit].scale[half][k % float_lanes<Arch>] = (*task.scale)[col];
      steps[k / unit].zero_point[half][k % float_lanes<Arch>] = zero_at(col);
    }
    for (std::size_t row = 0; row < task.rows; ++row)
      convert_row(task.reals.row(row) + first, task.bytes.row(row) + first, count, steps, 1);
  }
}

/// saturate(round(x / scale) + zero point), with ties to even. NaN gives the lowest value.
struct quantize_linear_op : on_floats {
  static constexpr const char* name = "quantize linear";

  template <class Arch, std::size_t Width = dynamic>
  EGG_KERNEL static void run(const quantize_task& given) {
    using numbers = whole_numbers<Arch>;
    const quantize_task task = given;
    for_each_conversion<Arch, Width>(
        task, [&](const float* reals, std::int8_t* bytes,
                  const conversion_step<Arch>& step) EGG_INLINE_LAMBDA {
          numbers values[2];
          for_each_row<2>([&](std::size_t i) EGG_INLINE_LAMBDA {
            const auto x = load_vector<floats<Arch>>(reals + i * float_lanes<Arch>);
            const numbers whole =
                rounded_within<Arch>(divide(x, step.scale[i]), -512, 512,
                                     __builtin_convertvector(step.zero_point[i], numbers));
            values[i] = min_lanes(max_lanes(whole, numbers{} - 128), numbers{} + 127);
          });
          store_as_bytes<Arch>(bytes, values, task.offset);
        });
  }

  static void self_test(auto& t) {
    const scales scale(0x1p-8F);
    const zero_points zero_point(3);
    for (const bool per_column : {false, true}) {
      t.template call<quantize_linear_op>(quantize_task{{t.floats(2 * t.cols), t.cols},
                                                        {t.output().data(), t.cols},
                                                        2,
                                                        t.cols,
                                                        &scale,
                                                        &zero_point,
                                                        per_column ? -128 : 0,
                                                        per_column});
    }
  }
};

/// (value − zero point) · scale.
struct dequantize_linear_op : on_floats {
  static constexpr const char* name = "dequantize linear";

  template <class Arch, std::size_t Width = dynamic>
  EGG_KERNEL static void run(const dequantize_task& given) {
    const dequantize_task task = given;
    for_each_conversion<Arch, Width>(
        task, [&](float* reals, const std::int8_t* bytes,
                  const conversion_step<Arch>& step) EGG_INLINE_LAMBDA {
          whole_numbers<Arch> values[2];
          load_from_bytes<Arch>(values, bytes);
          for_each_row<2>([&](std::size_t i) EGG_INLINE_LAMBDA {
            const ordered value{__builtin_convertvector(values[i] ^ task.offset, floats<Arch>)};
            store_vector(reals + i * float_lanes<Arch>,
                         ((value - step.zero_point[i]) * step.scale[i]).value);
          });
        });
  }

  static void self_test(auto& t) {
    const scales scale(0.3F);
    const zero_points zero_point(3);
    t.template call<dequantize_linear_op>(dequantize_task{{t.floats(2 * t.cols), t.cols},
                                                          {t.input().data(), t.cols},
                                                          2,
                                                          t.cols,
                                                          &scale,
                                                          &zero_point,
                                                          -128,
                                                          false});
  }
};

/// The smallest range that holds zero and every value. A NaN becomes one of its ends.
struct value_range {
  float lowest;
  float highest;
};

struct value_range_op : on_floats {
  static constexpr const char* name = "value range";

  /// Read as int32, the bits of positive floats are in their order, above those of negative ones.
  /// Read as uint32, negative floats are on top, in the order of their magnitudes.
  template <class Arch, std::size_t Width = dynamic>
  EGG_KERNEL static value_range run(strided<const float> x, std::size_t rows, std::size_t cols) {
    whole_numbers<Arch> positive = {};
    float_bits<Arch> negative = float_bits<Arch>{} + 0x80000000U;
    for (std::size_t row = 0; row < rows; ++row) {
      for_each_float_vector<Arch, Width, 2>(
          cols, [&](std::size_t /*i*/, auto at) EGG_INLINE_LAMBDA {
            const floats<Arch> values = at.load(x.row(row));
            positive = max_lanes(positive, __builtin_bit_cast(whole_numbers<Arch>, values));
            negative = max_lanes(negative, __builtin_bit_cast(float_bits<Arch>, values));
          });
    }
    return {__builtin_bit_cast(float, largest_whole_lane(negative)),
            __builtin_bit_cast(float, largest_whole_lane(positive))};
  }

  static void self_test(auto& t) {
    const auto [lowest, highest] = t.template call<value_range_op>(
        strided<const float>{t.floats(t.cols), 0}, std::size_t{1}, t.cols);
    *t.floats(1) = lowest;
    *t.floats(1) = highest;
  }
};

struct scale_and_zero {
  float scale;
  std::int32_t zero_point;
};

/// DynamicQuantizeLinear's choice. A range of nothing gets a scale of 1, as in onnxruntime.
template <class T>
EGG_INLINE scale_and_zero spanning(value_range range) {
  const float width = unfused(range.highest - range.lowest);
  require(is_finite(width),
          "dynamic_quantize: x holds a NaN or an infinity, or its range overflows a float");
  const float step = divide(width, 255.0F);
  const float scale = magnitude_bits(step) == 0 ? 1 : step;
  const auto lowest = static_cast<float>(std::numeric_limits<T>::min());
  const float zero = min(unfused(lowest - divide(range.lowest, scale)), lowest + 255);
  return {scale,
          __builtin_bit_cast(std::int32_t, (ordered{unfused(zero)} + rounding_offset).value) -
              rounding_offset_bits};
}

template <class X, class Y>
EGG_INLINE void require_convertible(const char* what, const X& x, const Y& y) {
  require_shape(what, y, x.rows(), x.cols());
  if (overlap(x, y)) refuse(what, " overlaps x: give it memory of its own");
}

/// Rows from `first` on, whose scales and zero points have been checked.
template <class Arch, class X, class T>
EGG_INLINE void quantize_rows_of(const X& x, const matrix_view<T>& y, std::size_t first,
                                 std::size_t rows, const scales& scale,
                                 const zero_points& zero_point, bool per_column) {
  run_kernel<quantize_linear_op, Arch, X::static_cols>(
      quantize_task{{x.row(first), x.stride()},
                    {reinterpret_cast<std::int8_t*>(y.row(first)), y.stride()},
                    rows,
                    x.cols(),
                    &scale,
                    &zero_point,
                    signed_offset<T>,
                    per_column});
}

template <class T>
concept writable_byte = byte_type<T> && !std::is_const_v<T>;

}  // namespace detail::inline EGG_TARGET

/// ONNX's QuantizeLinear: saturate(round(x / scale) + zero point), with ties to even.
template <class Arch = arch::preferred, detail::float_type Real = const float,
          std::size_t Rows = dynamic, std::size_t Cols = dynamic, detail::writable_byte T,
          std::size_t OutRows, std::size_t OutCols>
EGG_PER_TARGET void quantize(matrix_view<Real, Rows, Cols> x,
                             const quantized<T, OutRows, OutCols>& out) {
  const bool per_column = out.axis == scale_axis::column;
  detail::require_convertible("quantize: out", x, out.values);
  detail::require_valid<T>("quantize", out.scale, out.zero_point, per_column ? x.cols() : x.rows(),
                           true);
  detail::quantize_rows_of<Arch>(x, matrix_view<T>(out.values), 0, x.rows(), out.scale,
                                 out.zero_point, per_column);
}

/// ONNX's DequantizeLinear: (x − zero point) · scale.
template <class Arch = arch::preferred, detail::byte_type T, std::size_t Rows, std::size_t Cols>
EGG_PER_TARGET void dequantize(const quantized<T, Rows, Cols>& x, matrix_view<float> out) {
  const bool per_column = x.axis == scale_axis::column;
  detail::require_convertible("dequantize: out", x.values, out);
  detail::require_valid<std::remove_const_t<T>>("dequantize", x.scale, x.zero_point,
                                                per_column ? out.cols() : out.rows(), false);
  detail::run_kernel<detail::dequantize_linear_op, Arch, Cols>(detail::dequantize_task{
      {out.data(), out.stride()},
      {reinterpret_cast<const std::int8_t*>(x.values.data()), x.values.stride()},
      out.rows(),
      out.cols(),
      &x.scale,
      &x.zero_point,
      detail::signed_offset<T>,
      per_column});
}

/// ONNX's DynamicQuantizeLinear: chooses one scale and zero point so that `out` spans zero and all
/// of x, and returns `out` with them. It throws if x is not finite.
template <class Arch = arch::preferred, detail::float_type Real = const float,
          std::size_t Rows = dynamic, std::size_t Cols = dynamic, detail::writable_byte T,
          std::size_t OutRows, std::size_t OutCols>
EGG_PER_TARGET quantized<T, OutRows, OutCols> dynamic_quantize(
    matrix_view<Real, Rows, Cols> x, matrix_view<T, OutRows, OutCols> out) {
  detail::require_convertible("dynamic_quantize: out", x, out);
  const auto [scale, zero_point] =
      detail::spanning<T>(detail::run_kernel<detail::value_range_op, Arch, Cols>(
          detail::strided<const float>{x.data(), x.stride()}, x.rows(), x.cols()));
  detail::quantize_rows_of<Arch>(x, matrix_view<T>(out), 0, x.rows(), scale, zero_point, false);
  return {out, scale, zero_point};
}

/// The same for each row alone. It fills the two arrays, to which the result refers.
template <class Arch = arch::preferred, detail::float_type Real = const float,
          std::size_t Rows = dynamic, std::size_t Cols = dynamic, detail::writable_byte T,
          std::size_t OutRows, std::size_t OutCols>
EGG_PER_TARGET quantized<T, OutRows, OutCols> dynamic_quantize(
    matrix_view<Real, Rows, Cols> x, matrix_view<T, OutRows, OutCols> out,
    std::span<float> row_scales, std::span<std::type_identity_t<T>> row_zero_points) {
  using detail::overlap;
  detail::require_convertible("dynamic_quantize: out", x, out);
  detail::require(row_scales.size() == x.rows() && row_zero_points.size() == x.rows(),
                  "dynamic_quantize: give room for one scale and one zero point for each row");
  detail::require(!overlap(row_scales, x) && !overlap(row_scales, out) &&
                      !overlap(row_zero_points, x) && !overlap(row_zero_points, out) &&
                      !overlap(row_scales, row_zero_points),
                  "dynamic_quantize: the scales and the zero points need memory of their own");
  for (std::size_t row = 0; row < x.rows(); ++row) {
    const auto [scale, zero_point] =
        detail::spanning<T>(detail::run_kernel<detail::value_range_op, Arch, Cols>(
            detail::strided<const float>{x.row(row), 0}, std::size_t{1}, x.cols()));
    detail::quantize_rows_of<Arch>(x, matrix_view<T>(out), row, 1, scale, zero_point, false);
    row_scales[row] = scale;
    row_zero_points[row] = static_cast<T>(zero_point);
  }
  return {out, row_scales, row_zero_points};
}

}  // namespace egg
