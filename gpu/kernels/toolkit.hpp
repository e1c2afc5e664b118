// The kernels' entry points, and a `platform` for them. CUDA and HIP name their calls alike, so the
// source that includes this defines only how they differ:
//
//   EGG_API(Name)      cudaName or hipName
//   EGG_TOOLKIT        a namespace of its own
//   EGG_PLATFORM       "cuda" or "hip"
//   EGG_BOUNDS(groups) the launch bounds that let so many groups share a multiprocessor
//   EGG_IN_PLACE       marks a kernel's argument, so that a reference to it makes no copy
//   device_name, driver_shortfall, instantiate, multiprocessor_count
#pragma once

#include <bitset>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "gpu/host/runtime.hpp"
#include "gpu/kernels/kernels.hpp"

#define EGG_CALL(Name, ...) check(EGG_API(Name)(__VA_ARGS__), EGG_PLATFORM #Name)

namespace egg::detail::gpu::EGG_TOOLKIT {

/// With two matmuls to a multiprocessor, one multiplies while the other is in its epilogue.
template <class Task>
inline constexpr int resident_groups = 1;
template <atom_kind Kind>
inline constexpr int resident_groups<matmul_with<Kind>> = 2;

template <class Task>
__global__ void EGG_BOUNDS(resident_groups<Task>) kernel(const EGG_IN_PLACE Task task) {
  run(task);
}

template <class Word>
__global__ void report_atoms(Word* atoms) {
  *atoms = compiled_atoms;
}

template <class... Tasks>
const void* entry_point(task_list<Tasks...> /*all*/, u32 index) {
  const void* const table[] = {reinterpret_cast<const void*>(&kernel<Tasks>)...};
  return table[index];
}

inline void check(EGG_API(Error_t) status, const char* call) {
  if (status == EGG_API(Success)) return;
  // The toolkit would otherwise report it again to the program around egg.
  static_cast<void>(EGG_API(GetLastError)());
  throw error(std::string(call) + " failed: " + EGG_API(GetErrorString)(status) +
              ": check the GPU's driver and the architectures that egg was built for, or use "
              "another back end");
}

/// Each thread has a current device, which a library must leave as it found it.
class on_device {
 public:
  explicit on_device(int device) : device_(device) {
    EGG_CALL(GetDevice, &before_);
    if (before_ != device_) EGG_CALL(SetDevice, device_);
  }
  on_device(const on_device&) = delete;
  ~on_device() {
    if (before_ != device_) static_cast<void>(EGG_API(SetDevice)(before_));
  }

 private:
  int device_;
  int before_ = 0;
};

template <class Handle, auto Destroy>
struct destroyer {
  void operator()(Handle handle) const { static_cast<void>(Destroy(handle)); }
};

template <class Handle, auto Destroy>
using owned = std::unique_ptr<std::remove_pointer_t<Handle>, destroyer<Handle, Destroy>>;

class captured final : public graph {
 public:
  captured(int device, EGG_API(Stream_t) stream, EGG_API(Graph_t) recorded)
      : device_(device), stream_(stream) {
    EGG_API(GraphExec_t) made = nullptr;
    check(instantiate(&made, recorded), EGG_PLATFORM "GraphInstantiate");
    ready_.reset(made);
  }

  void replay() override {
    const on_device scope(device_);
    EGG_CALL(GraphLaunch, ready_.get(), stream_);
  }

 private:
  int device_;
  EGG_API(Stream_t) stream_;
  owned<EGG_API(GraphExec_t), EGG_API(GraphExecDestroy)> ready_;
};

class stream_runtime final : public runtime {
 public:
  stream_runtime(int device, EGG_API(Stream_t) stream) : device_(device), stream_(stream) {}

  explicit stream_runtime(int device) : device_(device) {
    const on_device scope(device_);
    EGG_CALL(StreamCreateWithFlags, &stream_, EGG_API(StreamNonBlocking));
    own_stream_.reset(stream_);
  }

  [[nodiscard]] std::string description() const override {
    std::string name;
    check(device_name(device_, name), EGG_PLATFORM "GetDeviceProperties");
    return EGG_PLATFORM " device " + std::to_string(device_) + " (" + name + ")";
  }

  [[nodiscard]] int device() const override { return device_; }

  [[nodiscard]] u32 atoms() override {
    const on_device scope(device_);
    const owned<void*, EGG_API(Free)> memory(allocate(sizeof(u32)));
    const void* result = memory.get();
    if (result == nullptr) throw error(description() + " has no free memory: stop what uses it");
    void* arguments[] = {static_cast<void*>(&result)};
    EGG_CALL(LaunchKernel, reinterpret_cast<const void*>(&report_atoms<u32>), dim3(1), dim3(1),
             arguments, 0, stream_);
    u32 found = 0;
    download(&found, result, sizeof(found));
    return found;
  }

  [[nodiscard]] u32 multiprocessors() const override {
    int count = 0;
    EGG_CALL(DeviceGetAttribute, &count, multiprocessor_count, device_);
    return static_cast<u32>(count);
  }

