#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <functional>
#include <limits>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "egg/io/atomic_file.hpp"
#include "egg/io/file_error.hpp"
#include "egg/io/input_file.hpp"
#include "egg/io/mapped_file.hpp"
#include "egg/io/strict_json.hpp"

// A safetensors file is a little-endian 64-bit length, a JSON header of that length, then data.
// The header maps each name to {dtype, shape, data_offsets: [begin, end]}, and "__metadata__" to
// strings. Offsets count from the start of the data, and cover it with no gap or overlap.
namespace egg::detail::inline EGG_TARGET {

static_assert(std::endian::native == std::endian::little, "egg needs a little-endian processor");

inline constexpr std::uint64_t safetensors_header_limit = 100'000'000;
/// About 100,000 tensors. The largest model that egg can train has a quarter of that.
inline constexpr std::size_t safetensors_value_limit = std::size_t{1} << 20;
inline constexpr const char* safetensors_metadata_key = "__metadata__";

struct tensor_record {
  std::string name;
  std::string dtype;
  std::vector<std::uint64_t> shape;
  /// Aligned to the element in files that egg wrote, but not in every valid file.
  std::span<const std::byte> bytes;
};

/// The bytes in one element, or 0 for an unknown type.
inline std::uint64_t dtype_size(std::string_view dtype) {
  const auto among = [&](auto... names) { return ((dtype == names) || ...); };
  if (among("BOOL", "I8", "U8", "F8_E4M3", "F8_E5M2", "F8_E8M0")) return 1;
  if (among("I16", "U16", "F16", "BF16")) return 2;
  if (among("I32", "U32", "F32")) return 4;
  if (among("I64", "U64", "F64", "C64")) return 8;
  return 0;
}

/// The bytes that the type and shape call for; nothing if the type is unknown or they overflow.
inline std::optional<std::uint64_t> expected_size(const tensor_record& tensor) {
  std::uint64_t size = dtype_size(tensor.dtype);
  if (size == 0) return std::nullopt;
  for (const std::uint64_t extent : tensor.shape) {
    if (extent != 0 && size > std::numeric_limits<std::uint64_t>::max() / extent) {
      return std::nullopt;
    }
    size *= extent;
  }
  return size;
}

/// Leaves `file` for the caller to commit. JSON cannot hold invalid UTF-8, so that becomes U+FFFD.
/// `write_bytes`, if given, writes each tensor's bytes in its turn, so that none need be kept.
inline void write_safetensors(atomic_file& file, const std::map<std::string, std::string>& metadata,
                              const std::vector<tensor_record>& tensors,
                              const std::function<void(const tensor_record&)>& write_bytes = {}) {
  const std::filesystem::path& path = file.target();
  // The format allows no padding between tensors, but widest first keeps them all aligned.
  std::multimap<std::uint64_t, const tensor_record*, std::greater<>> widest_first;
  for (const tensor_record& tensor : tensors) {
    widest_first.emplace(dtype_size(tensor.dtype), &tensor);
  }

  nlohmann::json header;
  header[safetensors_metadata_key] = metadata;
  std::uint64_t offset = 0;
  for (const auto& [width, tensor] : widest_first) {
    if (header.contains(tensor->name)) {
      throw_file_error(path, "the tensor name '" + tensor->name + "' is taken: choose another");
    }
    const std::optional<std::uint64_t> size = expected_size(*tensor);
    if (!size || (!write_bytes && size != tensor->bytes.size())) {
      throw_file_error(path, "the bytes of tensor '" + tensor->name +
                                 "' do not match its dtype and shape: correct one of them");
    }
    header[tensor->name] = {{"dtype", tensor->dtype},
                            {"shape", tensor->shape},
                            {"data_offsets", {offset, offset + *size}}};
    offset += *size;
  }

  std::string text = header.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const std::array<std::uint64_t, 1> length{text.size()};
  if (text.size() > safetensors_header_limit) {
    throw_file_error(path, "the header would pass 100 MB: store less metadata");
  }

  file.write(std::as_bytes(std::span(length)));
  file.write(text);
  for (const auto& [width, tensor] : widest_first)
    write_bytes ? write_bytes(*tensor) : file.write(tensor->bytes);
}

/// Replaces `path` atomically.
inline void write_safetensors(const std::filesystem::path& path,
                              const std::map<std::string, std::string>& metadata,
                              const std::vector<tensor_record>& tensors) {
  atomic_file file(path);
  write_safetensors(file, metadata, tensors);
  file.commit();
}

/// The bytes of a safetensors file, once its structure has been checked. Its tensors refer to them.
class safetensors_contents {
 public:
  safetensors_contents(std::filesystem::path path, std::span<const std::byte> bytes)
      : path_(std::move(path)) {
    const std::string_view text =
        header_text({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
    // The format nests three deep; the rest is room for fields that other writers add.
    const nlohmann::json header = parse_strict_json(text, 8, safetensors_value_limit);
    if (!header.is_object()) {
      refuse("its header is not valid JSON, repeats a key, nests too deep or holds too much");
    }

    std::vector<byte_range> ranges;
    // nlohmann::json keeps keys sorted, and so the tensors are too.
    for (const auto& [name, entry] : header.get_ref<const nlohmann::json::object_t&>()) {
      if (name == safetensors_metadata_key) {
        read_metadata(entry);
      } else {
        ranges.push_back(read_tensor(name, entry));
      }
    }

    const auto data = bytes.subspan(length_size + text.size());
    require_exact_cover(ranges, data.size());
    for (std::size_t index = 0; index < tensors_.size(); ++index) {
      const auto [begin, end] = ranges[index];
      tensors_[index].bytes = data.subspan(begin, end - begin);
    }
  }

  [[nodiscard]] const std::map<std::string, std::string>& metadata() const { return metadata_; }

  /// Sorted by name.
  [[nodiscard]] const std::vector<tensor_record>& tensors() const { return tensors_; }

  /// Null if there is none of that name.
  [[nodiscard]] const tensor_record* find(const std::string& name) const {
    const auto found = std::ranges::lower_bound(tensors_, name, {}, &tensor_record::name);
    return found == tensors_.end() || found->name != name ? nullptr : &*found;
  }

  [[nodiscard]] const tensor_record& at(const std::string& name) const {
    const tensor_record* found = find(name);
    if (found == nullptr) {
      throw_file_error(path_, "it has no tensor '" + name + "': check that it is the right file");
    }
    return *found;
  }

 private:
  using byte_range = std::pair<std::uint64_t, std::uint64_t>;
  static constexpr std::size_t length_size = sizeof(std::uint64_t);

  /// A name from the header may be megabytes long.
  static std::string abridged(const std::string& text) {
    constexpr std::size_t kept = 200;
    if (text.size() <= 2 * kept) return text;
    return text.substr(0, kept) + "..." + text.substr(text.size() - kept);
  }

  [[noreturn]] void refuse(const std::string& cause) const {
    throw_file_error(path_, "corrupt safetensors file (" + abridged(cause) + "): use another copy");
  }

  [[noreturn]] void refuse_truncated(std::uint64_t missing) const {
    throw_file_error(
        path_, "truncated (at least " + format_bytes(missing) + " missing): use a complete copy");
  }

  [[nodiscard]] std::string_view header_text(std::string_view file) const {
    if (file.size() <= length_size) refuse_truncated(length_size + 1 - file.size());
    std::uint64_t length = 0;
    std::memcpy(&length, file.data(), length_size);
    if (length > safetensors_header_limit || file[length_size] != '{') {
      throw_file_error(path_, "not a safetensors file: check that it is the right file");
    }
    if (length_size + length > file.size()) refuse_truncated(length_size + length - file.size());
    return file.substr(length_size, length);
  }

  void read_metadata(const nlohmann::json& entry) {
    if (entry.is_null()) return;
    if (!entry.is_object()) refuse("its metadata is not an object");
    for (const auto& [key, value] : entry.get_ref<const nlohmann::json::object_t&>()) {
      if (!value.is_string()) refuse("the metadata '" + key + "' is not a string");
      metadata_.emplace(key, value.get<std::string>());
    }
  }

  [[nodiscard]] std::vector<std::uint64_t> read_numbers(const std::string& name,
                                                        const nlohmann::json& entry,
                                                        const std::string& field) const {
    const auto list = entry.find(field);
    const auto is_count = [](const nlohmann::json& value) { return value.is_number_unsigned(); };
    if (list == entry.end() || !list->is_array() ||
        !std::all_of(list->begin(), list->end(), is_count)) {
      refuse("tensor '" + name + "' has no valid " + field);
    }
    return list->get<std::vector<std::uint64_t>>();
  }

  byte_range read_tensor(const std::string& name, const nlohmann::json& entry) {
    const auto dtype = entry.find("dtype");
    if (dtype == entry.end() || !dtype->is_string() || dtype_size(dtype->get<std::string>()) == 0) {
      refuse("tensor '" + name + "' has no known dtype");
    }
    tensors_.push_back({name, dtype->get<std::string>(), read_numbers(name, entry, "shape"), {}});
    const std::vector<std::uint64_t> offsets = read_numbers(name, entry, "data_offsets");
    if (offsets.size() != 2 || offsets[0] > offsets[1] ||
        expected_size(tensors_.back()) != offsets[1] - offsets[0]) {
      refuse("the data_offsets of tensor '" + name + "' do not match its dtype and shape");
    }
    return {offsets[0], offsets[1]};
  }

  void require_exact_cover(std::vector<byte_range> ranges, std::uint64_t data_size) const {
    std::ranges::sort(ranges);
    std::uint64_t covered = 0;
    for (const auto& [begin, end] : ranges) {
      if (begin != covered) refuse("its tensors overlap or leave a gap");
      covered = end;
    }
    if (covered > data_size) refuse_truncated(covered - data_size);
    if (covered < data_size) refuse(format_bytes(data_size - covered) + " after the last tensor");
  }

  std::filesystem::path path_;
  std::map<std::string, std::string> metadata_;
  std::vector<tensor_record> tensors_;
};

/// A mapped safetensors file. The bytes of its tensors stay valid for as long as it lives, moves
/// included.
class safetensors_file : public safetensors_contents {
 public:
  explicit safetensors_file(const std::filesystem::path& path)
      : safetensors_file(path, mapped_file(open_regular_file(path))) {}

  /// Where the tensors' bytes lie.
  [[nodiscard]] const mapped_file& mapping() const { return mapping_; }

 private:
  safetensors_file(const std::filesystem::path& path, mapped_file mapping)
      : safetensors_contents(path, mapping.bytes()), mapping_(std::move(mapping)) {}

  static input_file open_regular_file(const std::filesystem::path& path) {
    // Checked first, because opening a pipe waits for a writer.
    std::error_code reported_on_opening;
    const auto status = std::filesystem::status(path, reported_on_opening);
    if (std::filesystem::exists(status) && !std::filesystem::is_regular_file(status)) {
      throw_file_error(path, "not a regular file: name a .safetensors file");
    }
    return input_file(path);
  }

  mapped_file mapping_;
};

}  // namespace egg::detail::inline EGG_TARGET
