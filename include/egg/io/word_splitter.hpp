// GPT-2's pre-tokeniser, which cuts a text into the words that no token crosses.
#pragma once

#ifndef PCRE2_CODE_UNIT_WIDTH
#define PCRE2_CODE_UNIT_WIDTH 8
#endif
#include <pcre2.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <string>
#include <string_view>

#include "egg/core/error.hpp"

namespace egg::detail::inline EGG_TARGET {

class word_splitter {
 public:
  word_splitter() {
    // Unicode's White_Space. PCRE2's own \s also takes U+180E.
    const std::string space = R"(\t-\r\x{85}\p{Z})";
    const std::string pattern = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\p{L}\p{N})" +
                                space + "]+|[" + space + "]+(?![^" + space + "])|[" + space + "]+";
    int failure = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(pcre2_compile_8(units(pattern), pattern.size(), PCRE2_UTF | PCRE2_ANCHORED,
                                &failure, &offset, nullptr),
                pcre2_code_free_8);
    require(code_ != nullptr, "this PCRE2 lacks Unicode: link one that has it");
    pcre2_jit_compile_8(code_.get(), PCRE2_JIT_COMPLETE);
  }

  /// Calls `take(word)` for each. A byte that is not UTF-8 is a word of its own.
  template <class Take>
  void split(std::string_view text, Take take) const {
    const std::unique_ptr<pcre2_match_data_8, void (*)(pcre2_match_data_8*)> found(
        pcre2_match_data_create_8(1, nullptr), pcre2_match_data_free_8);
    if (!found) throw std::bad_alloc();
    const auto match = [&](std::string_view subject, std::uint32_t options) {
      return pcre2_match_8(code_.get(), units(subject), subject.size(), 0, options, found.get(),
                           nullptr);
    };
    while (!text.empty()) {
      // PCRE2 checks all the rest of a text in every call, unless it is told not to.
      const int status = match(text, 0);
      const bool is_invalid = status <= PCRE2_ERROR_UTF8_ERR1 && status >= PCRE2_ERROR_UTF8_ERR21;
      std::string_view valid =
          is_invalid ? text.substr(0, pcre2_get_startchar_8(found.get())) : text;
      text.remove_prefix(valid.size());
      while (!valid.empty()) {
        require(match(valid, PCRE2_NO_UTF_CHECK) > 0, "PCRE2 could not split the text into words");
        const std::size_t size = pcre2_get_ovector_pointer_8(found.get())[1];
        take(valid.substr(0, size));
        valid.remove_prefix(size);
      }
      if (!is_invalid) break;
      take(text.substr(0, 1));
      text.remove_prefix(1);
    }
  }

 private:
  static PCRE2_SPTR8 units(std::string_view text) {
    return reinterpret_cast<PCRE2_SPTR8>(text.data());
  }

  std::shared_ptr<pcre2_code_8> code_;
};

}  // namespace egg::detail::inline EGG_TARGET
