// What a Hugging Face folder says of its tokeniser, beside the vocabulary and the merges. Where its
// files disagree, the same one wins as in transformers.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "egg/io/added_tokens.hpp"
#include "egg/io/model_settings.hpp"
#include "egg/io/tokenizer_class.hpp"
#include "egg/io/tokenizer_pipeline.hpp"

namespace egg::detail::inline EGG_TARGET {

struct tokenizer_settings {
  std::vector<added_token> added;  ///< in the order of their ids
  tokenizer_pipeline pipeline;
  bool split_special_tokens = false;
  std::vector<std::uint32_t> before;  ///< the ids that start every text
  std::vector<std::uint32_t> after;
  std::optional<std::uint32_t> end_of_text;
};

class tokenizer_settings_reader {
 public:
  /// `pipeline` is tokenizer.json, or null for a folder without it. `vocabulary` has the ids by how
  /// a token is written.
  tokenizer_settings_reader(const std::filesystem::path& folder, setting pipeline,
                            setting vocabulary)
      : folder_(folder),
        pipeline_(std::move(pipeline)),
        vocabulary_(std::move(vocabulary)),
        config_(folder, "tokenizer_config.json"),
        special_map_(folder, "special_tokens_map.json"),
        model_(folder, "config.json") {}

  tokenizer_settings read() {
    config_["do_lower_case"].require_default(false);
    config_["fix_mistral_regex"].require_default(false);
    config_["clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"]
        .require_default(false);
    // It names Python code that takes the place of the class.
    config_["auto_map"].require_default(nullptr);
    const tokenizer_class_reader classes(pipeline_, config_.all(), model_.all());
    class_ = classes.chosen();
    made_.pipeline = classes.pipeline();
    read_added_tokens();
    made_.split_special_tokens = config_["split_special_tokens"].flag(false);
    made_.end_of_text = end_of_text();
    if (pipeline_.is_given()) {
      read_post_processor(pipeline_["post_processor"]);
    } else {
      made_.before = added_by("add_bos_token", "bos_token");
      made_.after = added_by("add_eos_token", "eos_token");
    }
    for (const auto& [content, token] : added_) made_.added.push_back(token);
    std::ranges::sort(made_.added, {}, &added_token::id);
    return made_;
  }

 private:
  static constexpr const char* usual_end = "<|endoftext|>";

  /// The token that a flag such as add_bos_token asks for, or none.
  [[nodiscard]] std::vector<std::uint32_t> added_by(const char* flag, const char* role) const {
    if (!config_[flag].flag(false)) return {};
    const std::optional<std::uint32_t> id =
        in_role(role).is_given() ? id_in_role(role) : made_.end_of_text;
    config_[flag].require_that(id.has_value(), std::string("false where there is no ") + role);
    return {id.value_or(0)};
  }

  /// ByteLevel only trims the offsets of tokens, which egg does not report.
  void read_post_processor(const setting& outer) {
    for (const setting& step : steps_of(outer, "processors")) {
      if (step["type"].json() == "ByteLevel") continue;
      step["type"].require_that(step["type"].json() == "TemplateProcessing",
                                R"("ByteLevel" and "TemplateProcessing")");
      std::vector<std::uint32_t> before;
      int texts = 0;
      for (const setting& piece : step["single"].items()) {
        if (piece["Sequence"].is_given()) {
          ++texts;
          continue;
        }
        const setting ids = step["special_tokens"][piece["SpecialToken"]["id"].text()]["ids"];
        ids.require_that(ids.is_given(), "a list of ids");
        for (const setting& id : ids.items())
          (texts == 0 ? before : made_.after).push_back(id.id());
      }
      step["single"].require_that(texts == 1, "a template that has the text once");
      made_.before.insert(made_.before.begin(), before.begin(), before.end());
    }
  }

