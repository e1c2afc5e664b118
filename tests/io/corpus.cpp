#include "egg/io/corpus.hpp"

#include <doctest/doctest.h>
#include <zstd.h>

#include <array>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <initializer_list>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "helpers.hpp"
#include "support/temporary_folder.hpp"

namespace egg::test::io {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

struct tokens {
  std::string inputs;
  std::string targets;
  bool operator==(const tokens&) const = default;
};

tokens read_tokens(const corpus& text, std::uint64_t position, std::size_t count) {
  std::vector<std::uint32_t> inputs(count, 0xee);
  std::vector<std::uint32_t> targets(count, 0xee);
  text.read(position, inputs, targets);
  return {{inputs.begin(), inputs.end()}, {targets.begin(), targets.end()}};
}

std::string contents(const corpus& text) { return read_tokens(text, 0, text.size()).targets; }

std::string loading_error(const fs::path& path) {
  return error_from([&] { corpus::load({path}); });
}

corpus load_bytes(std::string_view bytes, const char* name = "text") {
  const temporary_folder folder;
  write_file(folder / name, bytes);
  return corpus::load({folder / name});
}

void check_bytes_refused(std::string_view bytes, const char* cause, const char* name = "text") {
  const temporary_folder folder;
  write_file(folder / name, bytes);
  check_error_line(loading_error(folder / name), folder / name, cause);
}

/// With a checksum. Unless `store_size`, it is packed as a stream of unknown length.
std::string pack(std::string_view text, bool store_size = true) {
  std::string packed(ZSTD_compressBound(text.size()) + 32, '\0');
  ZSTD_CCtx* const context = ZSTD_createCCtx();
  ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, 1);
  ZSTD_inBuffer input{text.data(), text.size(), 0};
  ZSTD_outBuffer output{packed.data(), packed.size(), 0};
  if (!store_size) ZSTD_compressStream2(context, &output, &input, ZSTD_e_continue);
  const std::size_t unwritten = ZSTD_compressStream2(context, &output, &input, ZSTD_e_end);
  ZSTD_freeCCtx(context);
  REQUIRE(unwritten == 0);
  packed.resize(output.pos);
  return packed;
}

/// The reading end of a pipe that holds `bytes`, which must fit in its buffer.
detail::file_descriptor pipe_holding(std::string_view bytes) {
  std::array<int, 2> ends{};
  REQUIRE(::pipe(ends.data()) == 0);
  const detail::file_descriptor writing_end(ends[1]);
  REQUIRE(::write(ends[1], bytes.data(), bytes.size()) == std::ssize(bytes));
  return detail::file_descriptor(ends[0]);
}

/// `whole` holds the tokens of one pass over `text`.
bool every_read_matches(const corpus& text, const tokens& whole) {
  const std::size_t size = whole.targets.size();
  for (std::uint64_t position = 0; position <= 2 * size; ++position) {
    tokens expected;
    for (std::size_t count = 0; count <= (2 * size) + 1; ++count) {
      if (read_tokens(text, position, count) != expected) return false;
      expected.inputs += whole.inputs[(position + count) % size];
      expected.targets += whole.targets[(position + count) % size];
    }
  }
  return text.size() == size;
}

TEST_CASE("corpus: every read of every slice follows the definition") {
  const temporary_folder folder;
  write_file(folder / "1", "abcd");
  write_file(folder / "2", "");
  write_file(folder / "3", "e");
  write_file(folder / "4", "f\0\xff"s);
  write_file(folder / "5", "hi");
  write_file(folder / "6", "j");
  const corpus text = corpus::load({folder.path()});
  const tokens whole{"\0abc\0\0f\0\0h\0"s, "abcdef\0\xffhij"s};
  CHECK(text.files().size() == 6);
  CHECK(every_read_matches(text, whole));
  for (std::size_t begin = 0; begin < text.size(); ++begin) {
    for (std::size_t count = 1; begin + count <= text.size(); ++count) {
      tokens part{whole.inputs.substr(begin, count), whole.targets.substr(begin, count)};
      part.inputs[0] = 0;
      CHECK(every_read_matches(text.slice(begin, count), part));
    }
  }
  CHECK(contents(text.slice(1, 8).slice(2, 3)) == "def");
  CHECK(read_tokens(text, ~std::uint64_t{0}, 3) == read_tokens(text, ~std::uint64_t{0} % 11, 3));
}

