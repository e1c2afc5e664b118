// OpenMP in the child of a `fork`. GCC's runtime keeps a pool of workers for each thread that has
// started a parallel region. The child inherits the forking thread's pool but none of its workers,
// so that thread's next region would wait for ever. A new thread has no pool, and gets a sound one.
#pragma once

#include <pthread.h>

#include <type_traits>

#include "egg/core/config.hpp"
#include "egg/core/error.hpp"

namespace egg::detail::inline EGG_TARGET {

/// A thread that runs one caller's tasks while the caller waits. It lasts as long as the process.
/// Written with POSIX's calls, since the standard library's headers for threads take longer to
/// compile than all of egg's for a matmul.
class proxy_thread {
 public:
  proxy_thread() {
    pthread_t thread{};
    const auto start = [](void* self) -> void* { static_cast<proxy_thread*>(self)->serve(); };
    require(::pthread_create(&thread, nullptr, start, this) == 0,
            "cannot start a thread after fork: raise the limit on processes, or use one thread");
    ::pthread_detach(thread);
  }
  proxy_thread(const proxy_thread&) = delete;
  proxy_thread& operator=(const proxy_thread&) = delete;
  ~proxy_thread() = delete;

  /// Calls `call(task)`, which may not throw.
  void run(void (*call)(const void* task), const void* task) {
    ::pthread_mutex_lock(&lock_);
    call_ = call;
    task_ = task;
    ::pthread_cond_signal(&changed_);
    while (call_ != nullptr) ::pthread_cond_wait(&changed_, &lock_);
    ::pthread_mutex_unlock(&lock_);
  }

 private:
  [[noreturn]] void serve() {
    ::pthread_mutex_lock(&lock_);
    for (;;) {
      while (call_ == nullptr) ::pthread_cond_wait(&changed_, &lock_);
      call_(task_);
      call_ = nullptr;
      ::pthread_cond_signal(&changed_);
    }
  }

  pthread_mutex_t lock_ = PTHREAD_MUTEX_INITIALIZER;
  pthread_cond_t changed_ = PTHREAD_COND_INITIALIZER;
  void (*call_)(const void* task) = nullptr;
  const void* task_ = nullptr;
};

struct fork_state {
  bool has_forked = false;        ///< this thread called `fork`, and this is the child
  proxy_thread* proxy = nullptr;  ///< made when first needed; a parent's is not running here
};

inline thread_local fork_state own_fork_state;

/// Registered as the program starts, since the parent's own regions leave a pool too. It runs even
/// where the processor lacks this file's instructions, so its stores may not become a vector's. A
/// template, so that a file that starts no thread, such as a portable variant, runs nothing then.
template <class>
inline const int fork_handler_status = ::pthread_atfork(nullptr, nullptr, [] {
  volatile fork_state& state = own_fork_state;
  state.has_forked = true;
  state.proxy = nullptr;
});

/// Calls `region`, which may not throw, on a thread that can start a parallel region.
template <class Region>
void run_fork_safely(const Region& region) {
  // The argument is void, but depends on `Region`, or Clang would instantiate it in every file.
  static_cast<void>(&fork_handler_status<std::conditional_t<true, void, Region>>);
  fork_state& state = own_fork_state;
  if (!state.has_forked) {
    region();
    return;
  }
  if (state.proxy == nullptr) state.proxy = new proxy_thread;
  state.proxy->run([](const void* task) { (*static_cast<const Region*>(task))(); }, &region);
}

}  // namespace egg::detail::inline EGG_TARGET