  /// A token is written as its text, or as an object.
  static added_token token_from(const setting& entry, bool is_special) {
    if (entry.json().is_string()) {
      return {.content = entry.text(), .normalized = !is_special, .special = is_special};
    }
    const bool special = entry["special"].flag(is_special);
    return {entry["content"].text(),
            0,
            entry["single_word"].flag(false),
            entry["lstrip"].flag(false),
            entry["rstrip"].flag(false),
            entry["normalized"].flag(!special),
            special};
  }

  void add(added_token token, std::uint32_t id) {
    token.id = id;
    added_[token.content] = token;
  }

  void read_added_tokens() {
    const settings_file oldest(folder_, "added_tokens.json");
    const setting by_id = config_["added_tokens_decoder"];
    for (const auto& entry : oldest.all().json().items()) {
      add({.content = entry.key(), .normalized = true}, oldest[entry.key()].id());
    }
    // A class that builds its own steps looks in tokenizer.json only if the config has no list.
    const bool reads_pipeline = class_ == tokenizer_class::generic || !by_id.is_given();
    for (const setting& entry : pipeline_["added_tokens"].items()) {
      if (reads_pipeline) add(token_from(entry, false), entry["id"].id());
    }
    for (const auto& entry : by_id.json().items()) {
      const std::string& key = entry.key();
      std::uint32_t id = 0;
      const auto parsed = std::from_chars(key.data(), key.data() + key.size(), id);
      by_id.require_that(parsed.ec == std::errc{} && parsed.ptr == key.data() + key.size(),
                         "tokens by their ids");
      add(token_from(by_id[key], false), id);
    }
    for (const char* role : {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token",
                             "cls_token", "mask_token"}) {
      if (in_role(role).is_given()) add_special(in_role(role));
    }
    for (const char* list : {"additional_special_tokens", "extra_special_tokens"}) {
      for (const setting& entry : in_role(list).items()) add_special(entry);
    }
    if (!added_.contains(usual_end) && vocabulary_[usual_end].is_given()) {
      add({.content = usual_end, .special = true}, vocabulary_[usual_end].id());
    }
  }

  /// A token that has a role is found whole, even if it is only in the vocabulary.
  void add_special(const setting& entry) {
    const added_token token = token_from(entry, true);
    if (const auto found = added_.find(token.content); found != added_.end()) {
      // Qwen2Tokenizer adds these again, without their flags.
      if (class_ == tokenizer_class::qwen2) add({.content = token.content}, found->second.id);
      found->second.special = true;
      return;
    }
    entry.require_that(vocabulary_[token.content].is_given(), "a token that has an id");
    add(token, vocabulary_[token.content].id());
  }

  [[nodiscard]] setting in_role(const char* role) const {
    const bool map_wins =
        special_map_[role].is_given() && !config_["added_tokens_decoder"].is_given();
    if (map_wins) return special_map_[role];
    if (class_ != tokenizer_class::llama || config_.all().json().contains(role))
      return config_[role];
    static const nlohmann::json llama_defaults = {
        {"unk_token", "<unk>"}, {"bos_token", "<s>"}, {"eos_token", "</s>"}};
    return setting(llama_defaults, config_.all().file(), "")[role];
  }

  [[nodiscard]] std::optional<std::uint32_t> id_in_role(const char* role) const {
    if (!in_role(role).is_given()) return std::nullopt;
    return added_.at(token_from(in_role(role), true).content).id;
  }

  [[nodiscard]] std::optional<std::uint32_t> end_of_text() const {
    if (const auto named = id_in_role("eos_token")) return named;
    if (added_.contains(usual_end)) return added_.at(usual_end).id;
    const setting ids = model_["eos_token_id"];
    if (ids.json().empty()) return std::nullopt;
    return (ids.json().is_array() ? ids.items().front() : ids).id();
  }

  std::filesystem::path folder_;
  setting pipeline_;
  setting vocabulary_;
  settings_file config_;
  settings_file special_map_;
  settings_file model_;
  tokenizer_class class_ = tokenizer_class::generic;
  std::map<std::string, added_token> added_;
  tokenizer_settings made_;
};

}  // namespace egg::detail::inline EGG_TARGET
