// The members' noise, written out. It is a pure function of the seed, so nothing has to keep it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/arch/noise_lanes.hpp"
#include "egg/ops/descriptor.hpp"
#include "egg/reference/noise.hpp"

namespace egg::detail::inline EGG_TARGET {

struct noise_op {
  static constexpr const char* name = "noise";

  /// reference::member_noise. `start` is a multiple of 32.
  template <class Arch>
  EGG_KERNEL static void run(const noise_spec& spec, factor side, std::uint64_t first_member,
                             const byte_rows& out, std::size_t start) {
    if constexpr (is_scalar<Arch>) {
      reference::member_noise(spec, side, first_member, out, start);
    } else {
      const std::size_t size = side == factor::a ? spec.a_size : spec.b_size;
      for (std::size_t row = 0; row < out.rows(); ++row) {
        const std::uint64_t member = first_member + row;
        const noise_key key = pair_key(spec.stream, member / 2);
        const i16<Arch> sign = splat<Arch>(side == factor::a && member % 2 == 1 ? -1 : 1);
        for (std::size_t r = 0; r < spec.rank; ++r) {
          for (std::size_t i = 0; i < size; i += Arch::lanes) {
            store_first<Arch>(
                out.row(row) + r * size + i, size - i,
                sign * element_noise<Arch>(spec.kind, key, first_counter(side, r), start + i));
          }
        }
      }
    }
  }

  /// Both factors of a block's pairs, as `noise_planes` reads them.
  template <class Arch>
  static void run_lanes(const noise_spec& spec, noise_start start, std::uint64_t first_pair,
                        std::int8_t* out) {
    noise_planes<Arch>::fill(spec, start, first_pair, out);
  }
};

}  // namespace egg::detail::inline EGG_TARGET
