#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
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
#include "egg/io/vocabulary.hpp"

namespace egg {

/// The tokens of some files, end to end: their bytes, or with a vocabulary their ids. It never
/// changes, so copies share everything and any number of threads may read it. It holds its own copy
/// of the text, so the files may change or go.
class corpus {
 public:
  EGG_PER_TARGET corpus() = default;

  /// Reads files, folders, pipes and `-` (standard input) in the order given, unpacking zstd. A
  /// folder gives the regular files under it, sorted bytewise, except for names that start with a
  /// dot and what the egg program wrote. A file that links give several names counts once. Throws
  /// unless every file is read whole and one of them has text.
  EGG_PER_TARGET static corpus load(const std::vector<std::filesystem::path>& paths) {
    return load(paths, {});
  }

  /// The same for files of token ids, each a little-endian uint32, unless `vocab` is the default
  /// one. Every id is checked.
  EGG_PER_TARGET static corpus load(const std::vector<std::filesystem::path>& paths,
                                    const vocabulary& vocab) {
    detail::require(!paths.empty(), "no corpus was given: name a file or a folder");
    const detail::file_selection selection = {.is_text = vocab.is_bytes(),
                                              .reserved = {vocab.stored()}};
    return from_loaded(std::make_shared<const detail::loaded_files>(paths, selection), vocab);
  }

  /// The same for files that have been chosen and read already.
  EGG_PER_TARGET static corpus from_loaded(
      const std::shared_ptr<const detail::loaded_files>& loaded, const vocabulary& vocab) {
    layout whole(loaded, {loaded, &loaded->names()}, vocab);
    for (std::size_t file = 0; file < loaded->names().size(); ++file) {
      if (!vocab.is_bytes()) require_ids(loaded->names()[file], loaded->contents(file), vocab);
      whole.append(loaded->contents(file));
    }
    if (whole.size == 0) loaded->throw_empty();
    return corpus(std::move(whole));
  }

  /// Text in memory, treated as one file.
  EGG_PER_TARGET static corpus from_bytes(std::string bytes) {
    return in_memory(std::move(bytes), {});
  }

  /// Token ids in memory, treated as one file.
  EGG_PER_TARGET static corpus from_tokens(std::span<const std::uint32_t> tokens,
                                           const vocabulary& vocab) {
    std::string bytes;
    for (const std::uint32_t token : tokens) detail::append_word(bytes, token);
    require_ids("corpus::from_tokens", std::as_bytes(std::span(bytes)), vocab);
    return in_memory(vocab.is_bytes() ? std::string(tokens.begin(), tokens.end()) : bytes, vocab);
  }

  [[nodiscard]] EGG_PER_TARGET const vocabulary& vocab() const {
    static const vocabulary bytes;
    return layout_ ? layout_->vocab : bytes;
  }

  /// In tokens.
  [[nodiscard]] EGG_PER_TARGET std::uint64_t size() const { return layout_ ? layout_->size : 0; }

  /// `count` tokens from `begin`, without copying them. Throws if they pass the end.
  [[nodiscard]] EGG_PER_TARGET corpus slice(std::uint64_t begin, std::uint64_t count) const {
    if (begin > size() || count > size() - begin) {
      throw error("corpus::slice: " + std::to_string(count) + " tokens from " +
                  std::to_string(begin) + " pass the end: keep within " + std::to_string(size()));
    }
    if (!layout_) return {};
    layout part(layout_->storage, layout_->files, layout_->vocab);
    while (part.size < count) {
      const piece& source = piece_at(begin + part.size);
      const auto rest = source.bytes.subspan((begin + part.size - source.begin) * part.token_bytes);
      part.append(
          rest.first(std::min<std::uint64_t>(rest.size(), (count - part.size) * part.token_bytes)));
    }
    return corpus(std::move(part));
  }

  /// A digest of the tokens, the vocabulary and where files start, but not of names or compression.
  /// Each call reads the whole text.
  [[nodiscard]] EGG_PER_TARGET std::string fingerprint() const {
    detail::digest digest;
    if (!vocab().is_bytes()) digest.add(vocab().stored());
    if (layout_) {
      for (const piece& each : layout_->pieces) digest.add(each.bytes);
    }
    return digest.hex();
  }

  /// Every file that `load` read, empty ones included; standard input is `/dev/stdin`. A slice has
  /// the files of the whole.
  [[nodiscard]] EGG_PER_TARGET const std::vector<std::filesystem::path>& files() const {
    static const std::vector<std::filesystem::path> none;
    return layout_ && layout_->files ? *layout_->files : none;
  }

  /// With p = (position + i) mod size(), `targets[i]` is token p and `inputs[i]` is token p − 1, or
  /// 0 where p is the first of a file or of the slice. The spans have equal lengths.
  EGG_PER_TARGET void read(std::uint64_t position, std::span<std::uint32_t> inputs,
                           std::span<std::uint32_t> targets) const {
    const std::size_t count = targets.size();
    if (position < size() && inputs.size() == count && count > 0) [[likely]] {
      const piece& source = piece_at(position);
      if (count <= source.end - position) [[likely]] {
        read_run(source, position, inputs, targets);
        return;
      }
    }
    read_across_pieces(position, inputs, targets);
  }

