"""The Llama family's tokenisers. tests/gpt2 compares the same pipelines with transformers."""

import json
import struct
import unicodedata
from pathlib import Path

import pytest
from gpt2_support import LETTERS, written
from support import FAILURE, assert_refused, report, run, write

TOKENIZE = "gpt2 tokenize - --model model"
BYTES = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False}
LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
PREPEND = {"type": "Prepend", "prepend": "▁"}
MARK = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
UNMARK = {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}
STRIP = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
DECODERS = [UNMARK, {"type": "ByteFallback"}, {"type": "Fuse"}]
MERGES = [["▁", "a"], ["a", "b"], ["▁", "▁"]]
PIECES = ["<unk>", "<s>", "</s>", "▁", "a", "b", "é", "▁a", "ab", "▁▁", "b▁"]
PIECES += [f"<0x{byte:02X}>" for byte in [*b"\n\xff", *"€".encode()]]


def sequence(key, *steps):
    return {"type": "Sequence", key: steps}


def split(pattern, **changes):
    step = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    return step | changes


def metaspace(scheme, splits=False):
    step = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": splits}
    return {"normalizer": None, "pre_tokenizer": step}


def save(tokens, bpe, steps, model_type="llama", **config):
    vocab = {token: index for index, token in enumerate(tokens)}
    model = {"type": "BPE", "vocab": vocab, "merges": []} | bpe
    write("model/tokenizer.json", json.dumps({"model": model} | steps).encode())
    write("model/tokenizer_config.json", json.dumps(config).encode())
    write("model/config.json", json.dumps({"model_type": model_type}).encode())


def save_bytes(*splits, normalizer=None, **config):
    """A byte is its own id."""
    steps = {"normalizer": normalizer, "pre_tokenizer": sequence("pretokenizers", *splits)}
    save([LETTERS[byte] for byte in range(256)], {}, steps, **config)


def save_sentencepiece(steps=None, bpe=None, **config):
    usual = {
        "added_tokens": [{"id": i, "content": PIECES[i], "special": True} for i in range(3)],
        "normalizer": sequence("normalizers", PREPEND, MARK),
        "decoder": sequence("decoders", *DECODERS, STRIP),
    }
    model = {"merges": MERGES, "unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True}
    save(PIECES, model | (bpe or {}), usual | (steps or {}), **config)


def ids_of(text):
    return report(TOKENIZE, input=text.encode(errors="surrogateescape"))["ids"]


def pieces_of(text):
    return " ".join(PIECES[index] for index in ids_of(text))


@pytest.mark.parametrize(
    ("splits", "words"),
    [
        (
            [{"type": "Digits", "individual_digits": True}, BYTES | {"use_regex": True}],
            ["it", "'s", "  ", "1", "2", "½", " x"],
        ),
        ([{"type": "Digits", "individual_digits": False}, BYTES], ["a b ", "12٣", "."]),
        ([split(LLAMA3), BYTES], ["I", "'LL", "y", " ", "123", "45", "(日本", ");\n\n", " ", " a"]),
        ([split(LLAMA3), BYTES], ["a", " \n \n", "\u2003", "\u2003b", "\u180e!", "\udcff", "c"]),
        ([split(r"(?<=a)\d+|[\s\-]"), BYTES], ["1a", "23", "b4", "-", " ", "é"]),
        ([split("x*"), BYTES], ["é", "a", "xx", "b"]),
    ],
)
def test_steps_cut_a_text_into_words(splits, words):
    spelled = ["".join(written(word.encode(errors="surrogateescape"))) for word in words]
    tokens = list(dict.fromkeys([*LETTERS.values(), *spelled]))
    save(tokens, {"ignore_merges": True}, {"pre_tokenizer": sequence("pretokenizers", *splits)})
    assert [tokens[index] for index in ids_of("".join(words))] == spelled


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"tokenizer_class": "PreTrainedTokenizerFast"}, "1 2 Ġ Ġ a"),
        ({"tokenizer_class": "LlamaTokenizerFast"}, "1 2 Ġ Ġ a"),
        ({"tokenizer_class": "GPT2Tokenizer", "model_type": "mistral"}, "1 2 Ġ Ġ a"),
        ({"tokenizer_class": "GPT2Tokenizer"}, "12 Ġ Ġa"),
        ({"model_type": "gpt2"}, "12 Ġ Ġa"),
        ({"tokenizer_class": "Qwen2Tokenizer"}, "1 2 Ġ Ġa"),
        ({"tokenizer_class": "LlamaTokenizerFast", "model_type": "qwen2"}, "1 2 Ġ Ġa"),
    ],
)
def test_the_class_and_the_model_type_decide_whose_steps_count(config, expected):
    tokens = ["1", "2", "Ġ", "a", "12", "Ġa"]
    steps = {"pre_tokenizer": sequence("pretokenizers", split("."), BYTES)}
    save(tokens, {"merges": ["1 2", "Ġ a"]}, steps, **config)
    assert [tokens[index] for index in ids_of("12  a")] == expected.split()


