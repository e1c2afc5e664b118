#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <memory>

#include "egg/core/config.hpp"

namespace egg::detail::inline EGG_TARGET {

struct unmapper {
  std::size_t size;
  void operator()(std::byte* address) const { ::munmap(address, size); }
};

/// Owns what `mmap` returned.
using unique_mapping = std::unique_ptr<std::byte, unmapper>;

}  // namespace egg::detail::inline EGG_TARGET
