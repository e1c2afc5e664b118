#include "gpu/host/direct.hpp"

namespace egg {

backend cuda_backend(int device) {
  return detail::gpu::verified_backend(detail::gpu::cuda_platform(), device);
}

gpu_stream cuda_stream(void* stream) {
  return detail::gpu::verified_stream(detail::gpu::cuda_platform(), stream);
}

}  // namespace egg