TEST_CASE("corpus: slices outlive the whole, and misuse throws") {
  const corpus part = corpus::from_bytes("abcdef").slice(2, 3);
  CHECK(contents(part) == "cde");
  CHECK(part.files().empty());
  CHECK(part.slice(3, 0).size() == 0);
  CHECK_THROWS_AS(contents(part.slice(4, 0)), error);
  CHECK_THROWS_AS(contents(part.slice(1, ~std::uint64_t{0})), error);
  std::array<std::uint32_t, 1> one{};
  CHECK_THROWS_AS(part.read(1, {}, one), error);

  const corpus empty;
  CHECK(empty.slice(0, 0).size() == 0);
  CHECK(empty.fingerprint() == corpus::from_bytes("").fingerprint());
  CHECK_THROWS_AS(read_tokens(empty, 0, 1), error);
}

TEST_CASE("corpus: the fingerprint sees bytes and file boundaries only") {
  const temporary_folder folder;
  write_file(folder / "a", "ab");
  write_file(folder / "b", "cd");
  const std::string expected = corpus::from_bytes("abcd").fingerprint();
  CHECK(load_bytes("abcd").fingerprint() == expected);
  CHECK(load_bytes(pack("ab") + pack("cd")).fingerprint() == expected);
  CHECK(corpus::from_bytes("xabcdx").slice(1, 4).fingerprint() == expected);
  CHECK(corpus::from_bytes("abce").fingerprint() != expected);
  CHECK(corpus::load({folder.path()}).fingerprint() != expected);
}

TEST_CASE("corpus: a folder gives its visible files in bytewise order") {
  const temporary_folder folder;
  const fs::path root = folder / ".root";
  write_file(root / "B", "1");
  write_file(root / "a.txt", "2");
  write_file(root / "a/deep/x", pack("3"));
  write_file(folder / "outside/y", "4");
  write_file(root / "é é", "6");
  write_file(root / ".git/config", "hidden");
  write_file(root / "a/.DS_Store", "7");
  fs::create_symlink("../outside", root / "linked");
  fs::create_symlink("../outside/y", root / "same");
  fs::create_symlink("../..", root / "a/deep/cycle");
  fs::create_symlink("self", root / "self");
  REQUIRE(::mkfifo((root / "pipe").c_str(), 0600) == 0);
  const corpus text = corpus::load({root, root / "a/.DS_Store", root / "B"});
  CHECK(contents(text) == "1234671");
  CHECK(text.slice(0, 1).files().at(2) == root / "a/deep/x");

  fs::create_symlink("nowhere", root / "broken");
  check_error_line(loading_error(root), root / "broken", "broken link");
}

TEST_CASE("corpus: missing, empty and unreadable paths are errors") {
  const temporary_folder folder;
  check_error_line(loading_error(folder / "missing"), folder / "missing", "check the path");
  check_error_line(loading_error(folder / "two\nlines"), folder / "two\\x0alines", "cannot open");
  check_error_line(loading_error(folder.path()), folder.path(), "empty");
  check_bytes_refused("", "empty");
  check_bytes_refused(pack(""), "empty");
  CHECK_THROWS_AS(corpus::load({}), error);

  write_file(folder / "secret", "text");
  fs::create_directory(folder / "closed");
  fs::permissions(folder.path(), fs::perms::all);
  fs::permissions(folder / "secret", fs::perms::none);
  fs::permissions(folder / "closed", fs::perms::none);
  CHECK(holds_in_child([&] {
    fs::current_path(folder.path());
    return become_ordinary_user() && mentions(loading_error("secret"), "permissions") &&
           mentions(loading_error("."), "closed: cannot list");
  }));
  fs::permissions(folder / "closed", fs::perms::all);
}

