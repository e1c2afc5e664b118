#include "egg/io/vocabulary.hpp"

#include <doctest/doctest.h>

#include <cstdint>
#include <string>
#include <vector>

#include "egg/io/corpus.hpp"
#include "support/backends.hpp"

namespace egg::test {
namespace {

using ids = std::vector<std::uint32_t>;

vocabulary syllables() {
  return vocabulary::from_texts(std::vector<std::string>{"a", "ab", "", "bc", "abx", "b", "x"});
}

TEST_CASE("a text is spelled in the fewest tokens, even where the longest first is a dead end") {
  CHECK(syllables().encode("abxab") == ids{4, 1});
  CHECK(syllables().encode("abc") == ids{0, 3});
  CHECK(syllables().encode("").empty());
  CHECK(vocabulary().encode("a\xff") == ids{97, 255});
  CHECK_THROWS_WITH_AS(static_cast<void>(syllables().encode("abxabcca")),
                       doctest::Contains("cannot spell 'ca', at byte 6"), error);
}

TEST_CASE("U+FFFD hides a token's length, unless the vocabulary keeps parts of characters") {
  std::vector<std::string> texts = {"é", " \ufffd", "\ufffd\ufffd"};
  const vocabulary lossy = vocabulary::from_texts(texts);
  CHECK_FALSE(lossy.has_known_lengths());
  CHECK(lossy.has_known_length(0));
  CHECK_FALSE(lossy.has_known_length(1));
  CHECK(syllables().has_known_lengths());
  for (const char* part : {"\xe4\xb8", "\xad", "\xe4z"}) {
    texts.front() = part;
    CHECK(vocabulary::from_texts(texts).has_known_length(1));
  }
}

TEST_CASE("a token corpus reads, wraps and slices by tokens") {
  const corpus text = corpus::from_tokens(ids{6, 5, 4, 3, 1}, syllables());
  ids inputs(4);
  ids targets(4);
  text.read(3, inputs, targets);
  CHECK(inputs == ids{4, 3, 0, 6});
  CHECK(targets == ids{3, 1, 6, 5});
  text.slice(1, 3).read(1, inputs, targets);
  CHECK(inputs == ids{5, 4, 0, 5});
  CHECK(targets == ids{4, 3, 5, 4});
  CHECK(text.slice(1, 3).vocab() == syllables());
  CHECK(mentions(error_from([] { corpus::from_tokens(ids{1, 7}, syllables()); }),
                 "id 7 at position 1"));
}

TEST_CASE("the fingerprint covers the vocabulary") {
  const vocabulary other = vocabulary::from_texts(std::vector<std::string>{"y", "z"});
  CHECK(corpus::from_tokens(ids{0, 1}, other).fingerprint() !=
        corpus::from_tokens(ids{0, 1}, syllables()).fingerprint());
}

TEST_CASE("every cut of a stored vocabulary is refused as truncated") {
  const vocabulary whole = syllables();
  CHECK(vocabulary::from_stored(whole.stored()) == whole);
  for (std::size_t size = 0; size < whole.stored().size(); ++size) {
    CHECK(mentions(error_from([&] { vocabulary::from_stored(whole.stored().first(size)); }),
                   "truncated"));
  }
}

}  // namespace
}  // namespace egg::test
