// What the program does not reach. tests/python/test_tokenizers.py has the pipelines.
#include "egg/io/bpe_tokenizer.hpp"

#include <doctest/doctest.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "support/temporary_folder.hpp"

namespace egg::test {
namespace {

using token_ids = std::vector<std::uint32_t>;

bpe_tokenizer tiny_sentencepiece(const std::string& normalizer, const nfc_function& to_nfc = {}) {
  const temporary_folder folder;
  write_file(folder / "tokenizer.json", R"({"normalizer": )" + normalizer + R"(,
    "added_tokens": [{"id": 0, "content": "<s>", "special": true}, {"id": 7, "content": "egg"}],
    "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "split": false},
    "post_processor": {"type": "TemplateProcessing", "special_tokens": {"<s>": {"ids": [0]}},
      "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]},
    "decoder": {"type": "Sequence", "decoders": [
      {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"},
      {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
    "model": {"type": "BPE", "byte_fallback": true, "merges": ["▁ e"],
      "vocab": {"<s>": 0, "▁": 1, "e": 2, "▁e": 3, "é": 4, "<0x0A>": 5, "<0xFF>": 6}}})");
  return bpe_tokenizer::load(folder.path(), to_nfc);
}

TEST_CASE("a reply has no special tokens and no first space, and a continuation has both") {
  const bpe_tokenizer tokenizer = tiny_sentencepiece("null");
  const token_ids ids = tokenizer.encode("e e\negg");
  CHECK(ids == token_ids{0, 3, 3, 5, 7});
  CHECK(tokenizer.encode_plain("e e\negg") == token_ids{3, 3, 5, 7});
  CHECK(tokenizer.decode(ids) == "<s> e e\negg");
  CHECK(tokenizer.decode_reply(ids) == "e e\negg");
  CHECK(tokenizer.decode_reply(token_ids{99, 1, 0, 3}) == " e");
}

TEST_CASE("SentencePiece's first ids need only the first words") {
  CHECK(tiny_sentencepiece("null").encode("e e z", 3) == token_ids{0, 3, 3});
}

TEST_CASE("an added token stands for the text that it matches once normalised") {
  const bpe_tokenizer tokenizer = tiny_sentencepiece(R"({"type": "Sequence", "normalizers": [
    {"type": "Prepend", "prepend": "▁"},
    {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]})");
  CHECK(tokenizer.encode_plain("e egg") == token_ids{3, 7});
  CHECK(tokenizer.decode_reply(token_ids{3, 7}) == "e egg");
}

TEST_CASE("NFC is by the caller's function, which sees only UTF-8 that it might change") {
  std::vector<std::string> seen;
  const bpe_tokenizer tokenizer =
      tiny_sentencepiece(R"({"type": "NFC"})", [&](std::string_view text) {
        seen.emplace_back(text);
        return std::string("é");
      });
  CHECK(tokenizer.encode_plain("é\xff"
                               "e\u0301") == token_ids{1, 4, 6, 4});
  CHECK(seen == std::vector<std::string>{"e\u0301"});
}

TEST_CASE("without such a function, NFC is by utf8proc or else refused") {
  const bpe_tokenizer tokenizer = tiny_sentencepiece(R"({"type": "NFC"})");
#ifdef EGG_WITH_UTF8PROC
  CHECK(tokenizer.encode_plain("e\u0301") == token_ids{1, 4});
#else
  CHECK_THROWS_WITH_AS(static_cast<void>(tokenizer.encode_plain("e\u0301")),
                       doctest::Contains("without utf8proc"), error);
#endif
}

}  // namespace
}  // namespace egg::test
