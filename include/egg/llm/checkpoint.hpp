// A pretrained model's tensors where they lie in its files, checked against its config.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "egg/io/float_tensor.hpp"
#include "egg/io/model_tensors.hpp"
#include "egg/llm/config.hpp"

namespace egg::detail::inline EGG_TARGET {

class llm_checkpoint {
 public:
  using shape = std::vector<std::uint64_t>;

  explicit llm_checkpoint(const std::filesystem::path& folder)
      : config_(read_llm_config(folder)), file_(folder) {
    const std::string past = std::to_string(config_.layers);
    if (find(config_.is_gpt2() ? "h." + past + ".ln_1.weight"
                               : "layers." + past + ".input_layernorm.weight") != nullptr) {
      refuse("it has more layers than the " + std::to_string(config_.layers) + " of config.json");
    }
  }

  [[nodiscard]] const llm_config& config() const { return config_; }

  [[nodiscard]] float_tensor tensor(const std::string& name, const shape& expected) const {
    const tensor_record* found = find(name);
    if (found == nullptr) refuse("it has no tensor '" + name + "', which config.json calls for");
    if (found->shape != expected) {
      refuse("tensor '" + found->name + "' has the shape " + spelled(found->shape) +
             ", but config.json calls for " + spelled(expected));
    }
    if (!float_tensor::can_read(*found)) {
      refuse("tensor '" + found->name + "' is " + found->dtype + ", not F32, F16 or BF16");
    }
    return float_tensor(*found);
  }

  /// Tied tensors are saved once, under either name.
  [[nodiscard]] float_tensor embedding() const {
    const char* const name = config_.is_gpt2() ? "wte.weight" : "embed_tokens.weight";
    const bool is_as_head =
        config_.ties_head && find(name) == nullptr && find("lm_head.weight") != nullptr;
    return tensor(is_as_head ? "lm_head.weight" : name, {config_.vocabulary, config_.width});
  }

  /// A head that is stored is the one that was trained, whatever config.json says of tying.
  [[nodiscard]] float_tensor head() const {
    return config_.ties_head && find("lm_head.weight") == nullptr
               ? embedding()
               : tensor("lm_head.weight", {config_.vocabulary, config_.width});
  }

  /// Lets what has been read leave memory.
  void release() const { file_.release(); }

  [[noreturn]] void refuse(const std::string& cause) const {
    throw_file_error(file_.path(), cause + ": download the model again, whole");
  }

  /// By its name with or without the prefix of the model's body. Null if there is none.
  [[nodiscard]] const tensor_record* find(const std::string& name) const {
    const tensor_record* bare = file_.find(name);
    return bare != nullptr ? bare
                           : file_.find((config_.is_gpt2() ? "transformer." : "model.") + name);
  }

  [[nodiscard]] std::vector<const tensor_record*> tensors() const { return file_.all(); }

 private:
  static std::string spelled(const shape& extents) {
    return nlohmann::json(extents).dump().substr(0, 80);
  }

  llm_config config_;
  model_tensors file_;
};

}  // namespace egg::detail::inline EGG_TARGET
