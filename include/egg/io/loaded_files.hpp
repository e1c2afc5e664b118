#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "egg/io/file_format.hpp"
#include "egg/io/file_identity.hpp"
#include "egg/io/input_file.hpp"
#include "egg/io/list_files.hpp"
#include "egg/io/mapped_file.hpp"
#include "egg/io/own_output.hpp"
#include "egg/io/path_patterns.hpp"
#include "egg/io/private_copy.hpp"
#include "egg/io/system.hpp"
#include "egg/io/text_arena.hpp"
#include "egg/io/zstd.hpp"

namespace egg::detail::inline EGG_TARGET {

/// Which of the files that some paths stand for are read.
struct file_selection {
  /// False for token ids, which may start as a byte-order mark does.
  bool is_text = true;
  /// Even second names of a file, egg's own output and UTF-16.
  bool takes_all = false;
  /// A shell's `*` may have named the paths, so where there are several, egg's own output is left
  /// out of them as it is out of a folder.
  bool may_be_globbed = false;
  path_patterns excluded{};
  /// Left out under every name that they have.
  std::vector<std::filesystem::path> ignored{};
  /// Contents that have another use, such as held-out text. A file that holds one is left out.
  std::vector<std::span<const std::byte>> reserved{};
};

struct loading_limits {
  /// For text that is not mapped. Aiming at all of the memory would get the process killed before
  /// it could say why.
  std::uint64_t memory = usable_memory() / 4 * 3;
  /// Plain files are read into memory up to this much text in all, and mapped beyond it. The model
  /// needs memory too, as do the other ranks on this host.
  std::uint64_t resident_text = std::min<std::uint64_t>(memory / 12, 1 << 30);
  /// Linux allows a process 65,530 mappings by default, which must do for a training text, a
  /// held-out text and everything else. Further files are read into memory.
  std::size_t mappings = 24'000;
  /// So are smaller files, which saves the mappings for files that are worth one.
  std::uint64_t smallest_mapped_file = 65'536;
  /// Maps the files themselves, which then must not change. For a reader that only dips into them,
  /// a copy would take far longer than its work.
  bool maps_in_place = false;
};

/// The contents that files, folders and pipes had when they were read, unpacked.
class loaded_files {
 public:
  explicit loaded_files(const std::vector<std::filesystem::path>& paths,
                        const file_selection& selection = {}, const loading_limits& limits = {})
      : paths_(paths), limits_(limits), arena_(limits.memory) {
    std::set<std::optional<file_identity>> ignored;
    for (const auto& path : selection.ignored) ignored.insert(file_identity::of_regular(path));
    ignored.erase(std::nullopt);
    std::set<std::string_view> reserved;
    for (const auto bytes : selection.reserved) reserved.insert(as_text(bytes));
    reserved.erase("");

    std::vector<listed_file> files = expand_folders(paths, selection.excluded);
    if (!selection.takes_all) remove_aliases(files);
    zstd_decoder decoder;
    for (const listed_file& file : files) {
      const bool is_standard_input = file.path == "-";
      if (!is_standard_input && ignored.contains(file_identity::of_regular(file.path))) continue;
      input_file input = is_standard_input ? input_file::standard_input() : input_file(file.path);
      const bool is_globbed = selection.may_be_globbed && paths.size() > 1 && !is_standard_input &&
                              file_identity::of_regular(file.path);
      const auto is_wanted = [&](std::string_view head) {
        return selection.takes_all ||
               accepts(input.name(), head, file.is_from_folder || is_globbed, selection);
      };
      std::optional<location> place = read(input, decoder, is_wanted);
      if (place && !reserved.contains(as_text(contents(*place)))) {
        names_.push_back(is_standard_input ? "/dev/stdin" : file.path);
        mapping_count_ += place->mapping ? 1 : 0;
        kept_size_ = arena_.size();
        locations_.push_back(std::move(*place));
      }
      arena_.truncate(kept_size_);
    }
    has_left_out_ = names_.size() < files.size() || !selection.excluded.empty();
  }

