// What the kernels take besides plain matrices, and the limits that keep their sums exact.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "egg/core/error.hpp"
#include "egg/core/fixed_point.hpp"
#include "egg/core/matrix_view.hpp"

namespace egg {

/// 131,071 · 128² is the largest such sum that fits int32.
inline constexpr std::size_t max_depth = 131'071;
/// A perturbed product splits int32 between the plain sum and the low-rank term. A norm has the
/// same limit on its width.
inline constexpr std::size_t max_perturbed_depth = 65'535;
inline constexpr std::size_t max_rank = 64;
inline constexpr std::size_t max_classes = 262'144;
/// A loss counts bits in Q16.
inline constexpr std::int32_t loss_units_per_bit = 65'536;

/// What follows a product. All kinds clip to ±127 first. `relu` then turns negatives into zero, and
/// `gelu` gives x · P(N < x) for a standard normal N, in Q4, to the nearest.
enum class activation : std::uint8_t { clip, relu, gelu };

/// How the gradient estimate moves weights. All but `threshold` keep master weights, which have 16
/// fractional bits.
enum class update_rule : std::uint8_t {
  threshold,  ///< a weight moves one unit where its gradient is among the strongest `alpha`
  sgd,        ///< every weight moves by `lr` times its gradient
  momentum,   ///< the same with a running mean of the gradient
  adamw       ///< and that over the root of their running mean square
};

/// A `gemm` epilogue: out = activation(round(((sum + bias) >> shift) · multiplier / 2¹⁵)), with no
/// intermediate overflow. The shift floors: add 2^(shift − 1) to the bias to round.
/// M and N are deduced from `out`, so that `gemm` checks a static shape as it compiles.
template <std::size_t M = dynamic, std::size_t N = dynamic>
struct requantize {
  matrix_view<std::int8_t, M, N> out{};
  int shift = 0;                         ///< 0 to 23
  std::span<const std::int32_t> bias{};  ///< one for each column, or none
  activation function = activation::clip;
  std::int32_t multiplier = 32'768;  ///< 16,384 to 32,768, for divisors between powers of two

  /// Converts to `requantize<>`. As a template, it is no conversion of that type to itself.
  template <std::size_t Size>
    requires(Size == dynamic)
  EGG_PER_TARGET operator requantize<Size, Size>() const {
    return {out, shift, bias, function, multiplier};
  }
};

// Before version 17, Clang deduces nothing from an aggregate's members. A designated `out` then has
// its shape checked only at run time.
#if defined(__clang__) && __clang_major__ < 17
requantize(...) -> requantize<>;
template <std::size_t M, std::size_t N>
requantize(matrix_view<std::int8_t, M, N>, ...) -> requantize<M, N>;
#endif

/// Finished sums that a callable epilogue is handed. They live only until it returns.
struct tile {
  std::size_t first_row = 0;  ///< where sums(0, 0) belongs in the whole result
  std::size_t first_col = 0;
  matrix_view<const std::int32_t> sums{};
};

/// Low-rank noise for a block of members. Member m sees W + multiplier · Σᵣ aᵣ bᵣᵀ / 2^shift, where
/// row m of `a` holds its `rank` vectors aᵣ end to end, and row m of `b` its vectors bᵣ.
struct perturbation {
  matrix_view<const std::int8_t> a{};
  matrix_view<const std::int8_t> b{};
  std::size_t rank = 1;
  std::int32_t multiplier = 1;  ///< 0 to 1,024
  int shift = 0;                ///< 0 to 30
};

namespace detail::inline EGG_TARGET {

inline constexpr std::int32_t max_noise_multiplier = 1024;
/// A product's low-rank term saturates here, which leaves room for 65,535 · 128².
inline constexpr std::int64_t low_rank_limit = std::int64_t{1} << 30;
/// While |x·b| · multiplier · rank stays within this, the term is exact in 32-bit lanes.
inline constexpr std::int64_t narrow_projection_limit = low_rank_limit / 128;

inline void require_valid(const perturbation& noise, std::size_t members, std::size_t a_size,
                          std::size_t b_size) {
  require(noise.rank >= 1 && noise.rank <= max_rank, "perturbation: the rank must be 1 to 64");
  require(noise.multiplier >= 0 && noise.multiplier <= max_noise_multiplier,
          "perturbation: the multiplier must be 0 to 1024");
  require(noise.shift >= 0 && noise.shift <= 30, "perturbation: the shift must be 0 to 30");
  require_shape("perturbation: a", noise.a, members, noise.rank * a_size);
  require_shape("perturbation: b", noise.b, members, noise.rank * b_size);
}

inline void require_valid(const requantize<>& rule, std::size_t rows, std::size_t cols) {
  require_shape("requantize: out", rule.out, rows, cols);
  require(rule.shift >= 0 && rule.shift <= 23, "requantize: the shift must be 0 to 23");
  require(rule.bias.empty() || rule.bias.size() == cols,
          "requantize: the bias needs one value for each column");
  require(rule.multiplier >= q15_one / 2 && rule.multiplier <= q15_one,
          "requantize: the multiplier must be 16384 to 32768");
}

/// The lowest value that an activation lets through. For `gelu`, that is only its first part.
EGG_INLINE constexpr int activation_floor(activation function) {
  return function == activation::relu ? 0 : -int8_limit;
}

}  // namespace detail::inline EGG_TARGET
}  // namespace egg
