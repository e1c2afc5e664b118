// Unicode's Normalization Form C: by the caller's function, or else by utf8proc where
// EGG_WITH_UTF8PROC is defined. Text that is plainly in that form needs neither.
#pragma once

#ifdef EGG_WITH_UTF8PROC
#include <utf8proc.h>
#endif

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <functional>
#include <iterator>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "egg/core/error.hpp"
#include "egg/io/printable.hpp"
#include "egg/io/unicode_pattern.hpp"
#include "egg/io/utf8.hpp"

namespace egg {

/// Takes valid UTF-8, and returns it in Normalization Form C.
using nfc_function = std::function<std::string(std::string_view)>;

namespace detail::inline EGG_TARGET {

#ifdef EGG_WITH_UTF8PROC
inline std::string nfc_by_utf8proc(std::string_view text) {
  std::string made;
  while (!text.empty()) {
    // utf8proc 2.8 drops U+11A7 after a Hangul syllable. Nothing composes with it, so the text may
    // be cut before it.
    const std::string_view part = text.substr(0, text.find("\xe1\x86\xa7", 1));
    utf8proc_uint8_t* bytes = nullptr;
    const utf8proc_ssize_t size =
        utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(part.data()), std::ssize(part),
                     &bytes, static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
    const std::unique_ptr<void, void (*)(void*)> owner(bytes, std::free);
    if (size < 0)
      throw error(std::string("utf8proc could not apply NFC: ") + utf8proc_errmsg(size));
    made.append(reinterpret_cast<const char*>(bytes), static_cast<std::size_t>(size));
    text.remove_prefix(part.size());
  }
  return made;
}
#endif

class nfc_normalizer {
 public:
  explicit nfc_normalizer(nfc_function to_nfc) : to_nfc_(std::move(to_nfc)) {
#ifdef EGG_WITH_UTF8PROC
    if (!to_nfc_) to_nfc_ = nfc_by_utf8proc;
#endif
  }

  /// A byte that is not UTF-8 stays as it is.
  [[nodiscard]] std::string apply(std::string_view text) const {
    unicode_pattern::scratch memory;
    std::string made;
    while (!text.empty()) {
      const std::string_view valid = utf8_prefix(text);
      made += normalized(valid, memory);
      made += text.substr(valid.size(), 1);
      text.remove_prefix(std::min(valid.size() + 1, text.size()));
    }
    return made;
  }

 private:
  std::string normalized(std::string_view text, unicode_pattern::scratch& memory) const {
    const auto doubt = doubtful_.find(text, 0, memory);
    if (!doubt) return std::string(text);
    if (!to_nfc_) {
      throw error("the tokeniser's NFC normalizer might change '" +
                  printable(text.substr(doubt->begin, doubt->end - doubt->begin), false) +
                  "', and this egg was built without utf8proc: install it, and build egg again");
    }
    // Libraries sort a run of marks in quadratic time.
    require(!long_run_.find(text, 0, memory),
            "the text has over 1000 combining marks in a row, too many for the tokeniser's NFC "
            "normalizer: take some out");
    return to_nfc_(text);
  }

  /// Covers what fails Unicode's quick check for NFC: a character that is always replaced or may
  /// join the one before it, and two marks that may be out of order.
  static std::string doubtful_pattern() {
    const std::string unstable =
        R"([\x{300}-\x{345}\x{374}\x{37e}\x{387}\x{653}-\x{655}\x{93c}\x{958}-\x{95f}\x{9be})"
        R"(\x{9d7}-\x{9df}\x{a33}\x{a36}\x{a59}-\x{a5b}\x{a5e}\x{b3e}\x{b56}-\x{b5d}\x{bbe}\x{bd7})"
        R"(\x{c56}\x{cc2}\x{cd5}\x{cd6}\x{d3e}\x{d57}\x{dca}-\x{dcf}\x{ddf}\x{f43}-\x{fb9}\x{102e})"
        R"(\x{1161}-\x{11c2}\x{1b35}\x{1f71}-\x{1f7d}\x{1fbb}-\x{2001}\x{2126}\x{212a}\x{212b})"
        R"(\x{2329}\x{232a}\x{2adc}\x{3099}\x{309a}\x{f900}-\x{fad9}\x{fb1d}-\x{fb4e})"
        R"(\x{110ba}-\x{11930}\x{1611e}-\x{16129}\x{16d67}\x{16d68}\x{1d15e}-\x{1d1c0})"
        R"(\x{2f800}-\x{2fa1d}])";
    // These marks never move, and often stand beside others: in Devanagari, Thai and emoji.
    const std::string movable =
        R"([^\P{M}\x{900}-\x{903}\x{93e}-\x{94c}\x{e31}-\x{e37}\x{fe00}-\x{fe0f}])";
    return unstable + "|" + movable + movable;
  }

  nfc_function to_nfc_;
  unicode_pattern doubtful_{doubtful_pattern()};
  unicode_pattern long_run_{R"((?<!\p{M})\p{M}{1001})"};
};

}  // namespace detail::inline EGG_TARGET
}  // namespace egg
