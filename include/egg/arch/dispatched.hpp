// The tags that stand for no one instruction set.
#pragma once

#include "egg/core/config.hpp"

namespace egg::arch {

/// The kernels of `portable_backend()`, which the CMake target egg::portable holds. Static
/// dimensions are checked, but make no difference to the code that runs.
struct portable {
  static constexpr const char* name = "portable";

  /// The operation's `run`, to be cast back to its type. The key is a name because an operation's
  /// type is spelled after the flags of each file, and a table would need every operation's header.
  static auto find_kernel(const char* operation) -> void (*)();
};

/// What `native` is on x86-64 without flags and without egg::portable. Naming it is legal, so that
/// such a file may include egg, hold its objects and ask for another tag. Running it is not.
struct missing_flags {
  static constexpr const char* name = "none";

  /// Every kernel and back end leads to this one instantiation, so the error comes once.
  template <bool HasVectorKernels = false>
  static auto find_kernel(const char* /*operation*/) -> void (*)() {
    static_assert(HasVectorKernels,
                  "egg: compile with -march=native (at least -msse4.1), or link egg::portable. "
                  "For the slow reference loops, define EGG_FORCE_SCALAR");
    return nullptr;
  }
};

}  // namespace egg::arch
