// GPT-2's byte-level tokeniser, from a model folder's vocab.json and merges.txt.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "egg/io/merge_rules.hpp"
#include "egg/io/model_files.hpp"
#include "egg/io/vocabulary.hpp"
#include "egg/io/word_splitter.hpp"

namespace egg {
namespace detail::inline EGG_TARGET {

/// Both files write a byte as one character: a visible one of Latin-1 as itself, and the other 68,
/// in order, as U+0100 onwards. Nothing if `written` has any other character.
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

}  // namespace detail::inline EGG_TARGET

class gpt2_tokenizer {
 public:
  EGG_PER_TARGET static gpt2_tokenizer load(const std::filesystem::path& folder) {
    gpt2_tokenizer made;
    const id_table ids = made.read_vocabulary(detail::model_file(folder, "vocab.json"));
    made.read_merges(detail::model_file(folder, "merges.txt"), ids);
    return made;
  }

  [[nodiscard]] EGG_PER_TARGET const vocabulary& vocab() const { return vocab_; }

  /// The id of <|endoftext|>, which stands between documents.
  [[nodiscard]] EGG_PER_TARGET std::uint32_t end_of_text() const { return end_of_text_; }

  /// Any bytes are allowed, and `decode` gives them back.
  [[nodiscard]] EGG_PER_TARGET std::vector<std::uint32_t> encode(std::string_view text) const {
    std::vector<std::uint32_t> ids;
    // Most words have come before, so each points to where its ids first stood.
    constexpr std::size_t most_known = std::size_t{1} << 20;
    std::unordered_map<std::string_view, std::pair<std::size_t, std::size_t>> known;
    const auto add_word = [&](std::string_view word) {
      if (const auto found = known.find(word); found != known.end()) {
        for (auto [at, end] = found->second; at < end; ++at) ids.push_back(ids[at]);
        return;
      }
      const std::size_t first = ids.size();
      for (const char byte : word) ids.push_back(byte_ids_[static_cast<std::uint8_t>(byte)]);
      ids.resize(first + merges_.apply(std::span(ids).subspan(first)));
      if (known.size() < most_known) known.try_emplace(word, first, ids.size());
    };
    for (;;) {
      const std::size_t end = text.find(end_of_text_name);
      words_.split(text.substr(0, end), add_word);
      if (end == std::string_view::npos) return ids;
      ids.push_back(end_of_text_);
      text.remove_prefix(end + end_of_text_name.size());
    }
  }

  [[nodiscard]] EGG_PER_TARGET std::string decode(std::span<const std::uint32_t> ids) const {
    std::string text;
    for (const std::uint32_t id : ids) text += vocab_.text(id);
    return text;
  }

  EGG_COPYABLE(gpt2_tokenizer);

 private:
  using id_table = std::unordered_map<std::string, std::uint32_t>;  // by how a token is written
  static constexpr std::string_view end_of_text_name = "<|endoftext|>";

  EGG_PER_TARGET gpt2_tokenizer() = default;

  EGG_PER_TARGET id_table read_vocabulary(const std::filesystem::path& path) {
    const auto refuse = [&](const std::string& cause) {
      detail::throw_file_error(path, cause + ": use the vocab.json of a GPT-2 model");
    };
    const nlohmann::json entries = detail::read_model_json(path);
    if (entries.size() > max_classes) refuse("it has more than 262144 tokens");
    id_table ids(entries.size());
    std::vector<std::string> texts(entries.size());
    byte_ids_.fill(UINT32_MAX);
    for (const auto& [written, number] : entries.get_ref<const nlohmann::json::object_t&>()) {
      if (written.empty() || written.size() > max_token_bytes) {
        refuse("a token is empty, or longer than 4096 bytes");
      }
      if (!number.is_number_unsigned() || number.get<std::uint64_t>() >= texts.size() ||
          !texts[number.get<std::size_t>()].empty()) {
        refuse("the id of '" + written +
               "' is repeated, or not a number below its count of tokens");
      }
      const auto id = number.get<std::uint32_t>();
      ids.emplace(written, id);
      // A token that was added by hand is written as it is.
      const std::optional<std::string> bytes = detail::bytes_written_as(written);
      texts[id] = bytes.value_or(written);
      if (bytes && bytes->size() == 1) byte_ids_[static_cast<std::uint8_t>(bytes->front())] = id;
    }
    if (std::ranges::count(byte_ids_, UINT32_MAX) != 0) refuse("it lacks a token for some byte");
    if (!ids.contains(std::string(end_of_text_name))) refuse("it lacks <|endoftext|>");
    end_of_text_ = ids.at(std::string(end_of_text_name));
    vocab_ = vocabulary::from_texts(texts);
    return ids;
  }

  EGG_PER_TARGET void read_merges(const std::filesystem::path& path, const id_table& ids) {
    const std::string text = detail::read_model_text(path);
    std::string_view rest = text;
    if (rest.starts_with("\xef\xbb\xbf")) rest.remove_prefix(3);
    std::vector<bool> is_made(vocab_.size());
    for (std::size_t number = 1; !rest.empty(); ++number) {
      std::string line(rest.substr(0, rest.find('\n')));
      rest.remove_prefix(std::min(rest.size(), line.size() + 1));
      if (line.ends_with('\r')) line.pop_back();
      if (line.empty() || (number == 1 && line.starts_with("#version"))) continue;
      const std::size_t space = std::min(line.find(' '), line.size() - 1);
      const auto left = ids.find(line.substr(0, space));
      const auto right = ids.find(line.substr(space + 1));
      const auto joined = ids.find(line.erase(space, 1));
      if (left == ids.end() || right == ids.end() || joined == ids.end()) {
        detail::throw_file_error(path, "line " + std::to_string(number) +
                                           " is not two tokens that join to one of vocab.json: "
                                           "download both files again");
      }
      merges_.add(left->second, right->second, joined->second);
      is_made[joined->second] = true;
    }
    require_whole(path, ids, is_made);
  }

  /// A file that was cut at the end of a line would silently give other ids. Tokens that were added
  /// by hand have no rule either, but those are not written with U+0120 for a space.
  EGG_PER_TARGET void require_whole(const std::filesystem::path& path, const id_table& ids,
                                    const std::vector<bool>& is_made) const {
    for (const auto& [written, id] : ids) {
      if (is_made[id] || written.size() <= 2 || !written.starts_with("\xc4\xa0")) continue;
      const std::string_view text = vocab_.text(id);
      detail::throw_file_error(path, "truncated (no rule makes the token '" + std::string(text) +
                                         "'): use a complete copy");
    }
  }

  vocabulary vocab_;
  std::array<std::uint32_t, detail::byte_values> byte_ids_{};
  std::uint32_t end_of_text_ = 0;
  detail::merge_rules merges_;
  detail::word_splitter words_;
};

}  // namespace egg
