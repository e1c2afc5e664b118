#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "egg/core/mix.hpp"
#include "egg/runtime/batch_store.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Follows a block's members through their texts, and names the rows of their n-gram tables. The
/// hash of the latest n tokens is mix(that of the n − 1 before the latest, the latest), so it sees
/// no later token. Before a text or a document starts, every hash is 0.
class ngram_hasher {
 public:
  ngram_hasher(ngram_tables tables, std::size_t members)
      : tables_(std::move(tables)), members_(members), hashes_(members * tables_.rows.size()) {}

  void reset() { std::ranges::fill(hashes_, 0); }

  /// Reads on through `tokens`, which are positions × members.
  void read(std::span<const std::uint32_t> tokens) {
    const std::size_t tables = tables_.rows.size();
    size_ = tokens.size();
    rows_.resize(tables * size_);
    for (std::size_t first = 0; tables > 0 && first < size_; first += members_) {
      for (std::size_t m = 0; m < members_; ++m) {
        const std::uint32_t token = tokens[first + m];
        std::uint64_t* const own = &hashes_[m * tables];
        if (token == 0 && tables_.zero_starts_document) std::fill_n(own, tables, 0);
        std::uint64_t shorter = mix(0, token);
        for (std::size_t i = 0; i < tables; ++i) {
          shorter = mix(std::exchange(own[i], shorter), token);
          rows_[i * size_ + first + m] =
              static_cast<std::uint32_t>(((shorter >> 32) * tables_.rows[i]) >> 32);
        }
      }
    }
  }

  /// One table's row for each of the tokens that were last read.
  [[nodiscard]] std::span<const std::uint32_t> rows(std::size_t table) const {
    return std::span(rows_).subspan(table * size_, size_);
  }

 private:
  ngram_tables tables_;
  std::size_t members_;
  std::vector<std::uint64_t> hashes_;  // for each member, of its latest 1, 2, … tokens
  std::vector<std::uint32_t> rows_;
  std::size_t size_ = 0;
};

}  // namespace egg::detail::inline EGG_TARGET
