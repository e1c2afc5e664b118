// Runs a GPU's group of threads on one of the CPU's. A thread keeps running until it must wait for
// others, and those that it wakes go next. One wave thus gets as far ahead of the rest as the code
// allows, so a missing barrier gives a wrong result every time.
#pragma once

#include <cstdint>
#include <functional>
#include <span>

namespace egg::test::fibres {

inline constexpr std::uint32_t threads = 256;

/// Throws if some threads wait for others that never come. Only one may run at a time.
void run_group(const std::function<void()>& body, bool last_thread_first);

// These are for the body.

std::uint32_t thread();

/// Is handed what each thread of a meeting brought.
using action = void (*)(std::span<void* const> brought);

/// Waits until all of this thread's run of `size` have come for the same action, which the last
/// does.
void meet(std::uint32_t size, action what, void* brought);

/// Waits until another thread calls `wake_sleepers`.
void sleep();
void wake_sleepers();

/// Ends the group, and has `run_group` throw.
[[noreturn]] void fail(const char* cause);

}  // namespace egg::test::fibres
