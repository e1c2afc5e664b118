// The kernels and their runtime, as hipcc compiles them. This is a module that gpu/hip/loader.cpp
// opens, since a program that linked AMD's runtime would not start without it.

#include "gpu/hip/machine.hpp"

#include <string>

#define EGG_API(Name) hip##Name
#define EGG_TOOLKIT hip_toolkit
#define EGG_PLATFORM "hip"
#define EGG_IN_PLACE
// A matmul's shared memory leaves room for one group, which may then have all the registers.
#define EGG_BOUNDS(groups) __launch_bounds__(group_threads)

namespace egg::detail::gpu::hip_toolkit {
namespace {

constexpr auto multiprocessor_count = hipDeviceAttributeMultiprocessorCount;

hipError_t device_name(int device, std::string& name) {
  hipDeviceProp_t properties{};
  const hipError_t status = hipGetDeviceProperties(&properties, device);
  name = properties.name;
  return status;
}

/// Empty unless the driver is too old.
std::string driver_shortfall() {
  int count = 0;
  const bool is_old = hipGetDeviceCount(&count) == hipErrorInsufficientDriver;
  static_cast<void>(hipGetLastError());
  return is_old ? "the driver is too old for this ROCm" : "";
}

hipError_t instantiate(hipGraphExec_t* ready, hipGraph_t recorded) {
  return hipGraphInstantiate(ready, recorded, nullptr, nullptr, 0);
}

}  // namespace
}  // namespace egg::detail::gpu::hip_toolkit

#include "gpu/kernels/toolkit.hpp"

extern "C" [[gnu::visibility("default")]] const egg::detail::gpu::platform* egg_hip_platform() {
  static const egg::detail::gpu::hip_toolkit::toolkit hip;
  return &hip;
}
