#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "egg/io/file_error.hpp"

// `head` is the start of a file. Each signature but a byte-order mark fixes 27 bits or more, so
// random bytes practically never match one.
namespace egg::detail::inline EGG_TARGET {

inline constexpr std::string_view zstd_signature = "\x28\xb5\x2f\xfd";

inline bool is_zstd(std::string_view head) {
  const bool skippable_frame =
      head.size() >= 4 && (head[0] & 0xf0) == 0x50 && head.substr(1, 3) == "\x2a\x4d\x18";
  return skippable_frame || head.starts_with(zstd_signature);
}

inline bool is_gzip(std::string_view head) {
  constexpr int reserved_flags = 0xe0;
  return head.size() >= 4 && head.starts_with("\x1f\x8b\x08") && (head[3] & reserved_flags) == 0;
}

inline bool is_xz(std::string_view head) {
  return head.starts_with(std::string_view("\xfd\x37\x7a\x58\x5a\x00", 6));
}

inline bool is_zip(std::string_view head) {
  return head.starts_with("PK\x03\x04") || head.starts_with("PK\x05\x06") ||
         head.starts_with("PK\x07\x08");
}

inline bool is_bzip2(std::string_view head) {
  if (head.size() < 10 || !head.starts_with("BZh")) return false;
  // Text can start with "BZh", so the marker of a block or of the end must follow.
  const std::string_view marker = head.substr(4, 6);
  return marker == "1AY&SY" || marker == "\x17rE8P\x90";
}

/// A damaged signature would otherwise pass compressed bytes off as text. The name alone proves
/// nothing, since plain text may be called anything.
inline bool is_damaged_zstd(const std::filesystem::path& name, std::string_view head) {
  if (name.extension() != ".zst" || head.empty() || is_zstd(head)) return false;
  const auto is_binary = [](char byte) { return static_cast<std::uint8_t>(byte) < '\a'; };
  return zstd_signature.starts_with(head) || std::ranges::any_of(head, is_binary);
}

/// Throws for a packed file that egg cannot unpack, rather than learn its packed bytes.
inline void require_text_or_zstd(const std::filesystem::path& name, std::string_view head) {
  const auto refuse = [&](const std::string& format, const std::string& command) {
    throw_file_error(name, "this is " + format + " data, and only plain or zstd text is read: " +
                               "unpack it first with `" + command + "`");
  };
  if (is_gzip(head)) refuse("gzip", "gzip -d");
  if (is_xz(head)) refuse("xz", "xz -d");
  if (is_zip(head)) refuse("zip", "unzip");
  if (is_bzip2(head)) refuse("bzip2", "bzip2 -d");
  if (is_damaged_zstd(name, head)) {
    throw_file_error(name,
                     "corrupt zstd data (no zstd signature): fetch or compress it again, or drop "
                     "the .zst from its name if it is not compressed");
  }
}

/// A header's length, which is far below 2³², then the start of a JSON object and of its first key.
/// As a token id, those last four bytes would be beyond any vocabulary.
inline bool is_safetensors(std::string_view head) {
  return head.size() >= 12 && head.substr(4, 6) == std::string_view("\0\0\0\0{\"", 6) &&
         head[10] != '\0' && head[11] != '\0';
}

inline bool is_checkpoint(std::string_view head) {
  const std::string_view saved_optimizer("egg-opt\n", 8);
  return is_safetensors(head) ||
         (head.starts_with(saved_optimizer) && head.size() >= 16 && head[15] == '\0');
}

/// The CSV of `egg train --log`, also after a spreadsheet has saved it.
inline bool is_training_log(std::string_view head) {
  if (head.starts_with("\xef\xbb\xbf")) head.remove_prefix(3);
  std::string names(head.substr(0, 80));
  std::erase(names, '"');
  std::ranges::replace_if(names, [](char byte) { return byte == ';' || byte == '\t'; }, ',');
  return names.starts_with("step,seconds,member_tokens,member_tokens_per_second,");
}

/// Whether `head` is at least 32 ASCII characters of `width` bytes, each with its code at `place`.
inline bool is_wide_ascii(std::string_view head, std::size_t width, std::size_t place) {
  for (std::size_t at = 0; at < head.size(); ++at) {
    const auto byte = static_cast<std::uint8_t>(head[at]);
    const bool is_character = (byte >= ' ' && byte <= '~') || (byte >= '\t' && byte <= '\r');
    if (at % width == place ? !is_character : byte != 0) return false;
  }
  return head.size() >= 32 * width;
}

/// iconv's name for the encoding, if it is UTF-16 or UTF-32; else nothing.
inline std::string_view wide_encoding(std::string_view head) {
  // Such a head is a whole file, and no whole number of code units.
  if (head.size() % 2 != 0) return {};
  if (head.starts_with(std::string_view("\xff\xfe\0\0", 4)) ||
      head.starts_with(std::string_view("\0\0\xfe\xff", 4))) {
    return "UTF-32";
  }
  if (head.starts_with("\xff\xfe") || head.starts_with("\xfe\xff")) return "UTF-16";
  if (is_wide_ascii(head, 2, 0)) return "UTF-16LE";
  if (is_wide_ascii(head, 2, 1)) return "UTF-16BE";
  return {};
}

/// Half or more of such a text's bytes are all but constant, so its score per byte would flatter.
inline void refuse_wide_encoding(const std::filesystem::path& name, std::string_view head) {
  const std::string encoding(wide_encoding(head));
  if (encoding.empty()) return;
  throw_file_error(name, "this is " + encoding + " text, and egg reads bytes: convert it first " +
                             "with `iconv -f " + encoding + " -t UTF-8`");
}

}  // namespace egg::detail::inline EGG_TARGET
