// The library's version and its few compiler-specific spellings.
#pragma once

#if __cplusplus <= 201703L
#error "egg needs C++20: compile with -std=c++20"
#endif

#include "egg/core/target.hpp"

#define EGG_VERSION "0.2.0"

// A function that code for any instruction set may call. It is never emitted out of line, so the
// linker cannot hand baseline code a copy that was compiled with wider flags.
#ifndef EGG_INLINE
#define EGG_INLINE [[gnu::always_inline]] inline
#endif
#define EGG_INLINE_LAMBDA __attribute__((always_inline))

// A function that holds vector loops. GCC stops inlining once a source file has grown enough, and
// would then call each of xsimd's operators; everything but another kernel is inlined into this.
#define EGG_KERNEL [[gnu::noinline, gnu::flatten]]

// A function whose growing containers would leave a function of the standard library's out of line,
// under a name that files built for other processors share.
#define EGG_SELF_CONTAINED [[gnu::noinline, gnu::flatten]]

// A constant array. nvcc must be told of each one that its kernels index.
#ifndef EGG_TABLE
#define EGG_TABLE inline constexpr
#endif

// An instruction set's tag, and so the packed layouts, lie in an inline namespace named after it.
// The portable build names its variants' namespaces itself.
#ifndef EGG_ISA_NAMESPACE

#if defined(__AVX512F__)
#define EGG_ISA_WIDTH avx512
#elif defined(__AVX2__)
#define EGG_ISA_WIDTH avx2
#elif defined(__AVX__)
#define EGG_ISA_WIDTH avx
#elif defined(__SSE4_1__)
#define EGG_ISA_WIDTH sse4
#elif defined(__ARM_FEATURE_SVE_BITS)
#define EGG_ISA_WIDTH __ARM_FEATURE_SVE_BITS
#else
#define EGG_ISA_WIDTH baseline
#endif

#if defined(__AMX_INT8__) || defined(__ARM_FEATURE_MATMUL_INT8)
#define EGG_ISA_PRODUCTS matrix
#elif defined(__AVX512VNNI__) || defined(__AVXVNNI__) || defined(__ARM_FEATURE_DOTPROD)
#define EGG_ISA_PRODUCTS dot
#else
#define EGG_ISA_PRODUCTS plain
#endif

#define EGG_ISA_PASTE(width, products) isa_##width##_##products
#define EGG_ISA_NAME(width, products) EGG_ISA_PASTE(width, products)
#define EGG_ISA_NAMESPACE EGG_ISA_NAME(EGG_ISA_WIDTH, EGG_ISA_PRODUCTS)

#endif
