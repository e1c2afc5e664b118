// GPT-2's byte-level tokeniser, from a model folder's tokenizer.json, or its vocab.json and
// merges.txt.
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
#include <system_error>
#include <unordered_map>
#include <vector>

#include "egg/io/merge_rules.hpp"
#include "egg/io/model_files.hpp"
#include "egg/io/printable.hpp"
#include "egg/io/tokenizer_settings.hpp"
#include "egg/io/vocabulary.hpp"
#include "egg/io/word_splitter.hpp"

namespace egg {
namespace detail::inline EGG_TARGET {

/// These files write a byte as one character: a visible one of Latin-1 as itself, and the other 68,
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

class bpe_tokenizer {
 public:
  EGG_PER_TARGET static bpe_tokenizer load(const std::filesystem::path& folder) {
    bpe_tokenizer made;
    const detail::settings_file pipeline(folder, "tokenizer.json");
    if (pipeline.all().is_given()) {
      const detail::setting model = pipeline["model"];
      model["type"].require_default("BPE");
      const id_table ids = made.read_tokens(folder, pipeline.all(), model["vocab"]);
      made.read_merges(model["merges"], ids);
      return made;
    }
    std::error_code ignored;
    if (is_directory(folder, ignored) && !detail::has_model_file(folder, "vocab.json")) {
      detail::throw_file_error(folder / "vocab.json",
                               "the file is missing, and so is tokenizer.json: save the model's "
                               "tokeniser into its folder");
    }
    const std::filesystem::path path = detail::model_file(folder, "vocab.json");
    const nlohmann::json entries = detail::read_model_json(path);
    const id_table ids = made.read_tokens(folder, pipeline.all(), {entries, path, ""});
    made.read_merges(detail::model_file(folder, "merges.txt"), ids);
    return made;
  }

  [[nodiscard]] EGG_PER_TARGET const vocabulary& vocab() const { return vocab_; }

  [[nodiscard]] EGG_PER_TARGET bool has_end_of_text() const {
    return settings_.end_of_text.has_value();
  }

  /// The id that stands between documents: of the folder's eos_token, or else of <|endoftext|>.
  [[nodiscard]] EGG_PER_TARGET std::uint32_t end_of_text() const {
    if (settings_.end_of_text) return *settings_.end_of_text;
    throw error(
        "the tokeniser has no token to start a document or to part two: give one text, or "
        "name an eos_token in tokenizer_config.json");
  }

  /// The first `most` ids of a text, with any that the folder puts around every text. Any byte that
  /// has a token is allowed, and `decode` gives it back, unless the settings add or strip spaces.
  [[nodiscard]] EGG_PER_TARGET std::vector<std::uint32_t> encode(
      std::string_view text, std::size_t most = SIZE_MAX) const {
    std::vector<std::uint32_t> ids = settings_.before;
    append_ids(text, most, ids);
    ids.insert(ids.end(), settings_.after.begin(), settings_.after.end());
    if (ids.size() > most) ids.resize(most);
    return ids;
  }

  /// Without the ids that the folder puts around a text: for a chat template's, or a continuation.
  [[nodiscard]] EGG_PER_TARGET std::vector<std::uint32_t> encode_plain(
      std::string_view text) const {
    std::vector<std::uint32_t> ids;
    append_ids(text, SIZE_MAX, ids);
    return ids;
  }

  /// The bytes of the ids, as a continuation of earlier text.
  [[nodiscard]] EGG_PER_TARGET std::string decode(std::span<const std::uint32_t> ids) const {
    std::string text;
    for (const std::uint32_t id : ids) text += vocab_.text(id);
    return text;
  }

  /// The bytes of the ids as a text of their own, without special tokens.
  [[nodiscard]] EGG_PER_TARGET std::string decode_reply(std::span<const std::uint32_t> ids) const {
    std::string text;
    for (const std::uint32_t id : ids) {
      const auto found =
          std::ranges::lower_bound(settings_.added, id, {}, &detail::added_token::id);
      if (found == settings_.added.end() || found->id != id || !found->special)
        text += vocab_.text(id);
    }
    return text;
  }

  EGG_COPYABLE(bpe_tokenizer);

 private:
  using id_table = std::unordered_map<std::string, std::uint32_t>;  // by how a token is written

  EGG_PER_TARGET bpe_tokenizer() = default;

  EGG_PER_TARGET void append_ids(std::string_view text, std::size_t most,
                                 std::vector<std::uint32_t>& ids) const {
    // Most words have come before, so each points to where its ids first stood.
    constexpr std::size_t most_known = std::size_t{1} << 20;
    std::unordered_map<std::string, std::pair<std::size_t, std::size_t>> known;
    std::string key;
    const auto add_word = [&](std::string_view word) {
      if (const auto found = known.find(key = word); found != known.end()) {
        for (auto [at, end] = found->second; at < end; ++at) ids.push_back(ids[at]);
        return ids.size() < most;
      }
      const std::size_t first = ids.size();
      for (const char byte : word) ids.push_back(id_of(byte));
      ids.resize(first + merges_.apply(std::span(ids).subspan(first)));
      if (known.size() < most_known) known.try_emplace(key, first, ids.size());
      return ids.size() < most;
    };
    const auto add_id = [&](std::uint32_t id) {
      ids.push_back(id);
      return ids.size() < most;
    };
    const auto add_words = [&](std::string_view piece) {
      if (!settings_.add_prefix_space || piece.starts_with(' '))
        return words_.split(piece, add_word);
      return words_.split(std::string(" ").append(piece), add_word);
    };
    added_.split(
        text,
        [&](std::string_view piece) { return added_normalized_.split(piece, add_words, add_id); },
        add_id);
  }

