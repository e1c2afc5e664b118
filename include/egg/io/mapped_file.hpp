#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>

#include "egg/io/file_error.hpp"
#include "egg/io/input_file.hpp"
#include "egg/io/mapping.hpp"

namespace egg::detail::inline EGG_TARGET {

static_assert(sizeof(std::size_t) >= sizeof(std::uint64_t), "egg needs a 64-bit address space");

/// A whole regular file, mapped read-only. It holds no descriptor, and its bytes keep their
/// address when it moves.
class mapped_file {
 public:
  explicit mapped_file(const input_file& file)
      : mapped_file(file.descriptor(), file.mappable_size().value_or(0), file.name()) {}

  mapped_file(int descriptor, std::size_t length, const std::filesystem::path& name)
      : mapping_(nullptr, unmapper{length}) {
    if (size() == 0) return;  // mmap refuses an empty range.
    void* address = ::mmap(nullptr, size(), PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (address == MAP_FAILED) throw_system_error(name, "map it into memory");
    mapping_.reset(static_cast<std::byte*>(address));
  }

  [[nodiscard]] std::span<const std::byte> bytes() const { return {mapping_.get(), size()}; }

  /// Hands `take` a part of `bytes()` in pieces of 8 MiB, and lets each leave memory afterwards, so
  /// that reading a large file does not make it resident.
  template <class Take>
  void read_once(std::span<const std::byte> part, Take take) const {
    constexpr std::size_t piece_size = std::size_t{8} << 20;
    for (std::size_t done = 0; done < part.size(); done += piece_size) {
      take(part.subspan(done, std::min(piece_size, part.size() - done)));
      release();
    }
  }

  /// Lets what has been read leave memory. It can still be read again.
  void release() const { ::madvise(mapping_.get(), size(), MADV_DONTNEED); }

 private:
  [[nodiscard]] std::size_t size() const { return mapping_.get_deleter().size; }

  unique_mapping mapping_;
};

}  // namespace egg::detail::inline EGG_TARGET