@pytest.mark.parametrize(
    ("steps", "config", "expected"),
    [
        ({}, {}, "▁a b <s> ▁a <s> ▁ ▁a"),
        (metaspace("always"), {}, "▁a b <s> ▁a <s> ▁a"),
        (metaspace("first"), {}, "▁a b <s> a <s> ▁a"),
        (metaspace("never"), {}, "ab <s> a <s> ▁a"),
        ({}, {"legacy": True}, "▁a b <s> ▁a <s> ▁a"),
        ({}, {"legacy": False}, "▁a b <s> a <s> ▁a"),
        ({}, {"add_prefix_space": False}, "ab <s> a <s> ▁a"),
        ({}, {"legacy": False, "model_type": "mistral"}, "▁a b <s> ▁a <s> ▁ ▁a"),
    ],
)
def test_where_sentencepiece_puts_a_space(steps, config, expected):
    save_sentencepiece(steps, tokenizer_class="LlamaTokenizer" if config else None, **config)
    assert pieces_of("ab<s>a<s> a") == expected
    assert pieces_of("") == ""


@pytest.mark.parametrize(
    ("kind", "expected"), [("LlamaTokenizer", [7, 5, 8]), ("TokenizersBackend", [7, 16, 5])]
)
def test_a_models_own_class_prefers_the_configs_added_tokens(kind, expected):
    added = {"added_tokens": [{"id": len(PIECES), "content": "ba"}]}
    listed = {0: {"content": "<unk>", "special": True}}
    save_sentencepiece(
        metaspace("first") | added, tokenizer_class=kind, added_tokens_decoder=listed
    )
    assert ids_of("abab") == expected


def test_a_rule_may_cross_a_space_unless_metaspace_splits():
    merges = {"merges": [["b", "▁"], *MERGES]}
    save_sentencepiece(metaspace("never"), merges)
    assert pieces_of("b a  ") == "b▁ a ▁▁"
    save_sentencepiece(metaspace("never", splits=True), merges)
    assert pieces_of("b a  ") == "b ▁a ▁ ▁"


@pytest.mark.parametrize(
    ("bpe", "expected"),
    [
        ({}, "▁ é <0xE2> <0x82> <0xAC> <0x0A> <0xFF> a <unk>"),
        ({"fuse_unk": False}, "▁ é <0xE2> <0x82> <0xAC> <0x0A> <0xFF> a <unk> <unk>"),
        ({"byte_fallback": False}, "▁ é <unk> a <unk>"),
    ],
)
def test_a_character_without_a_token_is_its_bytes_or_else_unknown(bpe, expected):
    save_sentencepiece(bpe=bpe)
    assert pieces_of("é€\n\udcffa日本") == expected


def test_a_character_is_never_dropped():
    save_sentencepiece(bpe={"unk_token": None})
    assert_refused(FAILURE, "no token for the character '日'", TOKENIZE, input="a日".encode())


def test_a_token_stands_for_its_bytes():
    save_sentencepiece()
    report(TOKENIZE, "--out tokens", input=b"a")
    texts = [piece.replace("▁", " ").encode() for piece in PIECES[:-5]]
    texts += [b"\n", b"\xff", b"\xe2", b"\x82", b"\xac"]
    stored = b"".join(struct.pack("<I", len(text)) + text for text in texts)
    assert Path("tokens/decoding.bin").read_bytes()[4:] == stored