TEST_CASE("corpus: pipes and standard input") {
  for (const std::string& bytes : {"piped"s, pack("piped", false)}) {
    const detail::file_descriptor named = pipe_holding(bytes);
    CHECK(contents(corpus::load({"/dev/fd/" + std::to_string(named.number())})) == "piped");
    const detail::file_descriptor unnamed = pipe_holding(bytes);
    CHECK(holds_in_child([&] {
      ::dup2(unnamed.number(), STDIN_FILENO);
      return contents(corpus::load({"-"})) == "piped" &&
             mentions(loading_error("-"), "standard input: it is empty");
    }));
  }
}

TEST_CASE("corpus: redirected standard input is read once, from where it stands") {
  const temporary_folder folder;
  const std::string bytes = random_bytes(200'000, 1);
  write_file(folder / "text", bytes);
  for (const std::size_t start : {0U, 5U}) {
    CHECK(holds_in_child([&] {
      ::dup2(detail::input_file(folder / "text").descriptor(), STDIN_FILENO);
      ::lseek(STDIN_FILENO, static_cast<off_t>(start), SEEK_SET);
      const corpus text = corpus::load({"-", "-"});
      return contents(text) == bytes.substr(start) && text.files().at(0) == "/dev/stdin";
    }));
  }
}

TEST_CASE("corpus: offsets pass 4 GiB") {
  const temporary_folder folder;
  constexpr std::uint64_t hole = (std::uint64_t{1} << 32) + 3;
  write_file(folder / "a", "start");
  fs::resize_file(folder / "a", hole);
  std::ofstream(folder / "a", std::ios::app) << "end";
  write_file(folder / "b", "next");
  const corpus text = corpus::load({folder.path()});
  CHECK(text.size() == hole + 7);
  CHECK(read_tokens(text, hole + 1, 2) == tokens{"en", "nd"});
  CHECK(read_tokens(text, hole + 2, 7) == tokens{"n\0nex\0s"s, "dnextst"});
  CHECK(contents(text.slice(hole, 5)) == "endne");
}

TEST_CASE("corpus: many files need neither a descriptor nor a mapping each") {
  const temporary_folder folder;
  const std::string bytes = random_bytes(65'536, 2);
  for (int name = 0; name < 100; ++name) write_file(folder / std::to_string(name), bytes);
  const auto load = [&](std::size_t mappings) {
    return detail::loaded_files(
        {folder.path()}, {},
        {.memory = 2 * bytes.size(), .resident_text = 0, .mappings = mappings});
  };
  CHECK(holds_in_child(
      [&] { return set_limit(RLIMIT_NOFILE, 64) && load(98).names().size() == 100; }));
  const detail::loaded_files loaded = load(98);
  CHECK(std::ranges::equal(loaded.contents(99), loaded.contents(0)));
  check_error_line(error_from([&] { load(97); }), folder / "99", "memory");
}

TEST_CASE("corpus: the text stays as it was read, in memory or mapped") {
  const temporary_folder folder;
  const std::string bytes = random_bytes(1'100'000, 4);
  for (const std::uint64_t resident : {0U, 2'000'000U}) {
    write_file(folder / "text", bytes);
    const corpus text =
        corpus::from_loaded(std::make_shared<const detail::loaded_files>(
                                std::vector{folder / "text"}, detail::file_selection{},
                                detail::loading_limits{.resident_text = resident}),
                            {});
    std::fstream(folder / "text") << "edited in place";
    CHECK((contents(text) == bytes));
    fs::resize_file(folder / "text", 0);
    CHECK((contents(text) == bytes));
  }
}

TEST_CASE("corpus: a private copy has no name, goes where it can, and says if it cannot") {
  const temporary_folder folder;
  write_file(folder / "text", "some text");
  const detail::input_file file(folder / "text");
  CHECK(detail::map_copy_in(folder.path(), file).bytes().size() == 9);
  CHECK(count_entries(folder.path()) == 1);
  CHECK(holds_in_child([&] {
    ::setenv("TMPDIR", (folder / "missing").c_str(), 1);
    return detail::map_private_copy(file).bytes().size() == 9 && set_limit(RLIMIT_FSIZE, 8) &&
           mentions(error_from([&] { detail::map_private_copy(file); }), "set TMPDIR");
  }));
  fs::resize_file(folder / "text", 4);
  check_error_line(error_from([&] { detail::map_copy_in(folder.path(), file); }), folder / "text",
                   "was cut");
}

TEST_CASE("corpus: a file counts once under all its names, unless one name is repeated") {
  const temporary_folder folder;
  write_file(folder / "b", "1");
  write_file(folder / "c", "2");
  write_file(folder / "copy", "2");
  fs::create_symlink("c", folder / "a");
  fs::create_hard_link(folder / "b", folder / "d");
  fs::create_symlink(".", folder / ".again");
  CHECK(contents(corpus::load({folder.path()})) == "122");
  CHECK(contents(corpus::load({folder.path(), folder / ".again"})) == "122");
  CHECK(contents(corpus::load({folder / "a", folder / "b", folder / "c", folder / "d"})) == "12");
  CHECK(contents(corpus::load({folder / "b", folder / "./b"})) == "11");
}

TEST_CASE("corpus: a folder's checkpoints and logs are no text") {
  const temporary_folder folder;
  const std::string checkpoint = read_file(EGG_TEST_DATA "/format-1.safetensors");
  write_file(folder / "1", checkpoint);
  write_file(folder / "2", pack(checkpoint));
  write_file(folder / "3", checkpoint.substr(0, 100));
  write_file(folder / "4", read_file(EGG_TEST_DATA "/optimizer-1.bin"));
  write_file(folder / "5", "step,seconds,member_tokens,member_tokens_per_second,and so on\n");
  write_file(folder / "6", "\xef\xbb\xbf\"step\";seconds;member_tokens;member_tokens_per_second;");
  check_error_line(loading_error(folder.path()), folder.path(),
                   "without excluded and held-out files, checkpoints");
  check_error_line(loading_error(folder / "1"), folder / "1", "a checkpoint");
  write_file(folder / "7.safetensors", "step,seconds\n");
  CHECK(contents(corpus::load({folder.path()})) == "step,seconds\n");
}

TEST_CASE("corpus: UTF-16 and UTF-32 are refused with the command that converts them") {
  check_bytes_refused("\xff\xfeh\0i\0"s, "`iconv -f UTF-16 -t UTF-8`");
  check_bytes_refused("\xfe\xff\x4e\x2d"s, "`iconv -f UTF-16 -t UTF-8`");
  check_bytes_refused(pack("\xff\xfeh\0i\0"s), "`iconv -f UTF-16 -t UTF-8`");
  check_bytes_refused("\xff\xfe\0\0h\0\0\0"s, "`iconv -f UTF-32 -t UTF-8`");
  check_bytes_refused("\0\0\xfe\xff\0\0\0h"s, "`iconv -f UTF-32 -t UTF-8`");
  std::string unmarked;
  for (int count = 0; count < 20; ++count) unmarked += "h\0\n\0"s;
  check_bytes_refused(unmarked, "`iconv -f UTF-16LE -t UTF-8`");
  check_bytes_refused('\0' + unmarked + '!', "`iconv -f UTF-16BE -t UTF-8`");
  CHECK(load_bytes("\xef\xbb\xbfhi").size() == 5);
  CHECK(load_bytes("\xff\xfe odd ").size() == 7);
  CHECK(load_bytes("a\0b\0"s).size() == 4);
}

TEST_CASE("path_patterns: a glob matches the last components of a path") {
  const auto matches = [](const char* glob, const char* path) {
    return detail::path_patterns({glob}).matches(path);
  };
  for (const char* glob : {"*.md", "c.m?", "b/*", "a/*/c.md", "a/**/c.md", "**/*.md", "a/**",
                           "b/**/c.md", "./a/b/c.md", "[c]*"}) {
    CHECK_MESSAGE(matches(glob, "a/b/c.md"), std::string(glob));
  }
  for (const char* glob : {"", "md", "a/*.md", "a*", "./b/c.md", "/a/b/c.md", "b/**/a/c.md"}) {
    CHECK_MESSAGE(!matches(glob, "a/b/c.md"), std::string(glob));
  }
  CHECK(matches("b/", "a/b"));
  CHECK(matches("/a/*", "/a/b"));
  CHECK(matches("[1].txt", "a/[1].txt"));
}

TEST_CASE("corpus: other packed formats are refused with the command that unpacks them") {
  check_bytes_refused("\x1f\x8b\x08\x08 and more", "gzip -d");
  check_bytes_refused("\xfd\x37zXZ\0 and more"s, "xz -d");
  check_bytes_refused("PK\x03\x04 and more", "unzip");
  check_bytes_refused("BZh91AY&SY and more", "bzip2 -d");
  for (const std::string text : {"BZh9 is a postcode", "PK", "\x1f\x8b\x08\xff", "P*M", "("}) {
    CHECK(contents(load_bytes(text, "text.gz")) == text);
  }
}

TEST_CASE("corpus: every ordinary form of zstd unpacks") {
  const std::string text = random_bytes(300'000, 3) + std::string(1 << 20, 'a');
  const std::string skippable = "\x5e\x2a\x4d\x18\x03\0\0\0xyz"s;
  std::string streamed = pack(text, false);
  REQUIRE(ZSTD_getFrameContentSize(streamed.data(), streamed.size()) == ZSTD_CONTENTSIZE_UNKNOWN);
  CHECK((contents(load_bytes(pack(text))) == text));
  CHECK((contents(load_bytes(streamed)) == text));
  CHECK((contents(load_bytes(pack("a") + streamed + pack("") + pack("z"))) == "a" + text + "z"));
  CHECK(contents(load_bytes(skippable + pack("a") + skippable + pack("b") + skippable)) == "ab");
  CHECK(contents(load_bytes("plain\r\n", "text.zst")) == "plain\r\n");

  // The header that `zstd --long=31` writes for a stream; packing so would take gigabytes.
  constexpr std::size_t window_descriptor = 5;
  streamed[window_descriptor] = static_cast<char>((31 - 10) << 3);
  CHECK((contents(load_bytes(streamed)) == text));
}

TEST_CASE("corpus: zstd without a checksum unpacks whole at block boundaries") {
  for (const std::size_t size : {131'071U, 131'072U, 131'073U, 524'288U}) {
    const std::string text(size, 'a');
    std::string packed(1000, '\0');
    packed.resize(ZSTD_compress(packed.data(), packed.size(), text.data(), text.size(), 1));
    CHECK((contents(load_bytes(packed + packed)) == text + text));
  }
}

TEST_CASE("corpus: damaged zstd is an error, never a shorter text") {
  const std::string packed = pack("to be, or not to be, or not to be");
  for (std::size_t size = 1; size < packed.size(); ++size) {
    check_bytes_refused(packed.substr(0, size), size < 4 ? "corrupt" : "truncated", "text.zst");
    check_bytes_refused(packed + packed.substr(0, size), "truncated");
  }
  for (std::size_t at = 0; at < packed.size(); ++at) {
    std::string damaged = packed;
    damaged[at] = static_cast<char>(~damaged[at]);
    check_bytes_refused(damaged, "zstd", "text.zst");
  }
  check_bytes_refused(packed + "trailing garbage", "corrupt");
  check_bytes_refused(packed + "\n", "zstd data");
}

TEST_CASE("corpus: zstd that outgrows memory says so") {
  const temporary_folder folder;
  const std::string text(std::size_t{3} << 20, 'a');
  for (const bool store_size : {true, false}) {
    write_file(folder / "text", pack(text, store_size));
    const std::string message = error_from(
        [&] { const detail::loaded_files all({folder / "text"}, {}, {.memory = 1 << 20}); });
    check_error_line(message, folder / "text", store_size ? "3.0 MiB of memory" : "of memory");
  }
  check_bytes_refused("\x28\xb5\x2f\xfd\xc0\0\0\0\0\0\0\0\0\x10"s, "1.0 EiB of memory");
}

}  // namespace
}  // namespace egg::test::io