  [[nodiscard]] std::size_t free_bytes() const override {
    const on_device scope(device_);
    std::size_t free = 0;
    std::size_t total = 0;
    EGG_CALL(MemGetInfo, &free, &total);
    return free;
  }

  [[nodiscard]] void* allocate(std::size_t bytes) override {
    const on_device scope(device_);
    void* memory = nullptr;
    const auto status = EGG_API(Malloc)(&memory, bytes);
    if (status == EGG_API(ErrorMemoryAllocation)) {
      static_cast<void>(EGG_API(GetLastError)());
      return nullptr;
    }
    check(status, EGG_PLATFORM "Malloc");
    owned<void*, EGG_API(Free)> guard(memory);
    EGG_CALL(MemsetAsync, memory, 0, bytes, stream_);
    return guard.release();
  }

  /// A failure here is that of earlier work, and the next call reports it.
  void release(void* memory) noexcept override {
    static_cast<void>(EGG_API(StreamSynchronize)(stream_));
    static_cast<void>(EGG_API(Free)(memory));
  }

  void upload(void* to, const void* from, std::size_t bytes) override {
    copy(to, from, bytes, EGG_API(MemcpyHostToDevice));
  }

  void download(void* to, const void* from, std::size_t bytes) override {
    copy(to, from, bytes, EGG_API(MemcpyDeviceToHost));
  }

  void run(std::span<const launch> launches) override {
    const on_device scope(device_);
    allow_shared_memory(launches);
    for (const launch& each : launches) {
      void* arguments[] = {const_cast<std::byte*>(each.task)};
      EGG_CALL(LaunchKernel, entry_point(all_tasks{}, each.kernel), dim3(each.groups),
               dim3(group_threads), arguments, needs_of(all_tasks{}, each.kernel).shared_bytes,
               stream_);
    }
  }

  [[nodiscard]] std::unique_ptr<graph> capture(std::span<const launch> launches) override {
    const on_device scope(device_);
    allow_shared_memory(launches);
    EGG_CALL(StreamBeginCapture, stream_, EGG_API(StreamCaptureModeRelaxed));
    EGG_API(Graph_t) recorded = nullptr;
    try {
      run(launches);
    } catch (const error&) {
      static_cast<void>(EGG_API(StreamEndCapture)(stream_, &recorded));
      throw;
    }
    EGG_CALL(StreamEndCapture, stream_, &recorded);
    const owned<EGG_API(Graph_t), EGG_API(GraphDestroy)> guard(recorded);
    return std::make_unique<captured>(device_, stream_, recorded);
  }

 private:
  void copy(void* to, const void* from, std::size_t bytes, EGG_API(MemcpyKind) direction) {
    const on_device scope(device_);
    EGG_CALL(MemcpyAsync, to, from, bytes, direction, stream_);
    EGG_CALL(StreamSynchronize, stream_);
  }

  /// A kernel must ask for more than 48 KiB, and only those that the device can run may.
  void allow_shared_memory(std::span<const launch> launches) {
    for (const launch& each : launches) {
      const u32 bytes = needs_of(all_tasks{}, each.kernel).shared_bytes;
      if (bytes == 0 || allowed_[each.kernel]) continue;
      EGG_CALL(FuncSetAttribute, entry_point(all_tasks{}, each.kernel),
               EGG_API(FuncAttributeMaxDynamicSharedMemorySize), static_cast<int>(bytes));
      allowed_[each.kernel] = true;
    }
  }

  int device_;
  EGG_API(Stream_t) stream_ = nullptr;
  owned<EGG_API(Stream_t), EGG_API(StreamDestroy)> own_stream_;
  std::bitset<all_tasks::size> allowed_;
};

class toolkit final : public platform {
 public:
  [[nodiscard]] const char* name() const override { return EGG_PLATFORM; }

  [[nodiscard]] int device_count() const override {
    int count = 0;
    if (EGG_API(GetDeviceCount)(&count) == EGG_API(Success)) return count;
    static_cast<void>(EGG_API(GetLastError)());
    return 0;
  }

  [[nodiscard]] std::string why_no_device() const override {
    int count = 0;
    const auto status = EGG_API(GetDeviceCount)(&count);
    static_cast<void>(EGG_API(GetLastError)());
    const std::string shortfall = driver_shortfall();
    if (!shortfall.empty())
      return shortfall + ": update the driver, or build egg with an older toolkit";
    return std::string("no driver or no device: ") + EGG_API(GetErrorString)(status);
  }

  [[nodiscard]] bool has_old_driver() const override { return !driver_shortfall().empty(); }

  void select(int device) const override { EGG_CALL(SetDevice, device); }

  [[nodiscard]] std::unique_ptr<runtime> open(int device) const override {
    return std::make_unique<stream_runtime>(device);
  }

  [[nodiscard]] std::unique_ptr<runtime> borrow(void* stream) const override {
    int device = 0;
    EGG_CALL(GetDevice, &device);
    return std::make_unique<stream_runtime>(device, static_cast<EGG_API(Stream_t)>(stream));
  }
};

}  // namespace egg::detail::gpu::EGG_TOOLKIT
