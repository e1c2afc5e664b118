// The steps between a text and its tokens, as tokenizer.json describes them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "egg/core/error.hpp"
#include "egg/io/file_error.hpp"
#include "egg/io/model_settings.hpp"
#include "egg/io/normalizer.hpp"
#include "egg/io/split_pattern.hpp"
#include "egg/io/word_splitter.hpp"

namespace egg::detail::inline EGG_TARGET {

struct tokenizer_pipeline {
  std::vector<normalizer_step> normalizers;
  std::vector<split_step> splits;
  /// Whether merging starts from a word's bytes, as in GPT-2, or else from its characters, as in
  /// SentencePiece.
  bool is_byte_level = false;
  bool ignore_merges = false;  ///< a word that is in the vocabulary is one token
  bool byte_fallback = false;  ///< a character that is not in it is spelled as <0xE2><0x82><0xAC>
  std::string unk_token;       ///< for what still has no token; empty for none
  bool fuse_unk = false;       ///< one of those stands for a run
  bool strips_space = false;   ///< decoding drops a space that starts the text

  bool operator==(const tokenizer_pipeline&) const = default;
};

inline split_step byte_level_step(bool add_prefix_space, bool use_regex) {
  constexpr const char* words =
      R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
  return {.pattern = use_regex ? for_pcre2(words) : "",
          .prepend = add_prefix_space ? prepend_scheme::always : prepend_scheme::never};
}

inline split_step metaspace_step(prepend_scheme prepend, bool splits) {
  return {
      .pattern = splits ? R"(\x{2581}[^\x{2581}]*)" : "", .prepend = prepend, .marks_spaces = true};
}

/// The members of a Sequence, which has them under `key`; or else the one step; or none.
inline std::vector<setting> steps_of(const setting& outer, const char* key) {
  if (!outer.is_given()) return {};
  if (outer["type"].json() != "Sequence") return {outer};
  outer[key].require_that(outer[key].json().size() <= 16, "up to 16 steps");
  return outer[key].items();
}

class pipeline_reader {
 public:
  tokenizer_pipeline read(const setting& file) {
    for (const setting& step : steps_of(file["normalizer"], "normalizers")) read_normalizer(step);
    for (const setting& step : steps_of(file["pre_tokenizer"], "pretokenizers")) read_split(step);
    read_model(file["model"]);
    if (made_.is_byte_level) {
      file["decoder"]["type"].require_default("ByteLevel");
    } else {
      read_sentencepiece_decoder(file["decoder"]);
    }
    return made_;
  }

 private:
  static void require_value(const setting& given, const nlohmann::json& followed) {
    given.require_that(given.json() == followed, followed.dump());
  }

  void read_normalizer(const setting& step) {
    const setting type = step["type"];
    if (type.json() == "Prepend") {
      require_value(step["prepend"], space_mark);
      made_.normalizers.push_back(normalizer_step::prepend_mark);
    } else if (type.json() == "Replace") {
      require_value(step["pattern"]["String"], " ");
      require_value(step["content"], space_mark);
      made_.normalizers.push_back(normalizer_step::mark_spaces);
    } else {
      type.require_that(type.json() == "NFC", R"("NFC", "Prepend" and "Replace")");
      made_.normalizers.push_back(normalizer_step::nfc);
    }
  }

  void read_split(const setting& step) {
    const setting type = step["type"];
    // A later step would see the letters that stand for bytes, and not the text.
    type.require_that(!made_.is_byte_level, R"(steps that come before "ByteLevel")");
    if (type.json() == "ByteLevel") {
      made_.is_byte_level = true;
      made_.splits.push_back(
          byte_level_step(step["add_prefix_space"].flag(false), step["use_regex"].flag(true)));
    } else if (type.json() == "Digits") {
      made_.splits.push_back({step["individual_digits"].flag(false) ? R"(\p{N})" : R"(\p{N}+)"});
    } else if (type.json() == "Metaspace") {
      require_value(step["replacement"], space_mark);
      made_.splits.push_back(metaspace_step(scheme_of(step), step["split"].flag(true)));
    } else {
      type.require_that(type.json() == "Split",
                        R"("ByteLevel", "Digits", "Metaspace" and "Split")");
      require_value(step["behavior"], "Isolated");
      step["invert"].require_default(false);
      made_.splits.push_back({pattern_of(step["pattern"]["Regex"])});
    }
  }

  static prepend_scheme scheme_of(const setting& metaspace) {
    const setting scheme = metaspace["prepend_scheme"];
    if (scheme.json() == "never" || !metaspace["add_prefix_space"].flag(true)) {
      return prepend_scheme::never;
    }
    if (scheme.json() == "first") return prepend_scheme::first;
    scheme.require_that(!scheme.is_given() || scheme.json() == "always",
                        R"("always", "first" and "never")");
    return prepend_scheme::always;
  }

  static std::string pattern_of(const setting& regex) {
    regex.require_that(!regex.text().empty(), "a pattern that is not empty");
    try {
      std::string pattern = for_pcre2(regex.text());
      [[maybe_unused]] const unicode_pattern compiles(pattern);
      return pattern;
    } catch (const error& cause) {
      throw_file_error(regex.file(), regex.name() + ": " + cause.what());
    }
  }

  void read_model(const setting& model) {
    model["dropout"].require_default(0);
    model["continuing_subword_prefix"].require_default("");
    model["end_of_word_suffix"].require_default("");
    made_.ignore_merges = model["ignore_merges"].flag(false);
    made_.byte_fallback = model["byte_fallback"].flag(false);
    if (!model["unk_token"].is_given()) return;
    made_.unk_token = model["unk_token"].text();
    made_.fuse_unk = model["fuse_unk"].flag(false);
  }

  void read_sentencepiece_decoder(const setting& decoder) {
    const std::vector<setting> steps = steps_of(decoder, "decoders");
    std::string types;
    for (const setting& step : steps) types += step["type"].text() + " ";
    made_.strips_space = types == "Replace ByteFallback Fuse Strip ";
    decoder.require_that(made_.strips_space || types == "Replace ByteFallback Fuse ",
                         "Replace, ByteFallback, Fuse and perhaps Strip, where the pre_tokenizer "
                         "has no ByteLevel");
    require_value(steps.front()["pattern"]["String"], space_mark);
    require_value(steps.front()["content"], " ");
    if (!made_.strips_space) return;
    require_value(steps.back()["content"], " ");
    require_value(steps.back()["start"], 1);
    require_value(steps.back()["stop"], 0);
  }

  tokenizer_pipeline made_;
};

}  // namespace egg::detail::inline EGG_TARGET
