#include "egg/io/safetensors.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "helpers.hpp"
#include "support/temporary_folder.hpp"

namespace egg::test::io {
namespace {

using detail::safetensors_file;
using detail::tensor_record;
using detail::write_safetensors;

constexpr std::array<std::int8_t, 3> narrow{-128, 0, 127};
constexpr std::array<std::int16_t, 6> medium{1, -2, 3, -4, 5, -6};
constexpr std::array<std::int64_t, 1> wide{-7};

std::vector<tensor_record> sample_tensors() {
  return {{"a.narrow", "I8", {3}, std::as_bytes(std::span(narrow))},
          {"é scalar", "I64", {}, std::as_bytes(std::span(wide))},
          {"empty", "F32", {4, 0}, {}},
          {"Medium", "I16", {2, 3}, std::as_bytes(std::span(medium))}};
}

std::string file_with_header(const std::string& header, std::size_t data_size) {
  std::string bytes;
  for (int shift = 0; shift < 64; shift += 8) bytes += static_cast<char>(header.size() >> shift);
  return bytes + header + std::string(data_size, 'd');
}

std::string entry(const std::string& dtype, const std::string& shape, const std::string& offsets) {
  return R"({"dtype":)" + dtype + R"(,"shape":)" + shape + R"(,"data_offsets":)" + offsets + "}";
}

std::string opening_error(const std::filesystem::path& path) {
  return error_from([&] { const safetensors_file file(path); });
}

TEST_CASE("safetensors: what is written is read back, sorted and aligned") {
  const temporary_folder folder;
  const std::map<std::string, std::string> metadata{{"step", "12"},
                                                    {"options", "{\"a\":[[[[[[[[[\n\\"}};
  write_safetensors(folder / "model", metadata, sample_tensors());
  safetensors_file opened(folder / "model");
  const safetensors_file file = std::move(opened);
  write_safetensors(folder / "model", {}, {});

  CHECK(file.metadata() == metadata);
  CHECK(file.tensors().size() == 4);
  CHECK(std::ranges::is_sorted(file.tensors(), {}, &tensor_record::name));
  for (const tensor_record& written : sample_tensors()) {
    const tensor_record& read = file.at(written.name);
    CHECK(read.dtype == written.dtype);
    CHECK(read.shape == written.shape);
    CHECK(std::ranges::equal(read.bytes, written.bytes));
    const auto address = reinterpret_cast<std::uintptr_t>(read.bytes.data());
    CHECK(address % detail::dtype_size(read.dtype) == 0);
  }
  check_error_line(error_from([&] { return file.at("b"); }), folder / "model", "no tensor 'b'");
  CHECK(safetensors_file(folder / "model").tensors().empty());
}

TEST_CASE("safetensors: the bytes on disk are those of the format") {
  const temporary_folder folder;
  write_safetensors(folder / "model", {{"key", "\xff"}},
                    {{"w", "U8", {2}, std::as_bytes(std::span("dd", 2))}});
  const std::string header =
      "{\"__metadata__\":{\"key\":\"\ufffd\"},"
      R"("w":{"data_offsets":[0,2],"dtype":"U8","shape":[2]}}      )";
  CHECK(read_file(folder / "model") == file_with_header(header, 2));
}

TEST_CASE("safetensors: inconsistent tensors are not written") {
  const temporary_folder folder;
  const auto check_refused = [&](const std::vector<tensor_record>& tensors, const char* cause) {
    check_error_line(error_from([&] { write_safetensors(folder / "model", {}, tensors); }),
                     folder / "model", cause);
  };
  check_refused({{"w", "I8", {1}, {}}}, "do not match");
  check_refused({{"w", "I7", {0}, {}}}, "do not match");
  check_refused({{"w", "I8", {0}, {}}, {"w", "I8", {0}, {}}}, "is taken");
  check_refused({{"__metadata__", "I8", {0}, {}}}, "is taken");
  CHECK(count_entries(folder.path()) == 0);
}

TEST_CASE("safetensors: a header needs no padding, metadata or order") {
  const temporary_folder folder;
  const std::string header = R"({"a":)" + entry(R"("F32")", "[1]", "[1,5]") + R"(,"bb":)" +
                             entry(R"("U8")", "[]", "[0,1]") + "}";
  REQUIRE(header.size() % 8 != 0);
  write_file(folder / "model", file_with_header(header, 5));
  const safetensors_file file(folder / "model");
  CHECK(file.metadata().empty());
  CHECK(file.at("a").bytes.data() == file.at("bb").bytes.data() + 1);
}

TEST_CASE("safetensors: every truncation is called one, and no damaged byte crashes") {
  const temporary_folder folder;
  const auto path = folder / "model";
  write_safetensors(path, {{"step", "1"}}, sample_tensors());
  const std::string whole = read_file(path);
  for (std::size_t size = whole.size(); size-- > 0;) {
    std::filesystem::resize_file(path, size);
    check_error_line(opening_error(path), path, "truncated");
  }
  const std::size_t data_size = sizeof(narrow) + sizeof(medium) + sizeof(wide);
  for (std::size_t at = 0; at < whole.size() - data_size; ++at) {
    std::string damaged = whole;
    damaged[at] = '\xff';
    std::filesystem::remove(path);
    write_file(path, damaged);
    check_error_line(opening_error(path), path, ": ");
  }
}

TEST_CASE("safetensors: malformed headers are refused") {
  const temporary_folder folder;
  const auto check_refused = [&](const std::string& header, std::size_t data, const char* cause) {
    write_file(folder / "model", file_with_header(header, data));
    check_error_line(opening_error(folder / "model"), folder / "model", cause);
  };
  const auto only = [](const std::string& tensor) { return R"({"w\n":)" + tensor + "}"; };
  const std::string byte = R"("I8")";
  const std::string first_two = entry(byte, "[2]", "[0,2]");

  check_refused("[]", 0, "not a safetensors file");
  check_refused("{", 0, "not valid JSON");
  check_refused(std::string("{}\0x", 4), 0, "not valid JSON");
  check_refused(only(std::string(100'000, '[') + std::string(100'000, ']')), 0, "too deep");
  check_refused(R"({"w":)" + first_two + R"(,"w":)" + first_two + "}", 2, "repeats a key");
  check_refused(R"({"__metadata__":[]})", 0, "not an object");
  check_refused(R"({"__metadata__":{"step":1}})", 0, "not a string");
  check_refused(only("3"), 0, "dtype");
  check_refused(only(entry("8", "[2]", "[0,2]")), 2, "no known dtype");
  check_refused(only(entry(R"("I7")", "[2]", "[0,2]")), 2, "no known dtype");
  for (const char* shape : {"2", "[-2]", "[2.0]", "[[2]]", "[18446744073709551616]"}) {
    check_refused(only(entry(byte, shape, "[0,2]")), 2, "no valid shape");
  }
  for (const char* offsets : {"[0]", "[0,2,2]", "[2,0]", "[0,3]"}) {
    check_refused(only(entry(byte, "[2]", offsets)), 2, "do not match");
  }
  check_refused(only(entry(byte, "[4294967296,4294967296]", "[0,0]")), 0, "do not match");
  check_refused(only(entry(byte, "[2]", "[1,3]")), 3, "gap");
  check_refused(R"({"a":)" + first_two + R"(,"b":)" + first_two + "}", 2, "overlap");
  check_refused(only(first_two), 3, "1 B after the last tensor");
}

TEST_CASE("safetensors: a header that would fill the memory is refused before it is parsed") {
  const temporary_folder folder;
  const auto error_for = [&](const std::string& header) {
    write_file(folder / "model", file_with_header(header, 0));
    return opening_error(folder / "model");
  };
  // Both are valid files but for their size.
  const auto with_extents = [](std::size_t count) {
    std::string shape = "[0";
    while (shape.size() < 2 * count) shape += ",1";
    return R"({"w":)" + entry(R"("I8")", shape + "]", "[0,0]") + "}";
  };
  const auto with_line_ends = [](std::size_t count) {
    return '{' + std::string(count, '\n') + '}';
  };
  CHECK(error_for(with_extents(1000)).empty());
  CHECK(mentions(error_for(with_extents(1 << 20)), "holds too much"));
  CHECK(error_for(with_line_ends(1000)).empty());
  CHECK(mentions(error_for(with_line_ends(5 << 20)), "holds too much"));

  const std::string message = error_for(R"({")" + std::string(100'000, 'n') + R"(":3})");
  CHECK(mentions(message, "no known dtype"));
  CHECK(message.size() < 1000);
}

TEST_CASE("safetensors: other things are refused") {
  const temporary_folder folder;
  write_file(folder / "text", "12345678{ is too long a header }");
  REQUIRE(::mkfifo((folder / "pipe").c_str(), 0600) == 0);
  check_error_line(opening_error(folder / "text"), folder / "text", "not a safetensors file");
  check_error_line(opening_error(folder / "pipe"), folder / "pipe", "not a regular file");
  check_error_line(opening_error(folder.path()), folder.path(), "not a regular file");
  check_error_line(opening_error(folder / "missing"), folder / "missing", "check the path");
}

}  // namespace
}  // namespace egg::test::io
