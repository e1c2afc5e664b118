// A JSON file of a model's folder, whose values are refused by name.
#pragma once

#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "egg/io/model_files.hpp"

namespace egg::detail::inline EGG_TARGET {

/// A value, its file, and its name there. A key that is missing gives null.
class setting {
 public:
  setting(const nlohmann::json& value, const std::filesystem::path& file, std::string name)
      : value_(&value), file_(&file), name_(std::move(name)) {}

  [[nodiscard]] const nlohmann::json& json() const { return *value_; }
  [[nodiscard]] const std::filesystem::path& file() const { return *file_; }
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] bool is_given() const { return !value_->is_null(); }

  [[nodiscard]] setting operator[](const std::string& key) const {
    static const nlohmann::json missing;
    require_that(value_->is_object() || !is_given(), "an object");
    const auto found = value_->find(key);
    return {found != value_->end() ? *found : missing, *file_,
            name_.empty() ? key : name_ + "." + key};
  }

  /// None for null.
  [[nodiscard]] std::vector<setting> items() const {
    require_that(value_->is_structured() || !is_given(), "a list");
    std::vector<setting> all;
    for (const nlohmann::json& item : *value_) all.emplace_back(item, *file_, name_ + "[]");
    return all;
  }

  [[nodiscard]] bool flag(bool fallback) const {
    require_that(value_->is_boolean() || !is_given(), "true or false");
    return is_given() ? value_->get<bool>() : fallback;
  }

  [[nodiscard]] const std::string& text() const {
    require_that(value_->is_string(), "a string");
    return value_->get_ref<const std::string&>();
  }

  [[nodiscard]] std::uint32_t id() const {
    require_that(value_->is_number_unsigned() && *value_ <= UINT32_MAX, "a token's id");
    return value_->get<std::uint32_t>();
  }

  /// For a setting of which egg follows one value, which is also what its absence means.
  void require_default(const nlohmann::json& followed) const {
    require_that(!is_given() || *value_ == followed, followed.dump());
  }

  void require_that(bool holds, const std::string& wanted) const {
    if (holds) return;
    throw_file_error(*file_, name_ + " is " + value_->dump(-1, ' ', true).substr(0, 80) +
                                 ", but egg follows only " + wanted);
  }

 private:
  const nlohmann::json* value_;
  const std::filesystem::path* file_;
  std::string name_;
};

/// A file that a folder may lack. It then has no settings.
class settings_file {
 public:
  settings_file(const std::filesystem::path& folder, const char* name) : path_(folder / name) {
    if (has_model_file(folder, name)) root_ = read_model_json(model_file(folder, name));
  }
  settings_file(const settings_file&) = delete;

  [[nodiscard]] setting all() const { return {root_, path_, ""}; }
  [[nodiscard]] setting operator[](const std::string& key) const { return all()[key]; }

 private:
  std::filesystem::path path_;
  nlohmann::json root_;
};

}  // namespace egg::detail::inline EGG_TARGET
