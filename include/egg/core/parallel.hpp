#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <utility>

#ifdef _OPENMP
#if __has_include(<omp.h>)
#include <omp.h>
#endif

#include "egg/core/fork_safety.hpp"
#else
#include <pthread.h>
#endif

#include "egg/core/config.hpp"
#include "egg/core/extent.hpp"

namespace egg::detail::inline EGG_TARGET {

inline constexpr int max_threads = 1024;

#ifdef _OPENMP
inline constexpr bool has_threads = true;

/// Whether OMP_PROC_BIND would put all threads in the first one's place. 2 is `primary`, which was
/// `master` before OpenMP 5.1.
inline bool binds_to_one_place() {
#if __has_include(<omp.h>)
  return static_cast<int>(omp_get_proc_bind()) == 2;
#else
  return false;
#endif
}
#else
inline constexpr bool has_threads = false;
#endif

/// Carries the first exception of several threads to the one that waits for them.
class first_exception {
 public:
  /// Calls `work()`, and keeps what it throws unless another call has thrown already.
  template <class Work>
  EGG_INLINE void guard(const Work& work) {
    try {
      work();
    } catch (...) {
      if (!__atomic_exchange_n(&is_caught_, true, __ATOMIC_RELAXED))
        exception_ = std::current_exception();
    }
  }

  [[nodiscard]] EGG_INLINE bool is_caught() const {
    return __atomic_load_n(&is_caught_, __ATOMIC_RELAXED);
  }

  /// Only after the threads have finished.
  EGG_INLINE void rethrow() const {
    if (exception_) std::rethrow_exception(exception_);
  }

 private:
  bool is_caught_ = false;
  std::exception_ptr exception_;
};

/// Calls `run(worker)`, which may not throw, for each worker below `threads`.
template <class Run>
void on_each_worker(int threads, const Run& run) {
#ifdef _OPENMP
  if (threads > 1) {
    run_fork_safely([&] {
      // Threads in one place would take turns on one core.
      if (binds_to_one_place()) {  // NOLINT(bugprone-branch-clone): the clauses differ
#pragma omp parallel for num_threads(threads) schedule(static, 1) proc_bind(spread)
        for (int worker = 0; worker < threads; ++worker) run(worker);
      } else {
#pragma omp parallel for num_threads(threads) schedule(static, 1)
        for (int worker = 0; worker < threads; ++worker) run(worker);
      }
    });
    return;
  }
#endif
  for (int worker = 0; worker < threads; ++worker) run(worker);
}

/// Calls `run(i)`, which may not throw, for each i from `first` to below `end`, side by side.
/// Without OpenMP each call starts its threads, by halves, which costs tens of microseconds.
template <class Run>
void on_own_threads(std::size_t end, const Run& run, std::size_t first = 0) {
#ifdef _OPENMP
  on_each_worker(static_cast<int>(end - first),
                 [&](int worker) { run(first + static_cast<std::size_t>(worker)); });
#else
  if (end - first <= 1) {
    if (first < end) run(first);
    return;
  }
  const std::size_t middle = first + (end - first) / 2;
  auto upper_half = [&] { on_own_threads(end, run, middle); };
  const auto start = [](void* half) -> void* {
    (*static_cast<decltype(&upper_half)>(half))();
    return nullptr;
  };
  pthread_t other{};
  const bool started = ::pthread_create(&other, nullptr, start, &upper_half) == 0;
  on_own_threads(middle, run, first);
  if (started) {
    ::pthread_join(other, nullptr);
  } else {
    upper_half();
  }
#endif
}

/// Indices that workers take in shrinking batches. It has a cache line of its own, and is shared
/// through the compiler's built-ins, which spare every user of a kernel <atomic>.
struct alignas(cache_line) index_range {
  std::size_t next;
  std::size_t end;

  /// One `parts`-th of what is left, but at least one. The batch is empty if nothing is.
  EGG_INLINE std::pair<std::size_t, std::size_t> take(std::size_t parts) {
    std::size_t first = __atomic_load_n(&next, __ATOMIC_RELAXED);
    while (first < end) {
      const std::size_t after = first + std::max<std::size_t>((end - first) / parts, 1);
      if (__atomic_compare_exchange_n(&next, &first, after, true, __ATOMIC_RELAXED,
                                      __ATOMIC_RELAXED))
        return {first, after};
    }
    return {};
  }
};

enum class task_order : std::uint8_t {
  /// A worker starts on its own range, so that data stays in one core's cache from loop to loop,
  /// and then steals from the others, so that a slow core does less.
  by_worker,
  /// Tasks start one by one, so that the longest can go first.
  as_numbered,
};

/// Calls `work(index, worker)` for each index below `count`. No two calls with the same `worker`,
/// which is below `threads`, overlap. The first exception is rethrown.
template <class Work>
void parallel_for(int threads, std::size_t count, const Work& work,
                  task_order order = task_order::by_worker) {
  constexpr std::size_t most_ranges = 16;  // since each worker looks at all
  const std::size_t workers = count > 1 && threads > 1 ? static_cast<std::size_t>(threads) : 1;
  const bool is_by_worker = order == task_order::by_worker;
  const std::size_t used = is_by_worker ? std::clamp<std::size_t>(workers, 1, most_ranges) : 1;
  const std::size_t parts = is_by_worker ? 4 * ceil_div(workers, used) : SIZE_MAX;
  index_range ranges[most_ranges];
  for (std::size_t i = 0; i < used; ++i) ranges[i] = {count * i / used, count * (i + 1) / used};
  first_exception failure;
  on_each_worker(static_cast<int>(workers), [&](int number) {
    const auto worker = static_cast<std::size_t>(number);
    const std::size_t own = worker * used / workers;
    failure.guard([&] {
      for (std::size_t emptied = 0; emptied < used && !failure.is_caught();) {
        const auto [first, end] = ranges[(own + emptied) % used].take(parts);
        if (first == end) ++emptied;
        for (std::size_t index = first; index < end; ++index) work(index, worker);
      }
    });
  });
  failure.rethrow();
}

}  // namespace egg::detail::inline EGG_TARGET
