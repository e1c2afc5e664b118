"""The egg program, used as intended."""

import json
import os
import random
import re
import shutil
import struct
import subprocess
import unicodedata
from pathlib import Path

import pytest
from support import (
    PATIENCE,
    TINY,
    USAGE,
    Checkpoint,
    assert_refused,
    command,
    output,
    prose,
    report,
    run,
    trained,
    weights_hash,
    write,
    zstd,
)

# Several blocks of members for each thread count, and a last block that is partly empty.
WIDE = "--preset tiny --population 250 --group 6"


def control_characters(shown):
    return {each for each in shown.decode() if unicodedata.category(each) == "Cc"} - {"\n", "\t"}


def test_json_of_every_command(text):
    result = report("train", text, TINY, "--steps 3 --out model")
    machine, model = report("info"), report("info model")
    assert (result["steps"], result["member_tokens"], result["threads"]) == (3, 3 * 4 * 8, 1)
    assert result["member_tokens_per_second"] > 0
    assert 0 < result["validation_bits_per_byte"] < 16
    assert re.fullmatch("[0-9a-f]{16}", result["weights_hash"])
    assert {result["backend"], "reference"} <= set(machine["backends"])

    for key in ("steps", "weights_hash", "parameters"):
        assert model[key] == result[key]
    stored = Checkpoint.read("model")
    assert model["options"] == stored.options
    assert (stored.options["width"], stored.options["layers"]) == (32, 2)
    for tensor in model["tensors"]:
        assert tuple(tensor["shape"]) == stored.tensors[tensor["name"]].shape
    assert sum(tensor["bytes"] for tensor in model["tensors"]) == model["parameters"]

    score = report("eval model --threads 1", text)
    assert score["bytes"] == text.stat().st_size
    assert f"{score['bits_per_byte']:.4f}".encode() in output("eval model --threads 1", text)
    assert result["weights_hash"].encode() in output("info model")
    assert b"reference" in output("info")


@pytest.mark.parametrize("name", ["train", "eval", "sample", "info", "parity", "report"])
def test_help(name):
    assert name.encode() in output("--help")
    assert f"Usage: egg {name}".encode() in output(name, "--help")


def test_training_beats_the_unigram_and_keeps_standard_output_empty(text):
    result = run("train", text, "--threads 1 --population 512 --steps 100 --out model")
    assert (result.returncode, result.stdout) == (0, b"")
    assert control_characters(result.stderr) == set()
    unigram, bigram = re.search(rb"unigram ([\d.]+), bigram ([\d.]+)", result.stderr).groups()
    assert float(bigram) < float(unigram)
    assert float(re.search(rb"([\d.]+) held-out bits", result.stderr)[1]) < float(unigram)


def test_random_bytes_cannot_be_learnt():
    noise = write("noise", random.Random(0).randbytes(200_000))
    result = report("train", noise, "--threads 1 --population 256 --steps 30 --out model")
    assert result["validation_bits_per_byte"] >= 7.98


def test_every_back_end_gives_the_same_weights(text):
    flags = [text, WIDE, "--steps 2 --threads 1 --out model --force"]
    expected = report("train", *flags)["weights_hash"]
    for name in report("info")["backends"]:
        result = report("train", *flags, "--backend", name)
        assert (result["backend"], result["weights_hash"]) == (name, expected)
    assert report("train", *flags, "--seed 1")["weights_hash"] != expected


def test_the_environment_sets_the_default_back_end(text):
    flags = [text, TINY, "--steps 0 --out model --force"]
    environment = os.environ | {"EGG_BACKEND": "reference"}
    assert report("train", *flags, env=environment)["backend"] == "reference"
    best = report("train", *flags)["backend"]
    assert report("train", *flags, "--backend auto", env=environment)["backend"] == best


def test_every_thread_count_gives_the_same_checkpoint(text):
    results = [report("train", text, WIDE, f"--steps 3 --threads {n} --out {n}") for n in (1, 2, 7)]
    if results[1]["threads"] == 1:
        pytest.skip("egg was built without OpenMP")
    assert [result["threads"] for result in results] == [1, 2, 7]
    assert len({result["weights_hash"] for result in results}) == 1
    assert len({result["validation_bits_per_byte"] for result in results}) == 1
    assert Path("1").read_bytes() == Path("2").read_bytes() == Path("7").read_bytes()


def test_affinity_lowers_the_default_thread_count(text):
    if shutil.which("taskset") is None or report("info")["threads"] == 1:
        pytest.skip("this needs taskset, and two processors to choose from")
    pinned = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    words = pinned + command("train", text, "--preset tiny --steps 1 --out model --json")
    assert json.loads(subprocess.check_output(words, timeout=PATIENCE))["threads"] == 1


