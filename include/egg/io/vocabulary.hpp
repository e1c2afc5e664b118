// The text that each token id stands for.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "egg/core/error.hpp"
#include "egg/core/operands.hpp"
#include "egg/io/file_error.hpp"
#include "egg/io/loaded_files.hpp"
#include "egg/io/printable.hpp"

namespace egg {

inline constexpr std::size_t max_token_bytes = 4096;

namespace detail::inline EGG_TARGET {

inline constexpr std::size_t byte_values = 256;
/// Ids, counts and lengths are stored as little-endian uint32.
inline constexpr std::size_t stored_word_bytes = 4;

inline std::uint32_t stored_word(const void* at) {
  const auto* bytes = static_cast<const std::uint8_t*>(at);
  return bytes[0] | std::uint32_t{bytes[1]} << 8 | std::uint32_t{bytes[2]} << 16 |
         std::uint32_t{bytes[3]} << 24;
}

inline void append_word(std::string& bytes, std::size_t word) {
  for (int shift = 0; shift < 32; shift += 8) bytes += static_cast<char>(word >> shift);
}

/// Whether some UTF-8 lead byte lacks its continuation bytes, or the reverse.
inline bool has_partial_character(std::string_view bytes) {
  int awaited = 0;
  for (const char byte : bytes) {
    const int ones = std::countl_one(static_cast<std::uint8_t>(byte));
    if ((ones == 1) != (awaited > 0)) return true;
    awaited = ones == 1 ? awaited - 1 : std::max(ones - 1, 0);
  }
  return awaited > 0;
}

}  // namespace detail::inline EGG_TARGET

/// It never changes, so copies share everything.
class vocabulary {
 public:
  /// The 256 bytes, each its own token.
  EGG_PER_TARGET vocabulary() = default;

  /// Reads a `decoding.bin`: a uint32 count, then for each token a uint32 length and its bytes.
  EGG_PER_TARGET static vocabulary load(const std::filesystem::path& path) {
    if (std::error_code ignored; std::filesystem::is_directory(path, ignored)) {
      detail::throw_file_error(path, "it is a folder: name the vocabulary's file");
    }
    const detail::loaded_files file({path}, {.is_text = false, .takes_all = true});
    try {
      return from_stored(file.contents(0));
    } catch (const error& cause) {
      detail::throw_file_error(path, cause.what());
    }
  }

  /// Token i stands for `texts[i]`.
  EGG_PER_TARGET static vocabulary from_texts(std::span<const std::string> texts) {
    std::string bytes;
    detail::append_word(bytes, texts.size());
    for (const std::string& text : texts) {
      detail::append_word(bytes, text.size());
      bytes += text;
    }
    return from_stored(std::as_bytes(std::span(bytes)));
  }

  /// From the bytes of a `decoding.bin`.
  EGG_PER_TARGET static vocabulary from_stored(std::span<const std::byte> bytes) {
    const std::vector<std::size_t> starts = find_entries(bytes);
    const auto entries = std::make_shared<table>(
        table{{reinterpret_cast<const char*>(bytes.data()), bytes.size()}, starts});
    vocabulary made;
    made.table_ = entries;
    entries->is_lossy = made.was_decoded_lossily();
    return made;
  }

  /// The bytes of its `decoding.bin`; none for the default one.
  [[nodiscard]] EGG_PER_TARGET std::span<const std::byte> stored() const {
    return table_ ? std::as_bytes(std::span(table_->bytes)) : std::span<const std::byte>();
  }

  /// Whether it is the default one, whose corpora are plain text.
  [[nodiscard]] EGG_PER_TARGET bool is_bytes() const { return !table_; }
  [[nodiscard]] EGG_PER_TARGET std::size_t size() const {
    return table_ ? table_->starts.size() : detail::byte_values;
  }

  [[nodiscard]] EGG_PER_TARGET std::string_view text(std::uint32_t token) const {
    detail::require(token < size(), "vocabulary: there is no such token");
    if (!table_) {
      static const std::string all = every_byte();
      return std::string_view(all).substr(token, 1);
    }
    const char* entry = &table_->bytes[table_->starts[token]];
    return {entry + detail::stored_word_bytes, detail::stored_word(entry)};
  }

  /// Whether `text` is exact for every token. d-eggs stores U+FFFD in place of the bytes of a token
  /// that is part of a character.
  [[nodiscard]] EGG_PER_TARGET bool has_known_lengths() const {
    return !table_ || !table_->is_lossy;
  }

  /// Whether `text(token)` has as many bytes as the token stands for.
  [[nodiscard]] EGG_PER_TARGET bool has_known_length(std::uint32_t token) const {
    return has_known_lengths() || !has_replacement(text(token));
  }