  [[nodiscard]] const std::vector<std::filesystem::path>& names() const { return names_; }

  /// The text of the file `names()[index]`.
  [[nodiscard]] std::span<const std::byte> contents(std::size_t index) const {
    return contents(locations_[index]);
  }

  /// For a caller that needs some text, and has found none.
  [[noreturn]] void throw_empty() const {
    const std::string cause =
        has_left_out_ ? "it is empty without excluded and held-out files, checkpoints and logs"
                      : "it is empty";
    const std::string others = paths_.size() > 1 ? ", and so is every other path" : "";
    throw_file_error(paths_.front() == "-" ? "standard input" : paths_.front(),
                     cause + others + ": give a file or folder that has text");
  }

  /// The bytes by which a file's format is recognised.
  static constexpr std::size_t head_size = 512;

 private:
  struct location {
    std::optional<mapped_file> mapping;
    std::uint64_t arena_offset = 0;
    std::uint64_t arena_size = 0;
  };

  static std::string_view as_text(std::span<const std::byte> bytes) {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  }

  /// Throws for a file that is no text, unless egg wrote it and it `is_swept_up` with others.
  static bool accepts(const std::filesystem::path& name, std::string_view head, bool is_swept_up,
                      const file_selection& selection) {
    if (is_swept_up && is_own_output(head)) return false;
    if (is_checkpoint(head)) {
      throw_file_error(name, "this is a checkpoint, not a corpus: leave it out");
    }
    if (selection.may_be_globbed && is_training_log(head)) {
      throw_file_error(name, "this is a training log, not a corpus: leave it out");
    }
    if (selection.is_text) refuse_wide_encoding(name, head);
    return true;
  }

  [[nodiscard]] std::span<const std::byte> contents(const location& place) const {
    if (place.mapping) return place.mapping->bytes();
    return arena_.bytes().subspan(place.arena_offset, place.arena_size);
  }

  /// Nothing unless the start of the unpacked contents `is_wanted`.
  template <class Predicate>
  std::optional<location> read(input_file& file, zstd_decoder& decoder,
                               const Predicate& is_wanted) {
    std::array<char, head_size> head_buffer{};
    const std::span<const char> head_bytes = file.read(head_buffer);
    const std::string_view head(head_bytes.data(), head_bytes.size());
    require_text_or_zstd(file.name(), head);

    location place;
    place.arena_offset = arena_.size();
    if (is_zstd(head)) {
      decoder.unpack(head, file, arena_);
      if (!is_wanted(as_text(arena_.bytes()).substr(place.arena_offset, head_size))) return {};
    } else if (!is_wanted(head)) {
      return {};
    } else if (should_map(file)) {
      place.mapping = limits_.maps_in_place ? mapped_file(file) : map_private_copy(file);
      // Standard input shares its position with whoever reads it next.
      file.skip_to_end();
    } else {
      for (auto chunk = head_bytes; !chunk.empty(); chunk = file.read(copy_buffer_)) {
        arena_.append(chunk, file.name());
      }
    }
    place.arena_size = arena_.size() - place.arena_offset;
    return place;
  }

  [[nodiscard]] bool should_map(const input_file& file) const {
    const std::uint64_t size = file.mappable_size().value_or(0);
    return size >= limits_.smallest_mapped_file && arena_.size() + size > limits_.resident_text &&
           mapping_count_ < limits_.mappings;
  }

  std::vector<std::filesystem::path> paths_;
  loading_limits limits_;
  text_arena arena_;
  std::uint64_t kept_size_ = 0;  // of the arena, without a file that may yet be left out
  std::vector<std::filesystem::path> names_;
  std::vector<location> locations_;
  std::size_t mapping_count_ = 0;
  bool has_left_out_ = false;
  std::vector<char> copy_buffer_ = std::vector<char>(65'536);
};

}  // namespace egg::detail::inline EGG_TARGET
