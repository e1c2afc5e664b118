// The tensors of a model's folder, in one safetensors file or in shards.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "egg/io/model_settings.hpp"
#include "egg/io/safetensors.hpp"

namespace egg::detail::inline EGG_TARGET {

class model_tensors {
 public:
  explicit model_tensors(const std::filesystem::path& folder) : path_(folder / whole) {
    if (has_model_file(folder, whole) || !has_model_file(folder, index_name)) {
      files_.emplace(whole, std::make_unique<safetensors_file>(model_file(folder, whole)));
      for (const tensor_record& tensor : files_[whole]->tensors())
        indexed_.emplace(tensor.name, &tensor);
      return;
    }
    path_ = folder / index_name;
    const settings_file index(folder, index_name);
    const setting map = index["weight_map"];
    map.require_that(map.json().is_object(), "an object that names each tensor's shard");
    for (const auto& entry : map.json().items()) {
      const std::string shard = map[entry.key()].text();
      map[entry.key()].require_that(
          std::filesystem::path(shard).filename() == shard && shard.find('\0') == std::string::npos,
          "the name of a file in the same folder");
      std::unique_ptr<safetensors_file>& file = files_[shard];
      if (!file) file = std::make_unique<safetensors_file>(model_file(folder, shard.c_str()));
      const tensor_record* tensor = file->find(entry.key());
      if (tensor == nullptr) {
        throw_file_error(folder / shard, "it has no tensor '" + entry.key() +
                                             "', which the index puts there: download the model "
                                             "again, whole");
      }
      indexed_.emplace(entry.key(), tensor);
    }
  }

  /// Of the one file, or of the index.
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  /// Null if there is none.
  [[nodiscard]] const tensor_record* find(const std::string& name) const {
    const auto found = indexed_.find(name);
    return found != indexed_.end() ? found->second : nullptr;
  }

  /// In the order of their names.
  [[nodiscard]] std::vector<const tensor_record*> all() const {
    std::vector<const tensor_record*> found;
    found.reserve(indexed_.size());
    for (const auto& [name, tensor] : indexed_) found.push_back(tensor);
    return found;
  }

  /// Lets what has been read leave memory.
  void release() const {
    for (const auto& [name, file] : files_) file->mapping().release();
  }

 private:
  static constexpr const char* whole = "model.safetensors";
  static constexpr const char* index_name = "model.safetensors.index.json";

  std::filesystem::path path_;
  std::map<std::string, std::unique_ptr<safetensors_file>> files_;
  std::map<std::string, const tensor_record*> indexed_;
};

}  // namespace egg::detail::inline EGG_TARGET
