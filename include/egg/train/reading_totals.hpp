#pragma once

#include <cstdint>

#include "egg/core/fixed_point.hpp"
#include "egg/core/operands.hpp"

namespace egg::detail::inline EGG_TARGET {

/// The losses that were counted, and the bytes of the text that was assigned.
struct reading_totals {
  int128 loss = 0;
  std::uint64_t bytes = 0;

  reading_totals& operator+=(const reading_totals& more) {
    loss += more.loss;
    bytes += more.bytes;
    return *this;
  }

  [[nodiscard]] double bits_per(std::uint64_t count) const {
    return static_cast<double>(loss) / loss_units_per_bit / static_cast<double>(count);
  }
};

}  // namespace egg::detail::inline EGG_TARGET
