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

/// A tag whose kernels are a table that is chosen at run time.
template <class Arch>
concept is_dispatched = requires { Arch::kernels(); };

}  // namespace egg::detail::inline EGG_TARGET
