// Seeded inputs for property tests. A failure prints its seed, which replays it on any platform.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <vector>

#include "egg/core/mix.hpp"

namespace egg::test {

enum class pattern : std::uint8_t {
  full_range,
  small,
  extremes,
  all_lowest,
  all_highest,
  all_zero
};

inline constexpr pattern all_patterns[] = {pattern::full_range,  pattern::small,
                                           pattern::extremes,    pattern::all_lowest,
                                           pattern::all_highest, pattern::all_zero};

class random_source {
 public:
  explicit random_source(std::uint64_t seed) : key_(detail::mix(0, seed)) {}

  std::uint64_t bits() { return detail::mix(key_, drawn_++); }
  std::size_t below(std::size_t end) { return bits() % end; }
  int between(int lowest, int highest) {
    return lowest + static_cast<int>(below(static_cast<std::size_t>(highest - lowest) + 1));
  }
  bool coin() { return below(2) == 0; }

  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

  /// The varied patterns more often than the constant ones.
  pattern any_pattern() { return all_patterns[below(below(4) == 0 ? 6 : 3)]; }

  int value(pattern kind, int lowest = -128, int highest = 127) {
    switch (kind) {
      case pattern::full_range:
        return between(lowest, highest);
      case pattern::small:
        return between(-30, 30);
      case pattern::extremes:
        return coin() ? lowest : highest;
      case pattern::all_lowest:
        return lowest;
      case pattern::all_highest:
        return highest;
      default:
        return 0;
    }
  }

  std::vector<std::int8_t> bytes(std::size_t count, pattern kind, int lowest = -128) {
    std::vector<std::int8_t> values(count);
    for (std::int8_t& each : values) each = static_cast<std::int8_t>(value(kind, lowest));
    return values;
  }

  std::vector<std::uint32_t> indices(std::size_t count, std::size_t end) {
    std::vector<std::uint32_t> values(count);
    for (std::uint32_t& each : values) each = static_cast<std::uint32_t>(below(end));
    return values;
  }

 private:
  std::uint64_t key_;
  std::uint64_t drawn_ = 0;
};

/// A few words in random order: text that a small model can learn in a moment.
inline std::string word_salad(std::size_t size, std::uint64_t seed = 1) {
  random_source random(seed);
  std::string text;
  while (text.size() < size) {
    text += random.one_of({"the ", "yolk ", "shell ", "hatches ", "slowly ", "in ", "nests.\n"});
  }
  text.resize(size);
  return text;
}

}  // namespace egg::test
