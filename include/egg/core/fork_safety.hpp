// OpenMP in the child of a `fork`. GCC's runtime keeps a pool of workers for each thread that has
// started a parallel region. The child inherits the forking thread's pool but none of its workers,
// so that thread's next region would wait for ever. A new thread has no pool, and gets a sound one.
#pragma once

#include <pthread.h>

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

#include "egg/core/config.hpp"

namespace egg::detail::inline EGG_TARGET {

/// A thread that runs one caller's tasks while the caller waits. It lasts as long as the process.
class proxy_thread {
 public:
  proxy_thread() {
    std::thread([this] { serve(); }).detach();
  }
  ~proxy_thread() = delete;

  /// The task may not throw.
  void run(std::function<void()> task) {
    std::unique_lock guard(lock_);
    task_ = std::move(task);
    changed_.notify_one();
    changed_.wait(guard, [&] { return !task_; });
  }

 private:
  [[noreturn]] void serve() {
    std::unique_lock guard(lock_);
    for (;;) {
      changed_.wait(guard, [&] { return static_cast<bool>(task_); });
      task_();
      task_ = nullptr;
      changed_.notify_one();
    }
  }

  std::mutex lock_;
  std::condition_variable changed_;
  std::function<void()> task_;
};

struct fork_state {
  bool has_forked = false;        ///< this thread called `fork`, and this is the child
  proxy_thread* proxy = nullptr;  ///< made when first needed; a parent's is not running here
};

inline thread_local fork_state own_fork_state;

/// Registered as the program starts, since the parent's own regions leave a pool too. It runs even
/// where the processor lacks this file's instructions, so its stores may not become a vector's.
inline const int fork_handler_status = ::pthread_atfork(nullptr, nullptr, [] {
  volatile fork_state& state = own_fork_state;
  state.has_forked = true;
  state.proxy = nullptr;
});

/// Calls `region`, which may not throw, on a thread that can start a parallel region.
template <class Region>
void run_fork_safely(const Region& region) {
  fork_state& state = own_fork_state;
  if (!state.has_forked) {
    region();
    return;
  }
  if (state.proxy == nullptr) state.proxy = new proxy_thread;
  state.proxy->run(std::cref(region));
}

}  // namespace egg::detail::inline EGG_TARGET
