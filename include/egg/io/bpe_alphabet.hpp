// How a vocabulary writes its tokens, and the tokens that a word has before any are merged.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "egg/core/error.hpp"
#include "egg/io/normalizer.hpp"
#include "egg/io/printable.hpp"
#include "egg/io/tokenizer_pipeline.hpp"
#include "egg/io/utf8.hpp"

namespace egg::detail::inline EGG_TARGET {

/// A byte-level file writes a byte as one character: a visible one of Latin-1 as itself, and the
/// other 68, in order, as U+0100 onwards. Nothing if `written` has any other character.
inline std::optional<std::string> bytes_written_as(std::string_view written) {
  std::string bytes;
  for (std::size_t at = 0; at < written.size(); ++at) {
    unsigned code = static_cast<std::uint8_t>(written[at]);
    if (code >= 0x80) {
      if (code < 0xc2 || code > 0xc5 || ++at == written.size()) return std::nullopt;
      code = (code & 0x1fU) << 6 | (static_cast<std::uint8_t>(written[at]) & 0x3fU);
    }
    if (code <= 0x20 || (code >= 0x7f && code <= 0xa0) || code == 0xad || code > 0x143) {
      return std::nullopt;
    }
    if (code == 0x143) code = 0xad;
    if (code >= 0x100) code -= code <= 0x120 ? 0x100 : 0x121 - 0x7f;
    bytes += static_cast<char>(code);
  }
  return bytes;
}

/// The byte of a token such as <0x0A>.
inline std::optional<std::uint8_t> fallback_byte(std::string_view written) {
  if (written.size() != 6 || !written.starts_with("<0x") || !written.ends_with('>')) {
    return std::nullopt;
  }
  std::uint8_t byte = 0;
  const char* end = &written.back();
  if (std::from_chars(end - 2, end, byte, 16).ptr != end) return std::nullopt;
  return byte;
}

/// The bytes that a token of SentencePiece stands for.
inline std::string sentencepiece_text(std::string_view written) {
  if (const auto byte = fallback_byte(written)) return {static_cast<char>(*byte)};
  return with_all_replaced(written, space_mark, " ");
}

class bpe_alphabet {
 public:
  explicit bpe_alphabet(const tokenizer_pipeline& pipeline = {})
      : is_byte_level_(pipeline.is_byte_level),
        ignore_merges_(pipeline.ignore_merges),
        byte_fallback_(pipeline.byte_fallback),
        fuse_unk_(pipeline.fuse_unk),
        unk_token_(pipeline.unk_token) {
    byte_ids_.fill(none);
    // The fallback would spell the letter that stands for a byte, and so give other text.
    if (is_byte_level_ && byte_fallback_) unk_token_.clear();
  }

  /// Takes a token of the vocabulary, and returns the bytes that it stands for.
  std::string add(const std::string& written, std::uint32_t id) {
    if (written == unk_token_) unk_id_ = id;
    if (!is_byte_level_) {
      if (ignore_merges_ || is_one_character(written)) whole_.emplace(written, id);
      const auto byte = fallback_byte(written);
      const bool is_upper_case = written.find_first_of("abcdef") == std::string::npos;
      if (byte && byte_fallback_ && is_upper_case) byte_ids_[*byte] = id;
      const std::size_t letter = end_of_marks(written);
      crosses_marks_ = crosses_marks_ || written.find(space_mark, letter) != std::string::npos;
      return sentencepiece_text(written);
    }
    // A token that was added by hand is written as it is.
    const std::optional<std::string> bytes = bytes_written_as(written);
    if (!bytes) return written;
    if (ignore_merges_) whole_.emplace(*bytes, id);
    if (bytes->size() == 1) byte_ids_[static_cast<std::uint8_t>(bytes->front())] = id;
    return *bytes;
  }

  /// Whether cutting a text before each run of U+2581 would change no id.
  [[nodiscard]] bool may_cut_at_marks() const {
    return !is_byte_level_ && !ignore_merges_ && !crosses_marks_ && id_of(space_mark) != none;
  }

  /// Appends the tokens of a word, for the merge rules to join.
  void spell(std::string_view word, std::vector<std::uint32_t>& ids) const {
    if (const std::uint32_t whole = ignore_merges_ ? id_of(word) : none; whole != none) {
      ids.push_back(whole);
      return;
    }
    // As in transformers, the unknown token waits for the next known one, past any fallback bytes.
    bool owes_unknown = false;
    while (!word.empty()) {
      const std::string_view unit = first_unit(word);
      word.remove_prefix(unit.size());
      const std::uint32_t id = is_byte_level_ ? id_of(unit.front()) : id_of(unit);
      if (id != none) {
        if (std::exchange(owes_unknown, false)) ids.push_back(unk_id_);
        ids.push_back(id);
      } else if (!spell_bytes(unit, ids) && std::exchange(owes_unknown, true) && !fuse_unk_) {
        ids.push_back(unk_id_);
      }
    }
    if (owes_unknown) ids.push_back(unk_id_);
  }

 private:
  static constexpr std::uint32_t none = UINT32_MAX;

  static std::size_t end_of_marks(std::string_view written) {
    std::size_t end = 0;
    while (written.substr(end).starts_with(space_mark)) end += space_mark.size();
    return end;
  }

  [[nodiscard]] std::string_view first_unit(std::string_view word) const {
    const std::size_t length = is_byte_level_ ? 1 : first_utf8_character(word).length;
    return word.substr(0, std::max<std::size_t>(length, 1));
  }

  [[nodiscard]] std::uint32_t id_of(char byte) const {
    return byte_ids_[static_cast<std::uint8_t>(byte)];
  }

  [[nodiscard]] std::uint32_t id_of(std::string_view text) const {
    const auto found = whole_.find(std::string(text));
    return found == whole_.end() ? none : found->second;
  }

  /// False if the unknown token must stand in. Without one, transformers silently drops what has no
  /// token, such as a byte that training never saw.
  bool spell_bytes(std::string_view unit, std::vector<std::uint32_t>& ids) const {
    for (const char byte : unit) {
      if (id_of(byte) != none) continue;
      if (unk_id_ != none) return false;
      throw error("the tokeniser has no token for the " +
                  std::string(unit.size() == 1 ? "byte '" : "character '") +
                  printable(unit, false) +
                  "': take it out of the text, or train the tokeniser with an initial_alphabet");
    }
    for (const char byte : unit) ids.push_back(id_of(byte));
    return true;
  }

  bool is_byte_level_;
  bool ignore_merges_;
  bool byte_fallback_;
  bool fuse_unk_;
  bool crosses_marks_ = false;  // some token has U+2581 after another character
  std::string unk_token_;
  std::uint32_t unk_id_ = none;
  std::array<std::uint32_t, 256> byte_ids_{};
  std::unordered_map<std::string, std::uint32_t> whole_;  // characters; for ignore_merges, words
};

}  // namespace egg::detail::inline EGG_TARGET
