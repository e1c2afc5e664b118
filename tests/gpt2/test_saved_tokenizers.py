"""Tokenisers that transformers saves, beside that package. tests/gpt2/check runs this."""

import functools
import json
import random
import sys
from pathlib import Path

import pytest
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as splits
from transformers import AddedToken, AutoTokenizer

sys.path.append(str(Path(__file__).parents[1] / "python"))

from support import prose, report

GPT2 = Path(__file__).parents[2] / "models" / "gpt2"
ADDED = ["<|user|>", "<|u", "<m>", "é x", "hen", "  ", "\n\n", "日本", "[PAD]", "s egg"]
PIECES = [
    *ADDED,
    "<|endoftext|>",
    " ",
    "\t",
    "\n",
    "\u2003",
    "a",
    "é",
    "_",
    "7",
    ",",
    "'s",
    " lays",
]


@pytest.mark.parametrize("seed", range(16))
def test_the_same_ids_under_any_settings(tmp_path, seed):
    draw = random.Random(seed)

    def flags(*names):
        return {name: draw.random() < 0.4 for name in names}

    options = flags("add_prefix_space", "add_bos_token", "add_eos_token")
    tokenizer = AutoTokenizer.from_pretrained(GPT2, **options)
    for content in draw.sample(ADDED, 6):
        settings = flags("single_word", "lstrip", "rstrip", "normalized", "special")
        if content.isspace():
            # The package itself fails where one such token strips into the next.
            settings["lstrip"] = False
        tokenizer.add_tokens([AddedToken(content, **settings)])
    tokenizer.add_special_tokens({"eos_token": draw.choice(["<|endoftext|>", "</s>"])})
    tokenizer.save_pretrained(tmp_path)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    for text in ["", "".join(draw.choices([*PIECES, "</s>"], k=3000))]:
        ids = report("gpt2 tokenize - --model", tmp_path, input=text.encode())["ids"]
        assert ids == tokenizer.encode(text)


SAMPLES = [
    "def f(x_1):\n\tif x_1 >= 1024:  # it's   big\r\n        return [0x1F, 3.14159]\n\n\n",
    "1234567 12,345.678 ½² ٣٤٥ Ⅻ  7\n\n8",
    "日本語のテキスト、中文。한국어 \u1112\u1161\u11ab \uac00\u11a7 \uf900 \u304b\u3099",
    "😀 👩\u200d👩\u200d👧 ❤\ufe0f 1\ufe0f\u20e3 🇯🇵",
    "é e\u0301 a\u0323\u0302 a\u0302\u0323 \u212b \u0958 में ที่นี่ \u0301",
    " a  b   \t\u00a0\u2000\u2003\u180e\u3000\x85\u2028 \n \n\x0b\x1c c ",
    "I'LL we'Re don't '\u017f ▁ ▁▁x <0x41> \x00\x7f",
    "<s>a</s> <s> b <unk><|endoftext|>c <|user|> d",
]
SPECIAL = ["<unk>", "<s>", "</s>", "<|endoftext|>"]
LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


