// Loops over a row of floats. A sum is kept as 16 partial sums, so its bits do not depend on the
// width of a vector. No loop touches memory past the end of its row.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "egg/arch/float_formulas.hpp"
#include "egg/arch/floats.hpp"
#include "egg/core/extent.hpp"
#include "egg/core/fixed_point.hpp"

namespace egg::detail::inline EGG_ISA_NAMESPACE {

inline constexpr std::size_t partial_sums = 16;

template <class Arch>
inline constexpr std::size_t partial_vectors = partial_sums / float_lanes<Arch>;
template <class Arch>
using partials = floats<Arch>[partial_vectors<Arch>];

template <class Arch>
EGG_INLINE whole_numbers<Arch> lane_numbers() {
  static constexpr std::int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load_vector<whole_numbers<Arch>>(numbers);
}

/// A vector's place in a row.
template <class Arch>
struct whole_vector {
  std::size_t first;

  [[nodiscard]] EGG_INLINE floats<Arch> load(const float* row, float /*fill*/ = 0) const {
    return load_vector<floats<Arch>>(row + first);
  }
  EGG_INLINE void store(float* row, floats<Arch> values) const {
    store_vector(row + first, values);
  }
};

/// The place of 32 floats, or of four vectors if that is less.
template <class Arch>
struct several_vectors {
  static constexpr std::size_t count = float_lanes<Arch> < 16 ? 4 : 2;
  static constexpr std::size_t size = count * float_lanes<Arch>;
  using values = several<floats<Arch>, count>;

  std::size_t first;

  [[nodiscard]] EGG_INLINE values load(const float* row) const {
    values all;
    for_each_row<count>([&](std::size_t i) EGG_INLINE_LAMBDA {
      all.each[i] = load_vector<floats<Arch>>(row + first + i * float_lanes<Arch>);
    });
    return all;
  }
  EGG_INLINE void store(float* row, const values& all) const {
    for_each_row<count>([&](std::size_t i) EGG_INLINE_LAMBDA {
      store_vector(row + first + i * float_lanes<Arch>, all.each[i]);
    });
  }
};

/// A vector's place where the row may end first. Only `count` lanes are in it, and others load as
/// `fill`.
template <class Arch>
struct partial_vector {
  std::size_t first;
  std::size_t count;

  [[nodiscard]] EGG_INLINE floats<Arch> load(const float* row, float fill = 0) const {
    floats<Arch> values = repeated<Arch>(fill);
#ifdef __AVX512F__
    if constexpr (sizeof(values) == 64) return _mm512_mask_loadu_ps(values, bits(), row + first);
#endif
#ifdef __AVX2__
    if constexpr (sizeof(values) == 32) {
      return _mm256_blendv_ps(values, _mm256_maskload_ps(row + first, mask()),
                              _mm256_castsi256_ps(mask()));
    }
#endif
    for_each_row<float_lanes<Arch>>([&](std::size_t i) EGG_INLINE_LAMBDA {
      if (i < count) values[i] = row[first + i];
    });
    return values;
  }

  EGG_INLINE void store(float* row, floats<Arch> values) const {
#ifdef __AVX512F__
    if constexpr (sizeof(values) == 64) return _mm512_mask_storeu_ps(row + first, bits(), values);
#endif
#ifdef __AVX2__
    if constexpr (sizeof(values) == 32) return _mm256_maskstore_ps(row + first, mask(), values);
#endif
    for_each_row<float_lanes<Arch>>([&](std::size_t i) EGG_INLINE_LAMBDA {
      if (i < count) row[first + i] = values[i];
    });
  }

