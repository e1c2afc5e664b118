#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <memory>

#include "egg/core/error.hpp"
#include "egg/io/mapping.hpp"
#include "egg/io/system.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Asks Linux for huge pages, which are quicker to fault in, to stream through and to read at
/// random. It acts on the whole ones within memory that has not been touched yet.
inline void advise_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] std::size_t size) {
#ifdef MADV_HUGEPAGE
  constexpr std::size_t page = std::size_t{2} << 20;
  if (std::align(page, page, memory, size) != nullptr)
    ::madvise(memory, size / page * page, MADV_HUGEPAGE);
#endif
}

/// Zeros that take memory only once they are touched, in huge pages.
class large_buffer {
 public:
  explicit large_buffer(std::size_t size) : bytes_(nullptr, unmapper{size}) {
    void* address =
        ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (address == MAP_FAILED) {
      throw error("out of memory for " + format_bytes(size) + ": raise the limit or free some");
    }
    bytes_.reset(static_cast<std::byte*>(address));
    advise_huge_pages(address, size);
  }

  [[nodiscard]] std::byte* data() const { return bytes_.get(); }

 private:
  unique_mapping bytes_;
};

}  // namespace egg::detail::inline EGG_TARGET
