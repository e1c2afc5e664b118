#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "egg/core/extent.hpp"
#include "egg/core/fixed_point.hpp"

namespace egg {

/// As a limit on the tokens to score: all of them.
inline constexpr std::uint64_t whole_text = UINT64_MAX;

namespace detail::inline EGG_TARGET {

/// A text cut into consecutive chunks of 2,048 tokens, the last one however short. Where they
/// are more than `max_tokens` allows, evenly spaced ones stand for the rest.
class evaluation_chunks {
 public:
  static constexpr std::size_t full_length = 2048;

  /// Only a timing asks for shorter chunks.
  evaluation_chunks(std::uint64_t text_size, std::uint64_t max_tokens,
                    std::size_t chunk = full_length)
      : text_size_(text_size),
        chunk_(chunk),
        total_(ceil_div(text_size, chunk)),
        count_(max_tokens >= text_size ? total_ : std::max<std::uint64_t>(max_tokens / chunk, 1)) {}

  [[nodiscard]] std::size_t count() const { return count_; }

  [[nodiscard]] std::uint64_t start(std::size_t index) const {
    return static_cast<std::uint64_t>(int128{index} * total_ / count_) * chunk_;
  }

  [[nodiscard]] std::size_t length(std::size_t index) const {
    return std::min<std::uint64_t>(chunk_, text_size_ - start(index));
  }

  [[nodiscard]] std::uint64_t tokens() const {
    return count_ == 0 ? 0 : (count_ - 1) * chunk_ + length(count_ - 1);
  }

 private:
  std::uint64_t text_size_;
  std::size_t chunk_;
  std::uint64_t total_;
  std::uint64_t count_;
};

}  // namespace detail::inline EGG_TARGET
}  // namespace egg
