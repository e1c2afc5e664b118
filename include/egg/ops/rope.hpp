// Rotary positions, in place. Each pair of a head's features is rotated by an angle of its
// position.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/arch/native.hpp"
#include "egg/core/rope_table.hpp"
#include "egg/ops/attention/lanes.hpp"
#include "egg/ops/descriptor.hpp"
#include "egg/reference/attention.hpp"

namespace egg {
namespace detail::inline EGG_TARGET {

/// What is rotated, and by how much.
struct rope_angles {
  const std::int16_t* table;  ///< for each position, a cosine and a sine for each pair of a head
  std::size_t head_size;
  std::size_t features;  ///< the first ones of a row

  [[nodiscard]] EGG_INLINE const std::int16_t* at(std::size_t position) const {
    return table + position * head_size;
  }
};

struct rope_op {
  static constexpr const char* name = "rope";

  activations out;
  rope_angles angles;

  static void operands(auto& op, auto&& visit) { visit(op.out, op.angles, current_positions{}); }

  template <class Arch, std::size_t Size = dynamic>
  EGG_KERNEL static void run(const byte_rows& x, rope_angles by, position_range at) {
    const std::size_t size = extent<Size>(by.head_size).size();
    for (std::size_t i = 0; i < x.rows(); ++i) {
      std::int8_t* const row = x.row(i);
      const std::int16_t* const own = by.at(at.first + (at.count == 1 ? 0 : i));
      if constexpr (is_scalar<Arch>) {
        for (std::size_t k = 0; k < by.features; k += 2) {
          const int first = row[k];
          row[k] = reference::rotated(first, -row[k + 1], own[k % size], own[k % size + 1]);
          row[k + 1] = reference::rotated(row[k + 1], first, own[k % size], own[k % size + 1]);
        }
      } else {
        for (std::size_t k = 0; k < size; k += Arch::lanes) {
          const std::size_t count = size - k;
          const rotation<Arch> factors(load_first<Arch>(own + k, count));
          for (std::size_t col = k; col < by.features; col += size) {
            const auto pairs = reinterpret_lanes<i32<Arch>>(load_first<Arch>(row + col, count));
            const i32<Arch> both = (rotated<Arch>(pairs, factors.first) & i32<Arch>(0xffff)) |
                                   (rotated<Arch>(pairs, factors.second) << 16);
            store_first<Arch>(row + col, count, clip_lanes<Arch>(as_pairs<Arch>(both)));
          }
        }
      }
    }
  }

  template <class Arch>
  EGG_KERNEL static void run_lanes(lane_values x, rope_angles by, position_range at) {
    for (std::size_t sign = 0; sign < pair_signs; ++sign) {
      for (std::size_t head = 0; head < by.features; head += by.head_size) {
        std::int16_t* const plane = x.data + plane_offset<Arch>(sign, x.features, head);
        for (std::size_t k = 0; k < by.head_size; k += 2) {
          const rotation<Arch> factors(
              as_pairs<Arch>(i32<Arch>(Arch::word_at(by.at(at.first) + k))));
          const wide<Arch> pairs = feature_pair<Arch>(plane, k);
          for_each_row<2>([&](std::size_t i) EGG_INLINE_LAMBDA {
            const i16<Arch> factor = i == 0 ? factors.first : factors.second;
            store<Arch>(plane + (k + i) * Arch::lanes,
                        clip_lanes<Arch>(Arch::narrow({rotated<Arch>(pairs.low, factor),
                                                       rotated<Arch>(pairs.high, factor)})));
          });
        }
      }
    }
  }

  static void self_test(auto& t) {
    static const rope_table table(head_unit, 4);
    t.run(rope_op{t.input(3 * t.narrow), {table.at(0).data(), head_unit, 2 * t.narrow}}, {3, 1});
  }
};

template <std::size_t HeadSize>
void require_static_head_size(std::size_t size) {
  static_assert(HeadSize == dynamic || (HeadSize >= head_unit && HeadSize <= max_head_size &&
                                        HeadSize % head_unit == 0),
                "a head's size must be a multiple of 8, from 8 to 1024");
  require(extents_agree(HeadSize, size), "the heads do not have the size that the template names");
}

}  // namespace detail::inline EGG_TARGET

/// Rotates every head of row i of x, in place, by the angles of position `first_position` + i.
template <class Arch = arch::preferred, std::size_t HeadSize = dynamic>
EGG_PER_TARGET void rope(matrix_view<std::int8_t> x, const rope_table& table,
                         std::size_t first_position = 0) {
  detail::require_static_head_size<HeadSize>(table.head_size());
  detail::require(x.cols() % table.head_size() == 0, "rope: the head size must divide the width");
  detail::require(
      first_position <= table.positions() && x.rows() <= table.positions() - first_position,
      "rope: the rows reach past the table's positions");
  if (x.rows() == 0) return;
  const detail::rope_angles angles{table.at(0).data(), table.head_size(), x.cols()};
  detail::run_kernel<detail::rope_op, Arch, HeadSize>(
      x, angles, detail::position_range{first_position, x.rows()});
}

}  // namespace egg
