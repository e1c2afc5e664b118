// An interpolated Kneser-Ney 5-gram, as a score for a model to be compared with. No weight comes
// from it.
//
//   P(w | c) = (max(count(c w) − D, 0) + D · types(c) · P(w | c less its oldest token)) / total(c)
//
// Below the highest order, a count is that of the distinct tokens that came before c w.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "egg/core/mix.hpp"

namespace egg::detail::inline EGG_TARGET {

class kneser_ney {
 public:
  static constexpr std::size_t order = 5;
  /// The tokens before one, the latest first.
  using history = std::array<std::uint32_t, order - 1>;

  /// For counting at most that many tokens.
  kneser_ney(std::size_t classes, std::uint64_t tokens)
      : classes_(classes),
        entries_(std::bit_ceil(std::min<std::uint64_t>(4 * order * (tokens + 1), most_entries))) {}

  /// Its table has a fixed size, so a varied text fills it early.
  [[nodiscard]] bool is_full() const { return 4 * used_ > 3 * entries_.size(); }

  void count(const history& before, std::uint32_t token) {
    const std::array<std::uint64_t, order> contexts = keys_of(before);
    for (std::size_t n = order; n-- > 0;) {
      const bool is_new = added(gram_key(contexts[n], token)).total++ == 0;
      entry& context = added(contexts[n]);
      ++context.total;
      if (!is_new) return;
      ++context.types;
    }
  }

  [[nodiscard]] double bits(const history& before, std::uint32_t token) const {
    double probability = 1.0 / static_cast<double>(classes_);
    for (const std::uint64_t key : keys_of(before)) {
      const entry& context = entries_[place_of(key)];
      if (context.total == 0) break;
      const double seen = entries_[place_of(gram_key(key, token))].total;
      probability =
          (std::max(seen - discount, 0.0) + discount * context.types * probability) / context.total;
    }
    return -std::log2(probability);
  }

 private:
  static constexpr double discount = 0.85;
  static constexpr std::uint64_t most_entries = 1 << 22;  // 64 MiB

  /// A context, or an n-gram, whose count is its `total`.
  struct entry {
    std::uint64_t key = 0;
    std::uint32_t total = 0;
    std::uint32_t types = 0;
  };

  /// From the empty context to the longest.
  static std::array<std::uint64_t, order> keys_of(const history& before) {
    std::array<std::uint64_t, order> keys = {1};
    for (std::size_t n = 1; n < order; ++n) keys[n] = mix(keys[n - 1], before[n - 1]);
    return keys;
  }

  static std::uint64_t gram_key(std::uint64_t context, std::uint32_t token) {
    return mix(~context, token);
  }

  /// Its entry, or else the empty one that it would take.
  [[nodiscard]] std::size_t place_of(std::uint64_t key) const {
    std::size_t at = key & (entries_.size() - 1);
    while (entries_[at].total != 0 && entries_[at].key != key)
      at = (at + 1) & (entries_.size() - 1);
    return at;
  }

  entry& added(std::uint64_t key) {
    entry& found = entries_[place_of(key)];
    used_ += found.total == 0 ? 1 : 0;
    found.key = key;
    return found;
  }

  std::size_t classes_;
  std::vector<entry> entries_;
  std::size_t used_ = 0;
};

}  // namespace egg::detail::inline EGG_TARGET
