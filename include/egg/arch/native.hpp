// The instruction set that a file's flags allow, and the one that its kernels use by default.
#pragma once

#include "egg/arch/amx.hpp"
#include "egg/arch/avx2.hpp"
#include "egg/arch/avx512.hpp"
#include "egg/arch/dispatched.hpp"
#include "egg/arch/neon.hpp"
#include "egg/arch/neon_dotprod.hpp"
#include "egg/arch/neon_i8mm.hpp"
#include "egg/arch/scalar.hpp"
#include "egg/arch/sse4.hpp"
#include "egg/arch/sve.hpp"
#include "egg/arch/vnni.hpp"
#include "egg/core/config.hpp"

#if defined(EGG_FORCE_SCALAR) + defined(EGG_FORCE_AVX2) + defined(EGG_FORCE_NEON) > 1
#error "define only one of EGG_FORCE_SCALAR, EGG_FORCE_AVX2 and EGG_FORCE_NEON"
#elif defined(EGG_FORCE_AVX2) && !defined(__AVX2__)
#error "EGG_FORCE_AVX2 needs an x86 target and -mavx2"
#elif defined(EGG_FORCE_NEON) && !defined(__aarch64__)
#error "EGG_FORCE_NEON needs a 64-bit Arm target"
#endif

namespace egg::arch::inline EGG_ISA_NAMESPACE {

/// The best instruction set that the compiler's flags allow, unless an EGG_FORCE_ macro pins one.
/// It is never `scalar` unasked on a family of processors that has vector kernels.
#if defined(EGG_FORCE_SCALAR)
using native = scalar;
#elif defined(EGG_FORCE_AVX2)
using native = avx2;
#elif defined(EGG_FORCE_NEON)
using native = neon;
#elif defined(EGG_HAS_AMX)
using native = amx;
#elif defined(EGG_HAS_AVX512) && defined(__AVX512VNNI__)
using native = avx512_vnni;
#elif defined(__AVXVNNI__)
using native = avx_vnni;
#elif defined(EGG_HAS_AVX512)
using native = avx512;
#elif defined(__AVX2__)
using native = avx2;
#elif defined(__SSE4_1__)
using native = sse4;
#elif defined(__aarch64__) && defined(__ARM_FEATURE_MATMUL_INT8)
using native = neon_i8mm;
#elif defined(EGG_HAS_SVE)
using native = sve;
#elif defined(__aarch64__) && defined(__ARM_FEATURE_DOTPROD)
using native = neon_dotprod;
#elif defined(__aarch64__) && defined(__ARM_NEON)
using native = neon;
#elif defined(__x86_64__) && defined(EGG_WITH_PORTABLE)
using native = portable;
#elif defined(__x86_64__)
using native = missing_flags;
#else
using native = scalar;
#endif

/// What a kernel or a back end uses when it is given no `Arch`. The CMake target egg::portable
/// defines EGG_WITH_PORTABLE for whatever links it, so the choice does not depend on the includes.
#if defined(EGG_WITH_PORTABLE) && !defined(EGG_FORCE_NATIVE) && !defined(EGG_FORCE_SCALAR) && \
    !defined(EGG_FORCE_AVX2) && !defined(EGG_FORCE_NEON)
using preferred = portable;
#else
using preferred = native;
#endif

}  // namespace egg::arch::inline EGG_ISA_NAMESPACE
