// A run as one safetensors file. docs/checkpoints.md gives the format.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "egg/core/digest.hpp"
#include "egg/es/optimizer.hpp"
#include "egg/io/atomic_file.hpp"
#include "egg/io/file_error.hpp"
#include "egg/io/printable.hpp"
#include "egg/io/safetensors.hpp"
#include "egg/io/strict_json.hpp"
#include "egg/io/vocabulary.hpp"
#include "egg/train/options_json.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Raised when the file's layout changes, and when the same options would give other bits.
inline constexpr std::uint64_t format_version = 2;
inline constexpr std::uint64_t numerics_version = 1;

inline constexpr const char* states_name = "recurrent_states";
inline constexpr const char* vocabulary_name = "vocabulary";

/// Refuses a parameter's name that a checkpoint needs for something else.
inline void require_storable(const std::string& name) {
  if (name != states_name && name != vocabulary_name && name != "__metadata__" &&
      !name.starts_with("optimizer."))
    return;
  throw error("a checkpoint has its own use for the name '" + name + "': give the layer another");
}

using checkpoint_metadata = std::map<std::string, std::string>;

/// The digest of all metadata but the checksum, then of each tensor, both in order of name.
/// `source` is the file that the tensors lie in, if any.
inline std::string checkpoint_checksum(const checkpoint_metadata& metadata,
                                       std::vector<tensor_record> tensors,
                                       const mapped_file* source = nullptr) {
  digest hash;
  const auto add = [&](const auto& values) { hash.add(std::as_bytes(std::span(values))); };
  for (const auto& [key, value] : metadata) {
    if (key == "checksum") continue;
    add(key);
    add(value);
  }
  std::ranges::sort(tensors, {}, &tensor_record::name);
  for (const tensor_record& tensor : tensors) {
    add(tensor.name);
    add(tensor.dtype);
    add(tensor.shape);
    if (source == nullptr) {
      add(tensor.bytes);
    } else {
      hash.start_string(tensor.bytes.size());
      source->read_once(tensor.bytes, [&](auto piece) { hash.add_piece(piece); });
    }
  }
  return hash.hex();
}

inline std::string integer_dtype(std::size_t element_size) {
  return std::string("I").append(std::to_string(8 * element_size));
}

/// `size` is a member's bytes.
inline std::vector<std::uint64_t> states_shape(const train_options& options, std::size_t size) {
  return {options.optimizer.population, size / options.model.width, options.model.width};
}

/// Writes a run's present state into a file, which is left for the caller to commit.
using checkpoint_writer = std::function<void(atomic_file&)>;

inline void write_checkpoint(atomic_file& file, const train_options& options,
                             const optimizer& weights, std::span<const std::int8_t> states,
                             const std::string& fingerprint, const vocabulary& vocab,
                             const std::string& origin = "") {
  std::vector<tensor_record> tensors;
  if (!states.empty()) {
    tensors.push_back({states_name, "I8",
                       states_shape(options, states.size() / options.optimizer.population),
                       std::as_bytes(states)});
  }
  if (!vocab.is_bytes())
    tensors.push_back({vocabulary_name, "U8", {vocab.stored().size()}, vocab.stored()});
  for (const state_view& array : weights.state_views()) {
    tensors.push_back({array.name, integer_dtype(array.element_size), array.shape, array.bytes});
  }
  checkpoint_metadata metadata = {{"format", "egg"},
                                  {"format_version", std::to_string(format_version)},
                                  {"numerics_version", std::to_string(numerics_version)},
                                  {"options", options_to_json(options).dump()},
                                  {"step", std::to_string(weights.steps())},
                                  {"corpus_fingerprint", fingerprint}};
  if (!origin.empty()) metadata["started_from"] = origin;
  metadata["checksum"] = checkpoint_checksum(metadata, tensors);
  write_safetensors(file, metadata, tensors);
}

/// `remark` follows "another corpus".
[[noreturn]] inline void throw_other_corpus(const std::filesystem::path& path,
                                            const std::string& remark = "") {
  throw_file_error(path, "it was trained on another corpus" + remark +
                             ": give the same training text and vocabulary, and hold out and "
                             "exclude the same parts; or start from its weights with --init");
}

