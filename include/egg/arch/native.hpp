#pragma once

#include "egg/arch/avx2.hpp"
#include "egg/arch/neon.hpp"
#include "egg/arch/scalar.hpp"
#include "egg/core/config.hpp"

namespace egg::arch::inline EGG_ISA_NAMESPACE {

/// The best instruction set that the compiler's flags allow.
#if defined(__AVX2__)
using native = avx2;
#elif defined(__aarch64__) && defined(__ARM_NEON)
using native = neon;
#else
using native = scalar;
#endif

}  // namespace egg::arch::inline EGG_ISA_NAMESPACE
