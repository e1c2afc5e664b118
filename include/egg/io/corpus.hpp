#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "egg/core/digest.hpp"
#include "egg/core/error.hpp"
#include "egg/io/file_error.hpp"
#include "egg/io/loaded_files.hpp"

namespace egg {

/// The bytes of some files, end to end. It never changes, so copies share everything and any
/// number of threads may read it. Large files are mapped, and must not change while it lives.
class corpus {
 public:
  corpus() = default;

  /// Reads files, folders, pipes and `-` (standard input) in the order given, unpacking zstd. A
  /// folder gives the regular files under it, sorted bytewise, except for names that start with a
  /// dot. Throws unless every file is read whole and one of them has text.
  static corpus load(const std::vector<std::filesystem::path>& paths) {
    detail::require(!paths.empty(), "no corpus was given: name a file or a folder");
    const auto loaded = std::make_shared<const detail::loaded_files>(paths);
    layout whole(loaded, {loaded, &loaded->names()});
    for (std::size_t file = 0; file < loaded->names().size(); ++file) {
      whole.append(loaded->contents(file));
    }
    if (whole.size == 0) {
      const std::string others = paths.size() > 1 ? ", and so is every other path" : "";
      detail::throw_file_error(paths.front() == "-" ? "standard input" : paths.front(),
                               "it is empty" + others + ": give a file or folder that has text");
    }
    return corpus(std::move(whole));
  }

  /// Text in memory, treated as one file.
  static corpus from_bytes(std::string bytes) {
    const auto text = std::make_shared<const std::string>(std::move(bytes));
    layout whole(text, nullptr);
    whole.append(std::as_bytes(std::span(*text)));
    return corpus(std::move(whole));
  }

  [[nodiscard]] std::uint64_t size() const { return layout_ ? layout_->size : 0; }

  /// `count` bytes from `begin`, without copying them. Throws if they pass the end.
  [[nodiscard]] corpus slice(std::uint64_t begin, std::uint64_t count) const {
    if (begin > size() || count > size() - begin) {
      throw error("corpus::slice: " + std::to_string(count) + " bytes from " +
                  std::to_string(begin) + " pass the end: keep within " + std::to_string(size()));
    }
    if (!layout_) return {};
    layout part(layout_->storage, layout_->files);
    while (part.size < count) {
      const piece& source = piece_at(begin + part.size);
      const auto rest = source.bytes.subspan(begin + part.size - source.begin);
      part.append(rest.first(std::min<std::uint64_t>(rest.size(), count - part.size)));
    }
    return corpus(std::move(part));
  }

  /// A digest of the bytes and of where files start, but not of names or compression. Each call
  /// reads the whole text.
  [[nodiscard]] std::string fingerprint() const {
    detail::digest digest;
    if (layout_) {
      for (const piece& each : layout_->pieces) digest.add(each.bytes);
    }
    return digest.hex();
  }

  /// Every file that `load` read, empty ones included; standard input is `/dev/stdin`. A slice has
  /// the files of the whole.
  [[nodiscard]] const std::vector<std::filesystem::path>& files() const {
    static const std::vector<std::filesystem::path> none;
    return layout_ && layout_->files ? *layout_->files : none;
  }

  /// With p = (position + i) mod size(), `targets[i]` is byte p and `inputs[i]` is byte p − 1, or 0
  /// where p is the first byte of a file or of the slice. The spans have equal lengths.
  void read(std::uint64_t position, std::span<std::uint8_t> inputs,
            std::span<std::uint8_t> targets) const {
    const std::size_t count = targets.size();
    if (position < size() && inputs.size() == count && count > 0) [[likely]] {
      const piece& source = piece_at(position);
      const std::uint64_t offset = position - source.begin;
      if (offset > 0 && count <= source.bytes.size() - offset) [[likely]] {
        std::memcpy(inputs.data(), &source.bytes[offset - 1], count);
        std::memcpy(targets.data(), &source.bytes[offset], count);
        return;
      }
    }
    read_across_pieces(position, inputs, targets);
  }

 private:
  /// A file, or the part of one that lies in a slice. Never empty.
  struct piece {
    std::uint64_t begin;
    std::span<const std::byte> bytes;
  };

  struct layout {
    using file_list = std::shared_ptr<const std::vector<std::filesystem::path>>;

    std::shared_ptr<const void> storage;
    file_list files;
    std::vector<piece> pieces;
    std::uint64_t size = 0;
    /// For each multiple of 2^bucket_shift, the piece that holds it, and then the last piece.
    /// Searching all of 100,000 pieces would cost many times more than the read itself.
    std::vector<std::size_t> bucket_pieces;
    int bucket_shift = 0;

    layout(std::shared_ptr<const void> owner, file_list names)
        : storage(std::move(owner)), files(std::move(names)) {}

    void append(std::span<const std::byte> bytes) {
      if (!bytes.empty()) pieces.push_back({size, bytes});
      size += bytes.size();
    }

    void fill_buckets() {
      if (pieces.empty()) return;
      while ((size >> bucket_shift) > pieces.size()) ++bucket_shift;
      for (std::size_t index = 0; index < pieces.size(); ++index) {
        const std::uint64_t last_byte = pieces[index].begin + pieces[index].bytes.size() - 1;
        bucket_pieces.resize((last_byte >> bucket_shift) + 1, index);
      }
      bucket_pieces.push_back(pieces.size() - 1);
    }
  };

  explicit corpus(layout appended) {
    appended.fill_buckets();
    layout_ = std::make_shared<const layout>(std::move(appended));
  }

  /// Positions are random, so this search selects where `std::upper_bound` would mispredict.
  [[nodiscard]] const piece& piece_at(std::uint64_t position) const {
    const std::vector<piece>& pieces = layout_->pieces;
    const std::size_t bucket = position >> layout_->bucket_shift;
    std::size_t first = layout_->bucket_pieces[bucket];
    const std::size_t last = layout_->bucket_pieces[bucket + 1];
    for (std::size_t count = last - first + 1; count > 1; count -= count / 2) {
      const std::size_t middle = first + (count / 2);
      first = pieces[middle].begin <= position ? middle : first;
    }
    return pieces[first];
  }

  // Out of line, so that `read` stays small enough to be inlined.
  [[gnu::noinline]] void read_across_pieces(std::uint64_t position, std::span<std::uint8_t> inputs,
                                            std::span<std::uint8_t> targets) const {
    detail::require(inputs.size() == targets.size(),
                    "corpus::read: inputs and targets differ in length: make them equal");
    if (targets.empty()) return;
    const std::uint64_t total = size();
    if (total == 0) throw error("corpus::read: the corpus is empty: load some text first");
    for (std::size_t done = 0; done < targets.size();) {
      position %= total;
      const piece& source = piece_at(position);
      const std::uint64_t offset = position - source.begin;
      const auto run = std::min<std::size_t>(targets.size() - done, source.bytes.size() - offset);
      inputs[done] = offset == 0 ? 0 : std::to_integer<std::uint8_t>(source.bytes[offset - 1]);
      std::memcpy(inputs.data() + done + 1, &source.bytes[offset], run - 1);
      std::memcpy(targets.data() + done, &source.bytes[offset], run);
      done += run;
      position += run;
    }
  }

  std::shared_ptr<const layout> layout_;
};

}  // namespace egg
