// The patterns of tokenizer.json are written for Oniguruma. This rewrites them for PCRE2, and
// refuses the syntax to which the two might give different meanings.
#pragma once

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>

#include "egg/core/error.hpp"
#include "egg/io/unicode_pattern.hpp"

namespace egg::detail::inline EGG_TARGET {

class split_pattern_translator {
 public:
  explicit split_pattern_translator(std::string_view pattern) : rest_(pattern) {}

  std::string translate() {
    std::string made;
    while (!rest_.empty()) {
      if (rest_.starts_with('\\')) {
        made += escape();
      } else {
        made += in_brackets_ ? within_brackets() : outside_brackets();
      }
    }
    return made;
  }

 private:
  static constexpr std::size_t nowhere = std::string_view::npos;

  [[noreturn]] void refuse(std::size_t length) const {
    throw error("egg does not follow '" + std::string(rest_.substr(0, length)) + "' in a pattern");
  }

  std::string take(std::size_t length) {
    std::string taken(rest_.substr(0, length));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  /// Takes the first of `starts` that comes next, or else refuses what does.
  std::string take_one_of(std::initializer_list<std::string_view> starts) {
    for (const std::string_view start : starts) {
      if (rest_.starts_with(start)) return take(start.size());
    }
    refuse(3);
  }

  std::string escape() {
    const char letter = rest_.size() > 1 ? rest_[1] : '\\';
    if (letter == 'p' || letter == 'P') return general_category();
    if (std::string_view(R"(fnrt !"#$%&'()*+,-./:;<=>?@[\]^_`{|}~)").find(letter) != nowhere) {
      return take(2);
    }
    std::string members;
    if (letter == 's') members = white_space;
    if (letter == 'd') members = R"(\p{Nd})";
    if (letter == 'D') members = R"(\P{Nd})";
    if (letter == 'S' && !in_brackets_) members = std::string("^") + white_space;
    if (members.empty()) refuse(2);
    take(2);
    return in_brackets_ ? members : "[" + members + "]";
  }

  /// Not a script: PCRE2 would also take the characters that it shares with other scripts.
  std::string general_category() {
    const std::size_t close = rest_.find('}');
    const bool is_category = (close == 4 || close == 5) && rest_[2] == '{' &&
                             std::string_view("CLMNPSZ").find(rest_[3]) != nowhere;
    if (!is_category) refuse(std::min<std::size_t>(close, 40) + 1);
    return take(close + 1);
  }

  /// Oniguruma nests and intersects classes.
  std::string within_brackets() {
    if (rest_.starts_with('[') || rest_.starts_with("&&")) refuse(2);
    in_brackets_ = !rest_.starts_with(']');
    return take(1);
  }

  std::string outside_brackets() {
    if (rest_.starts_with("(?") || rest_.starts_with("(*")) {
      return take_one_of({"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"});
    }
    // For Oniguruma these match at every line.
    if (rest_.starts_with('^') || rest_.starts_with('$')) refuse(1);
    if (rest_.starts_with("[]") || rest_.starts_with("[^]")) refuse(3);
    // For Oniguruma {,n} is a count, and a sign after a count may repeat it again.
    if (rest_.starts_with("{,") || rest_.starts_with("}+") || rest_.starts_with("}?")) refuse(2);
    in_brackets_ = rest_.starts_with('[');
    const std::string taken = take(1);
    // Which line ends a dot leaves out depends on how PCRE2 was built.
    return taken == "." ? R"([^\n])" : taken;
  }

  std::string_view rest_;
  bool in_brackets_ = false;
};

inline std::string for_pcre2(std::string_view pattern) {
  return split_pattern_translator(pattern).translate();
}

}  // namespace egg::detail::inline EGG_TARGET
