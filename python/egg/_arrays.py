"""Arguments as NumPy arrays, and results as the caller's kind of array. Nothing here copies."""

import sys
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


class SupportsDLPack(Protocol):
    """An array of any library that follows the DLPack protocol, such as a PyTorch tensor."""

    def __dlpack_device__(self) -> Any: ...


Tensor: TypeAlias = Array | SupportsDLPack

FLOAT32 = np.dtype(np.float32)


def as_array(given: Any, name: str) -> Array:
    """A NumPy view of the argument `name`."""
    if type(given) is np.ndarray:
        return given
    if isinstance(given, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array: fill it first")
    if isinstance(given, np.ndarray | np.generic):
        return np.asarray(given)
    if not hasattr(given, "__dlpack__"):
        raise TypeError(f"{name} is a {type(given).__name__}, but must be an array or a tensor")
    try:
        return np.from_dlpack(given.detach() if getattr(given, "requires_grad", False) else given)
    except (BufferError, RuntimeError, TypeError, ValueError) as refusal:
        kind = f"{getattr(given, 'dtype', 'values')} on {getattr(given, 'device', 'its device')}"
        message = f"{name} holds {kind}, but must be a dense CPU tensor of a type that NumPy has"
        raise TypeError(message) from refusal


def checked_out(out: Tensor, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """The caller's own array for a result."""
    array = as_array(out, "out")
    if array.dtype != dtype:
        raise TypeError(f"out holds {array.dtype}, but must hold {dtype}")
    if array.shape != shape:
        raise ValueError(f"out has the shape {array.shape}, but must have {shape}")
    if not (array.flags.writeable and array.flags.c_contiguous):
        raise ValueError("out must be writable, with C-contiguous strides")
    return array


def returned(result: Array, like: object, out: Tensor | None = None) -> Any:
    """`out` if there is one, and otherwise the result, as a PyTorch tensor if `like` is one."""
    if out is not None:
        return out
    if type(like) is np.ndarray:
        return result
    torch = sys.modules.get("torch")
    return torch.from_numpy(result) if torch and isinstance(like, torch.Tensor) else result
