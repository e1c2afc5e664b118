#include "tests/gpu/executor/fibres.hpp"

#include <array>
#include <boost/context/fiber.hpp>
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
  fibre() : context() {}
  /// Boost would unwind the stack of a thread that is in the middle of a kernel. It is only freed.
  ~fibre() {}  // NOLINT(modernize-use-equals-default): that would be deleted

  union {
    boost::context::fiber context;  ///< empty while it runs
  };
  std::unique_ptr<std::byte[]> memory;
  const void* stack = nullptr;
  std::size_t stack_size = 0;
  std::uint32_t thread = 0;
};

/// Lends Boost a fibre's memory.
struct lent_stack {
  std::byte* memory;

  [[nodiscard]] boost::context::stack_context allocate() const {
    boost::context::stack_context stack;
    stack.size = stack_bytes;
    stack.sp = memory + stack_bytes;
    return stack;
  }
  static void deallocate(boost::context::stack_context& /*stack*/) {}
};

struct meeting {
  action what = nullptr;
  std::vector<fibre*> waiting;
};

/// A thread takes a fibre of its own only once the one before it has had to wait.
struct scheduler {
  fibre caller;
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

// AddressSanitizer must be told of each change of stack, which Boost's fast switch does not do.
void arrive(boost::context::fiber from, [[maybe_unused]] void* fake_stack) {
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_finish_switch_fiber(fake_stack, &all.previous->stack, &all.previous->stack_size);
#endif
  all.previous->context.swap(from);
}

void switch_to(fibre& next) {
  all.previous = std::exchange(all.current, &next);
  void* fake_stack = nullptr;  // NOLINT(misc-const-correctness): the sanitiser sets it
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_start_switch_fiber(&fake_stack, next.stack, next.stack_size);
#endif
  boost::context::fiber from = std::move(next.context).resume();
  arrive(std::move(from), fake_stack);
}

[[noreturn]] boost::context::fiber work(boost::context::fiber&& from);

fibre& new_fibre() {
  fibre& made = all.pool.emplace_back();
  made.memory = std::make_unique_for_overwrite<std::byte[]>(stack_bytes);
  made.stack = made.memory.get();
  made.stack_size = stack_bytes;
  made.context = {std::allocator_arg, lent_stack{made.memory.get()}, &work};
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

boost::context::fiber work(boost::context::fiber&& from) {
  arrive(std::move(from), nullptr);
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
  std::destroy_at(&all);
  std::construct_at(&all);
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
