"""`--tokens-file` and `--vocab`, for both models."""

import json
import random
import re
import struct
from pathlib import Path

import documented
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import FAILURE, USAGE, assert_refused, output, probe, report, run, trained, write, zstd
from test_numerics import differing

MODELS = ["--model gru", "--model transformer --tied-head"]
TOKENS = "--tokens-file input.bin --vocab decoding.bin"
SMALL = "--preset pairs --width 16 --population 8 --tokens 5"


def stored(texts):
    return struct.pack("<I", len(texts)) + b"".join(struct.pack("<I", len(t)) + t for t in texts)


def packed(ids):
    return np.array(ids, "<u4").tobytes()


def words(count):
    return [f"w{i} ".encode() for i in range(count)]


def write_corpus(classes, length=400):
    ids = [*random.Random(classes).choices(range(classes), k=length - 1), classes - 1]
    write("decoding.bin", stored(words(classes)))
    write("input.bin", packed(ids))
    return ids


@pytest.mark.parametrize("model", MODELS)
def test_a_vocabulary_of_bytes_trains_as_the_text_does(model):
    content = random.Random(0).randbytes(2000)
    write("decoding.bin", stored([bytes([i]) for i in range(256)]))
    write("input.bin", zstd(packed(list(content))))
    flags = f"train {model} {SMALL} --steps 30 --threads 1 --force --out model"
    of_ids, of_text = report(flags, TOKENS), report(flags, write("text", content))
    for key in ("weights_hash", "validation_bits_per_byte", "validation_bits_per_token"):
        assert of_ids[key] == of_text[key]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("classes", [3, 1024, 2085])
def test_a_step_the_logits_and_the_score_are_as_documented(model, classes):
    ids = write_corpus(classes)
    write("valid.bin", packed(ids[:30]))
    before = trained("before", TOKENS, "--valid valid.bin", model, SMALL, "--steps 2")
    Path("decoding.bin").unlink()
    after = trained("after", "--tokens-file input.bin --valid valid.bin --resume before --steps 3")
    assert after.tensors["vocabulary"].tobytes() == stored(words(classes))
    assert after.metadata["checksum"] == documented.checksum(after)
    assert differing(after.tensors, documented.training_step(before, [ids])) == []

    text = b"".join(words(classes)[i] for i in ids[:30])
    logits, targets = documented.evaluation(after, [ids[:30]])
    found = np.frombuffer(probe("logits", "after", write("text", text)), np.int16)
    assert_array_equal(found.reshape(-1, classes), logits)

    score = report("eval after --tokens-file valid.bin")
    bits = documented.loss(logits, targets).sum() / 2**16
    real = np.log2(np.exp2(logits / 16).sum(axis=1)) - logits[np.arange(30), targets] / 16
    assert (score["tokens"], score["bytes"]) == (30, len(text))
    assert score["bits_per_token"] == pytest.approx(bits / 30, abs=1e-9)
    assert score["bits_per_token"] == pytest.approx(real.mean(), abs=0.005)
    assert score["bits_per_byte"] == pytest.approx(bits / len(text), abs=1e-9)


def test_the_largest_vocabulary_trains_and_samples():
    write_corpus(262_144, 100)
    flags = f"train {TOKENS} --model transformer --width 16 --population 2 --tokens 2 --steps 1"
    result = report(flags, "--out model")
    assert result["validation_tokens"] == 5
    assert report("info model")["vocabulary_size"] == 262_144
    sample = output("sample model --length 3 --prompt", ["w262143 "]).split()
    assert sample[0] == b"w262143"
    assert len(sample) == 4


