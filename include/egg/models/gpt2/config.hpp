// A GPT-2's sizes, from its config.json. A missing key has the default of Hugging Face's
// GPT2Config.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "egg/core/operands.hpp"
#include "egg/io/model_settings.hpp"

namespace egg::detail::inline EGG_TARGET {

struct gpt2_config {
  std::size_t vocabulary;
  std::size_t context;
  std::size_t width;
  std::size_t layers;
  std::size_t heads;
  std::size_t hidden;
  float epsilon;
  bool scales_by_head_size;
  bool scales_by_layer;
  bool ties_head;

  [[nodiscard]] std::size_t head_size() const { return width / heads; }
};

inline gpt2_config read_gpt2_config(const std::filesystem::path& folder) {
  const std::filesystem::path path = model_file(folder, "config.json");
  const nlohmann::json config = read_model_json(path);
  const auto field = [&](const char* key, const nlohmann::json& fallback) {
    const auto found = config.find(key);
    return found == config.end() || found->is_null() ? fallback : *found;
  };
  const auto require_that = [&](bool holds, const char* key, const std::string& wanted) {
    if (holds) return;
    throw_file_error(path, std::string(key) + " is " + field(key, nullptr).dump().substr(0, 80) +
                               ", but must be " + wanted + ": choose a GPT-2 or DistilGPT-2 model");
  };
  const auto count = [&](const char* key, std::size_t fallback, std::size_t limit) {
    const nlohmann::json value = field(key, fallback);
    require_that(value.is_number_unsigned() && value >= 1U && value <= limit, key,
                 "from 1 to " + std::to_string(limit));
    return value.get<std::size_t>();
  };
  const auto flag = [&](const char* key, bool fallback) {
    require_that(field(key, fallback).is_boolean(), key, "true or false");
    return field(key, fallback).get<bool>();
  };

  require_that(field("model_type", "gpt2") == "gpt2", "model_type",
               "\"gpt2\", the one architecture that egg runs");
  require_that(!field("model_type", nullptr).is_null() ||
                   field("architectures", "GPT2").dump().find("GPT2") != std::string::npos,
               "architectures", "GPT-2's");
  const nlohmann::json function = field("activation_function", "gelu_new");
  require_that(function == "gelu_new" || function == "gelu_fast" || function == "gelu_pytorch_tanh",
               "activation_function", "\"gelu_new\"");
  const nlohmann::json epsilon = field("layer_norm_epsilon", 1e-5);
  require_that(epsilon.is_number() && epsilon >= 1e-30 && epsilon <= 1, "layer_norm_epsilon",
               "from 1e-30 to 1");
  const std::size_t width = count("n_embd", 768, 1 << 16);
  const std::size_t heads = count("n_head", 12, 1 << 16);
  require_that(width % heads == 0, "n_head", "a divisor of n_embd");
  return {.vocabulary = count("vocab_size", 50257, max_classes),
          .context = count("n_positions", 1024, 1 << 17),
          .width = width,
          .layers = count("n_layer", 12, 1024),
          .heads = heads,
          .hidden = count("n_inner", 4 * width, 1 << 18),
          .epsilon = epsilon.get<float>(),
          .scales_by_head_size = flag("scale_attn_weights", true),
          .scales_by_layer = flag("scale_attn_by_inverse_layer_idx", false),
          .ties_head = flag("tie_word_embeddings", true)};
}

/// The ids below `tokens` that `key` names, one or several: in generation_config.json if it has the
/// key, and otherwise in config.json. Others are GPT2Config's default, left over from GPT-2's size.
inline std::vector<std::uint32_t> generation_ids(const std::filesystem::path& folder,
                                                 const char* key, std::size_t tokens) {
  const settings_file generation(folder, "generation_config.json");
  const settings_file model(folder, "config.json");
  const setting given = generation[key].is_given() ? generation[key] : model[key];
  std::vector<std::uint32_t> ids;
  for (const setting& each : given.json().is_number() ? std::vector{given} : given.items()) {
    if (each.id() < tokens) ids.push_back(each.id());
  }
  return ids;
}

}  // namespace egg::detail::inline EGG_TARGET
