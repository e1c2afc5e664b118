"""examples/python, and the programs in the README and in docs/python.md."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from tiny_models import TinyLlama

ROOT = Path(__file__).parents[2]


def last_line(example, *arguments):
    command = [sys.executable, ROOT / "examples/python" / example, *arguments]
    return subprocess.check_output(command, text=True).splitlines()[-1]


def test_the_policy_balances_the_pole():
    pytest.importorskip("gymnasium")
    assert float(last_line("policy.py", "--steps=200000").split()[-1]) > 450


def test_the_policy_takes_continuous_actions_and_a_hidden_layer():
    pytest.importorskip("gymnasium")
    line = last_line("policy.py", "Pendulum-v1", "--hidden=16", "--steps=4000")
    assert line.startswith("after 4000 steps")


def test_the_classifier_learns_from_accuracy():
    pytest.importorskip("sklearn")
    assert float(last_line("classifier.py").split()[-1]) > 0.9


def test_the_onnx_layer_has_onnxruntimes_outputs():
    pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")
    assert last_line("onnx_layer.py") == "all 8192 outputs are onnxruntime's"


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_programs_in_the_docs_run(page):
    """A block that starts with an import is a whole program."""
    programs = re.findall(r"```python\n(import .*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert programs
    Path("book.txt").write_text((ROOT / "README.md").read_text())
    for program in programs:
        subprocess.run([sys.executable, "-c", program], check=True)


def test_the_tuning_example_runs_and_saves():
    folder = TinyLlama(max_position_embeddings=128).save()
    assert last_line("tune.py", "--model", folder, "--seconds=1").startswith("held-out reward")
    assert Path("tuned/model.safetensors").exists()
