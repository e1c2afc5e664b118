// int16 values as int8, without clipping: round(x · peak / max|x|) over each run of features,
// through a factor in Q23. The product is at most 127 · 2²³.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/arch/formulas.hpp"
#include "egg/arch/native.hpp"
#include "egg/core/overlap.hpp"
#include "egg/ops/descriptor.hpp"

namespace egg {
namespace detail::inline EGG_TARGET {

struct rescale_op {
  static constexpr const char* name = "rescale";

  activations out;
  activations in;    ///< int16
  std::size_t size;  ///< of a run
  int peak;

  static void operands(auto& op, auto&& visit) { visit(op.out, op.in, op.size, op.peak); }

  template <class Arch, std::size_t N = dynamic>
  EGG_KERNEL static void run(const byte_rows& y, const word_rows& x, std::size_t length, int top) {
    const std::size_t n = extent<N>(length).size();
    for (std::size_t row = 0; row < x.rows(); ++row) {
      for (std::size_t first = 0; first < x.cols(); first += n) {
        const std::int16_t* from = x.row(row) + first;
        std::int8_t* to = y.row(row) + first;
        if constexpr (is_scalar<Arch>) {
          std::int32_t largest = 0;
          for (std::size_t k = 0; k < n; ++k) largest = max(largest, magnitude<int>(from[k]));
          const std::int32_t factor = peak_factor(largest, top);
          for (std::size_t k = 0; k < n; ++k) to[k] = from_q23(from[k] * factor);
        } else {
          u16<Arch> largest(std::uint16_t{0});
          for (std::size_t k = 0; k < n; k += Arch::lanes) {
            largest = xsimd::max(largest, magnitude_lanes<Arch>(load_first<Arch>(from + k, n - k)));
          }
          const i32<Arch> factor(peak_factor(largest_lane(largest), top));
          for (std::size_t k = 0; k < n; k += Arch::lanes) {
            store_first<Arch>(
                to + k, n - k,
                from_q23_lanes<Arch>(Arch::widen(load_first<Arch>(from + k, n - k)) * factor));
          }
        }
      }
    }
  }

  template <class Arch>
  EGG_KERNEL static void run_lanes(lane_values y, lane_values x, std::size_t length, int top) {
    constexpr std::size_t lanes = Arch::lanes;
    for (std::size_t first = 0; first < pair_signs * x.features; first += length) {
      const std::int16_t* const from = x.data + first * lanes;
      u16<Arch> largest(std::uint16_t{0});
      for (std::size_t k = 0; k < length; ++k) {
        largest = xsimd::max(largest, magnitude_lanes<Arch>(load<Arch>(from + k * lanes)));
      }
      std::int32_t each[lanes];
      store<Arch>(each, Arch::zip(reinterpret_lanes<i16<Arch>>(largest), splat<Arch>(0)));
      for (std::int32_t& value : each) value = peak_factor(value, top);
      const wide<Arch> factors = load<Arch>(each);
      for (std::size_t k = 0; k < length; ++k) {
        store<Arch>(y.data + (first + k) * lanes,
                    from_q23_lanes<Arch>(Arch::widen(load<Arch>(from + k * lanes)) * factors));
      }
    }
  }

  static void self_test(auto& t) {
    t.run(rescale_op{t.output(t.broad), t.wide_input(), t.narrow, 60});
  }
};

inline void require_rescale_operands(const matrix_view<const std::int16_t>& x, const byte_rows& out,
                                     int peak) {
  require(peak >= 1 && peak <= int8_limit, "rescale: the peak must be 1 to 127");
  require_shape("rescale: out", out, x.rows(), x.cols());
  // From one start, the bytes that are written never pass the values that are still to be read.
  const bool narrows_in_place = footprint_of(out).start == footprint_of(x).start &&
                                footprint_of(out).stride <= footprint_of(x).stride;
  require(narrows_in_place || !overlap(out, x),
          "rescale: out overlaps x: give it memory of its own");
}

}  // namespace detail::inline EGG_TARGET

/// Brings each row of int16 values into int8 without clipping: out = round(x · peak / max|x|). The
/// quotient is floored to 23 fractional bits, and a row of zeros stays zero.
template <class Arch = arch::preferred, class T, std::size_t M, std::size_t N>
EGG_PER_TARGET void rescale(matrix_view<T, M, N> x, matrix_view<std::int8_t> out, int peak = 127) {
  detail::require_rescale_operands(x, out, peak);
  detail::run_kernel<detail::rescale_op, Arch, N>(out, x, x.cols(), peak);
}

}  // namespace egg
