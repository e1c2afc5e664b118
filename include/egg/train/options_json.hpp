// Options as a JSON object whose keys are the flags' names.
#pragma once

#include <algorithm>
#include <cstddef>
#include <nlohmann/json.hpp>
#include <string>
#include <type_traits>

#include "egg/core/error.hpp"
#include "egg/train/options.hpp"

namespace egg::detail::inline EGG_TARGET {

template <class Value>
nlohmann::json option_to_json(Value value) {
  if constexpr (std::is_enum_v<Value>) {
    return names_of(value).at(static_cast<std::size_t>(value));
  } else {
    return value;
  }
}

inline nlohmann::json options_to_json(const train_options& options) {
  nlohmann::json object;
  for_each_option([&](const char* name, const char* /*description*/,
                      const auto& field) { object[name] = option_to_json(field); },
                  options);
  return object;
}

/// A file may be sound, and its model one that another program registered.
class unknown_model : public error {
 public:
  explicit unknown_model(const std::string& name)
      : error("its model, '" + printable(name, false) +
              "', is not one that this program has: load it in one that calls `register_model` for "
              "it first") {}
};

/// Every option must be there: a default could have changed since the file was written.
inline train_options options_from_json(const nlohmann::json& object) {
  const auto model = object.at("model").get<std::string>();
  if (const auto names = names_of(model_kind{}); std::count(names.begin(), names.end(), model) == 0)
    throw unknown_model(model);
  train_options options;
  for_each_option(
      [&]<class Value>(const char* name, const char* /*description*/, Value& field) {
        if constexpr (std::is_enum_v<Value>) {
          field = enum_named<Value>(name, object.at(name).get<std::string>());
        } else {
          field = object.at(name).get<Value>();
        }
      },
      options);
  require(options_to_json(options) == object, "an option is unknown or of the wrong type");
  require_valid(options);
  return options;
}

}  // namespace egg::detail::inline EGG_TARGET
