// The angles of rotary positions, computed with integers so that no libm can change them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "egg/core/aligned_buffer.hpp"
#include "egg/core/attention_task.hpp"
#include "egg/core/error.hpp"
#include "egg/core/fixed_point.hpp"

namespace egg {
namespace detail::inline EGG_TARGET {

inline constexpr std::size_t max_rope_positions = std::size_t{1} << 20;
inline constexpr std::uint64_t max_rope_base = std::uint64_t{1} << 24;

inline void require_head_size(std::size_t size) {
  require(size >= head_unit && size <= max_head_size && size % head_unit == 0,
          "a head's size must be a multiple of 8, from 8 to 1024");
}

/// The sine in Q60 of an angle in 2⁻³² turns, by the Taylor series on a quarter turn.
constexpr std::int64_t sine_q60(std::uint32_t angle) {
  constexpr std::int64_t quarter = std::int64_t{1} << 30;
  constexpr std::int64_t half_pi = 1'686'629'713;  // Q30
  const std::int64_t in_half = angle % (2 * quarter);
  const std::int64_t x = (min(in_half, 2 * quarter - in_half) * half_pi) >> 30;
  const std::int64_t square = (x * x) >> 30;
  std::int64_t series = quarter;
  for (std::int64_t n = 12; n > 0; n -= 2) {
    series = quarter - ((series * square) >> 30) / (n * (n + 1));
  }
  return angle < (1U << 31) ? x * series : -x * series;
}

constexpr std::int16_t sine_q14(std::uint32_t angle) {
  const std::int64_t sine = (sine_q60(angle % (1U << 31)) + (std::int64_t{1} << 45)) >> 46;
  return static_cast<std::int16_t>(angle < (1U << 31) ? sine : -sine);
}

/// base^(−1/pairs) in Q62: the largest ratio whose power, floored at each multiply, is at most
/// 1 / base.
inline std::uint64_t rope_ratio(std::uint64_t base, std::size_t pairs) {
  constexpr int128 one = int128{1} << 62;
  std::uint64_t ratio = 0;
  for (int bit = 61; bit >= 0; --bit) {
    const std::uint64_t trial = ratio | (std::uint64_t{1} << bit);
    int128 power = one;
    for (std::size_t i = 0; i < pairs; ++i) power = (power * trial) >> 62;
    if (power <= one / base) ratio = trial;
  }
  return ratio;
}

/// Calls `take(frequency)` for each pair of a head, in 2⁻⁶⁴ turns for each position.
template <class Take>
void for_each_rope_frequency(std::uint64_t base, std::size_t pairs, const Take& take) {
  const std::uint64_t ratio = rope_ratio(base, pairs);
  std::uint64_t frequency = 2'935'890'503'282'001'226;  // one radian
  for (std::size_t pair = 0; pair < pairs; ++pair) {
    take(frequency);
    frequency = static_cast<std::uint64_t>((int128{frequency} * ratio) >> 62);
  }
}

}  // namespace detail::inline EGG_TARGET

/// At position p, features 2i and 2i + 1 of each head turn by p · base^(−2i / head_size) radians.
class rope_table {
 public:
  EGG_PER_TARGET rope_table(std::size_t head_size, std::size_t positions,
                            std::uint64_t base = 10'000)
      : head_size_(head_size) {
    detail::require_head_size(head_size);
    detail::require(positions <= detail::max_rope_positions,
                    "rope_table: at most 1048576 positions are allowed");
    detail::require(base >= 2 && base <= detail::max_rope_base,
                    "rope_table: the base must be 2 to 16777216");
    angles_.resize(positions * head_size);
    std::size_t i = 0;
    detail::for_each_rope_frequency(base, head_size / 2, [&](std::uint64_t frequency) {
      for (std::size_t position = 0; position < positions; ++position) {
        const auto angle = static_cast<std::uint32_t>((position * frequency) >> 32);
        angles_[position * head_size + i] = detail::sine_q14(angle + (1U << 30));
        angles_[position * head_size + i + 1] = detail::sine_q14(angle);
      }
      i += 2;
    });
  }

  [[nodiscard]] EGG_PER_TARGET std::size_t head_size() const { return head_size_; }
  [[nodiscard]] EGG_PER_TARGET std::size_t positions() const { return angles_.size() / head_size_; }

  /// A cosine and a sine, in Q14, for each pair of a head's features.
  [[nodiscard]] EGG_PER_TARGET std::span<const std::int16_t> at(std::size_t position) const {
    detail::require(position < positions(), "rope_table: the position is past the table's end");
    return std::span(angles_).subspan(position * head_size_, head_size_);
  }

  EGG_COPYABLE(rope_table);

 private:
  std::size_t head_size_;
  detail::aligned_buffer<std::int16_t> angles_;
};

}  // namespace egg
