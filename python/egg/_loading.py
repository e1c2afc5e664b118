"""`load`: from a path or a hub name to a model."""

import os
import re
from pathlib import Path
from typing import Literal

from . import _core
from ._extras import llm_extra
from ._pretrained import PretrainedModel
from ._training import Model, PathName, backend_and_threads


def load(
    path: PathName,
    *,
    backend: str | None = None,
    threads: int | None = None,
    precision: Literal["int8", "float32"] = "int8",
) -> Model | PretrainedModel:
    """The model in a folder, under a name on the Hugging Face hub, or in a checkpoint.

    A folder or a name gives a `PretrainedModel`, whose matmuls have that `precision`. A checkpoint
    of `egg train` or `Trainer.save` gives a `Model`.
    """
    if precision not in ("int8", "float32"):
        raise ValueError(f"precision is {precision!r}: choose 'int8' or 'float32'")
    where = backend_and_threads(backend, threads)
    found = download(str(path)) if is_hub_name(path) else Path(path)
    found.stat()
    if found.is_dir():
        _core.require_supported(found)
        return PretrainedModel(_core.Pretrained.load(found, precision == "int8", *where))
    if precision != "int8":
        raise ValueError("a checkpoint of egg train is in int8: leave precision out")
    return Model(_core.Model.load(found, _core.Placement(*where)))


def is_hub_name(path: PathName) -> bool:
    """A mistyped path is not sent to the hub, wherever it can be told from a name."""
    if not isinstance(path, str) or os.path.lexists(path) or path.endswith(".safetensors"):
        return False
    named = re.fullmatch(r"(?:(\w[\w.-]*)/)?\w[\w.-]*", path)
    return named is not None and not (named[1] and Path(named[1]).exists())


def download(name: str) -> Path:
    with llm_extra(f"{name!r} is no file or folder, and downloading it"):
        from huggingface_hub import hf_hub_download, snapshot_download

    try:
        config = hf_hub_download(name, "config.json")
    except Exception as cause:
        raise FileNotFoundError(
            f"{name!r} is no file or folder, and the hub gave no model of that name: {cause}"
        ) from cause
    # Before gigabytes of weights that could not run.
    _core.require_supported(Path(config).parent)
    wanted = [*_core.companion_files, "model*.safetensors", "model.safetensors.index.json"]
    return Path(snapshot_download(name, allow_patterns=wanted))
