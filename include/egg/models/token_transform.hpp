// Transforms of the latest few token ids. They reach back only, so no position sees a later token.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "egg/models/options.hpp"

namespace egg::detail {

/// Coefficient i is Σⱼ factor(i, j) · id[j] modulo a prime, where id[j] lies j places back. Each of
/// its digits in base 257 names a row in a table of its own.
class token_transform {
 public:
  static constexpr std::size_t table_rows = 257;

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

  /// Sets each member's row of one table. `window` is positions × members, up to the current
  /// token. Ids before it count as zero.
  void find_rows(std::size_t table, std::span<const std::uint32_t> window,
                 std::span<std::uint32_t> rows) const {
    const std::size_t members = rows.size();
    const std::uint64_t* factors = &factors_[table / digits() * span_];
    const std::size_t reach = smaller(span_, window.size() / members);
    for (std::size_t m = 0; m < members; ++m) {
      std::uint64_t sum = 0;
      for (std::size_t j = 0; j < reach; ++j) {
        sum += factors[j] * window[window.size() - (j + 1) * members + m];
      }
      const std::uint64_t coefficient = modulus_ == 257 ? sum % 257 : sum % 65'537;
      rows[m] = static_cast<std::uint32_t>(table % digits() == 0 ? coefficient % table_rows
                                                                 : coefficient / table_rows);
    }
  }

 private:
  [[nodiscard]] std::size_t digits() const { return modulus_ > table_rows ? 2 : 1; }

  [[nodiscard]] std::uint64_t power_of_three(std::size_t exponent) const {
    std::uint64_t power = 1;
    for (std::uint64_t square = 3; exponent > 0;
         exponent /= 2, square = square * square % modulus_) {
      if (exponent % 2 == 1) power = power * square % modulus_;
    }
    return power;
  }

  std::size_t span_;
  std::uint64_t modulus_;
  std::vector<std::uint64_t> factors_;
};

}  // namespace egg::detail
