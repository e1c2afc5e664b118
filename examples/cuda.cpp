// An exact int8 product on your own CUDA memory and stream. It needs egg::cuda and the CUDA
// runtime, but not nvcc.

#include <cuda_runtime_api.h>

#include <cstdint>
#include <egg/gpu.hpp>
#include <iostream>
#include <memory>

namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess) throw egg::error(cudaGetErrorString(status));
}

template <class T>
std::shared_ptr<T> device_array(std::size_t count) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, count * sizeof(T)));
  return {static_cast<T*>(memory), cudaFree};
}

}  // namespace

int main() try {
  if (int devices = 0; cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0) {
    std::cout << "Skipped: there is no CUDA device\n";
    return 0;
  }
  constexpr std::size_t m = 3;
  constexpr std::size_t n = 16;
  constexpr std::size_t k = 1024;
  const auto x = device_array<std::int8_t>(m * k);
  const auto w = device_array<std::int8_t>(n * k);
  const auto y = device_array<std::int32_t>(m * n);

  cudaStream_t stream = nullptr;
  check(cudaStreamCreate(&stream));
  check(cudaMemsetAsync(x.get(), 0x80, m * k, stream));
  check(cudaMemsetAsync(w.get(), 0x80, n * k, stream));
  egg::cuda_stream(stream).gemm({x.get(), m, k}, {w.get(), n, k},
                                egg::matrix_view<std::int32_t>(y.get(), m, n));

  std::int32_t sum = 0;
  check(cudaMemcpyAsync(&sum, y.get(), sizeof(sum), cudaMemcpyDeviceToHost, stream));
  check(cudaStreamSynchronize(stream));
  check(cudaStreamDestroy(stream));
  std::cout << sum << '\n';
  return sum == 128 * 128 * 1024 ? 0 : 1;
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
