#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "egg/runtime/batch_store.hpp"

namespace egg::detail::inline EGG_TARGET {

/// The tokens that each member of a block reads and must predict, as positions × members.
class member_text {
 public:
  member_text(std::size_t members, std::size_t positions)
      : members_(members), positions_(positions), ids_(2 * (members + 1) * positions) {}

  /// Gives some members the tokens from `position` on, and returns their targets. `read` is as
  /// `corpus::read`.
  template <class Read>
  std::span<const std::uint32_t> assign(member_range some, std::uint64_t position,
                                        const Read& read) {
    const std::size_t size = members_ * positions_;
    const std::span<std::uint32_t> own = std::span(ids_).last(2 * positions_);
    read(position, own.first(positions_), own.last(positions_));
    for (std::size_t t = 0; t < positions_; ++t) {
      std::fill_n(&ids_[t * members_ + some.first], some.count, own[t]);
      std::fill_n(&ids_[size + t * members_ + some.first], some.count, own[positions_ + t]);
    }
    return own.last(positions_);
  }

  [[nodiscard]] std::span<const std::uint32_t> inputs() const {
    return {ids_.data(), members_ * positions_};
  }
  [[nodiscard]] std::span<const std::uint32_t> targets() const {
    return std::span(ids_).subspan(members_ * positions_, members_ * positions_);
  }

 private:
  std::size_t members_;
  std::size_t positions_;
  std::vector<std::uint32_t> ids_;  // the inputs, the targets, and room for one member's of both
};

}  // namespace egg::detail::inline EGG_TARGET
