// A pretrained model's weights, packed for its products. Embeddings are read from the file as they
// are needed.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "egg/io/large_buffer.hpp"
#include "egg/io/system.hpp"
#include "egg/llm/checkpoint.hpp"
#include "egg/llm/products.hpp"

namespace egg::detail::inline EGG_TARGET {

struct norm_weights {
  std::vector<float> gain;
  std::vector<float> bias;  ///< none for an RMS norm
};

struct decoder_layer {
  norm_weights attention_norm;
  std::vector<packed_linear> attention_in;  ///< queries, keys and values, in one or in three
  packed_linear attention_out;
  norm_weights mlp_norm;
  std::vector<packed_linear> mlp_in;  ///< one, or the gate and what it multiplies
  packed_linear mlp_out;
};

class llm_weights {
 public:
  /// They refer to `file`, which must outlive them. Every shape is checked, and each layer has
  /// its room, but none is packed yet.
  llm_weights(const llm_checkpoint& file, const matmul_engine& engine)
      : embedding(file.embedding()),
        layers(find_layers(file)),
        final_norm(find_norm(file, file.config().is_gpt2() ? "ln_f" : "norm")),
        head{.stored = file.head(),
             .outputs = file.config().vocabulary,
             .inputs = file.config().width,
             .is_transposed = false,
             .outliers = outliers(file, 8)},
        bytes_(packed_bytes(engine)),
        memory_(bytes_) {
    if (file.config().is_gpt2())
      positions = file.tensor("wpe.weight", {file.config().context, file.config().width});
    std::byte* next = memory_.data();
    for (const std::span<packed_linear> together : streams()) {
      const std::size_t band = engine.band_bytes(together.front());
      for (std::size_t i = 0; i < together.size(); ++i) {
        together[i].packed = next + i * band;
        together[i].band_stride = together.size() * band;
      }
      next += together.size() * engine.packed_bytes(together.front());
    }
  }

  /// All of which every decoded token reads.
  [[nodiscard]] std::size_t bytes() const { return bytes_; }

  /// The matrices that write to the residual stream: two for each layer.
  [[nodiscard]] const packed_linear& output_matrix(std::size_t index) const {
    return index % 2 == 0 ? layers[index / 2].attention_out : layers[index / 2].mlp_out;
  }

  /// The linear layers in the order of their use, so that a product's prefetches run on into the
  /// next. Those that are listed together take their bands in turns.
  std::vector<std::span<packed_linear>> streams() {
    std::vector<std::span<packed_linear>> all;
    for (decoder_layer& each : layers) {
      for (packed_linear& part : each.attention_in) all.emplace_back(&part, 1);
      all.insert(all.end(), {{&each.attention_out, 1}, each.mlp_in, {&each.mlp_out, 1}});
    }
    all.emplace_back(&head, 1);
    return all;
  }

  float_tensor embedding;
  std::optional<float_tensor> positions;
  std::vector<decoder_layer> layers;
  norm_weights final_norm;
  packed_linear head;

 private:
  /// GPT-2's outliers matter where logits are made: attention's, which tell positions apart by a
  /// few features, and the model's own. A narrow model has at most an eighth of its features in
  /// floats.
  static std::size_t outliers(const llm_checkpoint& file, std::size_t wanted) {
    return file.config().is_gpt2() ? std::min(wanted, file.config().width / 8) : 0;
  }

  static norm_weights find_norm(const llm_checkpoint& file, const std::string& name) {
    norm_weights found{file.tensor(name + ".weight", {file.config().width}).all(), {}};
    if (file.config().is_gpt2())
      found.bias = file.tensor(name + ".bias", {file.config().width}).all();
    return found;
  }

  static packed_linear find_linear(const llm_checkpoint& file, const std::string& name,
                                   std::size_t inputs, std::size_t outputs, bool has_bias) {
    using shape = llm_checkpoint::shape;
    const bool is_transposed = file.config().is_gpt2();
    const std::string weights = name + ".weight";
    return {file.tensor(weights, is_transposed ? shape{inputs, outputs} : shape{outputs, inputs}),
            outputs,
            inputs,
            is_transposed,
            has_bias ? file.tensor(name + ".bias", {outputs}).all() : std::vector<float>(),
            weights};
  }

  static decoder_layer gpt2_layer(const llm_checkpoint& file, const std::string& prefix) {
    const std::size_t width = file.config().width;
    const std::size_t hidden = file.config().hidden;
    return {find_norm(file, prefix + "ln_1"),
            {find_linear(file, prefix + "attn.c_attn", width, 3 * width, true)},
            find_linear(file, prefix + "attn.c_proj", width, width, true),
            find_norm(file, prefix + "ln_2"),
            {find_linear(file, prefix + "mlp.c_fc", width, hidden, true)},
            find_linear(file, prefix + "mlp.c_proj", hidden, width, true)};
  }

  static decoder_layer llama_layer(const llm_checkpoint& file, const std::string& prefix) {
    const llm_config& config = file.config();
    const auto attention_in = [&](const char* name, std::size_t heads) {
      return find_linear(file, prefix + "self_attn." + name, config.width, heads * config.head_size,
                         config.has_attention_in_bias);
    };
    const auto mlp = [&](const char* name, std::size_t inputs, std::size_t outputs) {
      return find_linear(file, prefix + "mlp." + name, inputs, outputs, config.has_mlp_bias);
    };
    return {find_norm(file, prefix + "input_layernorm"),
            {attention_in("q_proj", config.heads), attention_in("k_proj", config.kv_heads),
             attention_in("v_proj", config.kv_heads)},
            find_linear(file, prefix + "self_attn.o_proj", config.heads * config.head_size,
                        config.width, config.has_attention_out_bias),
            find_norm(file, prefix + "post_attention_layernorm"),
            {mlp("gate_proj", config.width, config.hidden),
             mlp("up_proj", config.width, config.hidden)},
            mlp("down_proj", config.hidden, config.width)};
  }

  static std::vector<decoder_layer> find_layers(const llm_checkpoint& file) {
    std::vector<decoder_layer> found;
    for (std::size_t index = 0; index < file.config().layers; ++index) {
      const std::string number = std::to_string(index) + ".";
      found.push_back(file.config().is_gpt2() ? gpt2_layer(file, "h." + number)
                                              : llama_layer(file, "layers." + number));
      for (packed_linear& part : found.back().attention_in)
        part.outliers = outliers(file, most_outliers);
    }
    return found;
  }

  std::size_t packed_bytes(const matmul_engine& engine) {
    std::size_t total = 0;
    for (const std::span<packed_linear> together : streams())
      total += together.size() * engine.packed_bytes(together.front());
    if (total > usable_memory()) {
      throw error("the model's weights need " + format_bytes(total) +
                  ", and this process may use " + format_bytes(usable_memory()) +
                  ": choose a smaller model" + (engine.is_int8() ? "" : ", or int8"));
    }
    return total;
  }

  std::size_t bytes_;
  large_buffer memory_;
};

}  // namespace egg::detail::inline EGG_TARGET
