// Metal's devices, buffers and command buffers. It is compiled with automatic reference counting.

#import <Metal/Metal.h>

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "gpu/dispatch/shader_platform.hpp"
#include "gpu/host/direct.hpp"
#include "gpu/metal/pipelines.hpp"

namespace egg {
namespace detail::gpu::metal {
namespace {

/// Shaders reach buffers by address, which Metal cannot see, so every pass names them all.
struct resident_buffer final : buffer {
  resident_buffer(id<MTLBuffer> made, NSMutableArray<id<MTLBuffer>>* all)
      : handle(made), resident(all) {
    address = made.gpuAddress;
    [resident addObject:handle];
  }
  ~resident_buffer() override { [resident removeObjectIdenticalTo:handle]; }

  id<MTLBuffer> handle;
  NSMutableArray<id<MTLBuffer>>* resident;
};

class encoder final : public shader_device {
 public:
  encoder(id<MTLDevice> device, int number)
      : device_(device),
        description_("metal device " + std::to_string(number) + " (" + text_of(device.name) + ")"),
        queue_([device newCommandQueue]),
        resident_([NSMutableArray new]),
        pipelines_(device) {
    if (queue_ == nil) throw error(description_ + " could not start: use another back end");
  }

  [[nodiscard]] device_properties properties() const override {
    return {description_,
            device_.recommendedMaxWorkingSetSize,
            device_.maxBufferLength,
            {65'535, dispatch_limits::work_for(!device_.hasUnifiedMemory)}};
  }

  [[nodiscard]] std::unique_ptr<buffer> make_buffer(std::size_t bytes, bool is_mapped) override {
    // On a card with memory of its own, shared storage would be the system's.
    const bool is_shared = is_mapped || device_.hasUnifiedMemory;
    @autoreleasepool {
      id<MTLBuffer> made = [device_ newBufferWithLength:bytes
                                                options:is_shared ? MTLResourceStorageModeShared
                                                                  : MTLResourceStorageModePrivate];
      if (made == nil) return nullptr;
      auto kept = std::make_unique<resident_buffer>(made, resident_);
      if (is_mapped) kept->mapped = static_cast<std::byte*>(made.contents);
      return kept;
    }
  }

  [[nodiscard]] std::unique_ptr<graph> record(dispatch_plan plan) override {
    @autoreleasepool {
      for (const std::vector<dispatch>& submission : plan.submissions) {
        for (const dispatch& each : submission) pipelines_.of(each.shader);
      }
    }
    return std::make_unique<recording>(*this, std::move(plan));
  }

 private:
  /// A command buffer runs only once, so each replay encodes the plan again.
  struct recording final : graph {
    recording(encoder& from, dispatch_plan all) : owner(&from), plan(std::move(all)) {}

    void replay() override { owner->run(plan); }

    encoder* owner;
    dispatch_plan plan;
  };

  /// A serial pass orders its dispatches, and the tracked buffers order the passes. Nil if it
  /// fails.
  id<MTLCommandBuffer> submit(const dispatch_plan& plan, const std::vector<dispatch>& dispatches) {
    id<MTLCommandBuffer> commands = [queue_ commandBuffer];
    id<MTLComputeCommandEncoder> pass =
        [commands computeCommandEncoderWithDispatchType:MTLDispatchTypeSerial];
    if (pass == nil) return nil;
    for (id<MTLBuffer> each in resident_)
      [pass useResource:each usage:MTLResourceUsageRead | MTLResourceUsageWrite];
    for (const dispatch& each : dispatches) {
      const dispatch_arguments arguments{plan.tables, 0, each.first_group};
      [pass setComputePipelineState:pipelines_.of(each.shader)];
      [pass setBytes:&arguments length:sizeof(arguments) atIndex:0];
      [pass setBytes:plan.launches[each.task].task length:sizeof(launch::task) atIndex:1];
      [pass dispatchThreadgroups:MTLSizeMake(each.groups, 1, 1)
           threadsPerThreadgroup:MTLSizeMake(group_threads, 1, 1)];
    }
    [pass endEncoding];
    [commands commit];
    return commands;
  }

  void run(const dispatch_plan& plan) {
    std::string failure;
    @autoreleasepool {
      std::vector<id<MTLCommandBuffer>> sent;
      for (const std::vector<dispatch>& submission : plan.submissions) {
        id<MTLCommandBuffer> next = submit(plan, submission);
        if (next == nil) {
          failure = "it could not record work";
          break;
        }
        sent.push_back(next);
      }
      // Also after a failure: what was sent must end before its buffers are freed.
      for (id<MTLCommandBuffer> each : sent) {
        [each waitUntilCompleted];
        if (failure.empty() && each.status != MTLCommandBufferStatusCompleted)
          failure = text_of(each.error.localizedDescription);
      }
    }
    if (failure.empty()) return;
    throw error(description_ + " failed (" + failure +
                "): resume from the last checkpoint, on another back end if it happens again");
  }

  id<MTLDevice> device_;
  std::string description_;
  id<MTLCommandQueue> queue_;
  NSMutableArray<id<MTLBuffer>>* resident_;
  pipelines pipelines_;
};

class device_list final : public shader_platform {
 public:
  device_list() {
    @autoreleasepool {
      for (id<MTLDevice> each in MTLCopyAllDevices()) {
        if ([each supportsFamily:MTLGPUFamilyMetal3]) usable_.push_back(each);
      }
    }
  }

  [[nodiscard]] const char* name() const override { return "metal"; }
  [[nodiscard]] int device_count() const override { return static_cast<int>(usable_.size()); }
  [[nodiscard]] std::string why_no_device() const override { return "no device has Metal 3"; }

 protected:
  [[nodiscard]] std::unique_ptr<shader_device> open_device(int device) const override {
    @autoreleasepool {
      return std::make_unique<encoder>(usable_[static_cast<std::size_t>(device)], device);
    }
  }

 private:
  std::vector<id<MTLDevice>> usable_;
};

}  // namespace
}  // namespace detail::gpu::metal

const detail::gpu::platform& detail::gpu::metal_platform() {
  static const metal::device_list found;
  return found;
}

backend metal_backend(int device) {
  return detail::gpu::verified_backend(detail::gpu::metal_platform(), device);
}

}  // namespace egg
