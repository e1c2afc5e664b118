// The class that transformers' AutoTokenizer picks for a folder. Only the generic one follows the
// steps in tokenizer.json. The others build their own, from a few flags in tokenizer_config.json.
#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "egg/io/model_settings.hpp"
#include "egg/io/tokenizer_pipeline.hpp"

namespace egg::detail::inline EGG_TARGET {

enum class tokenizer_class : std::uint8_t { generic, gpt2, llama, qwen2, other };

class tokenizer_class_reader {
 public:
  /// Takes tokenizer.json, tokenizer_config.json and config.json, each null if it is missing.
  tokenizer_class_reader(setting file, setting config, const setting& model)
      : file_(std::move(file)),
        config_(std::move(config)),
        name_((config_["tokenizer_class"].is_given() ? config_ : model)["tokenizer_class"]),
        model_type_(model["model_type"]) {}

  [[nodiscard]] tokenizer_class chosen() const {
    const std::optional<tokenizer_class> named = named_class();
    // transformers distrusts the name for the model types qwen2 and mistral.
    if (!file_.is_given()) {
      if (model_type_.json() == "qwen2") return tokenizer_class::qwen2;
      return named.value_or(usual_class().value_or(tokenizer_class::gpt2));
    }
    if (!named && !config_.is_given()) return tokenizer_class::generic;
    if (model_type_.json() == "qwen2") return tokenizer_class::qwen2;
    if (usual_class() == tokenizer_class::generic) return tokenizer_class::generic;
    if (named == tokenizer_class::llama && has_byte_level()) return tokenizer_class::generic;
    return named.value_or(usual_class().value_or(tokenizer_class::generic));
  }

  [[nodiscard]] tokenizer_pipeline pipeline() const {
    const tokenizer_class kind = chosen();
    if (!file_.is_given()) {
      name_.require_that(
          kind == tokenizer_class::gpt2 || kind == tokenizer_class::qwen2,
          R"("GPT2Tokenizer" and "Qwen2Tokenizer" where there is no tokenizer.json)");
      return pipeline_of(kind);
    }
    if (kind == tokenizer_class::generic) return pipeline_reader().read(file_);
    tokenizer_pipeline built = pipeline_of(kind);
    // Where egg cannot tell which of the two transformers would follow, they must agree.
    if (kind == tokenizer_class::other) {
      name_.require_that(built == pipeline_reader().read(file_),
                         "the generic class and those of GPT-2, Llama and Qwen2, unless "
                         "tokenizer.json has GPT-2's steps");
    } else if (model_type_.is_given() && model_type_.json() != "llama" && !usual_class()) {
      model_type_.require_that(built == pipeline_reader().read(file_),
                               "gpt2, llama, mistral, qwen2 and qwen3, unless tokenizer.json has "
                               "the steps of the tokenizer_class");
    }
    return built;
  }

 private:
  [[nodiscard]] std::optional<tokenizer_class> named_class() const {
    if (!name_.is_given()) return std::nullopt;
    std::string_view name = name_.text();
    if (name.ends_with("Fast")) name.remove_suffix(4);
    if (name == "GPT2Tokenizer") return tokenizer_class::gpt2;
    if (name == "LlamaTokenizer") return tokenizer_class::llama;
    if (name == "Qwen2Tokenizer") return tokenizer_class::qwen2;
    const bool is_generic = name == "TokenizersBackend" || name == "PreTrainedTokenizer";
    return is_generic ? tokenizer_class::generic : tokenizer_class::other;
  }

  /// The class that transformers has for the model's type. It has none for llama.
  [[nodiscard]] std::optional<tokenizer_class> usual_class() const {
    const nlohmann::json& type = model_type_.json();
    if (type == "gpt2") return tokenizer_class::gpt2;
    if (type == "qwen2" || type == "qwen3") return tokenizer_class::qwen2;
    if (type == "mistral") return tokenizer_class::generic;
    return std::nullopt;
  }

  [[nodiscard]] bool has_byte_level() const {
    bool found = file_["decoder"]["type"].json() == "ByteLevel";
    for (const setting& step : steps_of(file_["pre_tokenizer"], "pretokenizers")) {
      found = found || step["type"].json() == "ByteLevel";
    }
    return found;
  }

  [[nodiscard]] tokenizer_pipeline pipeline_of(tokenizer_class kind) const {
    const bool adds_space = config_["add_prefix_space"].flag(kind == tokenizer_class::llama);
    tokenizer_pipeline made;
    if (kind == tokenizer_class::llama) {
      const prepend_scheme scheme =
          config_["legacy"].flag(false) ? prepend_scheme::always : prepend_scheme::first;
      made.splits.push_back(metaspace_step(adds_space ? scheme : prepend_scheme::never, false));
      made.byte_fallback = true;
      made.strips_space = adds_space;
      return made;
    }
    if (kind == tokenizer_class::qwen2) {
      made.normalizers.push_back(normalizer_step::nfc);
      made.splits.push_back(
          {for_pcre2(R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
                     R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)")});
    }
    made.splits.push_back(byte_level_step(adds_space, kind != tokenizer_class::qwen2));
    made.is_byte_level = true;
    return made;
  }

  setting file_;
  setting config_;
  setting name_;
  setting model_type_;
};

}  // namespace egg::detail::inline EGG_TARGET
