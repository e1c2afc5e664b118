// This is compiled with -fsanitize=thread, but not linked with that sanitiser. So every read and
// write calls one of the hooks in counts.cpp.

#include "tests/gpu/counts/counted_kernels.hpp"

#include <algorithm>
#include <span>
#include <type_traits>

#include "egg/core/error.hpp"
#include "tests/gpu/executor/machine.hpp"

namespace egg::test::counted {
namespace {

template <std::size_t Index>
constexpr bool note_trip(const char* file, int line) {
  if (std::is_constant_evaluated()) return false;
  loop& own = std::get<Index>(so_far.loops);
  own = {file, line, own.trips + 1};
  return false;
}

}  // namespace
}  // namespace egg::test::counted

// NOLINTBEGIN: these macros stand in for a keyword and for the machine's functions
#ifdef __clang__
#pragma clang diagnostic ignored "-Wkeyword-macro"
#pragma clang diagnostic ignored "-Wunknown-warning-option"
#pragma clang diagnostic ignored "-Wc2y-extensions"
#endif
#pragma GCC diagnostic ignored "-Wdangling-else"
// clang-format off
#define for(...) for (__VA_ARGS__) if (egg::test::counted::note_trip<__COUNTER__>(__FILE__, __LINE__)) {} else
// clang-format on
#define copy_async(to, from, size) \
  (egg::test::counted::note_access(from, size), copy_async(to, from, size))
#define copy_bulk(to, from, size, mbarrier) \
  (egg::test::counted::note_access(from, size), copy_bulk(to, from, size, mbarrier))
#define wgmma_64x64x32(...) (++egg::test::counted::so_far.wgmmas, wgmma_64x64x32(__VA_ARGS__))
#define wgmma_64x128x32(...) (++egg::test::counted::so_far.wgmmas, wgmma_64x128x32(__VA_ARGS__))
#include "gpu/kernels/kernels.hpp"
#include "gpu/kernels/task_list.hpp"
#undef for
// NOLINTEND

namespace egg::test::counted {
namespace {

template <class... Tasks>
auto thread_of(detail::gpu::task_list<Tasks...> /*all*/, std::uint32_t kernel) {
  return std::array{
      +[](const std::byte* task) { detail::gpu::run(*reinterpret_cast<const Tasks*>(task)); }...}
      .at(kernel);
}

}  // namespace

void run_thread(std::uint32_t kernel, const std::byte* task) {
  thread_of(detail::gpu::all_tasks{}, kernel)(task);
}

}  // namespace egg::test::counted
