// What the processor at hand can run, whatever flags this code was compiled with.
#pragma once

#include <cstdint>

#ifdef __x86_64__
#include <cpuid.h>
#endif
#ifdef __linux__
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#endif

#include "egg/core/config.hpp"

namespace egg::detail::inline EGG_TARGET::cpu {

#ifdef __x86_64__

/// CPUID's feature bits, which mean the same for every vendor. `__builtin_cpu_supports` will not
/// do: in GCC 12 it finds no feature on a processor that is neither Intel's nor AMD's.
struct features {
  unsigned basic = 0;         ///< leaf 1, ECX
  unsigned extended_b = 0;    ///< leaf 7, EBX
  unsigned extended_c = 0;    ///< leaf 7, ECX
  unsigned extended_d = 0;    ///< leaf 7, EDX
  unsigned extended_1a = 0;   ///< leaf 7, subleaf 1, EAX
  unsigned saved_states = 0;  ///< XCR0: the registers that the operating system preserves

  static bool has(unsigned word, unsigned bits) { return (word & bits) == bits; }

  [[nodiscard]] bool sse4() const { return has(basic, bit_SSE4_1); }

  [[nodiscard]] bool avx2() const {
    constexpr unsigned xmm_and_ymm = 0x6;
    return has(saved_states, xmm_and_ymm) && has(basic, bit_AVX | bit_FMA) &&
           has(extended_b, bit_AVX2);
  }

  [[nodiscard]] bool avx512() const {
    return avx2() && has(saved_states, avx512_states) &&
           has(extended_b, bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL);
  }

  [[nodiscard]] bool avx512_vnni() const { return avx512() && has(extended_c, bit_AVX512VNNI); }
  [[nodiscard]] bool avx_vnni() const { return avx2() && has(extended_1a, bit_AVXVNNI); }

  /// The masks, and both parts of the ZMM registers.
  static constexpr unsigned avx512_states = 0xe0;
};

inline features own_features() {
  features found;
  unsigned unused = 0;
  unsigned last_subleaf = 0;
  __get_cpuid(1, &unused, &unused, &found.basic, &unused);
  __get_cpuid_count(7, 0, &last_subleaf, &found.extended_b, &found.extended_c, &found.extended_d);
  if (last_subleaf >= 1) __get_cpuid_count(7, 1, &found.extended_1a, &unused, &unused, &unused);
  // Volatile, since it faults if it is moved before this check.
  if (features::has(found.basic, bit_OSXSAVE))
    asm volatile("xgetbv" : "=a"(found.saved_states), "=d"(unused) : "c"(0));
#ifdef __APPLE__
  found.saved_states |= features::avx512_states;  // macOS turns them on at their first use
#endif
  return found;
}

inline bool has_sse4() { return own_features().sse4(); }
inline bool has_avx2() { return own_features().avx2(); }
inline bool has_avx512() { return own_features().avx512(); }
inline bool has_avx512_vnni() { return own_features().avx512_vnni(); }
inline bool has_avx_vnni() { return own_features().avx_vnni(); }

#ifdef __linux__
inline constexpr int tile_data = 18;  // XFEATURE_XTILEDATA

inline bool has_amx() {
  constexpr unsigned tile_and_int8 = 3U << 24;
  constexpr int get_supported = 0x1021;  // ARCH_GET_XCOMP_SUPP
  std::uint64_t states = 0;
  return has_avx512_vnni() && features::has(own_features().extended_d, tile_and_int8) &&
         syscall(SYS_arch_prctl, get_supported, &states) == 0 && (states >> tile_data & 1) != 0;
}

/// A process must ask once before it uses the tiles. Its signal stacks must then be larger, so
/// this is left until AMX is needed.
EGG_INLINE bool request_tiles() {
  constexpr int request_permission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  return syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
}
#else
inline bool has_amx() { return false; }
EGG_INLINE bool request_tiles() { return false; }
#endif

#elif defined(__aarch64__)

inline bool has_neon() { return true; }

#ifdef __linux__
inline bool has_neon_dotprod() { return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }
inline bool has_neon_i8mm() { return (getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0; }

/// Zero without SVE.
inline int sve_bits() {
  if ((getauxval(AT_HWCAP) & HWCAP_SVE) == 0) return 0;
  return 8 * (prctl(PR_SVE_GET_VL) & PR_SVE_VL_LEN_MASK);
}
#else
inline bool has_feature([[maybe_unused]] const char* name) {
  int value = 0;
#ifdef __APPLE__
  size_t size = sizeof(value);
  sysctlbyname(name, &value, &size, nullptr, 0);
#endif
  return value != 0;
}
inline bool has_neon_dotprod() { return has_feature("hw.optional.arm.FEAT_DotProd"); }
inline bool has_neon_i8mm() { return has_feature("hw.optional.arm.FEAT_I8MM"); }
inline int sve_bits() { return 0; }
#endif

inline bool has_sve128() { return sve_bits() == 128; }
inline bool has_sve256() { return sve_bits() == 256; }
inline bool has_sve512() { return sve_bits() == 512; }

#endif

}  // namespace egg::detail::inline EGG_TARGET::cpu
