// A regular expression over UTF-8, matched by PCRE2.
#pragma once

#ifndef PCRE2_CODE_UNIT_WIDTH
#define PCRE2_CODE_UNIT_WIDTH 8
#endif
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <optional>
#include <string>
#include <string_view>

#include "egg/core/error.hpp"
#include "egg/io/utf8.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Unicode's White_Space, for use within brackets. PCRE2's own \s also takes U+180E.
inline constexpr const char* white_space = R"(\t-\r\x{85}\p{Z})";

class unicode_pattern {
 public:
  /// What a search writes to. Each thread needs its own.
  class scratch {
    friend class unicode_pattern;
    std::unique_ptr<pcre2_match_data_8, void (*)(pcre2_match_data_8*)> found_{
        pcre2_match_data_create_8(1, nullptr), pcre2_match_data_free_8};
    std::unique_ptr<pcre2_match_context_8, void (*)(pcre2_match_context_8*)> limits_{
        pcre2_match_context_create_8(nullptr), pcre2_match_context_free_8};
  };

  struct match {
    std::size_t begin;
    std::size_t end;
  };

  explicit unicode_pattern(std::string_view pattern) {
    int failure = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(
        pcre2_compile_8(units(pattern), pattern.size(), PCRE2_UTF, &failure, &offset, nullptr),
        pcre2_code_free_8);
    if (!code_) throw error("PCRE2 cannot compile the pattern: " + message_of(failure));
    pcre2_jit_compile_8(code_.get(), PCRE2_JIT_COMPLETE);
  }

  /// The first match that begins at `from` or later. `text` must be UTF-8: PCRE2 would check all
  /// the rest of it in every call, and so is told not to.
  [[nodiscard]] std::optional<match> find(std::string_view text, std::size_t from,
                                          scratch& memory) const {
    if (!memory.found_ || !memory.limits_) throw std::bad_alloc();
    // A sound pattern may backtrack over a whole run of spaces, so the limit grows with the text.
    const std::uint64_t steps = 10'000'000 + (std::uint64_t{8} * text.size());
    pcre2_set_match_limit_8(memory.limits_.get(),
                            static_cast<std::uint32_t>(std::min<std::uint64_t>(steps, UINT32_MAX)));
    const int status = pcre2_match_8(code_.get(), units(text), text.size(), from,
                                     PCRE2_NO_UTF_CHECK, memory.found_.get(), memory.limits_.get());
    if (status == PCRE2_ERROR_NOMATCH) return std::nullopt;
    if (status < 0) {
      throw error("PCRE2 gave up on this text (" + message_of(status) +
                  "): simplify the pre_tokenizer's pattern in tokenizer.json");
    }
    const PCRE2_SIZE* ends = pcre2_get_ovector_pointer_8(memory.found_.get());
    return match{ends[0], ends[1]};
  }

  /// False for what is not one character of UTF-8.
  [[nodiscard]] bool is(std::string_view character) const {
    scratch memory;
    return is_one_character(character) && find(character, 0, memory).has_value();
  }

 private:
  static PCRE2_SPTR8 units(std::string_view text) {
    return reinterpret_cast<PCRE2_SPTR8>(text.data());
  }

  static std::string message_of(int status) {
    std::array<PCRE2_UCHAR8, 256> message{};
    pcre2_get_error_message_8(status, message.data(), message.size());
    return reinterpret_cast<const char*>(message.data());
  }

  std::shared_ptr<pcre2_code_8> code_;
};

}  // namespace egg::detail::inline EGG_TARGET
