#pragma once

#include <cstddef>
#include <type_traits>

#include "egg/core/config.hpp"

namespace egg {

/// Stands for a dimension that is known only at run time.
inline constexpr std::size_t dynamic = static_cast<std::size_t>(-1);

namespace detail::inline EGG_TARGET {

inline constexpr std::size_t cache_line = 64;

/// A dimension. A static one takes no storage and is a constant to the optimiser, so one kernel
/// body serves both kinds.
template <std::size_t Static = dynamic>
struct extent {
  EGG_INLINE constexpr explicit extent(std::size_t /*size*/) {}
  [[nodiscard]] EGG_INLINE constexpr std::size_t size() const { return Static; }
};

template <>
struct extent<dynamic> {
  EGG_INLINE constexpr explicit extent(std::size_t size) : size_(size) {}
  [[nodiscard]] EGG_INLINE constexpr std::size_t size() const { return size_; }

 private:
  std::size_t size_;
};

static_assert(std::is_empty_v<extent<16>>);

constexpr bool extents_agree(std::size_t first, std::size_t second) {
  return first == dynamic || second == dynamic || first == second;
}

EGG_INLINE constexpr std::size_t ceil_div(std::size_t size, std::size_t unit) {
  return (size + unit - 1) / unit;
}

EGG_INLINE constexpr std::size_t round_up(std::size_t size, std::size_t unit) {
  return ceil_div(size, unit) * unit;
}

}  // namespace detail::inline EGG_TARGET
}  // namespace egg
