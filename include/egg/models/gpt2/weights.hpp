// A GPT-2's weights, packed for its products. Embeddings are read from the file as they are needed.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

#include "egg/io/large_buffer.hpp"
#include "egg/io/system.hpp"
#include "egg/models/gpt2/checkpoint.hpp"
#include "egg/models/gpt2/products.hpp"

namespace egg::detail::inline EGG_TARGET {

struct gpt2_norm {
  std::vector<float> gain;
  std::vector<float> bias;
};

struct gpt2_layer {
  gpt2_norm attention_norm;
  gpt2_linear queries_keys_values;
  gpt2_linear attention_out;
  gpt2_norm mlp_norm;
  gpt2_linear mlp_in;
  gpt2_linear mlp_out;
};

class gpt2_weights {
 public:
  /// They refer to `file`, which must outlive them. Every shape is checked, and each layer has
  /// its room, but none is packed yet.
  gpt2_weights(const gpt2_checkpoint& file, const matmul_engine& engine)
      : embedding(file.embedding()),
        positions(file.tensor("wpe.weight", {file.config().context, file.config().width})),
        layers(find_layers(file)),
        final_norm(find_norm(file, "ln_f")),
        head{file.head(), file.config().vocabulary, file.config().width, false,
             {},          outliers(file, 8)},
        memory_(packed_bytes(engine)) {
    std::byte* next = memory_.data();
    for (gpt2_linear* each : linear_layers()) {
      each->packed = next;
      next += engine.packed_bytes(*each);
    }
    bytes_ = static_cast<std::size_t>(next - memory_.data());
  }

  /// All of which every decoded token reads.
  [[nodiscard]] std::size_t bytes() const { return bytes_; }

  float_tensor embedding;
  float_tensor positions;
  std::vector<gpt2_layer> layers;
  gpt2_norm final_norm;
  gpt2_linear head;

 private:
  /// Outliers matter where logits are made: attention's, which tell positions apart by a few
  /// features, and the model's own. A narrow model has at most an eighth of its features in floats.
  static std::size_t outliers(const gpt2_checkpoint& file, std::size_t wanted) {
    return std::min(wanted, file.config().width / 8);
  }

  static gpt2_norm find_norm(const gpt2_checkpoint& file, const std::string& name) {
    return {file.tensor(name + ".weight", {file.config().width}).all(),
            file.tensor(name + ".bias", {file.config().width}).all()};
  }

  static std::vector<gpt2_layer> find_layers(const gpt2_checkpoint& file) {
    const std::size_t width = file.config().width;
    const std::size_t hidden = file.config().hidden;
    std::vector<gpt2_layer> found;
    for (std::size_t index = 0; index < file.config().layers; ++index) {
      const std::string prefix = "h." + std::to_string(index) + ".";
      const auto linear = [&](const std::string& name, std::size_t inputs, std::size_t outputs) {
        return gpt2_linear{file.tensor(prefix + name + ".weight", {inputs, outputs}), outputs,
                           inputs, true, file.tensor(prefix + name + ".bias", {outputs}).all()};
      };
      found.push_back({find_norm(file, prefix + "ln_1"), linear("attn.c_attn", width, 3 * width),
                       linear("attn.c_proj", width, width), find_norm(file, prefix + "ln_2"),
                       linear("mlp.c_fc", width, hidden), linear("mlp.c_proj", hidden, width)});
      found.back().queries_keys_values.outliers = outliers(file, most_outliers);
    }
    return found;
  }

  /// In the order of their use, so that a product's prefetches run on into the next.
  std::vector<gpt2_linear*> linear_layers() {
    std::vector<gpt2_linear*> all;
    for (gpt2_layer& each : layers) {
      all.insert(all.end(),
                 {&each.queries_keys_values, &each.attention_out, &each.mlp_in, &each.mlp_out});
    }
    all.push_back(&head);
    return all;
  }

  std::size_t packed_bytes(const matmul_engine& engine) {
    std::size_t total = 0;
    for (const gpt2_linear* each : linear_layers()) total += engine.packed_bytes(*each);
    if (total > usable_memory()) {
      throw error("the model's weights need " + format_bytes(total) +
                  ", and this process may use " + format_bytes(usable_memory()) +
                  ": choose a smaller model" + (engine.is_int8() ? "" : ", or int8"));
    }
    return total;
  }

  large_buffer memory_;
  std::size_t bytes_ = 0;
};

}  // namespace egg::detail::inline EGG_TARGET
