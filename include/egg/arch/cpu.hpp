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

namespace egg::detail::cpu {

#ifdef __x86_64__

// The compiler's checks include the operating system's support for the wider registers.
inline bool has_sse4() { return __builtin_cpu_supports("sse4.1"); }
inline bool has_avx2() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }

inline bool has_avx512() {
  return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512cd") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}

inline bool has_avx512_vnni() { return has_avx512() && __builtin_cpu_supports("avx512vnni"); }

struct feature_words {
  explicit feature_words(unsigned subleaf) {
    __get_cpuid_count(7, subleaf, &eax, &ebx, &ecx, &edx);
  }

  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
};

inline bool has_avx_vnni() {
  return has_avx2() && feature_words(0).eax >= 1 && (feature_words(1).eax & (1U << 4)) != 0;
}

#ifdef __linux__
inline constexpr int tile_data = 18;  // XFEATURE_XTILEDATA

inline bool has_amx() {
  constexpr unsigned tile_and_int8 = 3U << 24;
  constexpr int get_supported = 0x1021;  // ARCH_GET_XCOMP_SUPP
  std::uint64_t states = 0;
  return has_avx512_vnni() && (feature_words(0).edx & tile_and_int8) == tile_and_int8 &&
         syscall(SYS_arch_prctl, get_supported, &states) == 0 && (states >> tile_data & 1) != 0;
}

/// A process must ask once before it uses the tiles. Its signal stacks must then be larger, so
/// this is left until AMX is chosen.
inline bool request_tiles() {
  constexpr int request_permission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  return syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
}
#else
inline bool has_amx() { return false; }
inline bool request_tiles() { return false; }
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

}  // namespace egg::detail::cpu
