// NVIDIA's instructions, under the names that the kernels use. gpu/hip/machine.hpp and the tests'
// executor have the same ones. This comes before any other header of egg's.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

#define EGG_DEVICE __device__ __forceinline__
#define EGG_MEMBER __device__ __forceinline__
#define EGG_RARELY static __device__ __noinline__
#define EGG_UNROLL _Pragma("unroll")
#define EGG_KEEP_LOOP _Pragma("unroll 1")

// The kernels call the reference's own scalar rules, and so need its tables.
#define EGG_INLINE __host__ __device__ __forceinline__
#ifdef __CUDA_ARCH__
#define EGG_TABLE static constexpr __device__
#endif

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
#define EGG_HAS_MMA
#endif
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define EGG_HAS_WGMMA
#endif

namespace egg::detail::gpu {

EGG_DEVICE std::uint32_t thread_index() {
  const std::uint32_t index = threadIdx.x;
  __builtin_assume(index < 256);
  return index;
}
EGG_DEVICE std::uint32_t group_index() { return blockIdx.x; }
EGG_DEVICE void barrier() { __syncthreads(); }

/// A swizzle is a function of the address, so its pattern must start at a multiple of 1,024.
EGG_DEVICE std::int8_t* shared_memory() {
  extern __shared__ __align__(1024) std::int8_t all[];
  return all;
}

/// The value of the lane whose number differs in the bits of `mask`. The whole wave must call it.
EGG_DEVICE int shuffle_xor(int value, std::uint32_t mask) {
  return __shfl_xor_sync(UINT32_MAX, value, static_cast<int>(mask));
}

EGG_DEVICE void atomic_add(std::int64_t* sum, std::int64_t term) {
  atomicAdd(reinterpret_cast<unsigned long long*>(sum), static_cast<unsigned long long>(term));
}

/// Returns the sum before.
EGG_DEVICE std::uint32_t atomic_add(std::uint32_t* sum, std::uint32_t term) {
  return atomicAdd(sum, term);
}

EGG_DEVICE void prefetch(const void* line) {
  asm volatile("prefetch.global.L2 [%0];" : : "l"(__cvta_generic_to_global(line)));
}

/// sum + the dot product of four signed bytes.
EGG_DEVICE int dot_bytes(std::uint32_t first, std::uint32_t second, int sum) {
  return __dp4a(static_cast<int>(first), static_cast<int>(second), sum);
}

/// The same for four 16-bit weights, each from 0 to 4,096.
EGG_DEVICE int dot_weights(std::uint32_t low, std::uint32_t high, std::uint32_t bytes, int sum) {
  return __dp2a_hi(static_cast<int>(high), static_cast<int>(bytes),
                   __dp2a_lo(static_cast<int>(low), static_cast<int>(bytes), sum));
}

/// Each digit of `choice` picks one of the eight bytes, or with 8 added, spreads that byte's sign.
EGG_DEVICE std::uint32_t permute_bytes(std::uint32_t low, std::uint32_t high,
                                       std::uint32_t choice) {
  std::uint32_t word = 0;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(word) : "r"(low), "r"(high), "r"(choice));
  return word;
}

EGG_DEVICE std::uint32_t low_bytes(int first, int second, int third, int fourth) {
  const auto pair = [](int low, int high) {
    return __byte_perm(static_cast<std::uint32_t>(low), static_cast<std::uint32_t>(high), 0x40);
  };
  return __byte_perm(pair(first, second), pair(third, fourth), 0x5410);
}

#ifdef EGG_HAS_MMA
EGG_DEVICE std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

/// Starts to fill 16 bytes of shared memory with `size` bytes, and then zeros.
EGG_DEVICE void copy_async(void* to, const void* from, std::uint32_t size) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(shared_address(to)), "l"(__cvta_generic_to_global(from)), "r"(size)
               : "memory");
}

EGG_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" : : : "memory"); }

/// Waits for all of this thread's commits but the last `Pending`.
template <int Pending>
EGG_DEVICE void await_copies() {
  asm volatile("cp.async.wait_group %0;" : : "n"(Pending) : "memory");
}

/// Lanes 8i to 8i + 7 name the 16-byte rows of matrix i. Lane l gets word l mod 4 of row l / 4.
EGG_DEVICE void load_matrices(std::uint32_t (&words)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(shared_address(row))
               : "memory");
}

