"""ONNX's integer products."""

import math
from typing import Any, TypeAlias

import numpy as np

from . import _core
from ._arrays import FLOAT32, Array, Tensor, as_array, checked_out, returned
from ._numbers import thread_count

Scale: TypeAlias = float | np.floating[Any] | Tensor
ZeroPoint: TypeAlias = int | np.integer[Any] | Tensor
Meaning: TypeAlias = tuple[float | Array, int | Array]
"""An operand's scale and zero point. Each is a number, or one for each row or column."""

Given: TypeAlias = tuple[Scale, ZeroPoint]

NUMPYS = (np.generic, np.ndarray)
INT32 = np.dtype(np.int32)
PLAIN: Meaning = (1.0, 0)


class PackedWeights:
    """A K x N matrix of int8 or uint8, copied into this processor's fastest layout.

    Give it as the `b` of `matmul_integer` or `qlinear_matmul`, with the same scales and zero points
    as the matrix itself. For PyTorch's N x K weights, pack `weight.T`.
    """

    shape: tuple[int, ...]
    """K and N."""

    def __init__(self, b: Tensor) -> None:
        array = as_array(b, "b")
        if array.ndim != 2:
            raise ValueError(f"b has the shape {array.shape}, but must be a K x N matrix")
        self.shape = array.shape
        self._packed = _core.PackedBytes(*as_stored(array))

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("PackedWeights suit only this processor: pickle b, and pack it again")


def matmul_integer(
    a: Tensor,
    b: Tensor | PackedWeights,
    a_zero_point: ZeroPoint = 0,
    b_zero_point: ZeroPoint = 0,
    *,
    out: Tensor | None = None,
    threads: int = 1,
) -> Any:
    """(a - a_zero_point) @ (b - b_zero_point) in int32, exactly, as ONNX's MatMulInteger.

    a is ... x M x K and b is ... x K x N, each of int8 or uint8. They broadcast as in
    `numpy.matmul`. A zero point is one integer, or one for each row of a or column of b.
    """
    of_a, of_b = (1.0, a_zero_point), (1.0, b_zero_point)
    return product(a, of_a, b, of_b, INT32, PLAIN, None, False, out, threads)


def qlinear_matmul(
    a: Tensor,
    a_scale: Scale,
    a_zero_point: ZeroPoint,
    b: Tensor | PackedWeights,
    b_scale: Scale,
    b_zero_point: ZeroPoint,
    y_scale: Scale,
    y_zero_point: ZeroPoint,
    *,
    bias: Tensor | None = None,
    relu: bool = False,
    out: Tensor | None = None,
    threads: int = 1,
) -> Any:
    """The product of two quantised matrices, quantised again, as ONNX's QLinearMatMul.

    Shapes and zero points are as for `matmul_integer`. A scale is one float, or float32 for each
    row of a or y, or each column of b. The result has the type of `y_zero_point` where that is
    int8 or uint8, and otherwise that of a. `bias` is N values of int32, in units of
    a_scale * b_scale, as in onnxruntime's QGemm.
    """
    dtype = None
    if type(y_zero_point) is not int:
        own = y_zero_point if isinstance(y_zero_point, NUMPYS) else np.asarray(y_zero_point)
        dtype = own.dtype if own.dtype.char in "bB" else None
    of_a, of_b, of_y = (a_scale, a_zero_point), (b_scale, b_zero_point), (y_scale, y_zero_point)
    return product(a, of_a, b, of_b, dtype, of_y, bias, relu, out, threads)


def product(
    a: Tensor,
    of_a: Given,
    b: Tensor | PackedWeights,
    of_b: Given,
    dtype: np.dtype[Any] | None,
    of_y: Given,
    bias: Tensor | None,
    relu: bool,
    out: Tensor | None,
    threads: int,
) -> Any:
    """The result has a's type if `dtype` is None."""
    w = b if isinstance(b, PackedWeights) else as_array(b, "b")
    if type(a) is np.ndarray and a.ndim == 2 == len(w.shape) and out is None:
        # Two matrices go straight to C++, whose checks take a tenth of the time of those below.
        # Those then convert what it has refused, or name the argument that is wrong.
        y = np.empty((len(a), w.shape[1]), a.dtype if dtype is None else dtype)
        weights, flipped = as_stored(w)
        try:
            _core.product(a, of_a, weights, of_b, flipped, 1, y, of_y, bias, relu, threads)
            return y
        except (TypeError, ValueError):
            pass
    x, added = as_array(a, "a"), None if bias is None else as_array(bias, "bias")
    dtype = x.dtype if dtype is None else dtype
    left, right, own = checked(of_a, "a"), checked(of_b, "b"), checked(of_y, "y")
    return returned(
        broadcast_product(x, left, w, right, dtype, own, added, relu, out, threads), a, out
    )


