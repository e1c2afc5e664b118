// Rotary positions on floats, as Llama has them in transformers: feature i of a head turns with
// feature i + size / 2. ops/rope.hpp has the int8 form, which turns neighbours.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/core/rope_table.hpp"
#include "egg/ops/float_rows.hpp"

namespace egg {

/// Stretches a model's context. Pairs that turn fewer than `low_turns` times in `original_context`
/// positions turn `factor` times as slowly, those above `high_turns` are kept, and those between
/// are blended: Llama 3's rule. With no `original_context`, all are slowed, which is linear
/// scaling.
struct rope_scaling {
  float factor = 1;
  float original_context = 0;
  float low_turns = 1;
  float high_turns = 4;
};

/// At position p, pair i turns by p · base^(−2i / head_size) radians, before any scaling. No libm
/// is called, so the angles have the same bits everywhere.
class rope_frequencies {
 public:
  EGG_PER_TARGET explicit rope_frequencies(std::size_t head_size, std::uint64_t base = 10'000,
                                           const rope_scaling& scaling = {}) {
    using detail::require_in_range;
    detail::require(head_size >= 2 && head_size <= max_head_size && head_size % 2 == 0,
                    "rope_frequencies: a head's size must be even, from 2 to 1024");
    require_in_range<std::uint64_t>("rope_frequencies: base", base, 2, std::uint64_t{1} << 32);
    require_in_range("rope_frequencies: factor", scaling.factor, 1.0F, 1e6F);
    require_in_range("rope_frequencies: original_context", scaling.original_context, 0.0F, 1e9F);
    require_in_range("rope_frequencies: high_turns - low_turns",
                     scaling.high_turns - scaling.low_turns, 1e-3F, 1e6F);
    detail::for_each_rope_frequency(base, head_size / 2, [&](std::uint64_t frequency) {
      frequencies_.push_back(scaled(frequency, scaling));
    });
  }

  [[nodiscard]] EGG_PER_TARGET std::size_t head_size() const { return 2 * frequencies_.size(); }

  /// Writes each pair's cosine, and then each pair's sine.
  EGG_PER_TARGET void angles_at(std::size_t position, float* out) const {
    const auto sine = [](std::uint32_t angle) {
      return static_cast<float>(detail::sine_q60(angle)) * 0x1p-60F;
    };
    for (std::size_t i = 0; i < frequencies_.size(); ++i) {
      const auto angle = static_cast<std::uint32_t>((position * frequencies_[i]) >> 32);
      out[i] = sine(angle + (1U << 30));
      out[frequencies_.size() + i] = sine(angle);
    }
  }

  EGG_COPYABLE(rope_frequencies);

 private:
  EGG_PER_TARGET static std::uint64_t scaled(std::uint64_t frequency, const rope_scaling& by) {
    using detail::divide;
    using detail::ordered;
    const ordered turns = ordered{static_cast<float>(frequency)} * 0x1p-64F * by.original_context;
    const float above_low = divide((turns - by.low_turns).value, by.high_turns - by.low_turns);
    const float kept = detail::min(detail::max(above_low, 0.0F), 1.0F);
    const ordered share = ordered{divide(detail::unfused(1 - kept), by.factor)} + kept;
    const auto q48 = static_cast<std::int64_t>((share * 0x1p48F).value);
    return static_cast<std::uint64_t>((detail::int128{frequency} * q48) >> 48);
  }

  detail::aligned_buffer<std::uint64_t> frequencies_;  // in 2⁻⁶⁴ turns for each position
};

namespace detail::inline EGG_TARGET {

/// (x, y) becomes (x cos − y sin, y cos + x sin), for each of `heads` heads that follow one
/// another.
struct float_rope_op : on_floats {
  static constexpr const char* name = "float rope";

  template <class Arch>
  EGG_KERNEL static void run(float* x, std::size_t heads, std::size_t head_size,
                             const float* angles) {
    const std::size_t half = head_size / 2;
    for (std::size_t head = 0; head < heads; ++head, x += head_size) {
      fill_row<Arch>(x, half, [&](auto at) EGG_INLINE_LAMBDA {
        const ordered first = in_order(at.load(x));
        const ordered second = in_order(at.load(x + half));
        const floats<Arch> cosine = at.load(angles);
        const floats<Arch> sine = at.load(angles + half);
        at.store(x + half, (second * cosine + first * sine).value);
        return (first * cosine - second * sine).value;
      });
    }
  }

  static void self_test(auto& t) {
    t.template call<float_rope_op>(t.floats(2 * t.cols), std::size_t{2}, t.cols, t.floats(t.cols));
  }
};

}  // namespace detail::inline EGG_TARGET

/// Rotates every head of row i of x, in place, by the angles of position `first_position` + i.
template <class Arch = arch::preferred>
EGG_PER_TARGET void rope(matrix_view<float> x, const rope_frequencies& frequencies,
                         std::size_t first_position = 0) {
  const std::size_t size = frequencies.head_size();
  detail::require(x.cols() % size == 0, "rope: the head size must divide the width");
  float angles[max_head_size];
  for (std::size_t row = 0; row < x.rows(); ++row) {
    frequencies.angles_at(first_position + row, angles);
    detail::run_kernel<detail::float_rope_op, Arch>(x.row(row), x.cols() / size, size, &angles[0]);
  }
}

}  // namespace egg
