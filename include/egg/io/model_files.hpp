// The files of a folder that was downloaded from a model hub.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <string_view>
#include <system_error>

#include "egg/io/file_error.hpp"
#include "egg/io/input_file.hpp"
#include "egg/io/strict_json.hpp"

namespace egg::detail::inline EGG_TARGET {

/// GPT-2's largest, its tokenizer.json, is under 4 MiB.
inline constexpr std::uint64_t model_text_limit = std::uint64_t{64} << 20;

/// A link to nothing counts, so that a cache that has lost a file is not read as if it never had
/// it.
inline bool has_model_file(const std::filesystem::path& folder, const char* name) {
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(folder / name, ignored));
}

/// The path of `name` in `folder`, once it is known to be there, and more than a stand-in.
inline std::filesystem::path model_file(const std::filesystem::path& folder, const char* name) {
  std::error_code ignored;
  if (!std::filesystem::is_directory(folder, ignored)) {
    throw_file_error(folder, "there is no such folder: name the one that holds config.json");
  }
  std::filesystem::path path = folder / name;
  if (!std::filesystem::is_regular_file(path, ignored)) {
    throw_file_error(path, "the file is missing: download it into the model's folder");
  }
  std::array<char, 64> buffer{};
  const std::span<char> head = input_file(path).read(buffer);
  if (std::string_view(head.data(), head.size()).starts_with("version https://git-lfs.")) {
    throw_file_error(path, "this is a Git LFS pointer, not the file itself: run `git lfs pull`");
  }
  return path;
}

inline std::string read_model_text(const std::filesystem::path& path) {
  input_file file(path);
  const std::uint64_t size = file.mappable_size().value_or(0);
  if (size > model_text_limit) {
    throw_file_error(path, "it is larger than 64 MiB: check that it is the right file");
  }
  std::string text(size, '\0');
  text.resize(file.read(text).size());
  return text;
}

inline nlohmann::json read_model_json(const std::filesystem::path& path) {
  nlohmann::json object = parse_strict_json(read_model_text(path), 32);
  if (!object.is_object()) {
    throw_file_error(path,
                     "it is not a whole JSON object, repeats a key, nests deeper than 32 or holds "
                     "too much: download it again");
  }
  return object;
}

}  // namespace egg::detail::inline EGG_TARGET
