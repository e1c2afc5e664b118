#pragma once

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

/// The kernels of `Arch`, compiled into the caller with the caller's flags. The first call runs
/// the known-answer check.
template <class Arch = arch::native>
EGG_PER_TARGET backend native_backend() {
  if constexpr (detail::is_scalar<Arch>) {
    return reference_backend();
  } else {
    static const detail::kernel_table kernels = detail::kernels_as_they_run<Arch>();
    static const backend verified = detail::verified_backend(kernels);
    return verified;
  }
}

}  // namespace egg
