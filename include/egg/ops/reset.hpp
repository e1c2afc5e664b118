// Zeroes the recurrent state of each member whose token is zero, which starts a document.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/arch/lanes.hpp"
#include "egg/ops/descriptor.hpp"

namespace egg::detail::inline EGG_TARGET {

struct reset_op {
  static constexpr const char* name = "reset";

  activations out;  ///< of one position
  token_rows tokens;

  bool operator==(const reset_op&) const = default;
  static void operands(auto& op, auto&& visit) { visit(op.out, op.tokens); }

  template <class Arch>
  static void run(const byte_rows& state, strided<const std::uint32_t> ids) {
    for (std::size_t m = 0; m < state.rows(); ++m) {
      if (ids.data[m] == 0) __builtin_memset(state.row(m), 0, state.cols());
    }
  }

  template <class Arch>
  EGG_KERNEL static void run_lanes(lane_values state, strided<const std::uint32_t> ids) {
    constexpr std::size_t members = pair_signs * Arch::lanes;
    std::uint32_t least = UINT32_MAX;
    for (std::size_t m = 0; m < members; ++m) least = min(least, ids.data[m]);
    for (std::size_t m = 0; least == 0 && m < members; ++m) {
      std::int16_t* lane = state.data + member_offset<Arch>(m, state.features);
      for (std::size_t k = 0; ids.data[m] == 0 && k < state.features; ++k)
        lane[k * Arch::lanes] = 0;
    }
  }

  static void self_test(auto& t) { t.run(reset_op{t.input(t.narrow), t.tokens(2)}); }
};

}  // namespace egg::detail::inline EGG_TARGET
