// Masks, and the running softmax: what attention does alike whichever way it multiplies.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/arch/float_loops.hpp"
#include "egg/ops/dot_product_attention/task.hpp"
#include "egg/ops/softmax.hpp"

namespace egg::detail::inline EGG_TARGET {

/// The keys of a block that one query sees.
struct visible_keys {
  std::uint32_t bits[key_block / key_run];
  key_range range;
};

/// A bit for each of the first `count` flags, up to 32.
EGG_INLINE std::uint32_t bits_of_flags(const bool* flags, std::size_t count) {
  std::uint32_t bits = 0;
  if (count < key_run) {
    for (std::size_t i = 0; i < count; ++i) bits |= (flags[i] ? 1U : 0U) << i;
    return bits;
  }
#ifdef __AVX2__
  const __m256i is_off = _mm256_cmpeq_epi8(load_vector<__m256i>(flags), _mm256_setzero_si256());
  return ~static_cast<std::uint32_t>(_mm256_movemask_epi8(is_off));
#else
  // The product gathers bit 0 of each of eight bytes in its top byte.
  for_each_row<4>([&](std::size_t i) EGG_INLINE_LAMBDA {
    const std::uint64_t eight = load_vector<std::uint64_t>(flags + 8 * i) * 0x0102040810204080U;
    bits |= static_cast<std::uint32_t>(eight >> 56) << (8 * i);
  });
  return bits;
#endif
}

EGG_INLINE void find_visible(visible_keys& seen, const query_state& query, std::size_t first_key) {
  const std::size_t count =
      query.key_end > first_key ? min(query.key_end - first_key, key_block) : 0;
  key_range range{key_block, 0};
  for (std::size_t key = 0; key < count; key += key_run) {
    const std::size_t left = count - key;
    std::uint32_t bits = left < key_run ? (1U << left) - 1 : UINT32_MAX;
    if (query.mask != nullptr) bits = bits_of_flags(query.mask + first_key + key, left);
    seen.bits[key / key_run] = bits;
    if (bits != 0) range = {min(range.begin, key), key + key_run};
  }
  seen.range = range;
}

/// Stores `product(key)` as the score of each key that is seen, and −∞ for the others in the range.
/// With a bias, the score is product · `unit` + bias. Returns the largest score so far.
template <class Arch, class Product>
EGG_INLINE float mask_scores(float* scores, const visible_keys& seen, const query_state& query,
                             std::size_t first_key, Product product) {
  using bits = float_bits<Arch>;
  constexpr std::size_t lanes = float_lanes<Arch>;
  constexpr std::size_t vectors = key_run / lanes;
  const floats<Arch> nothing = repeated<Arch>(minus_infinity());
  const bits lane_bits = (bits{} + 1U) << __builtin_bit_cast(bits, lane_numbers<Arch>());
  const float* const bias = query.bias;
  const float unit = query.unit;
  const key_range range = seen.range;
  floats<Arch> tops[2] = {repeated<Arch>(query.top), repeated<Arch>(query.top)};
  for (std::size_t key = range.begin; key < range.end; key += key_run) {
    floats<Arch> run[vectors];
    for_each_row<vectors>([&](std::size_t i)
                              EGG_INLINE_LAMBDA { run[i] = product(key + i * lanes); });
    if (bias != nullptr) {
      const float* added = bias + first_key + key;
      float padded[key_run];
      if (const std::size_t left = query.key_end - first_key - key; left < key_run) {
        __builtin_memset(padded, 0, sizeof(padded));
        __builtin_memcpy(padded, added, left * sizeof(float));
        added = padded;
      }
      for_each_row<vectors>([&](std::size_t i) EGG_INLINE_LAMBDA {
        const auto term = load_vector<bits>(added + i * lanes);
        const ordered sum = ordered{run[i]} * unit + __builtin_bit_cast(floats<Arch>, term);
        // A bias of −∞ hides even a NaN.
        run[i] = term == minus_infinity_bits ? nothing : sum.value;
      });
    }
    if (const std::uint32_t word = seen.bits[key / key_run]; word != UINT32_MAX) {
      for_each_row<vectors>([&](std::size_t i) EGG_INLINE_LAMBDA {
        run[i] = (word & (lane_bits << (i * lanes))) == 0 ? nothing : run[i];
      });
    }
    for_each_row<vectors>([&](std::size_t i) EGG_INLINE_LAMBDA {
      store_vector(scores + key + i * lanes, run[i]);
      tops[i % 2] = max_lanes(run[i], tops[i % 2]);
    });
  }
  return largest_float(tops);
}

/// What turns a difference of stored scores into a logit.
EGG_INLINE float logit_unit(const query_state& query) {
  return query.bias == nullptr ? query.unit : 1;
}

/// Makes `top` the score that the query's sums are relative to.
template <class Arch, std::size_t ValueSize>
EGG_INLINE void raise_top(query_state& query, float top, std::size_t value_size) {
  if (magnitude_bits(query.sum) != 0 && top != query.top) {
    const float logit = ((in_order(query.top) - top) * logit_unit(query)).value;
    const floats<Arch> decay = softmax_terms<Arch>(repeated<Arch>(logit), 0, lowest_attended_logit);
    float* const out = query.out;
    query.sum = unfused(query.sum * decay[0]);
    fill_row<Arch, ValueSize>(
        out, value_size, [&](auto at) EGG_INLINE_LAMBDA { return unfused(at.load(out) * decay); });
  }
  query.top = top;
}

}  // namespace egg::detail::inline EGG_TARGET