def checked(given: Given, name: str) -> Meaning:
    return scales(given[0], f"{name}_scale"), zero_points(given[1], f"{name}_zero_point")


def scales(given: Scale, name: str) -> float | Array:
    if isinstance(given, (np.floating, float, int)):
        return float(given)
    array = as_array(given, name)
    if array.size == 1 and array.dtype.kind == "f":
        return float(array.item())
    if array.dtype != FLOAT32:
        raise TypeError(f"{name} holds {array.dtype}, but must hold float32")
    return array


def zero_points(given: ZeroPoint, name: str) -> int | Array:
    if isinstance(given, (int, np.integer)):
        value = int(given)
    else:
        if isinstance(given, float):
            raise TypeError(f"{name} is a float, but must be an integer")
        array = as_array(given, name)
        if array.dtype.kind not in "iu":
            raise TypeError(f"{name} holds {array.dtype}, but must hold integers")
        if array.size != 1:
            if array.itemsize > 1 and array.size > 0:
                zero_points(array.min(), name)
                zero_points(array.max(), name)
            return array.astype(INT32)
        value = array.item()
    if not -128 <= value <= 255:
        raise ValueError(f"{name} is {value}, but must lie in the range of its matrix's type")
    return value


def spread(meaning: Meaning, name: str, shape: tuple[int, ...], axis: int) -> Meaning:
    """With each array flattened to a value for each place along `axis` of each matrix."""
    scale, zero = meaning
    if type(scale) is float and type(zero) is int:
        return meaning

    def flattened(array: Array, what: str) -> Array:
        if array.shape == (shape[axis],) and (axis == -1 or len(shape) == 2):
            return array
        wanted = (*shape[:-2], shape[-2], 1) if axis == -2 else (*shape[:-2], 1, shape[-1])
        try:
            return np.broadcast_to(
                array[:, None] if array.ndim == 1 and axis == -2 else array, wanted
            ).ravel()
        except ValueError:
            each = f"{shape[axis]} {'rows' if axis == -2 else 'columns'}"
            raise ValueError(
                f"{name}_{what} has the shape {array.shape}, but must have one value, "
                f"or one for each of {name}'s {each}"
            ) from None

    return (
        flattened(scale, "scale") if isinstance(scale, np.ndarray) else scale,
        flattened(zero, "zero_point") if isinstance(zero, np.ndarray) else zero,
    )


def as_stored(b: Array | PackedWeights) -> tuple[Array | _core.PackedBytes, bool]:
    """The weights as they lie in memory, and whether that is N x K."""
    if isinstance(b, PackedWeights):
        return b._packed, False
    strides = b.strides
    if strides[-1] != 1 and strides[-2] == 1:
        return b.swapaxes(-1, -2), True
    return b, False


def broadcast_product(
    a: Array,
    of_a: Meaning,
    b: Array | PackedWeights,
    of_b: Meaning,
    dtype: np.dtype[Any],
    of_y: Meaning,
    bias: Array | None,
    relu: bool,
    out: Tensor | None,
    threads: int,
) -> Array:
    left, right = a.shape, b.shape
    if not left or not right or left[-1] != right[-2 if len(right) > 1 else 0]:
        raise ValueError(
            f"a has the shape {left} and b has {right}, "
            "but they must be ... x M x K and ... x K x N"
        )
    if len(left) == 1:
        a = a[None]
    count = 1
    if isinstance(b, PackedWeights) or len(right) == 2:
        shape = left[:-1] + right[1:]
    elif len(right) == 1:
        b, shape = b[:, None], left[:-1]
    else:
        try:
            batch = np.broadcast_shapes(left[:-2], right[:-2])
        except ValueError:
            raise ValueError(f"the shapes of a, {left}, and b, {right}, do not broadcast") from None
        shape = batch + left[-2:-1] + right[-1:]
        a, b = np.broadcast_to(a, batch + a.shape[-2:]), np.broadcast_to(b, batch + right[-2:])
        count = math.prod(batch)
    result = np.empty(shape, dtype) if out is None else checked_out(out, shape, dtype)
    left, right = a.shape, b.shape
    y = result if len(shape) == len(left) else result.reshape(*left[:-1], right[-1])
    if bias is not None and bias.shape != right[-1:]:
        raise ValueError(f"bias has the shape {bias.shape}, but must have {right[-1:]}")
    weights, is_transposed = as_stored(b)
    _core.product(
        a,
        spread(of_a, "a", left, -2),
        weights,
        spread(of_b, "b", right, -1),
        is_transposed,
        count,
        y,
        spread(of_y, "y", left, -2),
        bias,
        bool(relu),
        thread_count(threads),
    )
    return result