def test_text_is_put_in_nfc_or_else_refused():
    save_bytes(BYTES, normalizer={"type": "NFC"})
    ordinary = "café Tiếng Việt Ελληνικά ёж 日本語が 한국어 में ที่ ❤\ufe0f 1\ufe0f\u20e3 \udcff"
    assert bytes(ids_of(ordinary)) == ordinary.encode(errors="surrogateescape")
    if run(TOKENIZE, input="e\u0301".encode()).returncode != 0:
        assert_refused(FAILURE, "NFC.*without utf8proc", TOKENIZE, input="e\u0301".encode())
        return
    # A byte that is not UTF-8 parts the cases, so that egg must notice each of them by itself.
    cases = ["\uac00\u11a7\u0301", "\0e\u0301"]
    for code in [*range(0xAC20), *range(0xF900, 0x30000)]:
        character = chr(code)
        if not unicodedata.is_normalized("NFD", character):
            cases += [character, unicodedata.normalize("NFD", character)]
        elif unicodedata.combining(character) and unicodedata.ucd_3_2_0.combining(character):
            cases += [f"\u05c4{character}", f"{character}\u05b0"]
    text = b"\xff".join(case.encode() for case in cases)
    expected = [unicodedata.normalize("NFC", case).encode() for case in cases]
    assert bytes(report(TOKENIZE, input=text)["ids"]).split(b"\xff") == expected
    marks = "\u0301\u0323".encode() * 501
    assert_refused(FAILURE, "over 1000 combining marks", TOKENIZE, input=marks)


@pytest.mark.parametrize("unit", [b" ", b" \n", b"a", b"1", b"a\xff"])
def test_a_long_run_does_not_take_quadratic_time(unit):
    text = unit * 100_000
    save_bytes(split(LLAMA3), BYTES, normalizer={"type": "NFC"})
    assert bytes(report(TOKENIZE, input=text, timeout=30)["ids"]) == text


def test_a_pattern_that_backtracks_without_end_is_stopped():
    save_bytes(split("(?:a|aa)+(?=b)"), BYTES)
    assert_refused(FAILURE, "match limit.*pre_tokenizer", TOKENIZE, input=b"a" * 60 + b" b")


@pytest.mark.parametrize(
    ("splits", "cause"),
    [
        ([split("(a")], "pattern.Regex: PCRE2 cannot compile.*parenthesis"),
        ([split("a\\")], "pattern.Regex: PCRE2 cannot compile"),
        *(
            ([split(pattern)], "pattern.Regex: egg does not follow '")
            for pattern in [r"\w", r"[\S]", r"\p{Han}", "a$", "[a[b]]", "a{2}+", "(?m:.)", "(*F)"]
        ),
        ([split("a", behavior="Removed")], 'behavior is "Removed"'),
        ([split("a", invert=True)], "invert is true"),
        ([split("a") | {"pattern": {"String": "a"}}], "pattern.Regex is null"),
        ([BYTES, {"type": "Digits"}], 'type is "Digits".*before "ByteLevel"'),
        ([sequence("pretokenizers")], 'type is "Sequence"'),
        ([split("a")] * 16, "up to 16 steps"),
    ],
)
def test_a_split_that_is_not_followed_is_refused_by_name(splits, cause):
    save_bytes(*splits, BYTES)
    assert_refused(FAILURE, cause, TOKENIZE, input=b"a")


@pytest.mark.parametrize(
    ("steps", "config", "cause"),
    [
        ({"normalizer": PREPEND | {"prepend": "_"}}, {}, 'normalizer.prepend is "_"'),
        ({"normalizer": MARK | {"pattern": {"Regex": " +"}}}, {}, "pattern.String is null"),
        (metaspace("last"), {}, 'prepend_scheme is "last"'),
        ({"decoder": {"type": "Metaspace"}}, {}, "decoder is .*Metaspace"),
        ({"decoder": sequence("decoders", *DECODERS, STRIP | {"stop": 1})}, {}, "stop is 1"),
        ({}, {"tokenizer_class": "CodeLlamaTokenizer"}, "tokenizer_class is"),
        ({}, {"tokenizer_class": "LlamaTokenizer", "model_type": "phi3"}, 'model_type is "phi3"'),
        ({}, {"auto_map": {"AutoTokenizer": ["own.Own", None]}}, "auto_map is"),
        ({}, {"fix_mistral_regex": True}, "fix_mistral_regex is true"),
    ],
)
def test_another_setting_that_is_not_followed_is_refused_by_name(steps, config, cause):
    save_sentencepiece(steps, **config)
    assert_refused(FAILURE, cause, TOKENIZE, input=b"a")
