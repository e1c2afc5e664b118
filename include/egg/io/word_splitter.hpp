// GPT-2's pre-tokeniser, which cuts a text into the words that no token crosses.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "egg/core/error.hpp"
#include "egg/io/unicode_pattern.hpp"

namespace egg::detail::inline EGG_TARGET {

class word_splitter {
 public:
  /// Calls `take(word)` for each. It stops, and is false, once that is false. A byte that is not
  /// UTF-8 is a word of its own.
  template <class Take>
  bool split(std::string_view text, Take take) const {
    const unicode_pattern::match_data found = unicode_pattern::new_match_data();
    while (!text.empty()) {
      // PCRE2 checks all the rest of a text in every call, unless it is told not to.
      const int status = word_.match(text, 0, found);
      const bool is_invalid = status <= PCRE2_ERROR_UTF8_ERR1 && status >= PCRE2_ERROR_UTF8_ERR21;
      std::string_view valid =
          is_invalid ? text.substr(0, pcre2_get_startchar_8(found.get())) : text;
      text.remove_prefix(valid.size());
      while (!valid.empty()) {
        require(word_.match(valid, PCRE2_NO_UTF_CHECK, found) > 0,
                "PCRE2 could not split the text into words");
        const std::size_t size = pcre2_get_ovector_pointer_8(found.get())[1];
        if (!take(valid.substr(0, size))) return false;
        valid.remove_prefix(size);
      }
      if (!is_invalid) break;
      if (!take(text.substr(0, 1))) return false;
      text.remove_prefix(1);
    }
    return true;
  }

 private:
  static std::string pattern() {
    const std::string space = white_space;
    return R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\p{L}\p{N})" + space + "]+|[" + space +
           "]+(?![^" + space + "])|[" + space + "]+";
  }

  unicode_pattern word_{pattern()};
};

}  // namespace egg::detail::inline EGG_TARGET
