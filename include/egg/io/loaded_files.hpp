#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string_view>
#include <system_error>
#include <vector>

#include "egg/io/file_format.hpp"
#include "egg/io/input_file.hpp"
#include "egg/io/list_files.hpp"
#include "egg/io/mapped_file.hpp"
#include "egg/io/system.hpp"
#include "egg/io/text_arena.hpp"
#include "egg/io/zstd.hpp"

namespace egg::detail::inline EGG_TARGET {

struct loading_limits {
  /// For text that is not mapped. Aiming at all of the memory would get the process killed before
  /// it could say why.
  std::uint64_t memory = usable_memory() / 4 * 3;
  /// Linux allows a process 65,530 mappings by default, which must do for a training text, a
  /// held-out text and everything else. Further files are copied.
  std::size_t mappings = 24'000;
  /// Smaller files are copied, which saves the mappings for files that are worth one.
  std::uint64_t smallest_mapped_file = 65'536;
};

/// The contents of files, folders and pipes, each file mapped, copied or unpacked as suits it.
class loaded_files {
 public:
  explicit loaded_files(const std::vector<std::filesystem::path>& paths,
                        const loading_limits& limits = {})
      : limits_(limits), arena_(limits.memory) {
    zstd_decoder decoder;
    for (const std::filesystem::path& path : paths) {
      std::error_code reported_on_opening;
      if (path == "-") {
        names_.emplace_back("/dev/stdin");
        add(input_file::standard_input(), decoder);
      } else if (std::filesystem::is_directory(path, reported_on_opening)) {
        for (const std::filesystem::path& file : list_files(path)) add_named(file, decoder);
      } else {
        add_named(path, decoder);
      }
    }
  }

  [[nodiscard]] const std::vector<std::filesystem::path>& names() const { return names_; }

  /// The text of the file `names()[index]`.
  [[nodiscard]] std::span<const std::byte> contents(std::size_t index) const {
    const location& place = locations_[index];
    if (place.mapping) return place.mapping->bytes();
    return arena_.bytes().subspan(place.arena_offset, place.arena_size);
  }

 private:
  struct location {
    std::optional<mapped_file> mapping;
    std::uint64_t arena_offset = 0;
    std::uint64_t arena_size = 0;
  };

  void add_named(const std::filesystem::path& path, zstd_decoder& decoder) {
    names_.push_back(path);
    add(input_file(path), decoder);
  }

  void add(input_file file, zstd_decoder& decoder) {
    std::array<char, 512> head_buffer{};
    const std::span<const char> head_bytes = file.read(head_buffer);
    const std::string_view head(head_bytes.data(), head_bytes.size());
    require_text_or_zstd(file.name(), head);

    location& place = locations_.emplace_back();
    place.arena_offset = arena_.size();
    if (is_zstd(head)) {
      decoder.unpack(head, file, arena_);
    } else if (should_map(file)) {
      place.mapping.emplace(file);
      ++mapping_count_;
      // Standard input shares its position with whoever reads it next.
      file.skip_to_end();
    } else {
      for (auto chunk = head_bytes; !chunk.empty(); chunk = file.read(copy_buffer_)) {
        arena_.append(chunk, file.name());
      }
    }
    place.arena_size = arena_.size() - place.arena_offset;
  }

  [[nodiscard]] bool should_map(const input_file& file) const {
    return file.mappable_size() >= limits_.smallest_mapped_file &&
           mapping_count_ < limits_.mappings;
  }

  loading_limits limits_;
  text_arena arena_;
  std::vector<std::filesystem::path> names_;
  std::vector<location> locations_;
  std::size_t mapping_count_ = 0;
  std::vector<char> copy_buffer_ = std::vector<char>(65'536);
};

}  // namespace egg::detail::inline EGG_TARGET
