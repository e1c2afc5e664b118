"""`egg gpt2` on a tiny model that is made here."""

import json
import os
import random
import struct
from pathlib import Path

import numpy as np
import pytest
from gpt2_support import (
    END,
    IDS,
    TOKENS,
    TinyModel,
    decoded,
    egg_logits,
    log_softmax,
    safetensors,
    word_ids,
)
from support import FAILURE, TINY, USAGE, assert_refused, output, prose, report, write, zstd

SOME_IDS = random.Random(1).choices(range(len(TOKENS)), k=40)
GENERATE = "gpt2 generate --model model --threads 1"


@pytest.fixture
def model(own_folder):
    made = TinyModel()
    made.save()
    return made


def ids_of(text):
    return report("gpt2 tokenize - --model model", input=text)["ids"]


@pytest.mark.parametrize(
    ("changes", "saving"),
    [
        ({}, {}),
        ({"n_inner": 50, "n_head": 1}, {"dtype": "F16", "prefix": "transformer."}),
        ({"tie_word_embeddings": False}, {"dtype": "BF16", "prefix": "transformer."}),
        ({"scale_attn_weights": False, "scale_attn_by_inverse_layer_idx": True}, {}),
    ],
)
def test_logits_follow_the_equations(changes, saving):
    made = TinyModel(**changes)
    folder = made.save(**saving)
    expected = made.logits(SOME_IDS)
    assert np.abs(egg_logits(folder, "float32", SOME_IDS) - expected).max() < 1e-4
    assert 0 < (egg_logits(folder, "int8", SOME_IDS) - expected).std() < 0.04 * expected.std()


def test_a_tied_embedding_may_be_saved_as_the_head(model):
    model.tensors["lm_head.weight"] = model.tensors.pop("wte.weight")
    renamed = egg_logits(model.save("renamed"), "int8", SOME_IDS)
    assert (renamed == egg_logits("model", "int8", SOME_IDS)).all()


@pytest.mark.parametrize(
    "words",
    [
        ["The", " hen", " lays", " an", " egg", ".", " 127", " seeds", ";"],
        ["I", "'ll", " ", " we", "'", "RE", "\t", "\t", "a", "\r", "\n", "b", "   "],
        ["  ", " aaaaaaaaaaaaaaa", "\r\n  ", " Zoë", " café", "'s", " 日本", " 🥚!", "\u00a0", "x"],
        ["a", b"\xff", b"\xc3", " egg", b"\xe6", b"\x97", "\0", b"\xed", b"\xa0", b"\x80"],
        [],
    ],
)
def test_each_word_is_merged_alone(model, words):
    words = [word if isinstance(word, bytes) else word.encode() for word in words]
    assert ids_of(b"".join(words)) == [index for word in words for index in word_ids(word)]


def test_any_bytes_come_back_from_their_tokens(model):
    text = random.Random(2).randbytes(200_000) + b"a" * 300_000 + b" " * 300_000 + prose(5000)
    assert decoded(ids_of(text)) == text


def test_documents_are_separated_by_the_end_token(model):
    expected = [*word_ids(b"an"), IDS[END], *word_ids(b"egg")]
    assert ids_of(f"an{END}egg".encode()) == expected
    files = write("a.txt", b"an"), write("b.zst", zstd(b"egg"))
    assert list(map(int, output("gpt2 tokenize --model model", *files).split())) == expected


def test_files_saved_on_windows_work(model, text):
    expected = ids_of(text.read_bytes())
    for path in map(Path, ["model/merges.txt", "model/vocab.json", "model/config.json"]):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert ids_of(text.read_bytes()) == expected
    assert report(GENERATE, "--length 1")["ids"]


def test_token_files_feed_the_trainer(model, text):
    ids = report("gpt2 tokenize --model model --out tokens/new", text)["ids"]
    assert np.fromfile("tokens/new/input.bin", "<u4").tolist() == ids
    texts = [decoded([index]) for index in range(len(TOKENS))]
    entries = b"".join(struct.pack("<I", len(each)) + each for each in texts)
    assert Path("tokens/new/decoding.bin").read_bytes() == struct.pack("<I", len(texts)) + entries
    files = "--tokens-file tokens/new/input.bin --vocab tokens/new/decoding.bin"
    assert report("train --steps 1", TINY, files)["steps"] == 1
    assert_refused(FAILURE, "exists already", "gpt2 tokenize --model model --out tokens/new", text)
    output("gpt2 tokenize --model model --out tokens/new --force -", input=b"a")
    assert Path("tokens/new/input.bin").stat().st_size == 4


