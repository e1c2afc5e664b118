#pragma once

#include <cstddef>
#include <new>
#include <vector>

#include "egg/core/config.hpp"
#include "egg/core/extent.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Whole cache lines, so that no vector load straddles two and no two threads share one.
template <class T>
struct cache_line_allocator {
  using value_type = T;

  cache_line_allocator() = default;
  template <class U>
  cache_line_allocator(const cache_line_allocator<U>& /*other*/) {}

  T* allocate(std::size_t count) {
    const std::size_t lines = (count * sizeof(T) + cache_line - 1) / cache_line;
    return static_cast<T*>(::operator new(lines * cache_line, std::align_val_t{cache_line}));
  }
  void deallocate(T* data, std::size_t /*count*/) {
    ::operator delete(data, std::align_val_t{cache_line});
  }
  bool operator==(const cache_line_allocator&) const = default;
};

/// Its allocator also gives its functions the name of the target, which a plain vector's lack.
template <class T>
using aligned_buffer = std::vector<T, cache_line_allocator<T>>;

}  // namespace egg::detail::inline EGG_TARGET
