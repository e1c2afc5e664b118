// Runs the shipped AVX-512 kernels on a bare emulated machine, beside the reference. A
// difference throws, which stops the machine before it can report success.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <string_view>

#include "egg/runtime/self_test.hpp"
#include "portable/registry.hpp"

namespace egg::detail::variants {
extern const kernel_table avx512;
extern const kernel_table avx512_vnni;
}  // namespace egg::detail::variants

namespace {

void send([[maybe_unused]] std::uint16_t port, [[maybe_unused]] std::string_view text) {
#ifdef __x86_64__  // clang-tidy reads this file on Arm machines too
  for (const char byte : text) asm volatile("outb %0, %1" ::"a"(byte), "d"(port));
#endif
}

/// Nothing is ever freed.
void* allocate(std::size_t size) {
  alignas(64) static std::byte heap[std::size_t{48} << 20];
  static std::size_t used = 0;
  void* block = heap + used;
  used += egg::detail::round_up(size, 64);
  return block;
}

using namespace egg;
using namespace egg::detail;

/// uint8 rows with a zero point, by K × N weights. A few rows' terms are far from it.
aligned_buffer<std::int32_t> product_on(const kernel_table& kernels, std::size_t m, std::size_t n,
                                        std::size_t k, int zero_point) {
  auto x = scrambled_bytes(1, m * k, 2);
  for (std::size_t i = 0; i < x.size(); ++i)
    x[i] = static_cast<std::int8_t>(i % 997 == 0 ? -1 : x[i] + 60);
  const auto w = scrambled_bytes(2, k * n, 1);
  aligned_buffer<std::int8_t> packed(kernels.on_rows<packed_size_op>()(n, k));
  kernels.on_rows<pack_op>()({{{w.data(), n}}, n, k, weight_layout::k_by_n}, packed.data());
  aligned_buffer<std::int32_t> y(m * n);
  const zero_points zero(zero_point);
  kernels.on_rows<gemm_op>()({{{x.data(), k}, -128, &zero},
                              k,
                              packed.data(),
                              n,
                              {0, 0, m, n, {}},
                              {.sums = {y.data(), n}}});
  return y;
}

constexpr kernel_table with_floats = make_kernel_table<arch::scalar, true>();

}  // namespace

// NOLINTBEGIN: the names and signatures are the standard library's.
void* operator new(std::size_t size) { return allocate(size); }
void* operator new(std::size_t size, std::align_val_t) { return allocate(size); }
void operator delete(void*) noexcept {}
void operator delete(void*, std::size_t) noexcept {}
void operator delete(void*, std::align_val_t) noexcept {}
void operator delete(void*, std::size_t, std::align_val_t) noexcept {}

// The C library chooses its versions of these in start-up code, which does not run here.
extern "C" {

void* memmove(void* to, const void* from, std::size_t size) noexcept {
  auto* out = static_cast<volatile char*>(to);
  const auto* in = static_cast<const char*>(from);
  for (std::size_t i = 0; i < size; ++i) {
    const std::size_t at = to < from ? i : size - 1 - i;
    out[at] = in[at];
  }
  return to;
}

void* memcpy(void* to, const void* from, std::size_t size) noexcept {
  return memmove(to, from, size);
}

void* memset(void* to, int value, std::size_t size) noexcept {
  for (std::size_t i = 0; i < size; ++i)
    static_cast<volatile char*>(to)[i] = static_cast<char>(value);
  return to;
}

int memcmp(const void* first, const void* second, std::size_t size) noexcept {
  for (std::size_t i = 0; i < size; ++i) {
    const int difference = static_cast<const volatile unsigned char*>(first)[i] -
                           static_cast<const unsigned char*>(second)[i];
    if (difference != 0) return difference;
  }
  return 0;
}

std::size_t strlen(const char* text) noexcept {
  std::size_t size = 0;
  while (static_cast<const volatile char*>(text)[size] != 0) ++size;
  return size;
}
}
// NOLINTEND

// The boot sector calls this directly.
int main() {  // NOLINT(bugprone-exception-escape): that is how a difference is reported
  constexpr std::uint16_t console = 0xe9;
  constexpr std::uint16_t power = 0x8900;
  for (const kernel_table* each : {&variants::avx512, &variants::avx512_vnni}) {
    self_test(*each);
    self_test_kernels<true>(*each, with_floats);
    // Few outputs, few rows, half a panel, and pieces of the depth.
    constexpr std::size_t shapes[][3] = {{7, 17, 333}, {3, 100, 77}, {39, 45, 200}, {70, 70, 1500}};
    for (const auto& [m, n, k] : shapes) {
      // About 0 the terms are too large for bounded sums, so the far ones become outliers.
      for (const int zero : {60, 0}) {
        require(product_on(*each, m, n, k, zero) == product_on(with_floats, m, n, k, zero),
                "a product differs");
      }
    }
    send(console, each->name);
    send(console, " matches the reference\n");
  }
  send(power, "Shutdown");
}