  EGG_COPYABLE(corpus);

 private:
  /// A file, or the part of one that lies in a slice. Never empty.
  struct piece {
    std::uint64_t begin;
    std::uint64_t end;
    std::span<const std::byte> bytes;
  };

  struct layout {
    using file_list = std::shared_ptr<const std::vector<std::filesystem::path>>;

    std::shared_ptr<const void> storage;
    file_list files;
    vocabulary vocab;
    std::size_t token_bytes = vocab.is_bytes() ? 1 : detail::stored_word_bytes;
    std::vector<piece> pieces;
    std::uint64_t size = 0;
    /// For each multiple of 2^bucket_shift, the piece that holds it, and then the last piece.
    /// Searching all of 100,000 pieces would cost many times more than the read itself.
    std::vector<std::size_t> bucket_pieces;
    int bucket_shift = 0;

    EGG_PER_TARGET layout(std::shared_ptr<const void> owner, file_list names, vocabulary ids)
        : storage(std::move(owner)), files(std::move(names)), vocab(std::move(ids)) {}

    EGG_PER_TARGET void append(std::span<const std::byte> bytes) {
      const std::uint64_t begin = std::exchange(size, size + bytes.size() / token_bytes);
      if (size > begin) pieces.push_back({begin, size, bytes});
    }

    EGG_PER_TARGET void fill_buckets() {
      if (pieces.empty()) return;
      while ((size >> bucket_shift) > pieces.size()) ++bucket_shift;
      for (std::size_t index = 0; index < pieces.size(); ++index) {
        bucket_pieces.resize(((pieces[index].end - 1) >> bucket_shift) + 1, index);
      }
      bucket_pieces.push_back(pieces.size() - 1);
    }
  };

  EGG_PER_TARGET explicit corpus(layout appended) {
    appended.fill_buckets();
    layout_ = std::make_shared<const layout>(std::move(appended));
  }

  /// Positions are random, so this search selects where `std::upper_bound` would mispredict.
  [[nodiscard]] EGG_PER_TARGET const piece& piece_at(std::uint64_t position) const {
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

  EGG_PER_TARGET static corpus in_memory(std::string bytes, const vocabulary& vocab) {
    const auto text = std::make_shared<const std::string>(std::move(bytes));
    layout whole(text, nullptr, vocab);
    whole.append(std::as_bytes(std::span(*text)));
    return corpus(std::move(whole));
  }

  EGG_PER_TARGET static void require_ids(const std::filesystem::path& name,
                                         std::span<const std::byte> bytes,
                                         const vocabulary& vocab) {
    constexpr std::size_t word = detail::stored_word_bytes;
    if (bytes.size() % word != 0) {
      detail::throw_file_error(name, "its length, " + std::to_string(bytes.size()) +
                                         " bytes, is not a multiple of 4: give a whole file of "
                                         "uint32 token ids");
    }
    const std::size_t classes = vocab.size();
    for (std::size_t at = 0; at < bytes.size(); at += word) {
      const std::uint32_t id = detail::stored_word(&bytes[at]);
      if (id < classes) continue;
      detail::throw_file_error(name, "the id " + std::to_string(id) + " at position " +
                                         std::to_string(at / word) + " (byte " +
                                         std::to_string(at) + ") is outside the vocabulary of " +
                                         std::to_string(classes) +
                                         ": give uint32 ids that were made with this vocabulary");
    }
  }

  /// Tokens that lie in one piece.
  EGG_PER_TARGET void read_run(const piece& source, std::uint64_t position,
                               std::span<std::uint32_t> inputs,
                               std::span<std::uint32_t> targets) const {
    const std::byte* bytes = source.bytes.data();
    const auto token = [bytes, is_byte = layout_->token_bytes == 1](std::uint64_t index) {
      return is_byte ? std::to_integer<std::uint32_t>(bytes[index])
                     : detail::stored_word(bytes + index * detail::stored_word_bytes);
    };
    const std::uint64_t offset = position - source.begin;
    std::uint32_t last = offset == 0 ? 0 : token(offset - 1);
    for (std::size_t i = 0; i < targets.size(); ++i) {
      inputs[i] = last;
      targets[i] = last = token(offset + i);
    }
  }

  // Out of line, so that `read` stays small enough to be inlined.
  EGG_PER_TARGET [[gnu::noinline]] void read_across_pieces(std::uint64_t position,
                                                           std::span<std::uint32_t> inputs,
                                                           std::span<std::uint32_t> targets) const {
    detail::require(inputs.size() == targets.size(),
                    "corpus::read: inputs and targets differ in length: make them equal");
    if (targets.empty()) return;
    const std::uint64_t total = size();
    if (total == 0) throw error("corpus::read: the corpus is empty: load some text first");
    for (std::size_t done = 0; done < targets.size();) {
      position %= total;
      const piece& source = piece_at(position);
      const auto run = std::min<std::size_t>(targets.size() - done, source.end - position);
      read_run(source, position, inputs.subspan(done, run), targets.subspan(done, run));
      done += run;
      position += run;
    }
  }

  std::shared_ptr<const layout> layout_;
};

}  // namespace egg