  /// The fewest tokens that spell `spelled`, the longest first among equals. A vocabulary holds no
  /// merge rules, so its own tokeniser may split a text differently.
  [[nodiscard]] EGG_PER_TARGET std::vector<std::uint32_t> encode(std::string_view spelled) const {
    std::unordered_map<std::string_view, std::uint32_t> ids;
    std::size_t longest = 0;
    for (std::uint32_t token = 0; token < size() && !spelled.empty(); ++token) {
      ids.emplace(text(token), token);
      longest = std::max(longest, text(token).size());
    }
    struct choice {
      std::size_t count = SIZE_MAX;  // of the tokens that spell the rest
      std::uint32_t token = 0;
    };
    std::vector<choice> best(spelled.size() + 1);
    best.back().count = 0;
    for (std::size_t at = spelled.size(); at-- > 0;) {
      for (std::size_t length = std::min(longest, spelled.size() - at); length > 0; --length) {
        if (best[at + length].count >= best[at].count - 1) continue;
        const auto found = ids.find(spelled.substr(at, length));
        if (found != ids.end()) best[at] = {best[at + length].count + 1, found->second};
      }
    }
    if (best.front().count == SIZE_MAX) {
      // The furthest place that tokens reach from the start.
      std::vector<bool> is_reached(spelled.size() + longest);
      is_reached[0] = true;
      std::size_t stuck = 0;
      for (std::size_t at = 0; at < spelled.size(); ++at) {
        if (!is_reached[at]) continue;
        stuck = at;
        for (std::size_t length = 1; length <= longest; ++length) {
          if (ids.contains(spelled.substr(at, length))) is_reached[at + length] = true;
        }
      }
      throw error("the vocabulary's tokens cannot spell '" +
                  detail::printable(spelled.substr(stuck, 40), false) + "', at byte " +
                  std::to_string(stuck) + ": give another text");
    }
    std::vector<std::uint32_t> tokens;
    for (std::size_t at = 0; at < spelled.size(); at += text(tokens.back()).size()) {
      tokens.push_back(best[at].token);
    }
    return tokens;
  }

  EGG_PER_TARGET bool operator==(const vocabulary& other) const {
    return table_ == other.table_ || std::ranges::equal(stored(), other.stored());
  }

  EGG_COPYABLE(vocabulary);

 private:
  struct table {
    std::string bytes;
    std::vector<std::size_t> starts;  // of each token's length
    bool is_lossy = false;
  };

  EGG_PER_TARGET static bool has_replacement(std::string_view piece) {
    return piece.find("\xef\xbf\xbd") != std::string_view::npos;
  }

  /// U+FFFD can be a token's true text, as it is for a few of GPT-2's. A writer that has kept some
  /// part of a character as it is has replaced none.
  [[nodiscard]] EGG_PER_TARGET bool was_decoded_lossily() const {
    bool replaces = false;
    for (std::uint32_t token = 0; token < size(); ++token) {
      if (detail::has_partial_character(text(token))) return false;
      replaces = replaces || has_replacement(text(token));
    }
    return replaces;
  }

  EGG_PER_TARGET static std::string every_byte() {
    std::string all;
    for (std::size_t byte = 0; byte < detail::byte_values; ++byte) all += static_cast<char>(byte);
    return all;
  }

  EGG_PER_TARGET static std::vector<std::size_t> find_entries(std::span<const std::byte> bytes) {
    constexpr std::size_t word = detail::stored_word_bytes;
    const auto refuse = [](const std::string& cause) {
      throw error(cause + ": give a whole decoding.bin");
    };
    if (bytes.size() < word) refuse("it is truncated, and ends before its count of tokens");
    const std::size_t count = detail::stored_word(bytes.data());
    if (count < 2 || count > max_classes) {
      refuse("its count of tokens is " + std::to_string(count) + ", and 2 to 262144 are allowed");
    }
    std::vector<std::size_t> starts;
    std::size_t at = word;
    while (starts.size() < count) {
      const std::size_t length = bytes.size() - at < word ? 0 : detail::stored_word(&bytes[at]);
      if (length > max_token_bytes) {
        refuse("token " + std::to_string(starts.size()) + " has " + std::to_string(length) +
               " bytes, and 4096 are allowed");
      }
      if (bytes.size() - at < word + length) {
        refuse("it is truncated, and ends in token " + std::to_string(starts.size()) + " of " +
               std::to_string(count));
      }
      starts.push_back(std::exchange(at, at + word + length));
    }
    if (at < bytes.size()) {
      refuse(std::to_string(bytes.size() - at) + " bytes follow the last of its " +
             std::to_string(count) + " tokens");
    }
    return starts;
  }

  std::shared_ptr<const table> table_;
};

}  // namespace egg
