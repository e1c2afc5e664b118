// The factors of the transforms of the latest few token ids.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "egg/models/options.hpp"
#include "egg/reference/tokens.hpp"

namespace egg::detail::inline EGG_TARGET {

class token_transform {
 public:
  token_transform(transform_kind kind, std::size_t span)
      : span_(kind == transform_kind::none ? 0 : span),
        modulus_(kind == transform_kind::ntt65537 ? 65'537 : 257) {
    for (std::size_t i = 0; i < span_; ++i) {
      for (std::size_t j = 0; j < span_; ++j) {
        // 3 generates the non-zero residues of both primes, and its half-way power is −1.
        const std::size_t turn =
            kind == transform_kind::walsh
                ? static_cast<std::size_t>(std::popcount(i & j)) * (modulus_ - 1) / 2
                : i * j * (modulus_ - 1) / span_;
        factors_.push_back(power_of_three(turn));
      }
    }
  }

  [[nodiscard]] std::size_t tables() const { return span_ * digits(); }

  /// What finds a table's rows.
  [[nodiscard]] token_rule rule(std::size_t table) const {
    return {&factors_[table / digits() * span_], span_, modulus_,
            static_cast<std::uint32_t>(table % digits())};
  }

 private:
  [[nodiscard]] std::size_t digits() const { return modulus_ > transform_rows ? 2 : 1; }

  [[nodiscard]] std::uint32_t power_of_three(std::size_t exponent) const {
    std::uint64_t power = 1;
    for (std::uint64_t square = 3; exponent > 0;
         exponent /= 2, square = square * square % modulus_) {
      if (exponent % 2 == 1) power = power * square % modulus_;
    }
    return static_cast<std::uint32_t>(power);
  }

  std::size_t span_;
  std::uint32_t modulus_;
  std::vector<std::uint32_t> factors_;
};

}  // namespace egg::detail::inline EGG_TARGET