def test_a_tokens_text_is_harmless_to_a_terminal():
    write("decoding.bin", stored([b"\x1b[2J\xc3", b"\xa9\x07"]))
    write("input.bin", packed([0, 1] * 100))
    trained("model", TOKENS, SMALL, "--steps 0")
    shown = output("sample model --length 50").decode()
    assert "\\x1b[2Jé\\x07" in shown
    assert shown[:-1].isprintable()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("input.bin", packed([1] * 123 + [50, 1]), "id 50 at position 123 .*vocabulary of 50"),
        ("input.bin", packed([1] * 200) + b"\0", "801 bytes, is not a multiple of 4"),
        ("input.bin", b"", "empty"),
        ("input.bin", packed([1] * 20), "too short, at 20 tokens"),
        ("decoding.bin", stored(words(50))[:-1], "truncated.*token 49 of 50"),
        ("decoding.bin", b"", "truncated"),
        ("decoding.bin", b"\xff" * 40, "count of tokens is 4294967295.*262144"),
        ("decoding.bin", bytes(4), "count of tokens is 0"),
        ("decoding.bin", struct.pack("<II", 50, 2**32 - 1), "token 0 has 4294967295 bytes"),
        ("decoding.bin", stored(words(50)) + b"xy", "2 bytes follow"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files(name, content, cause):
    write_corpus(50)
    write(name, content)
    assert_refused(FAILURE, f"{name}: .*{cause}", "train --steps 1 --out model", TOKENS)


def test_a_folder_of_ids_may_hold_the_vocabulary_and_checkpoints():
    write_corpus(50)
    expected = report("train", TOKENS, SMALL, "--steps 2")["weights_hash"]
    found = report("train --tokens-file . --vocab decoding.bin --steps 2", SMALL)
    assert (found["files"], found["weights_hash"]) == (1, expected)


def test_ids_may_start_as_a_byte_order_mark_does():
    write("decoding.bin", stored(words(0xFFFE)))
    write("input.bin", packed([0xFEFF] * 100))
    assert report("train", TOKENS, "--width 16 --population 2 --steps 0")["validation_tokens"] == 5


def test_tokens_of_unknown_length_are_scored_per_token():
    ids = write_corpus(50)
    exact = report("train", TOKENS, SMALL, "--steps 3")
    write("decoding.bin", stored([*words(49), " \ufffd".encode()]))
    result = run("train", TOKENS, SMALL, "--steps 3 --out model --log log.csv --json")
    found = json.loads(result.stdout)
    assert (found["validation_bits_per_byte"], found["validation_bytes"]) == (None, None)
    assert found["validation_bits_per_token"] == exact["validation_bits_per_token"]
    assert not re.search(rb"bits( per |/)byte|nan", result.stderr)
    assert f"{found['validation_bits_per_token']:.4f} held-out".encode() in result.stderr

    output("train --tokens-file input.bin --resume model --steps 4 --log log.csv")
    header, *rows = Path("log.csv").read_text().splitlines()
    assert header.endswith("train_bits_per_token,validation_bits_per_token,run,five_gram")
    assert rows[2].split(",")[5] == f"{found['validation_bits_per_token']:.5f}"
    assert len(rows) == 4
    assert b"bits per token" in output("report --log log.csv")
    write("bytes.csv", Path("log.csv").read_bytes().replace(b"bits_per_token", b"bits_per_byte"))
    assert_refused(FAILURE, "bytes.csv: .*per byte", "report --log log.csv --log bytes.csv")

    assert report("eval model --tokens-file input.bin")["bits_per_byte"] is None
    assert output("eval model --tokens-file input.bin").startswith(b"no bits per byte")
    known = [each for each in ids if each != 49]
    score = report("eval model --tokens-file", write("known.bin", packed(known)))
    assert score["bytes"] == sum(len(words(50)[each]) for each in known)


def test_mismatched_inputs(text):
    write_corpus(50)
    write("other.bin", stored(words(51)))
    trained("of_ids", TOKENS, SMALL, "--steps 0")
    trained("of_text", text, SMALL, "--steps 0")
    assert_refused(USAGE, "add --vocab", "train --tokens-file input.bin")
    assert_refused(USAGE, "--tokens-file", "train --vocab decoding.bin", text)
    assert_refused(USAGE, "excludes", "train", TOKENS, text)
    assert_refused(USAGE, "trained on token ids", "eval of_ids", text)
    assert_refused(USAGE, "trained on token ids", "train --resume of_ids", text)
    assert_refused(USAGE, "trained on bytes", "eval of_text --tokens-file input.bin")
    other = "--tokens-file input.bin --vocab other.bin"
    assert_refused(FAILURE, "not the checkpoint's vocabulary", "train --resume of_ids", other)
    assert_refused(FAILURE, "one of this run's inputs", "train --force --out decoding.bin", TOKENS)
    assert_refused(FAILURE, "cannot spell 'egg'", "sample of_ids --prompt egg")
