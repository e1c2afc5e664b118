// A thread under musl has 128 KiB of stack.

#include <doctest/doctest.h>
#include <pthread.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <future>
#include <span>
#include <vector>

#include "kernels/formulas.hpp"

namespace egg::test {
namespace {

/// The most that `work` wrote of a new thread's stack, with what the C library keeps there.
std::size_t stack_used_by(void (*work)()) {
  std::packaged_task<void()> action(work);
  constexpr std::int8_t unwritten = 0x5a;
  // Some systems want whole pages, of up to 64 KiB.
  constexpr std::size_t page = 65'536;
  std::vector<std::int8_t> memory(17 * page);
  const auto stack = std::span(memory).subspan(
      page - reinterpret_cast<std::uintptr_t>(memory.data()) % page, 16 * page);
  std::ranges::fill(stack, unwritten);
  pthread_attr_t attributes;
  REQUIRE(pthread_attr_init(&attributes) == 0);
  REQUIRE(pthread_attr_setstack(&attributes, stack.data(), stack.size()) == 0);
  pthread_t thread{};
  const auto run = [](void* task) -> void* {
    (*static_cast<std::packaged_task<void()>*>(task))();
    return nullptr;
  };
  REQUIRE(pthread_create(&thread, &attributes, run, &action) == 0);
  REQUIRE(pthread_join(thread, nullptr) == 0);
  pthread_attr_destroy(&attributes);
  action.get_future().get();
  const auto deepest = std::ranges::find_if(stack, [](auto byte) { return byte != unwritten; });
  return static_cast<std::size_t>(stack.end() - deepest);
}

/// Of 128 KiB, 4 are left to a guard page.
constexpr std::size_t stack_limit = std::size_t{124} << 10;

/// Unoptimised or sanitised code gives every temporary a place of its own.
#if defined(__OPTIMIZE__) && !defined(__SANITIZE_ADDRESS__)
constexpr bool has_plain_frames = true;
#else
constexpr bool has_plain_frames = false;
#endif

template <class Arch>
void use_every_kernel(std::size_t rows, std::size_t keys, std::size_t cols) {
  random_source random(0);
  const guarded_bytes x(random, rows, cols, pattern::extremes);
  const guarded_bytes cache(random, keys, cols);
  const guarded_bytes out(random, rows, cols);
  attention<Arch>(x.view(), cache.view(), cache.view(), out.view(),
                  {.heads = rows == keys ? cols / 32 : 1});
  const packed_weights<dynamic, dynamic, Arch> weights(x.view());
  const perturbation noise{.a = x.view().block(0, 0, rows, rows), .b = x.view()};
  gemm(x.view(), perturbed(weights, noise), requantize{.out = out.view().block(0, 0, rows, rows)});
  layernorm<Arch>(x.view(), x.view(), out.view());
  std::vector<float> reals(2 * rows * cols, 1);
  const matrix_view<const float> real(reals.data(), rows, cols);
  gemm(scaled_rows<Arch>(real), scaled_weights<dynamic, dynamic, Arch>(real),
       {reals.data() + rows * cols, rows, rows});
}

TEST_CASE_TEMPLATE("kernels fit a stack of 128 KiB" * doctest::skip(!has_plain_frames), Arch,
                   EGG_ARCHITECTURES) {
  // The first call runs the known-answer check as well.
  CHECK(stack_used_by([] { use_every_kernel<Arch>(33, 100, 64); }) <= stack_limit);
  CHECK(stack_used_by([] { use_every_kernel<Arch>(9, max_window, max_head_size); }) <= stack_limit);
  CHECK(stack_used_by([] { use_every_kernel<Arch>(32, 32, 1024); }) <= stack_limit);
}

TEST_CASE_TEMPLATE("long windows have the same bits however few buffers are free", Arch,
                   EGG_ARCHITECTURES) {
  random_source random(0);
  const guarded_bytes q(random, 40, 16, pattern::small);
  const guarded_bytes cache(random, 1500, 16, pattern::small);
  const guarded_bytes expected(random, 40, 16);
  attention<arch::scalar>(q.view(), cache.view(), cache.view(), expected.view());
  std::deque<detail::scratch_lease> taken;
  for (const std::size_t free : {detail::pool::buffer_count, std::size_t{2}, std::size_t{0}}) {
    while (taken.size() + free < detail::pool::buffer_count) {
      REQUIRE(taken.emplace_back(true).data() != nullptr);
    }
    std::deque<guarded_bytes> results;
    std::vector<std::future<void>> threads(4);
    for (std::future<void>& thread : threads) {
      thread =
          std::async(std::launch::async, [&, out = results.emplace_back(random, 40, 16).view()] {
            attention<Arch>(q.view(), cache.view(), cache.view(), out);
          });
    }
    for (std::future<void>& thread : threads) thread.get();
    for (const guarded_bytes& out : results) CHECK(out.holds(expected.view()));
  }
  CHECK(detail::scratch_lease(true).data() == nullptr);
}

}  // namespace
}  // namespace egg::test