@pytest.mark.parametrize("rule", ["sgd", "threshold"])
def test_a_resumed_run_gives_the_same_checkpoint(text, rule):
    flags = f"--preset tiny --optimizer {rule} --seed 3"
    trained("whole", text, flags, "--steps 7")
    trained("parts", text, flags, "--steps 0")
    output("train", text, "--resume parts --steps 2 --threads 1 --backend reference")
    output("train", text, flags, "--resume parts --steps 5 --threads 2")
    assert trained("copy", text, "--resume parts --steps 7").step == 7
    assert Checkpoint.read("parts").step == 5
    assert Path("copy").read_bytes() == Path("whole").read_bytes()


def test_seconds_and_steps_follow_one_trajectory(text):
    timed = report("train", text, TINY, "--seconds 0.3 --out timed")
    assert timed["steps"] > 0
    assert weights_hash(text, TINY, "--steps", timed["steps"]) == timed["weights_hash"]


def sized_frame(content):
    return zstd(content, f"--stream-size={len(content)}")


PACKINGS = {
    "plain": lambda content: content,
    "one frame": sized_frame,
    "several frames": lambda content: sized_frame(content[:999]) + zstd(b"") + zstd(content[999:]),
    "skippable frame": lambda content: struct.pack("<II3s", 0x184D2A53, 3, b"egg") + zstd(content),
    "no content size": lambda content: zstd(content, "--no-content-size"),
    "long window": lambda content: zstd(content, "--long=31"),
}


@pytest.mark.parametrize("packing", PACKINGS)
def test_packing_and_names_do_not_change_the_checkpoint(packing):
    content = prose(150_000)  # enough to be mapped, and to fill more than one zstd block
    flags = [TINY, "--steps 3 --valid", write("valid", b"held out")]
    output("train", write("plain.txt", content), *flags, "--out expected")
    packed = write("mon dossier/déjà vu, 1", PACKINGS[packing](content))
    Path("link").symlink_to(packed)
    output("train", packed, *flags, "--out", Path("modèle un"))
    output("train link", *flags, "--out linked")
    output("train -", *flags, "--out piped", input=packed.read_bytes())
    with packed.open("rb") as file:
        output("train -", *flags, "--out redirected", stdin=file)
    for name in ("modèle un", "linked", "piped", "redirected"):
        assert Path(name).read_bytes() == Path("expected").read_bytes(), name


def test_a_folder_is_its_files_in_sorted_order():
    names = ["books/z.txt", "books/m/inner.txt", "books/a.txt"]
    paths = [write(name, prose(400, seed)) for seed, name in enumerate(names)]
    found = weights_hash("books", TINY, "--steps 3")
    assert found == weights_hash(paths[::-1], TINY, "--steps 3")
    assert found != weights_hash(paths, TINY, "--steps 3")


def test_the_default_corpus():
    write("input.txt", prose(2000, seed=1))
    plain = weights_hash("input.txt", TINY, "--steps 3")
    assert weights_hash(TINY, "--steps 3") == plain
    write("input.txt.zst", zstd(prose(2000, seed=2)))
    assert (
        weights_hash(TINY, "--steps 3") == weights_hash("input.txt.zst", TINY, "--steps 3") != plain
    )


def test_the_default_output_is_a_new_name_each_time(text):
    results = [report("train", text, TINY, "--steps", steps) for steps in (1, 2)]
    paths = [Path(result["checkpoint"]) for result in results]
    assert sorted(Path("checkpoints").iterdir()) == sorted(paths)
    assert [Checkpoint.read(path).step for path in paths] == [1, 2]
    assert {path.suffix for path in paths} == {".safetensors"}


def test_force_replaces_a_checkpoint(text):
    trained("model", text, "--preset tiny --steps 2")
    assert trained("model", text, "--preset tiny --steps 1 --force").step == 1


def test_eval_repeats_the_figure_of_train():
    content = prose(100_000)
    whole, tail = write("whole", content), write("tail", content[95_000:])
    result = report("train", whole, TINY, "--steps 5 --out model")
    bits = result["validation_bits_per_byte"]
    expected = {"bits_per_byte": bits, "bytes": 5000, "bits_per_token": bits, "tokens": 5000}
    assert report("eval model --threads 1", tail) == expected
    assert report("eval model - --threads 2", input=zstd(tail.read_bytes())) == expected
    apart = report("train", write("head", content[:95_000]), TINY, "--steps 5 --valid", tail)
    assert apart["validation_bits_per_byte"] == expected["bits_per_byte"]
    assert apart["weights_hash"] == result["weights_hash"]


