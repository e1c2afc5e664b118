// A regular expression over UTF-8, matched at the start of a text by PCRE2.
#pragma once

#ifndef PCRE2_CODE_UNIT_WIDTH
#define PCRE2_CODE_UNIT_WIDTH 8
#endif
#include <pcre2.h>

#include <cstdint>
#include <memory>
#include <new>
#include <string_view>

#include "egg/core/error.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Unicode's White_Space, for use within brackets. PCRE2's own \s also takes U+180E.
inline constexpr const char* white_space = R"(\t-\r\x{85}\p{Z})";

class unicode_pattern {
 public:
  using match_data = std::unique_ptr<pcre2_match_data_8, void (*)(pcre2_match_data_8*)>;

  explicit unicode_pattern(std::string_view pattern) {
    int failure = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(pcre2_compile_8(units(pattern), pattern.size(), PCRE2_UTF | PCRE2_ANCHORED,
                                &failure, &offset, nullptr),
                pcre2_code_free_8);
    require(code_ != nullptr, "this PCRE2 lacks Unicode: link one that has it");
    pcre2_jit_compile_8(code_.get(), PCRE2_JIT_COMPLETE);
  }

  static match_data new_match_data() {
    match_data made(pcre2_match_data_create_8(1, nullptr), pcre2_match_data_free_8);
    if (!made) throw std::bad_alloc();
    return made;
  }

  /// Returns PCRE2's status, which is positive for a match.
  [[nodiscard]] int match(std::string_view text, std::uint32_t options,
                          const match_data& found) const {
    return pcre2_match_8(code_.get(), units(text), text.size(), 0, options, found.get(), nullptr);
  }

  /// False for what is empty, or not UTF-8.
  [[nodiscard]] bool is(std::string_view character) const {
    return !character.empty() && match(character, 0, new_match_data()) > 0;
  }

 private:
  static PCRE2_SPTR8 units(std::string_view text) {
    return reinterpret_cast<PCRE2_SPTR8>(text.data());
  }

  std::shared_ptr<pcre2_code_8> code_;
};

}  // namespace egg::detail::inline EGG_TARGET
