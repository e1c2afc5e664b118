#pragma once

#include <concepts>

namespace egg::arch {

/// No vector instructions: every kernel runs the loops in reference/.
struct scalar {
  static constexpr const char* name = "reference";
  static constexpr bool bounded_atom = false;
};

}  // namespace egg::arch

namespace egg::detail {

template <class Arch>
inline constexpr bool is_scalar = std::same_as<Arch, arch::scalar>;

}  // namespace egg::detail
