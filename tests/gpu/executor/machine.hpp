// The instructions of gpu/cuda/machine.hpp and gpu/hip/machine.hpp, for the CPU. instructions.cpp
// models them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "tests/gpu/executor/fibres.hpp"
#include "tests/gpu/executor/groups.hpp"
#include "tests/gpu/executor/half_instructions.hpp"

#define EGG_DEVICE inline
#define EGG_MEMBER
#define EGG_RARELY inline
#define EGG_UNROLL
#define EGG_KEEP_LOOP
#define EGG_HAS_MMA
#define EGG_HAS_WGMMA
#define EGG_HAS_MFMA

namespace egg::detail::gpu {

inline std::uint32_t thread_index() { return test::fibres::thread(); }
std::uint32_t group_index();
void barrier();
inline void barrier_from_anywhere() { barrier(); }
std::int8_t* shared_memory();
int shuffle_xor(int value, std::uint32_t mask);
inline void atomic_add(std::int64_t* sum, std::int64_t term) { *sum += term; }
inline std::uint32_t atomic_add(std::uint32_t* sum, std::uint32_t term) {
  return std::exchange(*sum, *sum + term);
}

/// A read, so that AddressSanitizer checks the address.
inline void prefetch(const void* line) {
  [[maybe_unused]] const char byte = *static_cast<const volatile char*>(line);
}

inline int dot_bytes(std::uint32_t first, std::uint32_t second, int sum) {
  const auto term = [&](int shift) {
    return static_cast<std::int8_t>(first >> shift) * static_cast<std::int8_t>(second >> shift);
  };
  return sum + term(0) + term(8) + term(16) + term(24);
}

std::uint32_t shared_address(const void* pointer);
void copy_async(void* to, const void* from, std::uint32_t size);
void commit_copies();
void await_copies(std::size_t pending);
template <int Pending>
void await_copies() {
  await_copies(Pending);
}

void load_matrices(std::uint32_t (&words)[4], const void* row);
void mma_16x8x32(int* sums, const std::uint32_t (&a)[4], std::uint32_t b_low, std::uint32_t b_high);

void publish_shared();
template <class Word, std::size_t Count>
void pin_registers(Word (& /*words*/)[Count]) {}
void fence_wgmma();
void wgmma_64x128x32(int (&sums)[64], std::uint64_t a, std::uint64_t b);
void wgmma_64x64x32(int (&sums)[32], const std::uint32_t& a0, const std::uint32_t& a1,
                    const std::uint32_t& a2, const std::uint32_t& a3, std::uint64_t b);
void commit_wgmma();
void await_wgmma(std::size_t pending);
template <int Pending>
void await_wgmma() {
  await_wgmma(Pending);
}

void sync_warp();
inline std::uint32_t uniform_in_warp(std::uint32_t value) { return value; }
inline std::uint32_t increment_shared(std::uint32_t* count, std::uint32_t period) {
  return std::exchange(*count, (*count + 1) % period);
}

void init_mbarrier(const std::uint64_t* mbarrier);
void copy_bulk(void* to, const void* from, std::uint32_t bytes, const std::uint64_t* mbarrier);
void await_mbarrier(const std::uint64_t* mbarrier, std::uint32_t parity);

void mfma_16x16x32(int* sums, const std::uint32_t* a, const std::uint32_t* b);

}  // namespace egg::detail::gpu

#include "gpu/kernels/plain_instructions.hpp"
