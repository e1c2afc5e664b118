"""Runs the egg program and the probe, and makes text for them."""

import csv
import json
import os
import random
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from safetensors import safe_open

# Only a hung program takes this long.
PATIENCE = 300
FAILURE, USAGE = 1, 2
TINY = "--preset tiny --threads 1"


def program(variable="EGG_PROGRAM"):
    if variable not in os.environ:
        pytest.skip(f"{variable} is not set: run the tests through ctest")
    return Path(os.environ[variable])


def command(*arguments):
    """A string is split at spaces; a path or a list is taken as it is."""
    words = [program()]
    for argument in arguments:
        if isinstance(argument, str):
            words += argument.split()
        else:
            words += argument if isinstance(argument, list) else [argument]
    return [str(word) for word in words]


def run(*arguments, **how):
    defaults = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "timeout": PATIENCE}
    return subprocess.run(command(*arguments), check=False, **(defaults | how))


def output(*arguments, **how):
    result = run(*arguments, **how)
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout


def report(*arguments, **how):
    return json.loads(output(*arguments, "--json", **how))


def files_here():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def assert_refused(status, cause, *arguments, **how):
    before = files_here()
    result = run(*arguments, timeout=30, **how)
    message = result.stderr.decode()
    assert re.fullmatch(r"egg: [^\x00-\x1f]+\n", message)
    assert re.search(cause, message)
    assert result.returncode == status, message
    assert not result.stdout
    assert files_here() == before


def probe(*arguments):
    words = [program("EGG_PROBE"), *arguments]
    return subprocess.run(words, stdout=subprocess.PIPE, check=True, timeout=PATIENCE).stdout


def prose(size, seed=0):
    """Sentences with enough pattern for a model to learn something in a few steps."""
    choices = [
        ["The hen", "A red fox", "Zoë", "Every duck", "Our old goose"],
        ["lays", "counts", "hides", "quickly weighs", "paints"],
        ["an egg.", "twelve eggs.", "the café's jam!", "127 seeds;", "a box of straw.\n"],
    ]
    chooser = random.Random(seed)
    text = bytearray()
    while len(text) < size:
        text += "".join(chooser.choice(words) + " " for words in choices).encode()
    return bytes(text[:size])


def write(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def zstd(content, *flags):
    """Through a pipe, so the frame states no content size unless a flag gives it."""
    words = ["zstd", "--quiet", "--stdout", *flags]
    return subprocess.run(words, input=content, stdout=subprocess.PIPE, check=True).stdout


@dataclass
class Checkpoint:
    metadata: dict
    tensors: dict

    @classmethod
    def read(cls, path):
        with safe_open(path, "np") as file:
            names = file.keys()
            return cls(file.metadata(), {name: file.get_tensor(name).copy() for name in names})

    @property
    def options(self):
        """With a vocabulary, its size is among them as `classes`."""
        options = json.loads(self.metadata["options"])
        if "vocabulary" in self.tensors:
            options["classes"] = int.from_bytes(self.tensors["vocabulary"][:4].tobytes(), "little")
        return options

    @property
    def step(self):
        return int(self.metadata["step"])


def trained(out, *arguments):
    output("train --threads 1", *arguments, "--out", out)
    return Checkpoint.read(out)


def weights_hash(*arguments, **how):
    return report("train", *arguments, "--out scratch --force", **how)["weights_hash"]


def log_rows(name="log.csv"):
    with Path(name).open(newline="") as file:
        return list(csv.DictReader(file))
