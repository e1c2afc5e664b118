// The back ends that a file gets by default.
#pragma once

#include <concepts>

#include "egg/arch/native.hpp"
#include "egg/runtime/backend.hpp"

namespace egg {
namespace detail::inline EGG_TARGET {

/// Named after the instructions that will run, which for AMX the system decides.
template <class Arch>
kernel_table kernels_as_they_run() {
  kernel_table kernels = integer_kernels<Arch>;
  if constexpr (Arch::adds_strips) {
    if (!Arch::has_strips()) kernels.name = Arch::without_strips::name;
  }
  return kernels;
}

}  // namespace detail::inline EGG_TARGET

/// The back end that the environment variable EGG_BACKEND names, or else "auto". The first call
/// decides for the whole process. A GPU's name is refused: those come from <egg/gpu.hpp>.
/// The CMake target egg::portable defines it.
backend portable_backend();

/// The kernels of `Arch`, compiled into the caller with the caller's flags. The first call runs
/// the known-answer check.
template <class Arch = arch::native>
EGG_PER_TARGET backend native_backend() {
  if constexpr (detail::is_scalar<Arch>) {
    return reference_backend();
  } else if constexpr (detail::is_dispatched<Arch>) {
    // Where the flags are missing, this is the error that says so.
    if constexpr (!std::same_as<Arch, arch::portable>) Arch::find_kernel("");
    return portable_backend();
  } else {
    static const detail::kernel_table kernels = detail::kernels_as_they_run<Arch>();
    static const backend verified = detail::verified_backend(kernels);
    return verified;
  }
}

/// What an optimiser, a trainer or a model uses when it is given no back end. A function that
/// has it as a default argument must take `Arch` too: otherwise GCC compiles every kernel, or
/// reports the missing flags, in each file that only declares that function.
template <class Arch = arch::preferred>
EGG_PER_TARGET backend preferred_backend() {
  return native_backend<Arch>();
}

}  // namespace egg
