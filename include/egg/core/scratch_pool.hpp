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

struct buffer {
  bool is_taken;
  alignas(64) std::int16_t values[buffer_size];
};

inline buffer buffers[buffer_count];

}  // namespace egg::detail::pool

namespace egg::detail::inline EGG_TARGET {

/// One buffer of the pool, until this is destroyed. It never waits: `data()` is null if none was
/// wanted, or if all are taken.
class scratch_lease {
 public:
  /// The search starts from the address of the caller's stack, so that a thread keeps getting the
  /// buffer that is in its cache.
  EGG_INLINE explicit scratch_lease(bool is_wanted) {
    if (!is_wanted) return;
    const std::size_t first = mix(0, reinterpret_cast<std::uintptr_t>(this) >> 16) >> 32;
    for (std::size_t i = first; held_ == nullptr && i < first + pool::buffer_count; ++i) {
      pool::buffer& tried = pool::buffers[i % pool::buffer_count];
      if (!__atomic_load_n(&tried.is_taken, __ATOMIC_RELAXED) &&
          !__atomic_test_and_set(&tried.is_taken, __ATOMIC_ACQUIRE)) {
        held_ = &tried;
      }
    }
  }
  scratch_lease(const scratch_lease&) = delete;
  scratch_lease& operator=(const scratch_lease&) = delete;
  EGG_INLINE ~scratch_lease() {
    if (held_ != nullptr) __atomic_clear(&held_->is_taken, __ATOMIC_RELEASE);
  }

  [[nodiscard]] EGG_INLINE std::int16_t* data() const {
    return held_ == nullptr ? nullptr : held_->values;
  }

 private:
  pool::buffer* held_ = nullptr;
};

}  // namespace egg::detail::inline EGG_TARGET