def test_paths_on_both_sides_of_valid_are_refused(text):
    held = [write(name, prose(300, seed=1)) for name in ("first", "second")]
    assert_refused(USAGE, "repeat --valid", "train", TINY, "--steps 1", text, "--valid", held)
    result = report("train", TINY, "--steps 1 --valid", held[0], "--valid", held[1], text)
    assert result["validation_bytes"] == 600


def test_a_rate_that_rounds_to_zero_is_warned_of(text):
    for rate, is_lost in (("0.000001", True), ("0.0001", False), ("0", False)):
        errors = run("train", text, TINY, "--steps 0 --lr", rate).stderr
        assert (b"rounds to 0" in errors) == is_lost


def test_an_empty_value_does_not_take_the_next_flag(text):
    output("train", text, TINY, "--steps 1 --out model")
    plain = output("sample model --length 9 --raw")
    assert output("sample model --length 9 --prompt= --raw") == plain
    assert output("sample model --raw --length 0 --prompt --seed=") == b"--seed="


@pytest.mark.parametrize("kind", ["gru", "transformer"])
def test_the_help_has_each_models_true_defaults_and_an_example(text, kind):
    shown = " ".join(output("train --help").decode().split())
    assert "Example: egg train book.txt" in shown
    options = trained("model", text, "--steps 0 --model", kind).options
    options["ngram-rows"] = 0  # which the text has then decided
    for name, value in options.items():
        pattern = rf" --{name}(?:,--no-\S+)? (?!--)(.*?) \[(?:gru (\S+), transformer (\S+)|(\S+))\]"
        description, gru, transformer, both = re.search(pattern, shown).groups()
        if name == "model" or ("Transformer" if kind == "gru" else "GRU:") in description:
            continue
        default = both or (gru if kind == "gru" else transformer)
        if isinstance(value, bool):
            assert default == ("on" if value else "off"), name
        else:
            assert type(value)(default) == value, name


def test_samples_are_seeded(text):
    trained("model", text, "--preset tiny --steps 3")

    def sample(flags):
        return output("sample model --threads 1 --raw --length 200", ["--prompt", "The é"], flags)

    first = sample("--seed 1")
    assert first.startswith("The é".encode())
    assert len(first) == len("The é".encode()) + 200
    assert first == sample("--seed 1") == sample("--seed 1 --backend reference")
    assert first != sample("--seed 2")
    assert sample("--temperature 0 --seed 1") == sample("--temperature 0 --seed 2") != first


def test_samples_hold_no_control_bytes(text):
    trained("model", text, "--preset tiny --no-head-bias --steps 0")
    flags = ["sample model --length 3000 --temperature 5 --min-p 0 --prompt", ["\x1b[2J\x9b"]]
    assert {0x00, 0x07, 0x0D, 0x1B, 0x7F, 0x9B} <= set(output(*flags, "--raw")[6:])
    shown = output(*flags)
    assert shown.startswith(rb"\x1b[2J")
    assert control_characters(shown) == set()


def test_parity():
    digests = set()
    for name in report("info")["backends"]:
        (summary,) = output("parity --threads 1 --backend", name).decode().splitlines()
        assert summary.startswith(f"{name} matches the reference")
        digests.add(summary.split()[-1])
    assert len(digests) == 1


def test_parity_traces_every_operation():
    *trace, summary = output("parity --threads 1 --trace").decode().splitlines()
    assert f"all {len(trace)} operations" in summary
    operations = {line.split()[2] for line in trace}
    assert {"embed", "layernorm", "linear", "gru-gate", "gru-blend", "update"} <= operations


def test_the_back_ends_are_those_that_linux_reports():
    facts = Path("/proc/cpuinfo")
    lines = facts.read_text().splitlines() if facts.exists() else []
    flags = next((set(line.split()) for line in lines if line.startswith("flags")), None)
    if flags is None:
        pytest.skip("this is not Linux on x86")
    avx512 = {"avx512bw", "avx512cd", "avx512dq", "avx512vl"}
    needs = {
        "avx512-vnni": avx512 | {"avx512_vnni"},
        "amx": avx512 | {"avx512_vnni", "amx_tile", "amx_int8"},
        "avx-vnni": {"avx2", "avx_vnni"},
        "avx512": avx512,
        "avx2": {"avx2"},
        "sse4": {"sse4_1"},
    }
    # A kernel that is older than a feature leaves it out, so egg may find more.
    assert {name for name in needs if needs[name] <= flags} <= set(report("info")["backends"])
