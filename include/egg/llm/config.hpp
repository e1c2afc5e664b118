// A pretrained model's architecture and sizes, from its config.json. A missing key has the default
// that transformers gives it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "egg/core/operands.hpp"
#include "egg/io/model_settings.hpp"
#include "egg/ops/float_rope.hpp"

namespace egg::detail::inline EGG_TARGET {

/// GPT-2 has learned positions, layer norms and a GELU. Llama has rotary positions, RMS norms and a
/// gated MLP.
enum class model_family : std::uint8_t { gpt2, llama };

struct llm_config {
  model_family family;
  std::size_t vocabulary;
  std::size_t context;
  std::size_t width;
  std::size_t layers;
  std::size_t heads;
  std::size_t kv_heads;
  std::size_t head_size;
  std::size_t hidden;
  float epsilon;
  bool ties_head;
  bool scales_by_head_size = true;
  bool scales_by_layer = false;
  bool has_attention_in_bias = true;
  bool has_attention_out_bias = true;
  bool has_mlp_bias = true;
  std::optional<rope_frequencies> rope{};

  [[nodiscard]] bool is_gpt2() const { return family == model_family::gpt2; }
};

inline std::size_t count_in(const setting& given, std::size_t fallback, std::size_t limit) {
  if (!given.is_given()) return fallback;
  const nlohmann::json& value = given.json();
  given.require_that(value.is_number_unsigned() && value >= 1U && value <= limit,
                     "a whole number from 1 to " + std::to_string(limit));
  return value.get<std::size_t>();
}

inline double number_in(const setting& given, std::optional<double> fallback, double lowest,
                        double highest) {
  if (!given.is_given() && fallback) return *fallback;
  const nlohmann::json& value = given.json();
  given.require_that(
      value.is_number() && value >= lowest && value <= highest,
      "a number from " + nlohmann::json(lowest).dump() + " to " + nlohmann::json(highest).dump());
  return value.get<double>();
}

inline llm_config gpt2_config(const setting& config) {
  const setting function = config["activation_function"];
  function.require_that(!function.is_given() || function.json() == "gelu_new" ||
                            function.json() == "gelu_fast" ||
                            function.json() == "gelu_pytorch_tanh",
                        "\"gelu_new\"");
  const std::size_t width = count_in(config["n_embd"], 768, 1 << 16);
  const std::size_t heads = count_in(config["n_head"], 12, 1 << 16);
  config["n_head"].require_that(width % heads == 0, "a divisor of n_embd");
  return {.family = model_family::gpt2,
          .vocabulary = count_in(config["vocab_size"], 50257, max_classes),
          .context = count_in(config["n_positions"], 1024, 1 << 17),
          .width = width,
          .layers = count_in(config["n_layer"], 12, 1024),
          .heads = heads,
          .kv_heads = heads,
          .head_size = width / heads,
          .hidden = count_in(config["n_inner"], 4 * width, 1 << 18),
          .epsilon = static_cast<float>(number_in(config["layer_norm_epsilon"], 1e-5, 1e-30, 1)),
          .ties_head = config["tie_word_embeddings"].flag(true),
          .scales_by_head_size = config["scale_attn_weights"].flag(true),
          .scales_by_layer = config["scale_attn_by_inverse_layer_idx"].flag(false)};
}

/// transformers 5 writes rope_parameters, and earlier releases rope_theta and rope_scaling.
inline rope_frequencies rope_of(const setting& config, const llm_config& sizes) {
  const setting rope =
      config["rope_scaling"].is_given() ? config["rope_scaling"] : config["rope_parameters"];
  const auto either = [&](const char* key) {
    return rope[key].is_given() ? rope[key] : config[key];
  };
  either("partial_rotary_factor").require_default(1);
  config["rope_interleaved"].require_default(false);
  const double theta = number_in(either("rope_theta"), 10'000, 2, 4e9);
  const auto base = static_cast<std::uint64_t>(theta);
  either("rope_theta").require_that(static_cast<double>(base) == theta, "a whole number");

  const setting type = rope["rope_type"].is_given() ? rope["rope_type"] : rope["type"];
  if (!type.is_given() || type.json() == "default") return rope_frequencies(sizes.head_size, base);
  type.require_that(type.json() == "linear" || type.json() == "llama3",
                    R"("default", "linear" and "llama3")");
  rope_scaling scaling{.factor = static_cast<float>(number_in(rope["factor"], {}, 1, 1e6))};
  if (type.json() == "llama3") {
    scaling.original_context = static_cast<float>(
        count_in(either("original_max_position_embeddings"), sizes.context, 1 << 24));
    const double low = number_in(rope["low_freq_factor"], {}, 0, 1e5);
    scaling.low_turns = static_cast<float>(low);
    scaling.high_turns =
        static_cast<float>(number_in(rope["high_freq_factor"], {}, low + 0.1, 1e6));
  }
  return rope_frequencies(sizes.head_size, base, scaling);
}

/// Llama, and those that differ from it only in their biases and defaults.
inline llm_config llama_config(const setting& config, const std::string& type) {
  const bool is_llama = type == "llama";
  const bool is_qwen = type == "qwen2";
  config["hidden_act"].require_default("silu");
  config["use_sliding_window"].require_default(false);
  for (const setting& layer : config["layer_types"].items())
    layer.require_default("full_attention");
  const auto needed = [&](const char* key, std::size_t limit) {
    config[key].require_that(config[key].is_given(), "a config that states it");
    return count_in(config[key], 0, limit);
  };
  const std::size_t width = needed("hidden_size", 1 << 16);
  const std::size_t heads = needed("num_attention_heads", 1 << 16);
  const bool has_attention_bias = is_llama && config["attention_bias"].flag(false);
  llm_config made{.family = model_family::llama,
                  .vocabulary = needed("vocab_size", max_classes),
                  .context = count_in(config["max_position_embeddings"], 2048, 1 << 24),
                  .width = width,
                  .layers = needed("num_hidden_layers", 1024),
                  .heads = heads,
                  .kv_heads = count_in(config["num_key_value_heads"], heads, heads),
                  .head_size = count_in(config["head_dim"], width / heads, max_head_size),
                  .hidden = needed("intermediate_size", 1 << 18),
                  .epsilon = static_cast<float>(number_in(config["rms_norm_eps"], 1e-6, 1e-30, 1)),
                  .ties_head = config["tie_word_embeddings"].flag(false),
                  .has_attention_in_bias = has_attention_bias || is_qwen,
                  .has_attention_out_bias = has_attention_bias,
                  .has_mlp_bias = is_llama && config["mlp_bias"].flag(false)};
  config["num_key_value_heads"].require_that(heads % made.kv_heads == 0,
                                             "a divisor of num_attention_heads");
  config["head_dim"].require_that(
      made.head_size % 2 == 0 && made.head_size > 0 && made.head_size <= max_head_size,
      "heads of an even size up to 1024");
  made.rope = rope_of(config, made);
  // Within its window, a sliding attention sees every position.
  if (type == "mistral") {
    const std::size_t unset = config.json().contains("sliding_window") ? made.context : 4096;
    made.context = std::min(made.context, count_in(config["sliding_window"], unset, 1 << 24));
  }
  return made;
}

inline llm_config read_llm_config(const std::filesystem::path& folder) {
  const std::filesystem::path path = model_file(folder, "config.json");
  const nlohmann::json root = read_model_json(path);
  const setting config(root, path, "");
  const setting classes = config["architectures"];
  const auto names = [&](const char* part) {
    return !classes.is_given() || classes.json().dump().find(part) != std::string::npos;
  };
  const std::string type = config["model_type"].is_given() ? config["model_type"].text() : "gpt2";
  config["model_type"].require_that(
      type == "gpt2" || type == "llama" || type == "mistral" || type == "qwen2",
      R"("gpt2", "llama", "mistral" and "qwen2")");
  config["quantization_config"].require_that(!config["quantization_config"].is_given(),
                                             "weights in floats, which it quantises itself");
  if (type == "gpt2") {
    classes.require_that(config["model_type"].is_given() || names("GPT2"),
                         "GPT-2's where there is no model_type");
    return gpt2_config(config);
  }
  classes.require_that(names("ForCausalLM"), "language models, whose names end in ForCausalLM");
  return llama_config(config, type);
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
