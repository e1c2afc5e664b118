// reference/noise.hpp a vector at a time, with either pairs or elements across the lanes.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/arch/lanes.hpp"
#include "egg/core/config.hpp"
#include "egg/core/matrix_view.hpp"
#include "egg/core/seed_law.hpp"
#include "egg/core/tables.hpp"
#include "egg/core/tasks.hpp"

namespace egg::detail::inline EGG_TARGET {

/// The element that each 16-bit half-word stands for; for signs, that of its top bit.
template <class Arch>
EGG_INLINE i16<Arch> noise_from_halves(noise_kind kind, i16<Arch> halves) {
  if (kind == noise_kind::sign) return (halves >> 15) | splat<Arch>(1);
  if (kind == noise_kind::uniform) {
    return Arch::multiply_rounded(halves, splat<Arch>(uniform_noise_limit));
  }
  const i16<Arch> field = splat<Arch>(31);
  return (halves & field) + ((halves >> 5) & field) + ((halves >> 10) & field) + (halves >> 15) -
         splat<Arch>(46);
}

/// A word for each lane.
template <class Arch>
struct word_halves {
  i16<Arch> low;
  i16<Arch> high;
};

/// From the words of the even lanes, and those of the odd ones.
template <class Arch>
EGG_INLINE word_halves<Arch> halves_of(u32<Arch> even, u32<Arch> odd) {
  return {reinterpret_lanes<i16<Arch>>((even & u32<Arch>(0xffffU)) | (odd << 16)),
          reinterpret_lanes<i16<Arch>>((even >> 16) | (odd & u32<Arch>(0xffff0000U)))};
}

/// The noise of `lanes` consecutive pairs, a pair to a lane.
template <class Arch>
class pair_noise {
 public:
  EGG_INLINE pair_noise(const noise_spec& spec, std::uint64_t first_pair) : kind_(spec.kind) {
    constexpr std::size_t half = Arch::lanes / 2;
    for (std::size_t lane = 0; lane < Arch::lanes; ++lane) {
      const noise_key key = pair_key(spec.stream, first_pair + lane);
      const std::size_t slot = lane % 2 * half + lane / 2;
      key_low_[slot] = key.low;
      key_high_[slot] = key.high;
    }
  }

  /// Calls `take(i, values)` for i < count with element first + i. `first` is a multiple of 32.
  template <class Take>
  EGG_INLINE void generate(factor side, std::size_t term, std::size_t first, std::size_t count,
                           Take take) const {
    if (kind_ == noise_kind::sign) {
      generate_kind<noise_kind::sign>(first_counter(side, term), first, count, take);
    } else if (kind_ == noise_kind::uniform) {
      generate_kind<noise_kind::uniform>(first_counter(side, term), first, count, take);
    } else {
      generate_kind<noise_kind::gaussian>(first_counter(side, term), first, count, take);
    }
  }

  /// Each pair's word for a counter.
  [[nodiscard]] EGG_INLINE word_halves<Arch> halves(std::uint32_t counter) const {
    return halves_of<Arch>(words(0, counter), words(Arch::lanes / 2, counter));
  }

 private:
  template <noise_kind Kind, class Take>
  EGG_INLINE void generate_kind(std::uint32_t counter, std::size_t first, std::size_t count,
                                Take take) const {
    constexpr std::size_t per_half = Kind == noise_kind::sign ? 16 : 1;
    const auto spend = [&](std::size_t start, i16<Arch> bits) EGG_INLINE_LAMBDA {
      const auto next = [&](std::size_t i) EGG_INLINE_LAMBDA {
        take(i, noise_from_halves<Arch>(Kind, bits));
        bits += bits;
      };
      if (start + per_half <= count) [[likely]] {
#pragma GCC unroll 16
        for (std::size_t bit = 0; bit < per_half; ++bit) next(start + bit);
      } else if constexpr (per_half > 1) {
        for (std::size_t i = start; i < count; ++i) next(i);
      }
    };
    counter += static_cast<std::uint32_t>(first / (2 * per_half));
    for (std::size_t i = 0; i < count; i += 2 * per_half) {
      const word_halves<Arch> word = halves(counter++);
      spend(i, word.low);
      spend(i + per_half, word.high);
    }
  }

