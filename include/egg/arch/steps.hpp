// The innermost loop of every product: an atom, stepped along the depth of a tile.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/arch/batches.hpp"
#include "egg/core/config.hpp"
#include "egg/core/matrix_view.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Products take this many terms at a time, so operands are padded with zeros to a multiple.
inline constexpr std::size_t depth_unit = 16;

/// The vectors that hold one step of a panel.
template <class Arch>
inline constexpr std::size_t step_vectors = Arch::step_depth / 2;

/// Asks for panels that will be needed later, a few cache lines for each unit that a tile takes. A
/// burst of requests would stall the tile until most had arrived.
struct lookahead {
  std::uintptr_t address;
  std::size_t step = 0;  ///< from one request to the next

  /// Half of the lines that a unit of a panel has.
  template <class Arch>
  static constexpr std::size_t requests = Arch::lanes / 8;

  EGG_INLINE void fetch() {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a pointer may not leave its array
    __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 3);
    address += step;
  }

  template <class Arch>
  EGG_INLINE void fetch_for_unit() {
    for_each_row<requests<Arch>>([&](std::size_t /*i*/) EGG_INLINE_LAMBDA { fetch(); });
  }
};

struct no_lookahead {
  template <class Arch>
  EGG_INLINE void fetch_for_unit() {}
};

/// Calls `visit(k)` for each step of the `depth_unit` terms from `first`.
template <class Arch, class Visit>
EGG_INLINE void for_each_step_of_unit(std::size_t first, Visit visit) {
  for_each_row<depth_unit / Arch::step_depth>(
      [&](std::size_t index) EGG_INLINE_LAMBDA { visit(first + index * Arch::step_depth); });
}

/// The same for all steps that hold one of `depth` terms.
template <class Arch, class Lookahead, class Visit>
EGG_INLINE void for_each_step(std::size_t depth, Lookahead& next, Visit visit) {
  std::size_t k = 0;
  for (; k + depth_unit <= depth; k += depth_unit) {
    for_each_step_of_unit<Arch>(k, visit);
    next.template fetch_for_unit<Arch>();
  }
#pragma GCC unroll 1
  for (; k < depth; k += Arch::step_depth) visit(k);
}

template <class Arch>
EGG_INLINE void load_step(typename Arch::i16 (&step)[step_vectors<Arch>], const std::int8_t* panel,
                          std::size_t k) {
  for_each_row<step_vectors<Arch>>([&](std::size_t i) EGG_INLINE_LAMBDA {
    step[i] = reinterpret_lanes<typename Arch::i16>(
        Arch::i8::load_unaligned(panel + (k + 2 * i) * Arch::lanes));
  });
}

template <class Arch, std::size_t Rows, class Lookahead = no_lookahead>
EGG_INLINE void accumulate_steps(typename Arch::wide (&sums)[Rows], strided<const std::int8_t> rows,
                                 const std::int8_t* panel, std::size_t depth,
                                 Lookahead&& next = {}) {
  for_each_step<Arch>(depth, next, [&](std::size_t k) EGG_INLINE_LAMBDA {
    typename Arch::i16 step[step_vectors<Arch>];
    load_step<Arch>(step, panel, k);
    for_each_row<Rows>([&](std::size_t i) EGG_INLINE_LAMBDA {
      Arch::multiply_add(sums[i], rows.row(i) + k, step);
    });
  });
}

}  // namespace egg::detail::inline EGG_TARGET
