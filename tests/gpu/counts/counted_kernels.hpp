// The kernels in the executor, with their work counted.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace egg::test::counted {

struct loop {
  const char* file = nullptr;
  int line = 0;
  std::uint64_t trips = 0;
};

/// Sums over the threads that have run.
struct work {
  std::uint64_t bytes = 0;  ///< of global memory, read and written
  std::uint64_t wgmmas = 0;
  std::array<loop, 256> loops{};  ///< for each `for` in the kernels' source
};

extern work so_far;

/// Adds to the bytes, if they are the device's.
void note_access(const void* address, std::size_t size);

/// One thread of a launch. `kernel` is a place in `all_tasks`.
void run_thread(std::uint32_t kernel, const std::byte* task);

}  // namespace egg::test::counted
