#pragma once

#include <sys/resource.h>
#include <unistd.h>
#ifdef __linux__
#include <sched.h>
#endif

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>

#include "egg/io/cgroup.hpp"

namespace egg::detail {

/// The processors that the calling thread may run on.
inline int allowed_processors() {
#ifdef __linux__
  // The call fails if the mask is shorter than the kernel's, and one set holds only 1,024.
  std::array<cpu_set_t, 16> mask{};
  ::sched_getaffinity(0, sizeof(mask), mask.data());
  return CPU_COUNT_S(sizeof(mask), mask.data());
#else
  return static_cast<int>(::sysconf(_SC_NPROCESSORS_ONLN));
#endif
}

/// The lesser of the CPU affinity and a container's CPU quota, rounded up; at least 1.
inline int usable_threads() {
  const auto allowed = static_cast<std::uint64_t>(std::max(1, allowed_processors()));
  return static_cast<int>(std::min(allowed, cgroup::processor_limit("/")));
}

/// The least of physical memory, a container's limit and the address space limit, in bytes. What
/// is already in use is not subtracted.
inline std::uint64_t usable_memory() {
  const std::uint64_t physical = static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES)) *
                                 static_cast<std::uint64_t>(::sysconf(_SC_PAGESIZE));
  rlimit address_space{RLIM_INFINITY, RLIM_INFINITY};
  ::getrlimit(RLIMIT_AS, &address_space);
  return std::min<std::uint64_t>({physical, cgroup::memory_limit("/"), address_space.rlim_cur});
}

/// "512 B", "1.5 GiB": the same in every locale.
inline std::string format_bytes(std::uint64_t bytes) {
  if (bytes < 1024) return std::to_string(bytes) + " B";
  constexpr std::array units{" KiB", " MiB", " GiB", " TiB", " PiB", " EiB"};
  std::size_t unit = 0;
  double tenths = static_cast<double>(bytes) * 10 / 1024;
  for (; std::round(tenths) >= 10240; ++unit) tenths /= 1024;
  const long rounded = std::lround(tenths);
  return std::to_string(rounded / 10) + "." + std::to_string(rounded % 10) + units[unit];
}

}  // namespace egg::detail