  [[nodiscard]] EGG_INLINE u32<Arch> words(std::size_t slot, std::uint32_t counter) const {
    return noise_word(u32<Arch>::load_unaligned(key_low_ + slot),
                      u32<Arch>::load_unaligned(key_high_ + slot),
                      u32<Arch>(spread_counter(counter)));
  }

  // The even pairs' keys, then the odd pairs', as they share the 32-bit lanes of an i16.
  std::uint32_t key_low_[Arch::lanes];
  std::uint32_t key_high_[Arch::lanes];
  noise_kind kind_;
};

/// For each lane, the factor that moves its bit to the top, and its counter's offset.
inline constexpr auto lane_bit_factors = [] {
  table<std::int16_t, 32> result{};
  for (int lane = 0; lane < 32; ++lane) result.at[lane] = static_cast<std::int16_t>(1 << lane % 16);
  return result;
}();
inline constexpr auto lane_counter_offsets = [] {
  table<std::uint32_t, 16> result{};
  for (std::uint32_t lane = 0; lane < 16; ++lane) result.at[lane] = lane;
  return result;
}();

/// The half of a word of signs that holds each of the `lanes` elements from `first`.
template <class Arch>
EGG_INLINE i16<Arch> half_of_each_lane(std::uint32_t word, std::size_t first) {
  const i16<Arch> half = splat<Arch>(static_cast<std::int16_t>(word >> (first & 16)));
  if constexpr (Arch::lanes == 32) {
    const u32<Arch> upper = u32<Arch>::load_unaligned(lane_counter_offsets.at) >> 3;
    const i16<Arch> is_upper = splat<Arch>(0) - reinterpret_lanes<i16<Arch>>(upper | (upper << 16));
    return half ^ (is_upper & (half ^ splat<Arch>(static_cast<std::int16_t>(word >> 16))));
  }
  return half;
}

/// The `lanes` elements from `first`, a multiple of `lanes`, of the vector whose counters start at
/// `counter`.
template <class Arch>
EGG_INLINE i16<Arch> element_noise(noise_kind kind, noise_key key, std::uint32_t counter,
                                   std::size_t first) {
  static_assert(Arch::lanes <= 32, "a vector of signs must come from one word");
  if (kind == noise_kind::sign) {
    const std::uint32_t word = noise_word(key, counter + static_cast<std::uint32_t>(first / 32));
    return noise_from_halves<Arch>(
        kind, half_of_each_lane<Arch>(word, first) * load<Arch>(lane_bit_factors.at + first % 16));
  }
  const u32<Arch> counters = u32<Arch>(counter + static_cast<std::uint32_t>(first / 2)) +
                             u32<Arch>::load_unaligned(lane_counter_offsets.at);
  const u32<Arch> words =
      noise_word(u32<Arch>(key.low), u32<Arch>(key.high), spread_counter(counters));
  return noise_from_halves<Arch>(kind, reinterpret_lanes<i16<Arch>>(words));
}

/// A block's noise is, for each rank-1 term, the plane of a and then that of b. They are bytes,
/// since a large model reads them from the last cache for every token. The lanes of a are in the
/// order of the `wide` that it multiplies.
template <class Arch>
class noise_planes {
 public:
  EGG_INLINE explicit noise_planes(const block_weights& weights)
      : values_(weights.noise), a_size_(weights.spec.a_size), b_size_(weights.spec.b_size) {}

  [[nodiscard]] EGG_INLINE wide<Arch> a(std::size_t term, std::size_t element) const {
    return Arch::load_widened(at(term, element));
  }

