// The kernels and their runtime, as nvcc compiles them.

#include "gpu/cuda/machine.hpp"

#include <string>

#define EGG_API(Name) cuda##Name
#define EGG_TOOLKIT cuda_toolkit
#define EGG_PLATFORM "cuda"
#define EGG_IN_PLACE __grid_constant__
// Only Hopper has shared memory for two matmuls. Elsewhere one may have all the registers.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ == 900
#define EGG_BOUNDS(groups) __launch_bounds__(group_threads, groups)
#else
#define EGG_BOUNDS(groups) __launch_bounds__(group_threads, 1)
#endif

namespace egg::detail::gpu::cuda_toolkit {
namespace {

constexpr auto multiprocessor_count = cudaDevAttrMultiProcessorCount;

cudaError_t device_name(int device, std::string& name) {
  cudaDeviceProp properties{};
  const cudaError_t status = cudaGetDeviceProperties(&properties, device);
  name = properties.name;
  return status;
}

/// Empty unless there is a driver, and it is too old. Any of the toolkit's major version will do.
std::string driver_shortfall() {
  int version = 0;
  static_cast<void>(cudaDriverGetVersion(&version));
  if (version == 0 || version / 1000 >= CUDART_VERSION / 1000) return "";
  return "the driver is too old: it has CUDA " + std::to_string(version / 1000) + "." +
         std::to_string(version % 1000 / 10) + ", and this egg needs " +
         std::to_string(CUDART_VERSION / 1000) + ".0";
}

cudaError_t instantiate(cudaGraphExec_t* ready, cudaGraph_t recorded) {
  return cudaGraphInstantiateWithFlags(ready, recorded, 0);
}

}  // namespace
}  // namespace egg::detail::gpu::cuda_toolkit

#include "gpu/kernels/toolkit.hpp"

const egg::detail::gpu::platform& egg::detail::gpu::cuda_platform() {
  static const cuda_toolkit::toolkit cuda{};
  return cuda;
}
