// The byte-pair tokenisers of GPT-2 and the Llama family, from a model folder's tokenizer.json, or
// its vocab.json and merges.txt.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <unordered_map>
#include <utility>
#include <vector>

#include "egg/io/added_tokens.hpp"
#include "egg/io/bpe_alphabet.hpp"
#include "egg/io/merge_rules.hpp"
#include "egg/io/merges_reader.hpp"
#include "egg/io/model_files.hpp"
#include "egg/io/normalizer.hpp"
#include "egg/io/tokenizer_settings.hpp"
#include "egg/io/vocabulary.hpp"
#include "egg/io/word_splitter.hpp"

namespace egg {

class bpe_tokenizer {
 public:
  EGG_PER_TARGET static bpe_tokenizer load(const std::filesystem::path& folder) {
    return load(folder, nullptr);
  }

  /// `to_nfc` takes the place of utf8proc. The tokeniser keeps it, and calls it from the thread
  /// that loads or encodes, only for text that NFC might change.
  EGG_PER_TARGET static bpe_tokenizer load(const std::filesystem::path& folder,
                                           const nfc_function& to_nfc) {
    bpe_tokenizer made;
    const detail::settings_file pipeline(folder, "tokenizer.json");
    if (pipeline.all().is_given()) {
      const detail::setting model = pipeline["model"];
      model["type"].require_default("BPE");
      detail::merges_reader rules(made.read_tokens(folder, pipeline.all(), model["vocab"], to_nfc));
      made.merges_ = rules.read(model["merges"]);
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
    detail::merges_reader rules(
        made.read_tokens(folder, pipeline.all(), {entries, path, ""}, to_nfc));
    made.merges_ = rules.read(detail::model_file(folder, "merges.txt"));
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
  /// has a token is allowed, and `decode` gives it back, unless the settings rewrite the text.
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

  /// The bytes of the ids as a text of their own: without special tokens, and without the space
  /// that SentencePiece puts first. A model may have more logits than there are tokens, so ids
  /// beyond the vocabulary are left out too.
  [[nodiscard]] EGG_PER_TARGET std::string decode_reply(std::span<const std::uint32_t> ids) const {
    std::string text;
    for (const std::uint32_t id : ids) {
      if (id < is_special_.size() && !is_special_[id]) text += vocab_.text(id);
    }
    if (settings_.pipeline.strips_space && text.starts_with(' ')) text.erase(0, 1);
    return text;
  }

  EGG_COPYABLE(bpe_tokenizer);

 private:
  EGG_PER_TARGET bpe_tokenizer() = default;

  /// Stops at the end of the word that brings `ids` to `most`.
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
      alphabet_.spell(word, ids);
      ids.resize(first + merges_.apply(std::span(ids).subspan(first)));
      if (known.size() < most_known) known.try_emplace(key, first, ids.size());
      return ids.size() < most;
    };
    const auto add_id = [&](std::uint32_t id) {
      ids.push_back(id);
      return ids.size() < most;
    };
    const std::size_t first_id = ids.size();
    const auto add_words = [&](std::string_view piece) {
      return words_.split(piece, ids.size() == first_id, add_word);
    };
    std::string storage;
    const auto add_piece = [&](std::string_view piece) {
      return added_normalized_.split(normalizer_.apply(piece, storage), add_words, add_id);
    };
    added_.split(text, add_piece, add_id);
  }

  EGG_PER_TARGET detail::id_table read_tokens(const std::filesystem::path& folder,
                                              const detail::setting& pipeline,
                                              const detail::setting& entries,
                                              const nfc_function& to_nfc) {
    entries.require_that(entries.json().is_object(), "ids by token, as in byte-pair encoding");
    settings_ = detail::tokenizer_settings_reader(folder, pipeline, entries).read();
    normalizer_ = detail::normalizer(settings_.pipeline.normalizers, to_nfc);
    alphabet_ = detail::bpe_alphabet(settings_.pipeline);
    std::vector<std::string> texts(entries.json().size());
    detail::id_table ids = read_vocabulary(entries, texts);
    read_added_tokens(folder, ids, texts);
    for (const detail::split_step& step : settings_.pipeline.splits) words_.add(step);
    // SentencePiece would merge a whole text as one word. Short words are faster, and come again.
    if (alphabet_.may_cut_at_marks()) words_.add({R"(\x{2581}*[^\x{2581}]*)"});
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

  EGG_PER_TARGET void read_added_tokens(const std::filesystem::path& folder,
                                        const detail::id_table& ids,
                                        std::vector<std::string>& texts) {
    is_special_.resize(texts.size());
    for (detail::added_token token : settings_.added) {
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
      std::string storage;
      const std::string content(token.normalized ? normalizer_.apply(token.content, storage)
                                                 : token.content);
      if (is_new) texts.emplace_back();
      // A token stands for what it matches, with any space that the normaliser put before it.
      if (is_new || content != token.content) {
        texts[token.id] =
            settings_.pipeline.is_byte_level ? content : detail::sentencepiece_text(content);
      }
      is_special_.resize(texts.size());
      is_special_[token.id] = token.special;
      if (token.special && settings_.split_special_tokens) continue;
      token.content = content;
      (token.normalized ? added_normalized_ : added_).add(token);
    }
  }

  EGG_PER_TARGET detail::id_table read_vocabulary(const detail::setting& entries,
                                                  std::vector<std::string>& texts) {
    const auto refuse = [&](const std::string& cause) {
      detail::throw_file_error(entries.file(),
                               cause + ": use the tokeniser that came with the model");
    };
    if (texts.size() > max_classes) refuse("it has more than 262144 tokens");
    detail::id_table ids(texts.size());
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
      texts[id] = alphabet_.add(written, id);
    }
    return ids;
  }

  vocabulary vocab_;
  std::vector<bool> is_special_;
  detail::tokenizer_settings settings_;
  detail::added_token_finder added_;
  detail::normalizer normalizer_;
  detail::added_token_finder added_normalized_;
  detail::word_splitter words_;
  detail::bpe_alphabet alphabet_;
  detail::merge_rules merges_;
};

}  // namespace egg
