#pragma once

#include <concepts>

#include "egg/core/config.hpp"

namespace egg::arch {

/// No vector instructions: every kernel runs the loops in reference/.
struct scalar {
  static constexpr const char* name = "reference";
};

}  // namespace egg::arch

namespace egg::detail::inline EGG_TARGET {

template <class Arch>
inline constexpr bool is_scalar = std::same_as<Arch, arch::scalar>;

/// A tag that compiles no kernel, and finds each at run time by its operation's name.
template <class Arch>
concept is_dispatched = requires { Arch::find_kernel("gemm"); };

}  // namespace egg::detail::inline EGG_TARGET
