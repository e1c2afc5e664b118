// Operations whose results are token ids, which look up rows of further tables.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/ops/descriptor.hpp"
#include "egg/reference/tokens.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Each member's position in its window.
struct position_op {
  static constexpr const char* name = "position";

  token_rows out;

  static void operands(auto& op, auto&& visit) { visit(op.out, current_positions{}); }

  template <class Arch>
  static void run(strided<std::uint32_t> ids, position_range at) {
    for (std::size_t t = 0; t < at.count; ++t) {
      for (std::size_t m = 0; m < ids.stride; ++m) {
        ids.row(t)[m] = static_cast<std::uint32_t>(at.first + t);
      }
    }
  }

  static void self_test(auto& t) { t.run(position_op{t.tokens(2, 2)}, {4, 2}); }
};

/// `reference::transformed_token`, reaching back to the start of the window.
struct transform_op {
  static constexpr const char* name = "transform";

  token_rows out;
  token_rows in;  ///< a whole window
  token_rule rule;

  static void operands(auto& op, auto&& visit) {
    visit(op.out, op.in, op.rule, current_positions{});
  }

  template <class Arch>
  EGG_KERNEL static void run(strided<std::uint32_t> rows, strided<const std::uint32_t> ids,
                             const token_rule& by, position_range at) {
    const std::uint32_t* window = ids.data - at.first * ids.stride;
    for (std::size_t t = 0; t < at.count; ++t) {
      for (std::size_t m = 0; m < ids.stride; ++m) {
        rows.row(t)[m] = reference::transformed_token(by, {window + m, ids.stride}, at.first + t);
      }
    }
  }

  static void self_test(auto& t) {
    static constexpr std::uint32_t factors[] = {65'536, 3, 40'000};
    for (const token_rule& each : {token_rule{factors, 3, 257, 0}, {factors, 3, 65'537, 1}}) {
      t.run(transform_op{t.tokens(2, 3), t.tokens(300, 3), each}, {1, 2});
    }
  }
};

}  // namespace egg::detail::inline EGG_TARGET
