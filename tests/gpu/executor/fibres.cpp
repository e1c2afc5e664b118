// A fortified longjmp refuses to change stacks.
#undef _FORTIFY_SOURCE

#include "tests/gpu/executor/fibres.hpp"

#include <ucontext.h>

#include <array>
#include <csetjmp>
#include <cstddef>
#include <cstdlib>
#include <list>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "egg/core/error.hpp"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#endif

namespace egg::test::fibres {
namespace {

constexpr std::size_t stack_bytes = 128 << 10;

struct fibre {
  std::unique_ptr<std::byte[]> memory;
  const void* stack = nullptr;
  std::size_t stack_size = 0;
  ucontext_t context{};
  std::jmp_buf place{};
  bool has_run = false;
  std::uint32_t thread = 0;
};

struct meeting {
  action what = nullptr;
  std::vector<fibre*> waiting;
};

/// A thread takes a fibre of its own only once the one before it has had to wait.
struct scheduler {
  fibre caller{.memory = nullptr, .has_run = true};
  std::list<fibre> pool;
  std::vector<fibre*> idle;
  std::vector<fibre*> ready;
  std::vector<fibre*> asleep;
  fibre* current = &caller;
  fibre* previous = nullptr;
  const std::function<void()>* body = nullptr;
  bool last_thread_first = false;
  std::uint32_t started = 0;
  std::uint32_t finished = 0;
  const char* failure = nullptr;
  std::array<void*, threads> brought{};
  std::array<meeting, threads> of_waves;  // by first thread
  meeting of_group;
};

scheduler all;  // NOLINT(bugprone-throwing-static-initialization): empty containers do not allocate

void arrive() {
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_finish_switch_fiber(nullptr, &all.previous->stack, &all.previous->stack_size);
#endif
}

[[gnu::noinline]] void switch_to(fibre& next) {
  fibre& self = *std::exchange(all.current, &next);
  all.previous = &self;
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_start_switch_fiber(nullptr, next.stack, next.stack_size);
  swapcontext(&self.context, &next.context);
#else
  // swapcontext makes a system call, and a step switches millions of times.
  if (_setjmp(self.place) == 0) {
    if (std::exchange(next.has_run, true)) _longjmp(next.place, 1);
    setcontext(&next.context);
  }
#endif
  arrive();
}

void work();

[[gnu::noinline]] fibre& new_fibre() {
  fibre& made = all.pool.emplace_back();
  made.memory = std::make_unique_for_overwrite<std::byte[]>(stack_bytes);
  made.stack = made.memory.get();
  made.stack_size = stack_bytes;
  getcontext(&made.context);
  made.context.uc_stack.ss_sp = made.memory.get();
  made.context.uc_stack.ss_size = stack_bytes;
  makecontext(&made.context, work, 0);
  return made;
}

fibre& take_last(std::vector<fibre*>& list) {
  fibre& last = *list.back();
  list.pop_back();
  return last;
}

void give_way() {
  if (!all.ready.empty()) {
    switch_to(take_last(all.ready));
  } else if (all.started == threads) {
    switch_to(all.caller);
  } else {
    switch_to(all.idle.empty() ? new_fibre() : take_last(all.idle));
  }
}

void work() {
  arrive();
  while (true) {
    while (all.ready.empty() && all.started < threads) {
      all.current->thread = all.last_thread_first ? threads - 1 - all.started : all.started;
      ++all.started;
      (*all.body)();
      ++all.finished;
    }
    all.idle.push_back(all.current);
    give_way();
  }
}

}  // namespace

void run_group(const std::function<void()>& body, bool last_thread_first) {
  all.body = &body;
  all.last_thread_first = last_thread_first;
  all.started = all.finished = 0;
  give_way();
  all.body = nullptr;
  if (all.finished == threads) return;
  const std::string cause =
      all.failure != nullptr ? all.failure : "threads wait for others that never come";
  all = scheduler{};
  all.current = &all.caller;
  throw error("executor: " + cause);
}

std::uint32_t thread() { return all.current->thread; }

void meet(std::uint32_t size, action what, void* brought) {
  const std::uint32_t first = thread() / size * size;
  meeting& held = size == threads ? all.of_group : all.of_waves[first];
  if (!held.waiting.empty() && held.what != what)
    fail("a wave's threads are at different instructions");
  held.what = what;
  all.brought[thread()] = brought;
  if (held.waiting.size() + 1 < size) {
    held.waiting.push_back(all.current);
    give_way();
    return;
  }
  what(std::span(all.brought).subspan(first, size));
  all.ready.insert(all.ready.end(), held.waiting.begin(), held.waiting.end());
  held.waiting.clear();
}

void sleep() {
  all.asleep.push_back(all.current);
  give_way();
}

void wake_sleepers() {
  all.ready.insert(all.ready.end(), all.asleep.begin(), all.asleep.end());
  all.asleep.clear();
}

void fail(const char* cause) {
  all.failure = cause;
  switch_to(all.caller);
  std::abort();
}

}  // namespace egg::test::fibres