  /// A tokeniser that was trained with no initial alphabet lacks the bytes that it never saw, which
  /// transformers then drops without a word.
  [[nodiscard]] EGG_PER_TARGET std::uint32_t id_of(char byte) const {
    const std::uint32_t id = byte_ids_[static_cast<std::uint8_t>(byte)];
    if (id != UINT32_MAX) return id;
    throw error("the tokeniser has no token for the byte '" + detail::printable({&byte, 1}, false) +
                "': take it out of the text, or train the tokeniser with an initial_alphabet");
  }

  EGG_PER_TARGET id_table read_tokens(const std::filesystem::path& folder,
                                      const detail::setting& pipeline,
                                      const detail::setting& entries) {
    entries.require_that(entries.json().is_object(), "ids by token, as in byte-pair encoding");
    settings_ = detail::tokenizer_settings_reader(folder, pipeline, entries).read();
    std::vector<std::string> texts(entries.json().size());
    id_table ids = read_vocabulary(entries, texts);
    for (const detail::added_token& token : settings_.added) {
      const auto known = ids.find(token.content);
      const bool is_new = known == ids.end();
      if (token.id != (is_new ? texts.size() : known->second) || token.id >= max_classes ||
          token.content.empty() || token.content.size() > max_token_bytes) {
        detail::throw_file_error(folder, "the added token '" + token.content.substr(0, 80) +
                                             "' must have 1 to 4096 bytes, and its id in the "
                                             "vocabulary or else the next below 262144, not " +
                                             std::to_string(token.id) +
                                             ": save the tokeniser again");
      }
      if (is_new) texts.push_back(token.content);
      if (token.special && settings_.split_special_tokens) continue;
      (token.normalized ? added_normalized_ : added_).add(token);
    }
    // GPT2Config's default is an id of GPT-2's own vocabulary.
    if (settings_.end_of_text >= texts.size()) settings_.end_of_text.reset();
    for (const auto& named : {settings_.before, settings_.after}) {
      if (named.empty() || std::ranges::max(named) < texts.size()) continue;
      detail::throw_file_error(folder, "the id " + std::to_string(std::ranges::max(named)) +
                                           " starts or ends a text, but is no token's: correct "
                                           "the post_processor");
    }
    vocab_ = vocabulary::from_texts(texts);
    return ids;
  }

  EGG_PER_TARGET id_table read_vocabulary(const detail::setting& entries,
                                          std::vector<std::string>& texts) {
    const auto refuse = [&](const std::string& cause) {
      detail::throw_file_error(entries.file(), cause + ": use the tokeniser of a GPT-2 model");
    };
    if (texts.size() > max_classes) refuse("it has more than 262144 tokens");
    id_table ids(texts.size());
    byte_ids_.fill(UINT32_MAX);
    for (const auto& [written, number] :
         entries.json().get_ref<const nlohmann::json::object_t&>()) {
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
    return ids;
  }

  /// Returns the id that the rule makes, or nothing if any of the three is no token.
  EGG_PER_TARGET std::optional<std::uint32_t> add_merge(const std::string& first,
                                                        const std::string& second,
                                                        const id_table& ids) {
    const auto left = ids.find(first);
    const auto right = ids.find(second);
    const auto joined = ids.find(first + second);
    if (left == ids.end() || right == ids.end() || joined == ids.end()) return std::nullopt;
    merges_.add(left->second, right->second, joined->second);
    return joined->second;
  }

  /// The same for two tokens with a space between them.
  EGG_PER_TARGET std::optional<std::uint32_t> add_merge(const std::string& line,
                                                        const id_table& ids) {
    const std::size_t space = line.find(' ');
    if (space == std::string::npos) return std::nullopt;
    return add_merge(line.substr(0, space), line.substr(space + 1), ids);
  }

  EGG_PER_TARGET void read_merges(const detail::setting& rules, const id_table& ids) {
    rules.require_that(rules.json().is_array(), "a list");
    for (const detail::setting& rule : rules.items()) {
      const nlohmann::json& pair = rule.json();
      const bool is_pair =
          pair.is_array() && pair.size() == 2 && pair[0].is_string() && pair[1].is_string();
      const auto made = is_pair
                            ? add_merge(pair[0].get<std::string>(), pair[1].get<std::string>(), ids)
                            : add_merge(rule.text(), ids);
      rule.require_that(made.has_value(), "two tokens that join to a third");
    }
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
      const std::optional<std::uint32_t> joined = add_merge(line, ids);
      if (!joined) {
        detail::throw_file_error(path, "line " + std::to_string(number) +
                                           " is not two tokens that join to one of vocab.json: "
                                           "download both files again");
      }
      is_made[*joined] = true;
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
  detail::tokenizer_settings settings_;
  detail::added_token_finder added_;
  detail::added_token_finder added_normalized_;
  detail::merge_rules merges_;
  detail::word_splitter words_;
};

}  // namespace egg
