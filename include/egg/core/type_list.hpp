#pragma once

#include <type_traits>

#include "egg/core/config.hpp"

namespace egg::detail::inline EGG_TARGET {

template <class... Types>
struct type_list {
  /// Calls `visit(std::type_identity<Type>)` for each.
  static constexpr void for_each(auto&& visit) { (visit(std::type_identity<Types>{}), ...); }

  template <template <class...> class Into, class... More>
  using as = Into<Types..., More...>;
};

}  // namespace egg::detail::inline EGG_TARGET