// NOLINTNEXTLINE(readability-non-const-parameter): the instruction writes it
EGG_DEVICE void mma_16x8x32(int* sums, const std::uint32_t (&a)[4], std::uint32_t b_low,
                            std::uint32_t b_high) {
  asm volatile(
      "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_low), "r"(b_high));
}

/// The compiler moves no use of these registers past this point. It would otherwise see no reason
/// to keep one out of the time between a `wgmma` and the wait for it.
template <class Word, std::size_t Count>
EGG_DEVICE void pin_registers(Word (&words)[Count]) {
  EGG_UNROLL
  for (std::size_t i = 0; i < Count; ++i) asm volatile("" : "+r"(words[i]) : : "memory");
}

/// As `barrier`, for warps that reach it in different places of the code.
EGG_DEVICE void barrier_from_anywhere() { asm volatile("barrier.sync 0;" : : : "memory"); }

/// Tells the compiler that all lanes have the same value, so that loops on it keep a warp together.
EGG_DEVICE std::uint32_t uniform_in_warp(std::uint32_t value) {
  return __shfl_sync(UINT32_MAX, value, 0);
}

/// sum + the dot product of two signed halves with the low (0) or high (1) two of four bytes.
EGG_DEVICE int dot_halves(std::uint32_t halves, std::uint32_t bytes, std::uint32_t which,
                          int sum = 0) {
  return which == 0 ? __dp2a_lo(static_cast<int>(halves), static_cast<int>(bytes), sum)
                    : __dp2a_hi(static_cast<int>(halves), static_cast<int>(bytes), sum);
}

EGG_DEVICE std::uint32_t dot_unsigned_halves(std::uint32_t halves, std::uint32_t bytes,
                                             std::uint32_t which, std::uint32_t sum) {
  return which == 0 ? __dp2a_lo(halves, bytes, sum) : __dp2a_hi(halves, bytes, sum);
}

/// Each saturates to 16 bits.
EGG_DEVICE std::uint32_t pack_halves(int low, int high) {
  std::uint32_t word = 0;
  asm("cvt.pack.sat.s16.s32 %0, %1, %2;" : "=r"(word) : "r"(high), "r"(low));
  return word;
}

// These take two signed halves at once: in one instruction from Hopper on, and in several
// before. Sums wrap.
EGG_DEVICE std::uint32_t max_halves(std::uint32_t a, std::uint32_t b) { return __vmaxs2(a, b); }
EGG_DEVICE std::uint32_t min_halves(std::uint32_t a, std::uint32_t b) { return __vmins2(a, b); }

/// max(min(a, limit), 0).
EGG_DEVICE std::uint32_t min_relu_halves(std::uint32_t a, std::uint32_t limit) {
  return __vimin_s16x2_relu(a, limit);
}

/// min(a + b, limit).
EGG_DEVICE std::uint32_t add_min_halves(std::uint32_t a, std::uint32_t b, std::uint32_t limit) {
  return __viaddmin_s16x2(a, b, limit);
}

/// max(min(a + b, limit), 0).
EGG_DEVICE std::uint32_t add_min_relu_halves(std::uint32_t a, std::uint32_t b,
                                             std::uint32_t limit) {
  return __viaddmin_s16x2_relu(a, b, limit);
}
#endif

#ifdef EGG_HAS_WGMMA
#define EGG_FOUR(i) "+r"(sums[i]), "+r"(sums[(i) + 1]), "+r"(sums[(i) + 2]), "+r"(sums[(i) + 3])
#define EGG_FRAGMENT(i) EGG_FOUR(i), EGG_FOUR((i) + 4), EGG_FOUR((i) + 8), EGG_FOUR((i) + 12)
#define EGG_SUMS EGG_FRAGMENT(0), EGG_FRAGMENT(16), EGG_FRAGMENT(32), EGG_FRAGMENT(48)

/// `wgmma` and bulk copies reach shared memory by another path, which sees a thread's writes only
/// after this.
EGG_DEVICE void publish_shared() { asm volatile("fence.proxy.async.shared::cta;" : : : "memory"); }

EGG_DEVICE void fence_wgmma() { asm volatile("wgmma.fence.sync.aligned;" : : : "memory"); }

/// Waits for all of this warp's commits but the last `Pending`.
template <int Pending>
EGG_DEVICE void await_wgmma() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" : : "n"(Pending) : "memory");
}

EGG_DEVICE void commit_wgmma() { asm volatile("wgmma.commit_group.sync.aligned;" : : : "memory"); }

EGG_DEVICE void wgmma_64x128x32(int (&sums)[64], std::uint64_t a, std::uint64_t b) {
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n128k32.s32.s8.s8 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, "
      "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, "
      "%36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, "
      "%53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}, "
      "%64, %65, 1;"
      : EGG_SUMS
      : "l"(a), "l"(b)
      : "memory");
}

/// The first operand is in registers, laid out as `mma`'s.
EGG_DEVICE void wgmma_64x64x32(int (&sums)[32], const std::uint32_t& a0, const std::uint32_t& a1,
                               const std::uint32_t& a2, const std::uint32_t& a3, std::uint64_t b) {
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n64k32.s32.s8.s8 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, "
      "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "
      "{%32, %33, %34, %35}, %36, 1;"
      : EGG_FRAGMENT(0), EGG_FRAGMENT(16)
      : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "l"(b)
      : "memory");
}

EGG_DEVICE void sync_warp() { __syncwarp(); }

/// Adds one modulo `period`, and returns the value before.
EGG_DEVICE std::uint32_t increment_shared(std::uint32_t* count, std::uint32_t period) {
  return atomicInc(count, period - 1);
}

/// Each of its phases is one bulk copy.
EGG_DEVICE void init_mbarrier(const std::uint64_t* mbarrier) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;"
               :
               : "r"(shared_address(mbarrier))
               : "memory");
}

/// Starts a copy into shared memory, whose end completes the barrier's phase.
EGG_DEVICE void copy_bulk(void* to, const void* from, std::uint32_t bytes,
                          const std::uint64_t* mbarrier) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%3], %2;\n"
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
      :
      : "r"(shared_address(to)), "l"(__cvta_generic_to_global(from)), "r"(bytes),
        "r"(shared_address(mbarrier))
      : "memory");
}

/// Waits for the end of the phase with that parity, which must be the current one or the last.
EGG_DEVICE void await_mbarrier(const std::uint64_t* mbarrier, std::uint32_t parity) {
  asm volatile(
      "{ .reg .pred done;\n"
      "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
      "@!done bra again; }"
      :
      : "r"(shared_address(mbarrier)), "r"(parity)
      : "memory");
}
#endif

}  // namespace egg::detail::gpu