@functools.cache
def trained(is_byte_level, crosses_words):
    """Rules that cross the borders of words show where a pipeline puts those borders."""
    tokenizer = Tokenizer(models.BPE())
    if is_byte_level:
        tokenizer.pre_tokenizer = splits.ByteLevel(add_prefix_space=False, use_regex=False)
    else:
        tokenizer.pre_tokenizer = splits.Metaspace(split=not crosses_words)
    trainer = trainers.BpeTrainer(
        vocab_size=900,
        special_tokens=SPECIAL,
        initial_alphabet=splits.ByteLevel.alphabet() if is_byte_level else [],
        max_token_length=8,
        show_progress=False,
    )
    tokenizer.train_from_iterator([*SAMPLES, prose(2000).decode(errors="ignore")], trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return model["vocab"], [tuple(pair) for pair in model["merges"]]


def byte_level(step, use_regex=False, normalizer=None, **bpe):
    vocab, merges = trained(True, True)
    # Without some of the rules, only ignore_merges reaches their tokens.
    tokenizer = Tokenizer(models.BPE(vocab, merges[::2] if bpe else merges, **bpe))
    tokenizer.normalizer = normalizer
    last = splits.ByteLevel(add_prefix_space=False, use_regex=use_regex)
    tokenizer.pre_tokenizer = splits.Sequence([step, last])
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def sentencepiece(step=None, crosses_words=False, byte_count=256, fuse_unk=True):
    vocab, merges = trained(False, crosses_words)
    tokens = dict.fromkeys([*vocab, *(f"<0x{byte:02X}>" for byte in range(byte_count))])
    vocab = {token: index for index, token in enumerate(tokens)}
    bpe = models.BPE(vocab, merges, unk_token="<unk>", fuse_unk=fuse_unk, byte_fallback=True)
    tokenizer = Tokenizer(bpe)
    tokenizer.pre_tokenizer = step
    if step is None:
        marks = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        tokenizer.normalizer = normalizers.Sequence(marks)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    return tokenizer


def by_regex(pattern, **rest):
    return byte_level(splits.Split(Regex(pattern), "isolated"), **rest)


def metaspace(scheme, split=False, **rest):
    return sentencepiece(splits.Metaspace(prepend_scheme=scheme, split=split), **rest)


PIPELINES = {
    "smollm2": lambda: byte_level(splits.Digits(individual_digits=True), use_regex=True),
    "numbers": lambda: byte_level(splits.Digits(individual_digits=False)),
    "llama3": lambda: by_regex(LLAMA3, ignore_merges=True),
    "qwen2": lambda: by_regex(LLAMA3.replace("{1,3}", ""), normalizer=normalizers.NFC()),
    "gaps": lambda: by_regex(r"(?<=e).\d|[\d\-]+|\p{Lu}*"),
    "llama2": sentencepiece,
    "phrases": lambda: sentencepiece(crosses_words=True),
    "first": lambda: metaspace("first"),
    "always": lambda: metaspace("always", split=True, crosses_words=True),
    "fused": lambda: metaspace("never", byte_count=0xE0),
    "unknown": lambda: metaspace("first", byte_count=0xE0, fuse_unk=False),
}
GENERIC = "PreTrainedTokenizerFast"
FOLDERS = [
    *((name, "llama", GENERIC, {}) for name in PIPELINES),
    ("smollm2", "llama", "GPT2Tokenizer", {}),
    ("smollm2", "gpt2", None, {}),
    ("llama3", "llama", "LlamaTokenizerFast", {}),
    ("llama3", "qwen2", "LlamaTokenizerFast", {}),
    ("llama3", "qwen3", GENERIC, {}),
    ("qwen2", "qwen2", "Qwen2Tokenizer", {}),
    ("qwen2", "qwen3", "Qwen2Tokenizer", {"add_prefix_space": True}),
    ("llama2", "llama", None, {}),
    ("llama2", "llama", "LlamaTokenizer", {}),
    ("llama2", "llama", "LlamaTokenizer", {"legacy": True}),
    ("llama2", "llama", "LlamaTokenizer", {"legacy": False, "add_prefix_space": False}),
    ("llama2", "mistral", "LlamaTokenizer", {"legacy": False}),
    ("first", "mistral", "LlamaTokenizer", {"legacy": True}),
]


def save_as_on_the_hub(folder, draw, name, model_type, kind, options):
    tokenizer = PIPELINES[name]()
    tokenizer.add_special_tokens([AddedToken(token, normalized=False) for token in SPECIAL])
    for content in ["</s>", "<|user|>", "é x", "e\u0301!", "hen"]:
        flags = {flag: draw.random() < 0.4 for flag in ("lstrip", "rstrip", "normalized")}
        tokenizer.add_tokens([AddedToken(content, special=content[0] == "<", **flags)])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 1)])
    folder.mkdir()
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": kind, "bos_token": "<s>", "eos_token": "</s>"} | options
    if draw.random() < 0.5:
        added = json.loads(tokenizer.to_str())["added_tokens"]
        config["added_tokens_decoder"] = {token.pop("id"): token for token in added}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))


def varied_texts(draw):
    whole = "".join(SAMPLES)
    starts = draw.choices(range(len(whole)), k=1500)
    pieces = [whole[start : start + draw.randrange(1, 9)] for start in starts]
    pieces += [*SPECIAL, "<|user|>", "é x", "é!", "hen", " ", " lays an egg."] * 40
    # Blocks that old and new versions of Unicode agree on.
    blocks = [(0x20, 0x250), (0x300, 0x370), (0x1100, 0x1200), (0x2000, 0x2065), (0x4E00, 0x9FA0)]
    pieces += [chr(draw.randrange(*draw.choice(blocks))) for _ in range(1000)]
    draw.shuffle(pieces)
    return ["", " ", *SAMPLES, "".join(pieces)]


def assert_same_ids(folder, texts):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    for text in texts:
        ids = report("gpt2 tokenize - --model", folder, input=text.encode())["ids"]
        assert ids == tokenizer.encode(text)
    return tokenizer


@pytest.mark.parametrize("settings", FOLDERS, ids=str)
def test_the_same_ids_for_the_llama_family(tmp_path, settings):
    draw = random.Random(str(settings))
    downloaded, saved = tmp_path / "downloaded", tmp_path / "saved"
    save_as_on_the_hub(downloaded, draw, *settings)
    assert_same_ids(downloaded, varied_texts(draw)).save_pretrained(saved)
    (downloaded / "config.json").rename(saved / "config.json")
    assert_same_ids(saved, varied_texts(draw)[-3:])
