// From `--model` to the folder that holds the model.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "egg/io/model_files.hpp"

namespace egg::cli {

/// Where huggingface_hub keeps what it downloads: by the first of these variables that is set.
inline std::optional<std::filesystem::path> hub_cache() {
  for (const auto& [variable, below] : {std::pair{"HF_HUB_CACHE", "."},
                                        {"HUGGINGFACE_HUB_CACHE", "."},
                                        {"HF_HOME", "hub"},
                                        {"XDG_CACHE_HOME", "huggingface/hub"},
                                        {"HOME", ".cache/huggingface/hub"}}) {
    const char* value = std::getenv(variable);
    if (value == nullptr || *value == '\0') continue;
    std::string folder = value;
    const char* home = std::getenv("HOME");
    if (folder.starts_with("~/") && home != nullptr) folder.replace(0, 1, home);
    return std::filesystem::path(folder) / below;
  }
  return std::nullopt;
}

/// The snapshot of a model's main branch. The hub gives the names without a publisher to the two
/// that took over GPT-2 and DistilGPT-2, so nobody else's model answers to one.
inline std::optional<std::filesystem::path> cached_model(const std::string& publisher,
                                                         const std::string& name) {
  const std::optional<std::filesystem::path> cache = hub_cache();
  if (!cache) return std::nullopt;
  std::vector<std::string> prefixes = {"", "openai-community--", "distilbert--"};
  if (!publisher.empty()) prefixes = {publisher + "--"};
  for (const std::string& prefix : prefixes) {
    const std::filesystem::path model = *cache / ("models--" + prefix).append(name);
    std::string revision;
    std::error_code ignored;
    if (std::ifstream(model / "refs" / "main") >> revision &&
        is_directory(model / "snapshots" / revision, ignored)) {
      return model / "snapshots" / revision;
    }
  }
  return std::nullopt;
}

inline bool has_tokenizer(const std::filesystem::path& folder) {
  return detail::has_model_file(folder, "tokenizer.json") ||
         detail::has_model_file(folder, "vocab.json");
}

/// A folder, or else a name, with or without its publisher, under ./models or in the hub's cache. A
/// mistyped path must not pass for a name.
inline std::filesystem::path model_folder(const std::string& model) {
  namespace fs = std::filesystem;
  fs::path given =
      model.size() > 1 && model.ends_with('/') ? fs::path(model).parent_path() : fs::path(model);
  if (has_tokenizer(given) && !given.empty()) return given;
  const fs::path publisher = given.parent_path();
  const bool is_name = !given.empty() && !publisher.has_parent_path();
  fs::path named = "models" / given.filename();
  // scripts/download-gpt2 leaves a file that is named after the publisher.
  std::error_code ignored;
  if (is_name && has_tokenizer(named) &&
      (publisher.empty() ||
       (!exists(publisher, ignored) && exists(named / (".from-" + publisher.string()), ignored)))) {
    return named;
  }
  // A folder of weights that lacks its tokeniser is still the user's own model.
  if (is_name && !detail::has_model_file(given, "config.json") &&
      !(publisher.empty() && detail::has_model_file(named, "config.json"))) {
    if (const auto cached = cached_model(publisher, given.filename())) return *cached;
  }
  if (is_directory(given, ignored)) return given;
  if (is_name && publisher.empty() && is_directory(named, ignored)) return named;
  detail::throw_file_error(given,
                           "--model is no folder, here, under ./models or in the Hugging Face "
                           "cache: name the folder that holds config.json, or get one with "
                           "`hf download NAME` or scripts/download-gpt2");
}

}  // namespace egg::cli
