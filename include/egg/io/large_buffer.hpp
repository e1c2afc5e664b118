#pragma once

#include <sys/mman.h>

#include <cstddef>

#include "egg/core/error.hpp"
#include "egg/io/mapping.hpp"
#include "egg/io/system.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Zeros that take memory only once they are touched. Linux is asked for huge pages, which are
/// quicker to fault in and to stream through.
class large_buffer {
 public:
  explicit large_buffer(std::size_t size) : bytes_(nullptr, unmapper{size}) {
    void* address =
        ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (address == MAP_FAILED) {
      throw error("out of memory for " + format_bytes(size) + ": raise the limit or free some");
    }
    bytes_.reset(static_cast<std::byte*>(address));
#ifdef MADV_HUGEPAGE
    ::madvise(address, size, MADV_HUGEPAGE);
#endif
  }

  [[nodiscard]] std::byte* data() const { return bytes_.get(); }

 private:
  unique_mapping bytes_;
};

}  // namespace egg::detail::inline EGG_TARGET
