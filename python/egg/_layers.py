"""The standard layers, from float32 to float32."""

from typing import Any

import numpy as np

from . import _core
from ._arrays import FLOAT32, Array, Tensor, as_array, checked_out, returned
from ._numbers import thread_count


class Linear:
    """x @ weight.T + bias through int8 multiplies, as `torch.nn.Linear`.

    `weight` is N x K and `bias` has N values, both of float32, and both are copied. The weights and
    each input are rounded with a scale for every 32 values, for an error of about 1%.
    """

    shape: tuple[int, ...]
    """N and K."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        array = as_array(weight, "weight")
        if array.ndim != 2:
            raise ValueError(f"weight has the shape {array.shape}, but must be an N x K matrix")
        self.shape = array.shape
        added = per_column(bias, "bias", array.shape[:1])
        self._bias = None if added is None else added.copy()
        self._weights = _core.ScaledWeights(array)

    def __call__(self, x: Tensor, *, out: Tensor | None = None, threads: int = 1) -> Any:
        """x is ... x K, and the result is ... x N."""
        array = as_array(x, "x")
        if array.shape[-1:] != self.shape[1:]:
            raise ValueError(f"x has the shape {array.shape}, but must end in {self.shape[1]}")
        shape = array.shape[:-1] + self.shape[:1]
        y = np.empty(shape, FLOAT32) if out is None else checked_out(out, shape, FLOAT32)
        self._weights.linear(array, self._bias, y, thread_count(threads))
        return returned(y, x, out)

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a Linear suits only this processor: pickle its weight, and make it again")


def layer_norm(
    x: Tensor,
    gain: Tensor | None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    out: Tensor | None = None,
) -> Any:
    """(x - mean) / sqrt(variance + eps) * gain + bias along the last axis, as `torch.nn.LayerNorm`.

    `out` may be x itself.
    """
    return normalise(x, gain, bias, eps, True, out)


def rms_norm(
    x: Tensor, gain: Tensor | None, eps: float = 2.0**-23, *, out: Tensor | None = None
) -> Any:
    """x / sqrt(mean(x ** 2) + eps) * gain along the last axis, as `torch.nn.RMSNorm`.

    `out` may be x itself.
    """
    return normalise(x, gain, None, eps, False, out)


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    causal: bool = False,
    scale: float | None = None,
    *,
    first_position: int | None = None,
    out: Tensor | None = None,
    threads: int = 1,
) -> Any:
    """softmax(q @ k.T * scale) @ v, as PyTorch's `scaled_dot_product_attention`.

    q, k and v are batch x heads x positions x size. k and v may have fewer heads, each of which
    then serves consecutive heads of q. `scale` is 1 / sqrt(size) by default.

    `mask` broadcasts to batch x heads x queries x keys. Where it holds bool, True attends; where it
    holds float32, it is added to the scores. A query that sees no key gives zeros.

    With `causal`, a query sees no key after its own position. The queries are the last positions,
    as against a KV cache, unless `first_position` places the first. PyTorch's `is_causal` places it
    at 0, which differs only where there are fewer or more queries than keys.
    """
    queries, keys, values = as_array(q, "q"), as_array(k, "k"), as_array(v, "v")
    if not queries.ndim == keys.ndim == values.ndim == 4:
        raise ValueError(
            f"q, k and v have the shapes {queries.shape}, {keys.shape} and {values.shape}, "
            "but must each be batch x heads x positions x size"
        )
    if first_position is not None and first_position < 0:
        raise ValueError(f"first_position is {first_position}, but may not be negative")
    rows = queries.shape[:3]
    hidden = None if mask is None else as_mask(as_array(mask, "mask"), (*rows, keys.shape[2]))
    shape = rows + values.shape[3:]
    y = np.empty(shape, FLOAT32) if out is None else checked_out(out, shape, FLOAT32)
    threads = thread_count(threads)
    _core.attention(queries, keys, values, hidden, y, bool(causal), first_position, scale, threads)
    return returned(y, q, out)


def as_mask(mask: Array, scores: tuple[int, ...]) -> Array:
    """With four axes and a value for each key. The kernel broadcasts the other three."""
    if mask.ndim > 4 or mask.shape[-1:] not in (scores[3:], (1,), ()):
        raise ValueError(f"mask has the shape {mask.shape}, but must broadcast to {scores}")
    mask = mask[(None,) * (4 - mask.ndim)] if mask.ndim < 4 else mask
    return mask if mask.shape[3] == scores[3] else mask.repeat(scores[3], 3)


def per_column(given: Tensor | None, name: str, shape: tuple[int, ...]) -> Array | None:
    if given is None:
        return None
    array = as_array(given, name)
    if array.dtype != FLOAT32:
        raise TypeError(f"{name} holds {array.dtype}, but must hold float32")
    if array.shape != shape:
        raise ValueError(f"{name} has the shape {array.shape}, but must have {shape}")
    return array


def normalise(
    x: Tensor,
    gain: Tensor | None,
    bias: Tensor | None,
    eps: float,
    centres: bool,
    out: Tensor | None,
) -> Any:
    array = as_array(x, "x")
    shape = array.shape
    y = np.empty(shape, FLOAT32) if out is None else checked_out(out, shape, FLOAT32)
    width = shape[-1:]
    factors, added = per_column(gain, "gain", width), per_column(bias, "bias", width)
    _core.norm(array, factors, added, y, eps, centres)
    return returned(y, x, out)
