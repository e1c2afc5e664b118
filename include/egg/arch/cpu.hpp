// What the processor at hand can run, whatever flags this code was compiled with.
#pragma once

namespace egg::detail {

/// The compiler's check includes the operating system's support for the wider registers.
inline bool cpu_has_avx2() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx2");
#else
  return false;
#endif
}

}  // namespace egg::detail
