#include "egg/io/printable.hpp"

#include <doctest/doctest.h>

#include <string>

#include "helpers.hpp"

namespace egg::test::io {
namespace {

using detail::printable;

TEST_CASE("printable: text in any script passes") {
  for (const std::string text : {"", "plain ~ \\ text", "café\u00a0", "日本語", "שלום", "🥚"}) {
    CHECK(printable(text, false) == text);
  }
}

TEST_CASE("printable: controls become escapes") {
  CHECK(printable("\x1b[2J\r\x7f", true) == R"(\x1b[2J\x0d\x7f)");
  CHECK(printable(std::string(1, '\0'), true) == R"(\x00)");
  CHECK(printable("\xc2\x9b", true) == R"(\xc2\x9b)");
  CHECK(printable(std::string{'\xe2', '\x80', '\xae'}, true) == R"(\xe2\x80\xae)");
  CHECK(printable(std::string{'\xe2', '\x81', '\xa6'}, true) == R"(\xe2\x81\xa6)");
  CHECK(printable("a\tb\n", true) == "a\tb\n");
  CHECK(printable("a\tb\n", false) == R"(a\x09b\x0a)");
}

TEST_CASE("printable: invalid UTF-8 becomes escapes and spares its neighbours") {
  CHECK(printable("\x80\xff", false) == R"(\x80\xff)");
  CHECK(printable("\xe6\x97", false) == R"(\xe6\x97)");
  CHECK(printable("\xe6é", false) == R"(\xe6é)");
  CHECK(printable("\xe0\x83\xa9", false) == R"(\xe0\x83\xa9)");
  CHECK(printable("\xed\xa0\x80", false) == R"(\xed\xa0\x80)");
  CHECK(printable("\xf4\x90\x80\x80", false) == R"(\xf4\x90\x80\x80)");
}

TEST_CASE("printable: its output needs no further escaping") {
  const std::string once = printable(random_bytes(20'000, 1), false);
  CHECK(printable(once, false) == once);
  CHECK(once.find_first_of("\x1b\n\r\a\x7f") == std::string::npos);
}

TEST_CASE("CRLF is a line end, even in two pieces, and a lone CR is not") {
  CHECK(printable("a\r\n\r\r\nb\r", true) == "a\n\\x0d\nb\\x0d");
  CHECK(printable("\r\n", false) == R"(\x0d\x0a)");
  detail::printable_stream stream;
  CHECK(stream.add("a\r") == "a");
  CHECK(stream.add("\nb\r") == "\nb");
  CHECK(stream.finish() == R"(\x0d)");
}

TEST_CASE("a stream shows what the whole text would, wherever it is cut") {
  const std::string text = "caf\xc3\xa9 \xf0\x9f\xa5\x9a\x1b[2J\xc2\x9b\xe2\x82\n\xf0\x9f";
  detail::printable_stream stream;
  std::string shown;
  for (const char byte : text) shown += stream.add({&byte, 1});
  CHECK(shown.ends_with('\n'));
  CHECK(shown + stream.finish() == detail::printable(text, true));
}

}  // namespace
}  // namespace egg::test::io
