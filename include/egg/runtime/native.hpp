#pragma once

#include "egg/arch/native.hpp"
#include "egg/runtime/backend.hpp"

namespace egg {

/// The kernels of `Arch`, compiled into the caller with the caller's flags. The first call runs
/// the known-answer check.
template <class Arch = arch::native>
EGG_PER_TARGET backend native_backend() {
  if constexpr (detail::is_scalar<Arch>) {
    return reference_backend();
  } else {
    static const backend verified = detail::verified_backend(detail::integer_kernels<Arch>);
    return verified;
  }
}

}  // namespace egg
