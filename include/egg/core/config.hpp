// The library's version and its few compiler-specific spellings.
#pragma once

#define EGG_VERSION "0.1.0"

// A function that code for any instruction set may call. It is never emitted out of line, so the
// linker cannot hand baseline code a copy that was compiled with wider flags.
#define EGG_INLINE [[gnu::always_inline]] inline
#define EGG_INLINE_LAMBDA __attribute__((always_inline))

// Whatever depends on the compiler's flags lives in an inline namespace named after them.
#if defined(__AVX512F__)
#define EGG_ISA_NAMESPACE isa_avx512
#elif defined(__AVX2__)
#define EGG_ISA_NAMESPACE isa_avx2
#else
#define EGG_ISA_NAMESPACE isa_baseline
#endif
