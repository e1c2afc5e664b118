"""What a release promises to keep: docs/compatibility.md."""

import re
import subprocess
from pathlib import Path

import pytest
from support import TINY, program, report

LISTED = Path(__file__).parents[1] / "data/flags.txt"


def listed_commands():
    """A command stands at the margin, and its flags are indented."""
    parts = re.findall(r"^(\S.*)\n((?: .*\n)*)", LISTED.read_text(), re.MULTILINE)
    return {name: set(flags.split()) for name, flags in parts}


@pytest.mark.parametrize("name", listed_commands())
def test_the_listed_commands_and_flags_are_those_of_the_help(name):
    first, *words = name.split()
    path = program("EGG_BENCH" if first == "egg-bench" else "EGG_PROGRAM")
    if not path.exists():
        pytest.skip(f"{first} has not been built")
    text = subprocess.check_output([path, *words, "--help"], text=True)
    # Between versions of CLI11 the indentation differs, but never reaches that of a description.
    rows = re.findall(r"^ {1,12}((?:-[\w-]+(?:\{\w+\})?, *)*--[\w-]+)", text, re.MULTILINE)
    assert set(re.findall(r"--[\w-]+", " ".join(rows))) == listed_commands()[name]
    subcommands = re.split("(?i)subcommands:", text)[1:]
    for word in re.findall(r"^  (\w+)", "".join(subcommands), re.MULTILINE):
        assert f"{name} {word}" in listed_commands()


def test_the_json_keys_stay(text):
    trained = report("train", text, TINY, "--steps 1 --out model")
    assert set(trained) >= {
        *("steps", "member_tokens", "member_tokens_per_second", "weights_hash", "parameters"),
        *("validation_bits_per_byte", "validation_bytes"),
        *("validation_bits_per_token", "validation_tokens"),
        *("backend", "threads", "checkpoint", "ranks", "ranks_lost"),
    }
    per_rank = {"rank", "host", "backend", "threads", "members", "bytes_sent_per_step"}
    assert set(trained["ranks"][0]) >= per_rank
    assert set(report("eval model", text)) >= {"bits_per_byte", "bytes", "bits_per_token", "tokens"}
    described = report("info model")
    assert set(described) >= {
        *("egg_version", "backends", "threads", "steps", "weights_hash", "parameters"),
        *("vocabulary_size", "options", "tensors"),
    }
    assert set(described["tensors"][0]) >= {"name", "shape", "bytes"}