  [[nodiscard]] EGG_INLINE std::int8_t a(std::size_t term, std::size_t element,
                                         std::size_t lane) const {
    return at(term, element)[Arch::wide_position(lane)];
  }

  EGG_INLINE void prefetch_a(std::size_t first, std::size_t count) const {
    prefetch(at(0, first), 0, count * Arch::lanes);
  }

  [[nodiscard]] EGG_INLINE i16<Arch> b(std::size_t term, std::size_t element) const {
    return load<Arch>(at(term, a_size_ + element));
  }

  EGG_KERNEL static void fill(const noise_spec& spec, noise_start start, std::uint64_t first_pair,
                              std::int8_t* out) {
    const pair_noise<Arch> noise(spec, first_pair);
    for (std::size_t term = 0; term < spec.rank; ++term) {
      std::int8_t* a = out + term * (spec.a_size + spec.b_size) * Arch::lanes;
      std::int8_t* b = a + spec.a_size * Arch::lanes;
      if (spec.kind == noise_kind::sign && (spec.a_size | spec.b_size) % 16 == 0) {
        fill_signs<true>(noise, first_counter(factor::a, term), start.a, spec.a_size, a);
        fill_signs<false>(noise, first_counter(factor::b, term), start.b, spec.b_size, b);
        continue;
      }
      noise.generate(factor::a, term, start.a, spec.a_size,
                     [a](std::size_t i, i16<Arch> values) EGG_INLINE_LAMBDA {
                       store<Arch>(a + i * Arch::lanes, Arch::in_lane_order(values));
                     });
      noise.generate(factor::b, term, start.b, spec.b_size,
                     [b](std::size_t i, i16<Arch> values)
                         EGG_INLINE_LAMBDA { store<Arch>(b + i * Arch::lanes, values); });
    }
  }

 private:
  /// A vector of bytes holds two elements, which halves the work of 16-bit lanes. Each eight
  /// elements start as a byte of bits in the places of their first two, and are spread from there
  /// later, since a load waits long for the stores that it spans.
  template <bool InWideOrder>
  EGG_INLINE static void fill_signs(const pair_noise<Arch>& noise, std::uint32_t counter,
                                    std::size_t first, std::size_t count, std::int8_t* out) {
    const auto seed = [&](std::size_t start, i16<Arch> bits) EGG_INLINE_LAMBDA {
      if constexpr (InWideOrder) bits = Arch::in_lane_order(bits);
      for_each_row<4>([&](std::size_t i) EGG_INLINE_LAMBDA {
        const std::size_t element = i / 2 * 8 + i % 2;
        store<Arch>(out + (start + element) * Arch::lanes,
                    (bits << static_cast<int>(element)) >> 8);
      });
    };
    for (std::size_t i = 0; i < count; i += 32) {
      const auto word = noise.halves(counter + static_cast<std::uint32_t>((first + i) / 32));
      seed(i, word.low);
      if (i + 16 < count) seed(i + 16, word.high);
    }
#pragma GCC unroll 2
    for (std::size_t start = 0; start < count; start += 8) {
      i8<Arch> both = i8<Arch>::load_unaligned(out + start * Arch::lanes);
      for_each_row<4>([&](std::size_t i) EGG_INLINE_LAMBDA {
        (negative_bytes<Arch>(both) | i8<Arch>(1))
            .store_unaligned(out + (start + 2 * i) * Arch::lanes);
        // What a byte gains from its neighbour stays below the bits that it still has to give.
        both = reinterpret_lanes<i8<Arch>>(reinterpret_lanes<i16<Arch>>(both) << 2);
      });
    }
  }

  [[nodiscard]] EGG_INLINE const std::int8_t* at(std::size_t term, std::size_t element) const {
    return values_ + (term * (a_size_ + b_size_) + element) * Arch::lanes;
  }

  const std::int8_t* values_;
  std::size_t a_size_;
  std::size_t b_size_;
};

}  // namespace egg::detail::inline EGG_TARGET
