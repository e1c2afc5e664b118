// What OpenMP's environment variables ask of threads.
#pragma once

#if defined(_OPENMP) && __has_include(<omp.h>)
#include <omp.h>
#define EGG_HAS_OMP_H
#endif

#include <algorithm>
#include <climits>
#include <cstddef>
#include <cstdlib>
#include <optional>
#include <set>
#include <vector>

#include "egg/core/config.hpp"

namespace egg::detail::inline EGG_TARGET::openmp {

/// The first of the counts in OMP_NUM_THREADS, which is for the outermost region.
inline std::optional<int> requested_threads() {
  const char* text = std::getenv("OMP_NUM_THREADS");
  if (text == nullptr) return std::nullopt;
  char* end = nullptr;
  const long count = std::strtol(text, &end, 10);
  while (*end == ' ' || *end == '\t') ++end;
  if (count < 1 || (*end != '\0' && *end != ',')) return std::nullopt;
  return static_cast<int>(std::min<long>(count, INT_MAX));
}

#ifdef EGG_HAS_OMP_H

/// OMP_THREAD_LIMIT, which the runtime enforces.
inline int thread_limit() { return omp_get_thread_limit(); }

/// The processors that OMP_PROC_BIND or OMP_PLACES bind threads to; none where they are not bound.
inline std::set<int> bound_processors() {
  std::set<int> all;
  if (omp_get_proc_bind() == omp_proc_bind_false) return all;
  for (int place = 0; place < omp_get_num_places(); ++place) {
    std::vector<int> processors(static_cast<std::size_t>(omp_get_place_num_procs(place)));
    omp_get_place_proc_ids(place, processors.data());
    all.insert(processors.begin(), processors.end());
  }
  return all;
}

#else

inline int thread_limit() { return INT_MAX; }
inline std::set<int> bound_processors() { return {}; }

#endif

}  // namespace egg::detail::inline EGG_TARGET::openmp

#undef EGG_HAS_OMP_H
