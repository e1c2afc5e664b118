// All that egg asks of a GPU's toolkit. The rest of gpu/host/ is plain C++, compiled once for all
// of them and for the tests' executors.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <type_traits>

#include "egg/core/error.hpp"
#include "gpu/host/timing.hpp"
#include "gpu/kernels/task_list.hpp"

namespace egg::detail::gpu {

struct launch {
  u32 kernel = 0;  ///< its task's place in `all_tasks`
  u32 groups = 0;
  alignas(8) std::byte task[sizeof(matmul_task)]{};
};

template <class Task>
launch launch_of(const Task& task, u64 threads) {
  static_assert(std::has_unique_object_representations_v<Task>, "a task may have no padding");
  static_assert(sizeof(Task) <= sizeof(launch::task) && alignof(Task) <= 8);
  // HIP counts a grid's threads in 32 bits.
  require(threads <= UINT32_MAX - group_threads,
          "one operation is too large for a GPU: lower the width, or pass fewer rows at a time");
  launch made{all_tasks::index_of<Task>(), static_cast<u32>(ceil_div(threads, group_threads))};
  std::memcpy(made.task, &task, sizeof(Task));
  return made;
}

/// Launches that can be replayed with one call.
class graph {
 public:
  virtual ~graph() = default;
  virtual void replay() = 0;
};

/// One stream of one device. Work runs in order, and any failure throws `error`.
class runtime {
 public:
  virtual ~runtime() = default;

  /// Such as "cuda device 0 (NVIDIA H100)".
  [[nodiscard]] virtual std::string description() const = 0;
  [[nodiscard]] virtual int device() const = 0;
  /// The `bit_of` each atom that the device has, and that was compiled for it.
  [[nodiscard]] virtual u32 atoms() = 0;
  /// For sharing out a fused kernel's work, so only a device that has those need say.
  [[nodiscard]] virtual u32 multiprocessors() const { return 1; }
  [[nodiscard]] virtual std::size_t free_bytes() const = 0;
  [[nodiscard]] virtual std::size_t largest_allocation() const { return SIZE_MAX; }

  /// Zeroed, or null if there is no room.
  [[nodiscard]] virtual void* allocate(std::size_t bytes) = 0;
  /// Waits for the work that may still use it.
  virtual void release(void* memory) noexcept = 0;
  /// These two wait for earlier work and for the copy.
  virtual void upload(void* to, const void* from, std::size_t bytes) = 0;
  virtual void download(void* to, const void* from, std::size_t bytes) = 0;

  virtual void run(std::span<const launch> launches) = 0;
  [[nodiscard]] virtual std::unique_ptr<graph> capture(std::span<const launch> launches) = 0;
  /// The median time of some launches, which it runs at least three times, and for `budget`
  /// seconds.
  [[nodiscard]] virtual double seconds_of(std::span<const launch> launches, double budget);
};

inline double runtime::seconds_of(std::span<const launch> launches, double budget) {
  const std::shared_ptr<void> word(allocate(unit), [this](void* memory) { release(memory); });
  require(word != nullptr, "the GPU has no free memory");
  const auto wait = [&] {
    u32 value = 0;
    download(&value, word.get(), sizeof(value));
  };
  const std::unique_ptr<graph> replayed = capture(launches);
  const double total = median_seconds(budget, [&] {
    replayed->replay();
    wait();
  });
  return std::max(total - median_seconds(budget / 10, wait), 0.0);
}

/// A toolkit. Where a device cannot be opened, the error says why.
class platform {
 public:
  virtual ~platform() = default;

  /// The back end's.
  [[nodiscard]] virtual const char* name() const = 0;
  /// Zero where there is no driver.
  [[nodiscard]] virtual int device_count() const = 0;
  /// The first so many are GPUs. The rest are software, which is slower than the CPU back end.
  [[nodiscard]] virtual int hardware_count() const { return device_count(); }
  /// Why there is no GPU. Beside a software device it is empty, unless a card is unusable.
  [[nodiscard]] virtual std::string why_no_device() const = 0;
  /// Whether that is a card's driver which is too old.
  [[nodiscard]] virtual bool has_old_driver() const { return false; }
  /// Makes it the calling thread's current device. A runtime goes back to that one after each call,
  /// which would otherwise start up device 0.
  virtual void select(int device) const = 0;
  /// With a stream of its own.
  [[nodiscard]] virtual std::unique_ptr<runtime> open(int device) const = 0;
  /// With a stream of the calling thread's current device.
  [[nodiscard]] virtual std::unique_ptr<runtime> borrow(void* stream) const = 0;
};

const platform& cuda_platform();
const platform& hip_platform();
const platform& metal_platform();
const platform& vulkan_platform();

}  // namespace egg::detail::gpu
