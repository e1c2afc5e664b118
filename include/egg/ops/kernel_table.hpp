// One instruction set's kernels, as pointers that code compiled with any flags can call.
#pragma once

#include <concepts>
#include <cstddef>
#include <type_traits>

#include "egg/arch/contract.hpp"
#include "egg/ops/list.hpp"

namespace egg::detail::inline EGG_TARGET {

template <class Op>
concept has_row_kernel = requires { &Op::template run<arch::scalar>; };
template <class Op>
concept has_lane_kernel = requires { &Op::template run_lanes<arch::scalar>; };

/// A kernel's signature is the same for every instruction set.
template <class Op>
struct row_entry {};
template <has_row_kernel Op>
struct row_entry<Op> {
  decltype(&Op::template run<arch::scalar>) kernel = nullptr;
};

template <class Op>
struct lane_entry {};
template <has_lane_kernel Op>
struct lane_entry<Op> {
  decltype(&Op::template run_lanes<arch::scalar>) kernel = nullptr;
};

template <class... Ops>
// NOLINTNEXTLINE(misc-multiple-inheritance): a base for each entry, so that its type finds it
struct kernel_entries : row_entry<Ops>..., lane_entry<Ops>... {};

struct kernel_table : all_ops::as<kernel_entries> {
  const char* name = nullptr;
  std::size_t lanes = 0;  ///< 0 for the reference, which has no kernels on lanes
  bool needs_summaries = false;
  bool bounded_sums = false;  ///< whether summaries need their chunks

  template <class Op>
  [[nodiscard]] EGG_INLINE auto on_rows() const {
    return row_entry<Op>::kernel;
  }
  template <class Op>
  [[nodiscard]] EGG_INLINE auto on_lanes() const {
    return lane_entry<Op>::kernel;
  }
};

template <compiled_arch Arch, bool WithFloats>
constexpr kernel_table make_kernel_table() noexcept {
  kernel_table table;
  table.name = Arch::name;
  if constexpr (!is_scalar<Arch>) {
    table.lanes = Arch::lanes;
    table.needs_summaries = Arch::unsigned_panels;
    table.bounded_sums = has_bounded_atom<Arch>;
  }
  all_ops::for_each([&]<class Op>(std::type_identity<Op> /*op*/) {
    if constexpr (has_row_kernel<Op> && (WithFloats || !std::derived_from<Op, on_floats>)) {
      static_cast<row_entry<Op>&>(table).kernel = &Op::template run<Arch>;
    }
    if constexpr (has_lane_kernel<Op> && !is_scalar<Arch>) {
      static_cast<lane_entry<Op>&>(table).kernel = &Op::template run_lanes<Arch>;
    }
  });
  return table;
}

/// What a program gets that compiles its own kernels: all but those `on_floats`.
template <class Arch>
inline constexpr kernel_table integer_kernels = make_kernel_table<Arch, false>();

}  // namespace egg::detail::inline EGG_TARGET
