// Keeps apart the functions of files that were built for different processors. The linker keeps one
// copy of each inline function, so if two files gave theirs the same name, the one built for any
// processor could run the other's wider instructions.
//
// So a function's name spells the extensions that the compiler may use in it. Internals lie in the
// inline namespace EGG_TARGET, which also renames their vtables and the standard templates on them.
// Public types keep their names, so that objects can pass between such files, and their functions
// carry the same name as an ABI tag. No layout may depend on the flags.
#pragma once

// 1 if `macro` is defined as a number from 1 to 3, else 0. A number yields a comma, which moves the
// 1 into second place.
#define EGG_FLAG(macro) EGG_FLAG_OF(macro)
#define EGG_FLAG_OF(value) EGG_SECOND(EGG_COMMA_IF_##value 1, 0, unused)
#define EGG_COMMA_IF_1 unused,
#define EGG_COMMA_IF_2 unused,
#define EGG_COMMA_IF_3 unused,
#define EGG_SECOND(...) EGG_SECOND_OF(__VA_ARGS__)
#define EGG_SECOND_OF(first, second, ...) second

#define EGG_JOIN(...) EGG_JOIN_EIGHT(__VA_ARGS__)
#define EGG_JOIN_EIGHT(a, b, c, d, e, f, g, h) a##b##c##d##e##f##g##h
#define EGG_EIGHT_FLAGS(a, b, c, d, e, f, g, h)                                          \
  EGG_JOIN(EGG_FLAG(a), EGG_FLAG(b), EGG_FLAG(c), EGG_FLAG(d), EGG_FLAG(e), EGG_FLAG(f), \
           EGG_FLAG(g), EGG_FLAG(h))

#ifdef __ARM_FEATURE_SVE_BITS
#define EGG_SVE_BITS __ARM_FEATURE_SVE_BITS
#else
#define EGG_SVE_BITS 0
#endif

// A digit for each extension.
#ifdef __aarch64__
#define EGG_TARGET                                                                                 \
  EGG_JOIN(target_,                                                                                \
           EGG_EIGHT_FLAGS(__ARM_FEATURE_ATOMICS, __ARM_FEATURE_CRC32, __ARM_FEATURE_QRDMX,        \
                           __ARM_FEATURE_RCPC, __ARM_FEATURE_JCVT, __ARM_FEATURE_FRINT,            \
                           __ARM_FEATURE_COMPLEX, __ARM_FEATURE_PAUTH),                            \
           EGG_EIGHT_FLAGS(__ARM_FEATURE_FP16_SCALAR_ARITHMETIC,                                   \
                           __ARM_FEATURE_FP16_VECTOR_ARITHMETIC, __ARM_FEATURE_FP16_FML,           \
                           __ARM_FEATURE_BF16_VECTOR_ARITHMETIC, __ARM_FEATURE_DOTPROD,            \
                           __ARM_FEATURE_MATMUL_INT8, __ARM_FEATURE_AES, __ARM_FEATURE_SHA3),      \
           EGG_EIGHT_FLAGS(__ARM_FEATURE_SVE, __ARM_FEATURE_SVE2, __ARM_FEATURE_SVE2_BITPERM,      \
                           __ARM_FEATURE_SVE2p1, __ARM_FEATURE_SVE_MATMUL_INT8, __ARM_FEATURE_SME, \
                           __ARM_FEATURE_MOPS, __ARM_FEATURE_CSSC),                                \
           _v, __ARM_ARCH, _sve, EGG_SVE_BITS)
#else
#define EGG_TARGET                                                                                 \
  EGG_JOIN(target_,                                                                                \
           EGG_EIGHT_FLAGS(__SSE3__, __SSSE3__, __SSE4_1__, __SSE4_2__, __SSE4A__, __POPCNT__,     \
                           __LZCNT__, __PCLMUL__),                                                 \
           EGG_EIGHT_FLAGS(__BMI__, __BMI2__, __TBM__, __MOVBE__, __LAHF_SAHF__, __PRFCHW__,       \
                           __APX_F__, __GFNI__),                                                   \
           EGG_EIGHT_FLAGS(__AVX__, __AVX2__, __F16C__, __FMA__, __FMA4__, __XOP__, __AVXVNNI__,   \
                           __AVXIFMA__),                                                           \
           EGG_EIGHT_FLAGS(__AVXVNNIINT8__, __AVXVNNIINT16__, __AVXNECONVERT__, __VPCLMULQDQ__,    \
                           __AVX512F__, __AVX512VL__, __AVX512BW__, __AVX512DQ__),                 \
           EGG_EIGHT_FLAGS(__AVX512CD__, __AVX512ER__, __AVX512VBMI__, __AVX512VBMI2__,            \
                           __AVX512IFMA__, __AVX512VNNI__, __AVX512BITALG__, __AVX512VPOPCNTDQ__), \
           EGG_EIGHT_FLAGS(__AVX512BF16__, __AVX512FP16__, __AVX10_1__, __AVX10_2__, __AMX_TILE__, \
                           __AMX_INT8__, __VAES__, __ADX__),                                       \
           EGG_FLAG(__GCC_HAVE_SYNC_COMPARE_AND_SWAP_16))
#endif

#define EGG_QUOTE(name) EGG_QUOTE_TOKEN(name)
#define EGG_QUOTE_TOKEN(name) #name

// A function outside `detail` that is defined in a header, and is not EGG_INLINE.
#define EGG_PER_TARGET [[gnu::abi_tag(EGG_QUOTE(EGG_TARGET))]]

// The members that the compiler would declare, which could not be given the tag.
// NOLINTBEGIN(bugprone-macro-parentheses): a type's name
#define EGG_MOVABLE(type)                           \
  EGG_PER_TARGET type(type&&) = default;            \
  EGG_PER_TARGET type& operator=(type&&) = default; \
  EGG_PER_TARGET ~type() = default
#define EGG_COPYABLE(type)                               \
  EGG_PER_TARGET type(const type&) = default;            \
  EGG_PER_TARGET type& operator=(const type&) = default; \
  EGG_MOVABLE(type)
// NOLINTEND(bugprone-macro-parentheses)
