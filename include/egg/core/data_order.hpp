#pragma once

#include <cstdint>

#include "egg/core/fixed_point.hpp"
#include "egg/core/seed_law.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Where a group reads in a step: its own start, then `tokens` further each step, wrapping.
class data_order {
 public:
  data_order(std::uint64_t seed, std::uint64_t tokens, std::uint64_t step, std::uint64_t text_size)
      : stream_(random_stream(seed, purpose::data_order, 0, 0)),
        size_(text_size),
        advance_(static_cast<std::uint64_t>(int128{step} * tokens % text_size)) {}

  [[nodiscard]] constexpr std::uint64_t text_size() const { return size_; }

  [[nodiscard]] constexpr std::uint64_t position(std::uint64_t group) const {
    const auto start = static_cast<std::uint64_t>((int128{mix(stream_, group)} * size_) >> 64);
    return start + advance_ - (start + advance_ >= size_ ? size_ : 0);
  }

  /// Members that are not in pairs are evenly spaced, so that they read each token once before
  /// they read any again.
  [[nodiscard]] constexpr std::uint64_t spaced_position(std::uint64_t member,
                                                        std::uint64_t population) const {
    return (position(0) + size_ / population * member + size_ % population * member / population) %
           size_;
  }

  /// `count` tokens before a position.
  [[nodiscard]] constexpr std::uint64_t before(std::uint64_t from, std::uint64_t count) const {
    return count == 0 ? from : (from + size_ - count % size_) % size_;
  }

 private:
  std::uint64_t stream_;
  std::uint64_t size_;
  std::uint64_t advance_;
};

}  // namespace egg::detail::inline EGG_TARGET
