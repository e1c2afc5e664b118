// A tokeniser's pre-tokeniser, which cuts a text into the words that no token crosses.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "egg/io/normalizer.hpp"
#include "egg/io/unicode_pattern.hpp"
#include "egg/io/utf8.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Which pieces get a space before them, if they have none. `first` is the one that starts a text.
enum class prepend_scheme : std::uint8_t { never, first, always };

/// Split, Digits, ByteLevel and Metaspace are all cases of this.
struct split_step {
  std::string pattern;  ///< for PCRE2: each match is a piece, and each gap. Empty to cut nothing
  prepend_scheme prepend = prepend_scheme::never;
  bool marks_spaces = false;

  bool operator==(const split_step&) const = default;
};

class word_splitter {
 public:
  /// Each step cuts the pieces that the one before it gave.
  void add(const split_step& step) {
    steps_.push_back({step, std::nullopt});
    if (!step.pattern.empty()) steps_.back().pattern.emplace(step.pattern);
  }

  /// Calls `take(word)` for each word of a text that is not empty. It stops, and is false, once
  /// that is false. For a pattern, a byte that is not UTF-8 is a word of its own.
  template <class Take>
  bool split(std::string_view text, bool starts_text, const Take& take) const {
    if (steps_.empty()) return take(text);
    std::vector<cursor> cursors(steps_.size());
    cursors.front().start(steps_.front(), text, starts_text);
    for (std::size_t depth = 1; depth > 0;) {
      const std::string_view piece = cursors[depth - 1].next(steps_[depth - 1]);
      if (piece.empty()) {
        --depth;
      } else if (depth < steps_.size()) {
        cursors[depth].start(steps_[depth], piece, starts_text);
        ++depth;
      } else {
        if (!take(piece)) return false;
        starts_text = false;
      }
    }
    return true;
  }

 private:
  struct compiled_step {
    split_step settings;
    std::optional<unicode_pattern> pattern;
  };

  /// How far one step has come in its text.
  class cursor {
   public:
    void start(const compiled_step& step, std::string_view text, bool starts_text) {
      const split_step& settings = step.settings;
      const std::string_view space = settings.marks_spaces ? space_mark : " ";
      const bool prepends = settings.prepend == prepend_scheme::always ||
                            (settings.prepend == prepend_scheme::first && starts_text);
      if (settings.marks_spaces) text = rewritten_ = with_all_replaced(text, " ", space);
      if (prepends && !text.starts_with(space)) text = rewritten_ = std::string(space).append(text);
      rest_ = text;
    }

    /// Empty after the last piece.
    std::string_view next(const compiled_step& step) {
      if (!step.pattern) return std::exchange(rest_, {});
      if (done_ == valid_.size()) {
        valid_ = utf8_prefix(rest_);
        done_ = 0;
        const std::string_view taken = valid_.empty() ? rest_.substr(0, 1) : valid_;
        rest_.remove_prefix(taken.size());
        if (valid_.empty()) return taken;
      }
      const std::size_t begin = std::exchange(done_, next_border(*step.pattern));
      return valid_.substr(begin, done_ - begin);
    }

   private:
    std::size_t next_border(const unicode_pattern& pattern) {
      // A second search is needed only to get past an empty match.
      for (std::size_t from = done_; from < valid_.size();
           from += first_utf8_character(valid_.substr(from)).length) {
        const auto found = pattern.find(valid_, from, memory_);
        if (!found) break;
        if (found->begin > done_) return found->begin;
        if (found->end > done_) return found->end;
      }
      return valid_.size();
    }

    std::string rewritten_;
    std::string_view valid_;  // the run of UTF-8 that is being cut
    std::string_view rest_;   // what follows it
    std::size_t done_ = 0;    // within `valid_`
    unicode_pattern::scratch memory_;
  };

  std::vector<compiled_step> steps_;
};

}  // namespace egg::detail::inline EGG_TARGET