 private:
  [[nodiscard]] EGG_INLINE std::uint16_t bits() const {
    return static_cast<std::uint16_t>((1U << count) - 1);
  }
#ifdef __AVX2__
  [[nodiscard]] EGG_INLINE __m256i mask() const {
    return __builtin_bit_cast(__m256i, lane_numbers<Arch>() < static_cast<std::int32_t>(count));
  }
#endif
};

/// The vector from `first` of a row of `size`, which may hold all of it or none.
template <class Arch>
EGG_INLINE partial_vector<Arch> vector_within(std::size_t first, std::size_t size) {
  if (first >= size) return {0, 0};
  return {first, min(size - first, float_lanes<Arch>)};
}

/// Calls `visit(i, at)` for each vector of a row, where i counts up to `Group` again and again, and
/// `at` is a `whole_vector` or a `partial_vector`. A static `Width` unrolls the loop.
template <class Arch, std::size_t Width, std::size_t Group, class Visit>
EGG_INLINE void for_each_float_vector(std::size_t given_size, Visit visit) {
  constexpr std::size_t lanes = float_lanes<Arch>;
  const std::size_t size = extent<Width>(given_size).size();
  const std::size_t whole = size - size % (Group * lanes);
  const auto visit_group = [&](std::size_t first) EGG_INLINE_LAMBDA {
    for_each_row<Group>([&](std::size_t i)
                            EGG_INLINE_LAMBDA { visit(i, whole_vector<Arch>{first + i * lanes}); });
  };
  if constexpr (Width == dynamic) {
    for (std::size_t first = 0; first < whole; first += Group * lanes) visit_group(first);
  } else {
#pragma GCC unroll 8
    for (std::size_t first = 0; first < whole; first += Group * lanes) visit_group(first);
  }
  for_each_row<Group>([&](std::size_t i) EGG_INLINE_LAMBDA {
    if (whole + i * lanes < size) visit(i, vector_within<Arch>(whole + i * lanes, size));
  });
}

/// Sets each vector of `out` to `formula(at)`.
template <class Arch, std::size_t Width = dynamic, class Formula>
EGG_INLINE void fill_row(float* out, std::size_t size, Formula formula) {
  for_each_float_vector<Arch, Width, 1>(
      size, [&](std::size_t /*i*/, auto at) EGG_INLINE_LAMBDA { at.store(out, formula(at)); });
}

/// Partial sums 0 to 3, each with those 4, 8 and 12 further on.
template <class Arch>
EGG_INLINE auto four_totals(const partials<Arch>& sums) {
  return fold_to_four<float>(
      sums, [](auto low, auto high) EGG_INLINE_LAMBDA { return unfused(low + high); });
}

template <class Arch>
EGG_INLINE float total_of(const partials<Arch>& sums) {
  const auto four = four_totals<Arch>(sums);
  return ((ordered<float>{four[0]} + four[1]) + (ordered<float>{four[2]} + four[3])).value;
}

/// Σ term(at), which must be zero in the lanes past the row's end, and is never fused with the sum.
template <class Arch, std::size_t Width = dynamic, class Term>
EGG_INLINE float sum_of_terms(std::size_t size, Term term) {
  partials<Arch> sums = {};
  for_each_float_vector<Arch, Width, partial_vectors<Arch>>(
      size, [&](std::size_t i, auto at)
                EGG_INLINE_LAMBDA { sums[i] = unfused(sums[i] + unfused(term(at))); });
  return total_of<Arch>(sums);
}

/// Of a row that is not empty. A NaN may be passed over.
template <class Arch, std::size_t Width = dynamic>
EGG_INLINE float largest_of(const float* row, std::size_t size) {
  partials<Arch> tops;
  for (floats<Arch>& top : tops) top = repeated<Arch>(row[0]);
  for_each_float_vector<Arch, Width, partial_vectors<Arch>>(
      size, [&](std::size_t i, auto at)
                EGG_INLINE_LAMBDA { tops[i] = max_lanes(at.load(row, row[0]), tops[i]); });
  return largest_float(tops);
}

template <class Vector>
EGG_INLINE auto largest_whole_lane(Vector values) {
  return fold_halves<std::remove_cvref_t<decltype(values[0])>, sizeof(values)>(
      &values, [](auto low, auto high) EGG_INLINE_LAMBDA { return max_lanes(low, high); });
}

}  // namespace egg::detail::inline EGG_ISA_NAMESPACE
