// Byte-pair encoding: neighbouring tokens are joined, by the earliest rule that applies.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "egg/core/config.hpp"

namespace egg::detail::inline EGG_TARGET {

class merge_rules {
 public:
  /// Rules rank in the order that they are added.
  void add(std::uint32_t left, std::uint32_t right, std::uint32_t joined) {
    rules_[key_of(left, right)] = {count_++, joined};
  }

  /// Joins a word's tokens in place, leftmost first among equals, and returns how many are left. A
  /// heap keeps the time for a word of any length to n log n.
  [[nodiscard]] std::size_t apply(std::span<std::uint32_t> tokens) const {
    const std::size_t end = tokens.size();
    std::vector<link> links(end);
    std::vector<std::pair<std::uint32_t, std::size_t>> heap;  // a rank, and its left token's place
    const auto rule_at = [&](std::size_t left) -> const rule* {
      if (left >= end || links[left].next >= end) return nullptr;
      const auto found = rules_.find(key_of(tokens[left], tokens[links[left].next]));
      return found == rules_.end() ? nullptr : &found->second;
    };
    const auto offer = [&](std::size_t left) {
      const rule* found = rule_at(left);
      if (found == nullptr) return;
      heap.emplace_back(found->rank, left);
      std::ranges::push_heap(heap, std::greater<>());
    };
    for (std::size_t i = 0; i < end; ++i) links[i] = {i - 1, i + 1};
    for (std::size_t i = 0; i < end; ++i) offer(i);

    while (!heap.empty()) {
      std::ranges::pop_heap(heap, std::greater<>());
      const auto [rank, left] = heap.back();
      heap.pop_back();
      // Either token may have been joined to another since.
      const rule* found = rule_at(left);
      if (found == nullptr || found->rank != rank) continue;
      tokens[left] = found->joined;
      const std::size_t after = std::exchange(links[links[left].next].next, end);
      links[left].next = after;
      if (after < end) links[after].previous = left;
      offer(links[left].previous);
      offer(left);
    }

    std::size_t count = 0;
    for (std::size_t i = 0; i < end; i = links[i].next) tokens[count++] = tokens[i];
    return count;
  }

 private:
  struct rule {
    std::uint32_t rank;
    std::uint32_t joined;
  };

  /// Beyond the word, where there is no such neighbour.
  struct link {
    std::size_t previous;
    std::size_t next;
  };

  static std::uint64_t key_of(std::uint32_t left, std::uint32_t right) {
    return std::uint64_t{left} << 32 | right;
  }

  std::unordered_map<std::uint64_t, rule> rules_;
  std::uint32_t count_ = 0;
};

}  // namespace egg::detail::inline EGG_TARGET