@pytest.mark.parametrize("count", [2, 40, 81, 95])
def test_perplexity_is_over_consecutive_windows(model, text, count):
    ids = ids_of(text.read_bytes())[:count]
    losses = []
    for window in (ids[start : start + 40] for start in range(0, count, 40)):
        losses += list(-log_softmax(model.logits(window))[range(len(window) - 1), window[1:]])
    command = f"gpt2 perplexity --model model --max-tokens {count} --precision float32"
    assert report(command, text) == {
        "perplexity": pytest.approx(np.exp(np.mean(losses)), rel=1e-4),
        "predicted": len(losses),
        "tokens": count,
    }


@pytest.mark.parametrize("prompt", [b"The hen", b"", b"\xff\xfe caf\xc3", b"x" * 40])
def test_greedy_text_is_the_likeliest_and_outlasts_the_context(model, prompt):
    held, expected = ids_of(prompt) or [IDS[END]], []
    while len(expected) < 50:
        held = held[-20:] if len(held) > 40 else held
        expected.append(int(model.logits(held)[-1].argmax()))
        held.append(expected[-1])
    flags = [GENERATE, "--precision float32 --temperature 0 --length 50"]
    flags.append(["--prompt", os.fsdecode(prompt)])
    assert report(*flags)["ids"] == expected
    assert output(*flags, "--raw") == prompt + decoded(expected)


def test_a_sample_follows_its_seed_and_shows_whole_characters(model):
    # Only the two bytes of é, each a token, and a control byte are likely.
    for byte in "é\a".encode():
        model.tensors["wte.weight"][word_ids([byte]), 3] = 0.125
    model.save()

    def sample(*flags):
        return output(GENERATE, "--temperature 3 --length 300", *flags)

    raw = sample("--raw")
    assert sample("--raw --batch 3 --backend reference") == raw != sample("--raw --seed 1")
    assert "é".encode() in raw
    assert sample().decode() == raw.decode(errors="backslashreplace").replace("\a", "\\x07") + "\n"


def test_generation_ends_at_the_end_token_and_skips_spare_rows():
    made = TinyModel(vocab_size=len(TOKENS) + 5)
    made.tensors["wte.weight"][len(TOKENS) :, 3] = 2
    made.save()
    assert max(report(GENERATE, "--length 20")["ids"]) < len(TOKENS)
    made.tensors["wte.weight"][IDS[END], 3] = 1
    made.save()
    assert report(GENERATE) == {"ids": [], "text": ""}


def test_a_model_is_found_by_name():
    TinyModel().save("models/gpt2")
    write("models/gpt2/.from-openai-community", b"")
    Path("gpt2").mkdir()
    for mistyped in ("../tuned/gpt2", "tuned/gpt2", "models/old/gpt2"):
        assert_refused(FAILURE, "is no folder", "gpt2 generate --model", mistyped)
    for flags in ("", "--model gpt2/", "--model openai-community/gpt2"):
        assert report("gpt2 tokenize -", flags, input=b"a")["ids"] == [IDS["a"]]


def test_the_comparison_covers_every_variant_and_feeds_the_report(model):
    flags = "gpt2 compare --model model --prompt egg --prompt-tokens 9 --length 4 --runs 2"
    table = output(flags, "--out run.json", env=os.environ | {"GPT2_MATMUL_THREADS": "1"}).decode()
    backends = report("info")["backends"]
    rows = [line.split() for line in table.splitlines() if line.startswith(("int8", "float32"))]
    assert [row[:2] for row in rows] == [["float32", backends[0]], *(["int8", b] for b in backends)]
    assert "on 1 thread\n" in table
    samples = json.loads(Path("run.json").read_text())["benchmarks"]
    assert [each["items"] for each in samples[:4]] == [9, 9, 4, 4]
    page = output("report run.json").decode()
    assert all(word in page for word in ("gpt2-prompt", "gpt2-decode", *backends))
    assert_refused(FAILURE, "exists already", flags, "--out run.json")
    assert len(report(flags, "--backend reference")["benchmarks"]) == 8


def with_header(change):
    def edit(content):
        size = struct.unpack_from("<Q", content)[0]
        header = json.loads(content[8 : 8 + size])
        change(header)
        return safetensors(header, content[8 + size :])

    return edit


def with_keys(**changes):
    return lambda content: json.dumps(json.loads(content) | changes).encode()


