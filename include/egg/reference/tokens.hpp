// Transforms of the latest few token ids. They reach back only, so no position sees a later token.
#pragma once

#include <cstddef>
#include <cstdint>

#include "egg/core/matrix_view.hpp"

namespace egg::detail::inline EGG_TARGET {

/// A coefficient is written in this base, and each digit names a row in a table of its own.
inline constexpr std::uint32_t transform_rows = 257;

/// One digit of Σⱼ factors[j] · id[j] modulo a prime, where id[j] lies j places back.
struct token_rule {
  const std::uint32_t* factors;
  std::size_t span;
  std::uint32_t modulus;  ///< 257 or 65,537
  std::uint32_t digit;
};

namespace reference {

/// `ids` has a row for each position. Ids before the first count as zero.
constexpr std::uint32_t transformed_token(const token_rule& rule, strided<const std::uint32_t> ids,
                                          std::size_t position) {
  std::uint64_t sum = 0;
  for (std::size_t j = 0; j < rule.span && j <= position; ++j) {
    sum += std::uint64_t{rule.factors[j]} * *ids.row(position - j);
  }
  const auto coefficient =
      static_cast<std::uint32_t>(rule.modulus == 257 ? sum % 257 : sum % 65'537);
  return rule.digit == 0 ? coefficient % transform_rows : coefficient / transform_rows;
}

}  // namespace reference
}  // namespace egg::detail::inline EGG_TARGET
