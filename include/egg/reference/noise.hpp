#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/core/fixed_point.hpp"
#include "egg/core/matrix_view.hpp"
#include "egg/core/seed_law.hpp"

namespace egg::detail::inline EGG_TARGET::reference {

/// What 16 random bits yield: sixteen signs, top bit first, or one element of the other kinds.
constexpr int noise_from_half(noise_kind kind, std::uint16_t bits, std::size_t element) {
  if (kind == noise_kind::sign) return ((bits >> (15 - element % 16)) & 1) != 0 ? -1 : 1;
  if (kind == noise_kind::uniform) {
    return (static_cast<std::int16_t>(bits) * uniform_noise_limit + (1 << 14)) >> 15;
  }
  // Three 5-bit fields and one bit: the variance is 3 · (32² − 1)/12 + 1/4 = 256.
  return (bits & 31) + ((bits >> 5) & 31) + ((bits >> 10) & 31) - (bits >> 15) - 46;
}

/// One element of one of a pair's vectors. The vector's words split into halves, low half first.
constexpr int noise_element(const noise_spec& spec, std::uint64_t pair, factor side,
                            std::size_t term, std::size_t element) {
  const std::size_t half = spec.kind == noise_kind::sign ? element / 16 : element;
  const std::uint32_t word =
      noise_word(pair_key(spec.stream, pair),
                 first_counter(side, term) + static_cast<std::uint32_t>(half / 2));
  return noise_from_half(spec.kind, static_cast<std::uint16_t>(word >> (16 * (half % 2))), element);
}

/// One factor for the members from `first_member` on. The second member of a pair negates a. Each
/// vector starts at its element `start`.
inline void member_noise(const noise_spec& spec, factor side, std::uint64_t first_member,
                         matrix_view<std::int8_t> out, std::size_t start = 0) {
  const std::size_t size = side == factor::a ? spec.a_size : spec.b_size;
  for (std::size_t row = 0; row < out.rows(); ++row) {
    const std::uint64_t member = first_member + row;
    const int sign = side == factor::a && member % 2 == 1 ? -1 : 1;
    for (std::size_t i = 0; i < out.cols(); ++i) {
      out(row, i) = clip8(sign * noise_element(spec, member / 2, side, i / size, start + i % size));
    }
  }
}

/// clip(mean + round(deviation · N)), with the deviation in Q16. N is the sum of twelve 16-bit
/// uniform numbers, centred, which has variance one.
inline std::int8_t initial_weight(std::uint64_t stream, std::uint64_t element, int mean,
                                  std::int64_t deviation) {
  const std::uint64_t key = mix(stream, element);
  std::int64_t normal = -6 * 65'535;
  for (std::uint64_t draw = 0; draw < 3; ++draw) {
    const std::uint64_t bits = mix(key, draw);
    for (int shift = 0; shift < 64; shift += 16)
      normal += static_cast<std::uint16_t>(bits >> shift);
  }
  return clip8(mean + ((normal * deviation + (std::int64_t{1} << 31)) >> 32));
}

}  // namespace egg::detail::inline EGG_TARGET::reference
