// Writes a pretrained model, with its changes, as a folder that transformers opens.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <system_error>
#include <vector>

#include "egg/io/atomic_file.hpp"
#include "egg/llm/network.hpp"

namespace egg::detail::inline EGG_TARGET {

/// A folder's files besides its weights. They are read at once, since the folder may be gone by the
/// time that the model is saved.
class companion_files {
 public:
  explicit companion_files(const std::filesystem::path& folder) {
    for (const char* name : names) {
      if (has_model_file(folder, name)) texts_[name] = read_model_text(model_file(folder, name));
    }
  }

  /// Null if there is none.
  [[nodiscard]] const std::string* find(const std::string& name) const {
    const auto found = texts_.find(name);
    return found == texts_.end() ? nullptr : &found->second;
  }

  static constexpr const char* names[] = {"config.json",
                                          "generation_config.json",
                                          "tokenizer.json",
                                          "tokenizer.model",
                                          "tokenizer_config.json",
                                          "special_tokens_map.json",
                                          "added_tokens.json",
                                          "vocab.json",
                                          "merges.txt",
                                          "chat_template.jinja"};

 private:
  std::map<std::string, std::string> texts_;
};

inline constexpr const char* saved_by_key = "egg_version";

/// Only a model that egg saved is replaced, so that a mistyped name cannot cost another one.
inline void require_replaceable_model(const std::filesystem::path& folder) {
  if (has_model_file(folder, "model.safetensors")) {
    if (safetensors_file(folder / "model.safetensors").metadata().contains(saved_by_key)) return;
    throw_file_error(folder, "it holds a model that egg did not save: choose another folder");
  }
  for (const char* name : companion_files::names) {
    if (has_model_file(folder, name))
      throw_file_error(folder / name, "saving would replace it: choose another folder");
  }
}

/// Every float is written as F32, since BF16 would round a small change away, and a reader may take
/// one tensor's type for that of all.
inline void write_changed_tensors(const llm_network& network, atomic_file& file) {
  const llm_checkpoint& source = network.file();
  std::vector<tensor_record> tensors;
  std::uint64_t bytes = 0;
  for (const tensor_record* each : source.tensors()) {
    tensors.push_back(*each);
    if (float_tensor::can_read(*each)) tensors.back().dtype = "F32";
    bytes += expected_size(tensors.back()).value_or(0);
  }
  file.require_room(bytes);
  const auto write = [&](const tensor_record& tensor) {
    if (tensor.dtype == "F32") {
      const std::vector<float> values =
          network.floats_of(*source.find(tensor.name), network.changes());
      file.write(std::as_bytes(std::span(values)));
    } else {
      file.write(tensor.bytes);
    }
  };
  write_safetensors(file, {{"format", "pt"}, {saved_by_key, EGG_VERSION}}, tensors, write);
}

/// No file is replaced until all are written.
inline void save_model(const llm_network& network, const companion_files& companions,
                       const std::filesystem::path& folder) {
  require_replaceable_model(folder);
  std::error_code failure;
  std::filesystem::create_directories(folder, failure);
  if (failure) throw_system_error(folder, "make the folder", failure.value());
  std::deque<atomic_file> files;
  write_changed_tensors(network, files.emplace_back(folder / "model.safetensors"));
  for (const std::string name : companion_files::names) {
    const std::string* const text = companions.find(name);
    if (text == nullptr) continue;
    if (name != "config.json") {
      files.emplace_back(folder / name).write(*text);
      continue;
    }
    nlohmann::json config = nlohmann::json::parse(*text);
    config["dtype"] = config["torch_dtype"] = "float32";
    files.emplace_back(folder / name).write(config.dump(2) + "\n");
  }
  for (atomic_file& file : files) file.commit();
  for (const char* name : companion_files::names) {
    if (companions.find(name) == nullptr) std::filesystem::remove(folder / name);
  }
}

}  // namespace egg::detail::inline EGG_TARGET
