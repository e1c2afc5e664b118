// AMD's instructions; gpu/cuda/machine.hpp describes each. This comes before any other header of
// egg's.
#pragma once

#include <hip/hip_runtime.h>

#include <cstdint>

#define EGG_DEVICE __device__ __forceinline__
#define EGG_MEMBER __device__ __forceinline__
#define EGG_RARELY static __device__ __attribute__((noinline))
#define EGG_UNROLL _Pragma("unroll")
#define EGG_KEEP_LOOP _Pragma("unroll 1")

#if defined(__gfx908__) || defined(__gfx90a__) || defined(__gfx942__) || defined(__gfx950__)
#define EGG_HAS_MFMA
#endif
// Cards before Vega 20, the APUs of that family, and the first RDNA.
#if defined(__gfx801__) || defined(__gfx802__) || defined(__gfx803__) || defined(__gfx900__) || \
    defined(__gfx902__) || defined(__gfx904__) || defined(__gfx909__) || defined(__gfx90c__) || \
    defined(__gfx1010__) || defined(__gfx1013__)
#define EGG_LACKS_DOT4
#endif

namespace egg::detail::gpu {

// NOLINTBEGIN(readability-static-accessed-through-instance): so HIP spells them
EGG_DEVICE std::uint32_t thread_index() { return threadIdx.x; }
EGG_DEVICE std::uint32_t group_index() { return blockIdx.x; }
// NOLINTEND(readability-static-accessed-through-instance)
EGG_DEVICE void barrier() { __syncthreads(); }

EGG_DEVICE std::int8_t* shared_memory() {
  // NOLINTNEXTLINE(bugprone-dynamic-static-initializers): shared memory has no initialiser
  extern __shared__ __attribute__((aligned(16))) std::int8_t all[];
  return all;
}

EGG_DEVICE int shuffle_xor(int value, std::uint32_t mask) {
  return __shfl_xor(value, static_cast<int>(mask));
}

EGG_DEVICE void atomic_add(std::int64_t* sum, std::int64_t term) {
  atomicAdd(reinterpret_cast<unsigned long long*>(sum), static_cast<unsigned long long>(term));
}

EGG_DEVICE std::uint32_t atomic_add(std::uint32_t* sum, std::uint32_t term) {
  return atomicAdd(sum, term);
}

/// These cards have no such instruction.
EGG_DEVICE void prefetch(const void* /*line*/) {}

EGG_DEVICE int dot_bytes(std::uint32_t first, std::uint32_t second, int sum) {
#if defined(__GFX11__) || defined(__GFX12__)
  return __builtin_amdgcn_sudot4(true, static_cast<int>(first), true, static_cast<int>(second), sum,
                                 false);
#elif defined(EGG_LACKS_DOT4)
  EGG_UNROLL
  for (int i = 0; i < 32; i += 8)
    sum += static_cast<std::int8_t>(first >> i) * static_cast<std::int8_t>(second >> i);
  return sum;
#else
  return __builtin_amdgcn_sdot4(static_cast<int>(first), static_cast<int>(second), sum, false);
#endif
}

#ifdef EGG_HAS_MFMA
/// Each lane supplies eight terms of either operand. Before gfx942 that takes two instructions.
EGG_DEVICE void mfma_16x16x32(int* sums, const std::uint32_t* a, const std::uint32_t* b) {
  using four = int __attribute__((ext_vector_type(4)));
  four result{sums[0], sums[1], sums[2], sums[3]};
#if defined(__gfx908__) || defined(__gfx90a__)
  EGG_UNROLL
  for (int i = 0; i < 2; ++i) {
    result = __builtin_amdgcn_mfma_i32_16x16x16i8(static_cast<int>(a[i]), static_cast<int>(b[i]),
                                                  result, 0, 0, 0);
  }
#else
  const auto joined = [](const std::uint32_t* words) {
    return static_cast<std::int64_t>(std::uint64_t{words[1]} << 32 | words[0]);
  };
  result = __builtin_amdgcn_mfma_i32_16x16x32_i8(joined(a), joined(b), result, 0, 0, 0);
#endif
  EGG_UNROLL
  for (int i = 0; i < 4; ++i) sums[i] = result[i];
}
#endif

}  // namespace egg::detail::gpu

#include "gpu/kernels/plain_instructions.hpp"