/// An open checkpoint whose versions, checksum and options have been checked.
class checkpoint {
 public:
  explicit checkpoint(std::filesystem::path path) : path_(std::move(path)), file_(path_) {
    const auto format = file_.metadata().find("format");
    if (format == file_.metadata().end() || format->second != "egg") {
      throw_file_error(path_, "it is not an egg checkpoint: give a file that `egg train` wrote");
    }
    // Versions come first, because a newer format may compute its checksum differently.
    require_known("format_version", format_version);
    require_known("numerics_version", numerics_version);
    if (text("checksum") !=
        checkpoint_checksum(file_.metadata(), file_.tensors(), &file_.mapping())) {
      throw_damaged("its checksum does not match");
    }
    const std::string& options = text("options");
    try {
      options_ = options_from_json(upgraded(parse_strict_json(options, 1, most_options)));
    } catch (const unknown_model& cause) {
      throw_file_error(path_, cause.what());
    } catch (const std::exception& cause) {
      throw_damaged("its options are invalid: " + printable(cause.what(), false));
    }
    for (const tensor_record& tensor : file_.tensors()) {
      try {
        if (tensor.name == vocabulary_name) vocab_ = vocabulary::from_stored(tensor.bytes);
      } catch (const error&) {
        throw_damaged("its vocabulary is invalid");
      }
    }
    steps_ = number("step");
    if (steps_ > max_steps) throw_damaged("its step is out of range");
  }

  [[nodiscard]] const train_options& options() const { return options_; }
  [[nodiscard]] const vocabulary& vocab() const { return vocab_; }
  [[nodiscard]] std::uint64_t steps() const { return steps_; }
  [[nodiscard]] const std::string& corpus_fingerprint() const { return text("corpus_fingerprint"); }
  [[nodiscard]] const std::string& checksum() const { return text("checksum"); }

  /// The checksum of the checkpoint whose weights its run started from, if any.
  [[nodiscard]] std::string origin() const {
    return file_.metadata().contains("started_from") ? text("started_from") : "";
  }

  /// Sets the state and the step of an optimiser that holds this model.
  void restore(optimizer& weights) const {
    std::vector<state_view> arrays = weights.state_views();
    for (state_view& array : arrays) {
      array.bytes = bytes_of(array.name, integer_dtype(array.element_size), array.shape);
    }
    for (const tensor_record& tensor : file_.tensors()) {
      if (tensor.name == states_name || tensor.name == vocabulary_name ||
          std::ranges::count(arrays, tensor.name, &state_view::name) != 0)
        continue;
      throw_file_error(path_,
                       "it has a tensor '" + printable(tensor.name, false) +
                           "' that its model lacks: load it with the model that was trained");
    }
    weights.set_state(steps_, arrays);
  }

  /// The recurrent states of some members, which are `size` bytes each.
  [[nodiscard]] state_buffer states_of(member_range members, std::size_t size) const {
    state_buffer states(members.count * size);
    if (states.empty()) return states;
    auto* next = reinterpret_cast<std::byte*>(states.data());
    file_.mapping().read_once(bytes_of(states_name, "I8", states_shape(options_, size))
                                  .subspan(members.first * size, states.size()),
                              [&](auto piece) { next = std::ranges::copy(piece, next).out; });
    return states;
  }

 private:
  static constexpr std::size_t most_options = 4096;

  /// With the options that an older format lacks, at the values that keep its bits.
  [[nodiscard]] nlohmann::json upgraded(nlohmann::json options) const {
    if (number("format_version") >= 2) return options;
    options.update({{"ngrams", 0},
                    {"ngram-rows", 0},
                    {"ngram-scale", 0.8},
                    {"ngram-decay", 1.0},
                    {"head-norm", true},
                    {"draws", 16},
                    {"discount", 0.5}});
    return options;
  }

  [[noreturn]] void throw_damaged(const std::string& cause) const {
    throw_file_error(path_, "it was damaged or altered (" + cause + "): use another copy");
  }

  [[nodiscard]] const std::string& text(const std::string& key) const {
    const auto found = file_.metadata().find(key);
    if (found == file_.metadata().end()) throw_damaged("it has no " + key);
    return found->second;
  }

  [[nodiscard]] std::uint64_t number(const std::string& key) const {
    const std::string& digits = text(key);
    const char* end = digits.data() + digits.size();
    std::uint64_t value = 0;
    const auto result = std::from_chars(digits.data(), end, value);
    if (result.ec != std::errc{} || result.ptr != end)
      throw_damaged("its " + key + " is no number");
    return value;
  }

  void require_known(const std::string& key, std::uint64_t newest) const {
    if (number(key) <= newest) return;
    throw_file_error(path_, "a newer egg wrote it (" + key + " " + text(key) +
                                ", and this one reads " + std::to_string(newest) +
                                "): upgrade egg");
  }

  [[nodiscard]] std::span<const std::byte> bytes_of(const std::string& name,
                                                    const std::string& dtype,
                                                    const std::vector<std::uint64_t>& shape) const {
    const tensor_record& tensor = file_.at(name);
    if (tensor.dtype != dtype || tensor.shape != shape) {
      throw_damaged(name + " does not have the type and shape that its options call for");
    }
    return tensor.bytes;
  }

  std::filesystem::path path_;
  safetensors_file file_;
  train_options options_;
  vocabulary vocab_;
  std::uint64_t steps_ = 0;
};

}  // namespace egg::detail::inline EGG_TARGET