def first_half(content):
    return content[: len(content) // 2]


POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 548105171\n"
WEIGHTS = "model.safetensors"


@pytest.mark.parametrize(
    ("name", "edit", "cause"),
    [
        *((name, None, "missing") for name in (WEIGHTS, "config.json", "vocab.json", "merges.txt")),
        (WEIGHTS, lambda _: POINTER, "Git LFS pointer"),
        (WEIGHTS, first_half, "truncated"),
        (WEIGHTS, lambda _: b"", "truncated"),
        (WEIGHTS, with_header(lambda h: h["wpe.weight"].update(shape=[40, 73])), "data_offsets"),
        (WEIGHTS, with_header(lambda h: h["wpe.weight"].update(shape=[72, 40])), r"\[40,72\]"),
        (WEIGHTS, with_header(lambda h: h["ln_f.bias"].update(dtype="I32")), "I32, not F32"),
        (WEIGHTS, with_header(lambda h: h.update(x=h.pop("ln_f.bias"))), "no tensor 'ln_f.bias'"),
        ("config.json", with_keys(model_type="bert"), 'model_type is "bert"'),
        ("config.json", with_keys(model_type=None, architectures=["Bert"]), "architectures is"),
        ("config.json", with_keys(activation_function="relu"), 'activation_function is "relu"'),
        ("config.json", with_keys(n_head=5), "n_head is 5"),
        ("config.json", with_keys(n_embd=-72), "n_embd is -72"),
        ("config.json", with_keys(n_layer="2"), 'n_layer is "2"'),
        ("config.json", first_half, "not a whole JSON object"),
        ("config.json", lambda _: b"[" * 100_000, "nests deeper"),
        ("vocab.json", with_keys(a=0), "repeated"),
        ("vocab.json", with_keys(extra=len(TOKENS)), "and the model only"),
        ("merges.txt", lambda content: content + b"not there\n", "line 152"),
        ("merges.txt", lambda content: b"\n".join(content.split(b"\n")[:9]), "truncated"),
    ],
)
def test_a_damaged_folder_is_refused(model, name, edit, cause):
    path = Path("model", name)
    if edit:
        path.write_bytes(edit(path.read_bytes()))
    else:
        path.unlink()
    assert_refused(FAILURE, f"{name}: .*{cause}", GENERATE, "--prompt egg")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"n_layer": 1}, "more layers than the 1"),
        ({"n_layer": 1000}, "no tensor 'h.2.ln_1.weight'"),
        ({"n_embd": 65535}, "config.json calls for"),
    ],
)
def test_a_config_that_disagrees_with_the_weights_is_refused(model, changes, cause):
    model.config |= changes
    model.save()
    assert_refused(FAILURE, cause, GENERATE)


@pytest.mark.parametrize("precision", ["int8", "float32"])
@pytest.mark.parametrize(
    "tensor", ["h.0.attn.c_attn.weight", "h.1.mlp.c_proj.weight", "wte.weight"]
)
def test_weights_that_are_no_numbers_are_refused(model, precision, tensor):
    model.tensors[tensor][7, 9] = np.nan
    model.save()
    assert_refused(FAILURE, "not finite", GENERATE, "--precision", precision)


def test_a_token_that_was_added_by_hand_needs_no_rule(model):
    write("model/vocab.json", json.dumps(IDS | {" hello": len(IDS)}).encode())
    assert ids_of(b"a") == [IDS["a"]]


def test_wrong_requests_are_refused(model):
    write("short", b"a")
    assert_refused(FAILURE, "41 tokens.*holds 40", GENERATE, "--prompt", "x" * 41)
    assert_refused(FAILURE, "nowhere: --model is no folder", "gpt2 generate --model nowhere")
    assert_refused(FAILURE, "at least two tokens", "gpt2 perplexity short --model model")
    assert_refused(USAGE, "context of 40", "gpt2 compare --model model --length 40")
    assert_refused(USAGE, "CPU alone", "gpt2 generate --model model --backend vulkan")
    assert_refused(USAGE, "int4", GENERATE, "--precision int4")
    assert_refused(USAGE, "batch is 0", GENERATE, "--batch 0")
    assert_refused(USAGE, "CPU alone, and not on cuda", GENERATE, "--backend cuda")
    assert_refused(USAGE, "generate, perplexity, tokenize or compare", "gpt2")
    no_threads = os.environ | {"GPT2_MATMUL_THREADS": "0"}
    assert_refused(
        USAGE, r"GPT2_MATMUL_THREADS\) is 0", "gpt2 generate --model model", env=no_threads
    )
