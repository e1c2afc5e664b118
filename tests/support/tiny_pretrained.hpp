// A folder with a random model of either family.
#pragma once

#include <cstdint>
#include <deque>
#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <vector>

#include "egg/llm.hpp"
#include "support/backends.hpp"
#include "support/random_data.hpp"
#include "support/temporary_folder.hpp"

namespace egg::test {

inline constexpr detail::model_family both_families[] = {detail::model_family::gpt2,
                                                         detail::model_family::llama};

/// No size is a multiple of a block or of a vector. It has a token for each byte, and no merges.
class tiny_pretrained {
 public:
  static constexpr std::uint64_t classes = 257;
  static constexpr std::uint64_t context = 53;

  explicit tiny_pretrained(detail::model_family family) {
    const nlohmann::json config = family == detail::model_family::gpt2 ? add_gpt2() : add_llama();
    detail::write_safetensors(folder_ / "model.safetensors", {}, tensors_);
    write_file(folder_ / "config.json", config.dump());

    nlohmann::json numbers = {{"<|endoftext|>", 256}};
    unsigned spare = 0x100;
    for (unsigned byte = 0; byte < 256; ++byte) {
      const bool is_visible = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
      const unsigned code = is_visible ? byte : spare++;
      const std::string two = {static_cast<char>(0xc0 | code >> 6),
                               static_cast<char>(0x80 | code % 64)};
      numbers[code < 128 ? std::string(1, static_cast<char>(code)) : two] = byte;
    }
    write_file(folder_ / "vocab.json", numbers.dump());
    write_file(folder_ / "merges.txt", "#version: 0.2\n");
  }

  [[nodiscard]] pretrained_model load(pretrained_options options = {},
                                      const backend& where = best_backend()) const {
    return pretrained_model::load(folder_.path(), options, where);
  }

 private:
  static constexpr std::uint64_t width = 44;
  static constexpr std::uint64_t hidden = 70;

  nlohmann::json add_gpt2() {
    add("wte.weight", {classes, width});
    add("wpe.weight", {context, width});
    add_layer("ln_f", {width});
    for (const std::string layer : {"h.0.", "h.1."}) {
      add_layer(layer + "ln_1", {width});
      add_layer(layer + "attn.c_attn", {width, 3 * width});
      add_layer(layer + "attn.c_proj", {width, width});
      add_layer(layer + "ln_2", {width});
      add_layer(layer + "mlp.c_fc", {width, hidden});
      add_layer(layer + "mlp.c_proj", {hidden, width});
    }
    return {{"vocab_size", classes}, {"n_positions", context}, {"n_embd", width},
            {"n_inner", hidden},     {"n_layer", 2},           {"n_head", 2}};
  }

  /// Six heads of 10 features share two of keys.
  nlohmann::json add_llama() {
    add("embed_tokens.weight", {classes, width});
    add("lm_head.weight", {classes, width});
    add("norm.weight", {width});
    for (const std::string layer : {"layers.0.", "layers.1.", "layers.2."}) {
      add(layer + "input_layernorm.weight", {width});
      add(layer + "self_attn.q_proj.weight", {60, width});
      add(layer + "self_attn.k_proj.weight", {20, width});
      add(layer + "self_attn.v_proj.weight", {20, width});
      add(layer + "self_attn.o_proj.weight", {width, 60});
      add(layer + "post_attention_layernorm.weight", {width});
      add(layer + "mlp.gate_proj.weight", {hidden, width});
      add(layer + "mlp.up_proj.weight", {hidden, width});
      add(layer + "mlp.down_proj.weight", {width, hidden});
    }
    return {{"model_type", "llama"},
            {"vocab_size", classes},
            {"max_position_embeddings", context},
            {"hidden_size", width},
            {"intermediate_size", hidden},
            {"num_hidden_layers", 3},
            {"num_attention_heads", 6},
            {"num_key_value_heads", 2},
            {"head_dim", 10},
            {"rope_scaling",
             {{"rope_type", "llama3"},
              {"factor", 8},
              {"low_freq_factor", 1},
              {"high_freq_factor", 4},
              {"original_max_position_embeddings", 64}}}};
  }

  void add(const std::string& name, const std::vector<std::uint64_t>& shape) {
    std::vector<float>& values = values_.emplace_back(shape[0] * (shape.size() > 1 ? shape[1] : 1));
    for (float& value : values) value = static_cast<float>(random_.between(-9999, 9999)) / 16384;
    tensors_.push_back({name, "F32", shape, std::as_bytes(std::span(values))});
  }

  void add_layer(const std::string& name, const std::vector<std::uint64_t>& shape) {
    add(name + ".weight", shape);
    add(name + ".bias", {shape.back()});
  }

  temporary_folder folder_;
  random_source random_{1};
  std::deque<std::vector<float>> values_;
  std::vector<detail::tensor_record> tensors_;
};

}  // namespace egg::test
