#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <memory>
#include <span>
#include <string>

#include "egg/io/file_error.hpp"
#include "egg/io/system.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Holds the text that is not mapped, end to end, up to a limit. It grows by `realloc`, which
/// remaps a large block where a vector would need the old and the new one at once.
class text_arena {
 public:
  explicit text_arena(std::uint64_t limit) : limit_(limit) {}

  /// Throws unless `bytes` more, for the file `source`, stay within the limit.
  void require_room(std::uint64_t bytes, const std::filesystem::path& source) const {
    if (bytes > limit_ - size_) refuse(std::max(bytes, size_ + bytes), source);
  }

  void append(std::span<const char> bytes, const std::filesystem::path& source) {
    if (bytes.empty()) return;
    require_room(bytes.size(), source);
    const std::uint64_t new_size = size_ + bytes.size();
    if (new_size > capacity_) grow(std::min(limit_, new_size + (new_size / 4)), source);
    std::memcpy(block_.get() + size_, bytes.data(), bytes.size());
    size_ = new_size;
  }

  /// Drops all but the first `size` bytes.
  void truncate(std::uint64_t size) { size_ = std::min(size_, size); }

  /// Valid until the next `append`.
  [[nodiscard]] std::span<const std::byte> bytes() const { return {block_.get(), size_}; }
  [[nodiscard]] std::uint64_t size() const { return size_; }

 private:
  struct releaser {
    void operator()(std::byte* block) const { std::free(block); }
  };

  void grow(std::uint64_t capacity, const std::filesystem::path& source) {
    std::byte* const old_block = block_.release();
    auto* const new_block = static_cast<std::byte*>(std::realloc(old_block, capacity));
    if (new_block == nullptr) {
      block_.reset(old_block);
      refuse(capacity, source);
    }
    block_.reset(new_block);
    capacity_ = capacity;
  }

  [[noreturn]] static void refuse(std::uint64_t needed, const std::filesystem::path& source) {
    throw_file_error(source, "the text needs at least " + format_bytes(needed) +
                                 " of memory, more than can be spared: store it as large plain "
                                 "files, which are copied to TMPDIR and read from there as needed");
  }

  std::unique_ptr<std::byte, releaser> block_;
  std::uint64_t size_ = 0;
  std::uint64_t capacity_ = 0;
  std::uint64_t limit_;
};

}  // namespace egg::detail::inline EGG_TARGET
