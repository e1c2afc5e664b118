"""Options from a TOML file."""

from pathlib import Path

import pytest
from support import (
    report,
    trained,
    weights_hash,
    write,
)

CONFIG = b"""seed = 7
# A comment.
preset = "tiny"
sigma = 1.25
activation = "clip"
head-bias = false
int8-logits = true
steps = 3
"""
CONFIG_FLAGS = "--seed 7 --preset tiny --sigma 1.25 --activation clip --no-head-bias --int8-logits"


@pytest.mark.parametrize(
    "content",
    [CONFIG, CONFIG.replace(b"\n", b"\r\n"), b"\xef\xbb\xbf" + CONFIG],
    ids=["LF", "CRLF", "BOM"],
)
def test_a_config_file_is_the_same_as_flags(text, content):
    from_file = trained("from-file", text, "--config", write("run.toml", content))
    assert from_file.metadata == trained("from-flags", text, CONFIG_FLAGS, "--steps 3").metadata


def test_a_config_file_is_read_as_toml(text):
    write("b#.txt", b"more text " * 50)
    lines = [
        f"PATH = [\n  '{text}',  # first\n  \"b\\u0023.txt\",\n]",
        'out = "sweep#2 [a, b]"  # a comment',
        "preset = 'tiny'\nsteps = 0x2\nsigma = 125e-2\nexclude = []",
        f'seed = "{2**64 - 1}"',
    ]
    result = report("train --config", write("run.toml", "\n".join(lines).encode()))
    flags = f"b#.txt --preset tiny --steps 2 --sigma 1.25 --seed {2**64 - 1}"
    assert result["weights_hash"] == weights_hash(text, flags)
    assert Path("sweep#2 [a, b]").exists()


def test_flags_override_a_config_file(text):
    config = write("run.toml", CONFIG)
    model = trained("model", text, "--seed 8 --head-bias --config", config, "--steps 1")
    assert [model.options[key] for key in ("seed", "head-bias", "sigma")] == [8, True, 1.25]
    assert model.step == 1
