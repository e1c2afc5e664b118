// Scratch that is too large for a small stack, for kernels that may not allocate. It is static and
// starts as zeros, so it takes no room in the program's file, and no memory until it is written.
// Thread-local storage would not do: glibc takes that out of each thread's stack.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/core/config.hpp"
#include "egg/core/mix.hpp"

// Data alone, so files built with any flags share one pool.
namespace egg::detail::pool {

/// 288 KiB: attention's longest window and largest head, on 32 lanes.
inline constexpr std::size_t buffer_size = 147'456;
inline constexpr std::size_t buffer_count = 128;

template <std::size_t Size>
struct basic_buffer {
  bool is_taken;
  alignas(64) std::int16_t values[Size];
};

using buffer = basic_buffer<buffer_size>;

/// Each size has a pool of its own. Only a program with AMX's kernels has a second.
template <std::size_t Size>
inline basic_buffer<Size> buffers[buffer_count];

}  // namespace egg::detail::pool

namespace egg::detail::inline EGG_TARGET {

/// One buffer of the pool, until this is destroyed. It never waits: `data()` is null if none was
/// wanted, or if all are taken.
template <std::size_t Size>
class basic_scratch_lease {
 public:
  /// The search starts from the address of the caller's stack, so that a thread keeps getting the
  /// buffer that is in its cache.
  EGG_INLINE explicit basic_scratch_lease(bool is_wanted) {
    if (!is_wanted) return;
    const std::size_t first = mix(0, reinterpret_cast<std::uintptr_t>(this) >> 16) >> 32;
    for (std::size_t i = first; held_ == nullptr && i < first + pool::buffer_count; ++i) {
      pool::basic_buffer<Size>& tried = pool::buffers<Size>[i % pool::buffer_count];
      if (!__atomic_load_n(&tried.is_taken, __ATOMIC_RELAXED) &&
          !__atomic_test_and_set(&tried.is_taken, __ATOMIC_ACQUIRE)) {
        held_ = &tried;
      }
    }
  }
  basic_scratch_lease(const basic_scratch_lease&) = delete;
  basic_scratch_lease& operator=(const basic_scratch_lease&) = delete;
  EGG_INLINE ~basic_scratch_lease() {
    if (held_ != nullptr) __atomic_clear(&held_->is_taken, __ATOMIC_RELEASE);
  }

  [[nodiscard]] EGG_INLINE std::int16_t* data() const {
    return held_ == nullptr ? nullptr : held_->values;
  }

 private:
  pool::basic_buffer<Size>* held_ = nullptr;
};

using scratch_lease = basic_scratch_lease<pool::buffer_size>;

}  // namespace egg::detail::inline EGG_TARGET
