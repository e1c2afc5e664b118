#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>

#include "egg/core/mix.hpp"

namespace egg::detail::inline EGG_TARGET {

static_assert(std::endian::native == std::endian::little, "egg needs a little-endian processor");

/// A 64-bit digest of a sequence of byte strings, for checksums and fingerprints. It detects
/// accidents, not forgery. Each string mixes in its length, then its little-endian 64-bit words,
/// the last one padded with zeros.
class digest {
 public:
  void add(std::span<const std::byte> bytes) {
    start_string(bytes.size());
    add_piece(bytes);
  }

  void start_string(std::size_t length) { state_ = mix(state_, length); }

  /// Every piece of a string but its last must be whole words.
  void add_piece(std::span<const std::byte> bytes) {
    constexpr std::size_t word_size = sizeof(std::uint64_t);
    std::size_t done = 0;
    for (; done + word_size <= bytes.size(); done += word_size) add_word(&bytes[done], word_size);
    if (done < bytes.size()) add_word(&bytes[done], bytes.size() - done);
  }

  /// Sixteen lower-case hexadecimal digits.
  [[nodiscard]] std::string hex() const {
    std::string text;
    for (int shift = 60; shift >= 0; shift -= 4) text += "0123456789abcdef"[(state_ >> shift) & 15];
    return text;
  }

 private:
  void add_word(const std::byte* bytes, std::size_t count) {
    std::uint64_t word = 0;
    std::memcpy(&word, bytes, count);
    state_ = mix(state_, word);
  }

  std::uint64_t state_ = 0;
};

}  // namespace egg::detail::inline EGG_TARGET
