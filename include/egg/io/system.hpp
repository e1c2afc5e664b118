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
#include <cstdlib>
#include <set>
#include <string>
#include <string_view>

#include "egg/core/openmp.hpp"
#include "egg/io/cgroup.hpp"

namespace egg::detail::inline EGG_TARGET {

/// An environment variable, as egg.c's switches, is on for any value but 0.
inline bool is_switched_on(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && *value != '\0' && std::string_view(value) != "0";
}

/// The processors that the calling thread's workers may run on.
struct processor_set {
  int first = 0;
  int count = 0;

  bool operator==(const processor_set&) const = default;
};

inline processor_set allowed_processors() {
  // A runtime that binds threads has narrowed this one's affinity to a single place.
  const std::set<int> bound = openmp::bound_processors();
  if (!bound.empty()) return {*bound.begin(), static_cast<int>(bound.size())};
#ifdef __linux__
  // The call fails if the mask is shorter than the kernel's, and one set holds only 1,024.
  std::array<cpu_set_t, 16> mask{};
  ::sched_getaffinity(0, sizeof(mask), mask.data());
  processor_set allowed = {0, CPU_COUNT_S(sizeof(mask), mask.data())};
  while (allowed.count > 0 &&
         !CPU_ISSET_S(static_cast<std::size_t>(allowed.first), sizeof(mask), mask.data())) {
    ++allowed.first;
  }
  return allowed;
#else
  return {0, static_cast<int>(::sysconf(_SC_NPROCESSORS_ONLN))};
#endif
}

/// OMP_NUM_THREADS, or else the lesser of the allowed processors and a container's CPU quota,
/// rounded up; at least 1. Each of those two may be shared with other processes.
inline int usable_threads(int sharing_affinity = 1, int sharing_quota = 1) {
  const auto allowed = static_cast<std::uint64_t>(allowed_processors().count / sharing_affinity);
  const std::uint64_t quota =
      cgroup::processor_limit("/") / static_cast<std::uint64_t>(sharing_quota);
  const int available = std::max(1, static_cast<int>(std::min(allowed, quota)));
  return std::min(openmp::requested_threads().value_or(available), openmp::thread_limit());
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

}  // namespace egg::detail::inline EGG_TARGET
