"""scripts/sweep.py."""

import statistics
import struct
import subprocess
import sys
from pathlib import Path

import pytest
from support import PATIENCE, TINY, program, report, write

SCRIPT = Path(__file__).resolve().parents[2] / "scripts" / "sweep.py"


def sweep(own, *train):
    words = [sys.executable, SCRIPT, "--egg", program(), "--out", "out", *own, "--", *train]
    return subprocess.run(words, capture_output=True, text=True, check=False, timeout=PATIENCE)


def test_a_grid_ends_in_a_ranked_table_and_a_page(text):
    own = ["--grid", "lr=0.5,40", "--grid", "shared-state=true,false", "--also", "rank=2 lr=1"]
    result = sweep(own, text, *TINY.split(), "--steps", "3")
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("training") == 15
    assert Path("out/sweep.md").read_text() == result.stdout
    assert "<svg" in Path("out/sweep.html").read_text()

    rows = [line.split(" | ") for line in result.stdout.splitlines()[2:]]
    medians = {row[0].strip("| `"): float(row[1]) for row in rows}
    assert len(medians) == 5
    assert list(medians.values()) == sorted(medians.values())
    flags = "--lr=40 --shared-state=false"
    alone = [
        report("train", text, TINY, flags, f"--steps 3 --seed {s} --out {s}") for s in range(3)
    ]
    expected = statistics.median(each["validation_bits_per_byte"] for each in alone)
    assert medians[flags] == pytest.approx(expected, abs=0.00051)

    again = sweep(own, text, *TINY.split(), "--steps", "3")
    assert (again.stdout, again.stderr.count("training")) == (result.stdout, 0)
    assert sweep([], text, *TINY.split(), "--steps", "2").stderr.count("training") == 3


def test_tokens_of_unknown_length_are_ranked_per_token():
    write("vocab", struct.pack("<II1sI3s", 2, 1, b"a", 3, "\ufffd".encode()))
    write("ids", struct.pack("<2I", 0, 1) * 100)
    result = sweep([], "--tokens-file=ids", "--vocab=vocab", *TINY.split(), "--steps=1")
    assert result.returncode == 0, result.stderr
    assert "Held-out bits per token" in result.stdout


@pytest.mark.parametrize(
    ("own", "train", "cause"),
    [
        ("--grid lr", "--steps 1", "not NAME=VALUE"),
        ("--also lr=../x", "--steps 1", "not NAME=VALUE"),
        ("--seeds 0", "--steps 1", "1 to 10000 runs"),
        ("--grid lr=1", "", "never end"),
        ("--grid population=3", "--steps 1", "even number"),
    ],
)
def test_a_mistake_is_named(text, own, train, cause):
    result = sweep(own.split(), text, *train.split())
    assert result.returncode != 0
    assert cause in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr
