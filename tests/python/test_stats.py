"""`egg train --stats`, and the warnings about layers."""

import documented
import numpy as np
import pytest
from support import TINY, Checkpoint, report, run, trained, write


def described(values):
    shares = np.unique(values, return_counts=True)[1] / values.size
    return {
        "mean": values.mean(),
        "deviation": values.std(),
        "entropy": -(shares * np.log2(shares)).sum(),
        "saturation": (np.abs(values) == 127).mean(),
    }


def warnings(*arguments):
    result = run("train", *arguments, "--out model --force")
    assert result.returncode == 0
    return [line for line in result.stderr.decode().splitlines() if line.startswith("warning")]


def test_statistics_describe_the_checkpoint_and_change_no_weight(text):
    before = trained("before", text, "--preset tiny --lr 3 --steps 4")
    result = report("train", text, TINY, "--lr 3 --steps 5 --stats --out after")
    after, found = Checkpoint.read("after"), result["statistics"]
    assert found["weights"].keys() == documented.parameters(after.options).keys()
    for name, figures in found["weights"].items():
        moved = (after.tensors[name] != before.tensors[name]).mean()
        assert figures == pytest.approx(described(after.tensors[name]) | {"moved": moved})

    model, states, seen = documented.Model(after), np.zeros((1, 2, 32), np.int64), []
    for token in b"\0" + text.read_bytes()[:255]:
        model.forward(np.array([token]), states)
        seen.append(states[0, 1].copy())
    expected = described(np.array(seen)) | {"variation": np.sqrt(np.var(seen, axis=0).mean())}
    assert found["activations"]["layers.1.gru.state"] == pytest.approx(expected)
    assert len(found["activations"]) == 6

    quiet = report("train", text, TINY, "--lr 3 --steps 5 --out quiet")
    assert "statistics" not in quiet
    assert quiet["weights_hash"] == result["weights_hash"]


def test_the_table_has_a_row_for_each_tensor_and_layer(text):
    shown = run("train", text, TINY, "--steps 0 --stats --out model").stderr.decode()
    for word in ("entropy", "saturation", "moved", "layers.1.mlp.down", "layers.0.output"):
        assert word in shown


def test_a_sound_run_has_no_warning(text):
    assert warnings(text, "--population 256 --steps 100") == []
    assert warnings(write("padded", b" " * 900 + text.read_bytes()), TINY, "--steps 0") == []


def test_saturation_and_collapse_are_named_once(text):
    found = warnings(text, TINY, "--lr 128 --steps 20")
    assert sum("head.weight saturates" in line for line in found) == 1
    found = warnings(text, TINY, "--input-deviation 0 --steps 0")
    assert any("layers.0.gru.state has collapsed" in line for line in found)


def test_an_option_that_the_rule_ignores_is_named(text):
    (line,) = warnings(text, TINY, "--optimizer momentum --beta1 0.5 --beta2 0.5 --steps 0")
    assert "--beta2 has no effect without --optimizer adamw" in line
