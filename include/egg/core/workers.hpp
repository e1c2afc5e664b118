// The threads that one call of a kernel may use: egg's own, or the caller's pool.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "egg/core/config.hpp"
#include "egg/core/error.hpp"
#include "egg/core/parallel.hpp"

namespace egg {

/// A number of threads, and optionally a pool that supplies them. No result depends on either.
class workers {
 public:
  /// What a pool is handed. It is cheap to copy, and never throws.
  struct task {
    void (*run)(const void* work, std::size_t index);
    const void* work;

    EGG_INLINE void operator()(std::size_t index) const { run(work, index); }
  };

  EGG_INLINE workers() = default;

  EGG_PER_TARGET workers(int count) : count_(count) {
    detail::require_option(count >= 1 && count <= detail::max_threads,
                           "threads: the count must be 1 to 1024");
  }

  /// `pool(parts, task)` must call `task(i)` once for each i below `parts`, on any threads and in
  /// any order, and return when all are done. There are at most `count` parts.
  template <class Pool>
    requires std::is_invocable_v<Pool&, std::size_t, task>
  EGG_PER_TARGET workers(int count, Pool& pool) : workers(count) {
    pool_ = reinterpret_cast<std::uintptr_t>(&pool);
    submit_ = [](std::uintptr_t to, std::size_t parts, task each) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): only an integer holds a function or an object
      (*reinterpret_cast<Pool*>(to))(parts, each);
    };
  }

  [[nodiscard]] EGG_INLINE int count() const { return count_; }

  /// Calls `work(i)` for each i below `parts`, which is at most `count()`, and rethrows the first
  /// exception.
  template <class Work>
  EGG_PER_TARGET void share(std::size_t parts, const Work& work) const {
    if (parts == 1) return work(0);
    detail::first_exception failure;
    const auto guarded = [&](std::size_t index) { failure.guard([&] { work(index); }); };
    const task each{[](const void* given, std::size_t index) {
                      (*static_cast<decltype(&guarded)>(given))(index);
                    },
                    &guarded};
    if (submit_ != nullptr) {
      submit_(pool_, parts, each);
    } else {
      detail::on_own_threads(parts, each);
    }
    failure.rethrow();
  }

 private:
  int count_ = 1;
  std::uintptr_t pool_ = 0;
  void (*submit_)(std::uintptr_t pool, std::size_t parts, task each) = nullptr;
};

}  // namespace egg
