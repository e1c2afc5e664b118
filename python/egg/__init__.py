"""Exact int8 kernels on NumPy arrays, and an evolution strategy that works with its defaults."""

from pathlib import Path

from . import _core
from ._core import Error
from ._layers import Linear, attention, layer_norm, rms_norm
from ._loading import load
from ._members import Members
from ._optimizer import Optimizer
from ._pretrained import PretrainedModel
from ._products import PackedWeights, matmul_integer, qlinear_matmul
from ._training import Corpus, Model, Score, Step, Trainer
from ._tuning import TuneCheck, TuneResult, TuneStep, tune

__version__: str = _core.version

__all__ = [
    "Corpus",
    "Error",
    "Linear",
    "Members",
    "Model",
    "Optimizer",
    "PackedWeights",
    "PretrainedModel",
    "Score",
    "Step",
    "Trainer",
    "TuneCheck",
    "TuneResult",
    "TuneStep",
    "attention",
    "backends",
    "get_include",
    "layer_norm",
    "load",
    "matmul_integer",
    "qlinear_matmul",
    "rms_norm",
    "tune",
]


def backends() -> list[str]:
    """The back ends that can run here, best first. All give the same bits.

    Kernels use the best of the CPU's, or the one that the variable EGG_BACKEND names.
    """
    return _core.backends()


def get_include() -> str:
    """The folder with the C++ headers of egg and xsimd, for a compiler's -I."""
    return str(Path(__file__).parent / "include")
