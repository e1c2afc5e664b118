// A GPT-2's tensors where they lie in its files, checked against its config.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "egg/io/float_tensor.hpp"
#include "egg/io/model_tensors.hpp"
#include "egg/models/gpt2/config.hpp"

namespace egg::detail::inline EGG_TARGET {

class gpt2_checkpoint {
 public:
  using shape = std::vector<std::uint64_t>;

  explicit gpt2_checkpoint(const std::filesystem::path& folder)
      : config_(read_gpt2_config(folder)), file_(folder) {
    if (find("h." + std::to_string(config_.layers) + ".ln_1.weight") != nullptr) {
      refuse("it has more layers than the " + std::to_string(config_.layers) + " of config.json");
    }
  }

  [[nodiscard]] const gpt2_config& config() const { return config_; }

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
    const bool is_as_head =
        config_.ties_head && find("wte.weight") == nullptr && find("lm_head.weight") != nullptr;
    return tensor(is_as_head ? "lm_head.weight" : "wte.weight",
                  {config_.vocabulary, config_.width});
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

 private:
  [[nodiscard]] const tensor_record* find(const std::string& name) const {
    const tensor_record* bare = file_.find(name);
    return bare != nullptr ? bare : file_.find("transformer." + name);
  }

  static std::string spelled(const shape& extents) {
    return nlohmann::json(extents).dump().substr(0, 80);
  }

  gpt2_config config_;
  model_tensors file_;
};

}  // namespace egg::detail::inline EGG_TARGET
