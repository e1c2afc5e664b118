"""The kernels on arrays of every layout, beside NumPy, and what they refuse."""

import os
import subprocess
import sys
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import egg

F32 = np.float32


def integers(random, shape, dtype):
    return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape).astype(dtype)


def floats(random, *shape):
    return random.standard_normal(shape, F32)


def layouts(array):
    """The same values, laid out in other ways."""
    yield array
    yield np.asfortranarray(array)
    yield np.flip(np.flip(array).copy())
    yield np.repeat(array, 2, axis=-1)[..., ::2]
    yield np.repeat(array, 3, axis=0)[::3]
    yield np.concatenate([array, array], axis=-1)[..., : array.shape[-1]]
    # Read-only, and off its alignment.
    yield np.frombuffer(b"x" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


class Foreign:
    """Another library's tensor, which has only DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


SHAPES = [
    ((5, 37), (37, 70)),
    ((37,), (37, 3)),
    ((4, 37), (37,)),
    ((37,), (37,)),
    ((2, 3, 4, 9), (9, 5)),
    ((2, 3, 4, 9), (2, 3, 9, 5)),
    ((2, 1, 4, 9), (3, 9, 5)),
    ((9,), (3, 9, 5)),
    ((0, 9), (9, 5)),
    ((4, 0), (0, 5)),
    ((4, 9), (9, 0)),
    ((0, 4, 9), (0, 9, 5)),
]


@pytest.mark.parametrize(("left", "right"), SHAPES)
@pytest.mark.parametrize("a_type", [np.int8, np.uint8])
@pytest.mark.parametrize("b_type", [np.int8, np.uint8])
def test_matmul_integer_is_numpys_in_any_layout(left, right, a_type, b_type):
    random = np.random.default_rng(0)
    a, b = integers(random, left, a_type), integers(random, right, b_type)
    expected = np.asarray((a.astype(np.int32) - 7) @ (b.astype(np.int32) - 100))
    for x in layouts(a):
        for w in layouts(b):
            assert_array_equal(egg.matmul_integer(x, w, 7, b_type(100)), expected, strict=True)
            if b.ndim == 2:
                assert_array_equal(egg.matmul_integer(x, egg.PackedWeights(w), 7, 100), expected)


@pytest.mark.parametrize(
    ("left", "right", "of_a", "of_b"),
    [
        ((6, 9), (9, 6), (6,), (6,)),
        ((6, 9), (9, 5), (6, 1), (1, 5)),
        ((2, 6, 9), (9, 5), (6,), (5,)),
        ((2, 6, 9), (2, 9, 5), (2, 6, 1), (2, 1, 5)),
        ((2, 6, 9), (2, 9, 5), (), (5,)),
    ],
)
def test_zero_points_may_be_for_each_row_and_column(left, right, of_a, of_b):
    random = np.random.default_rng(1)
    a, a_zero = integers(random, left, np.uint8), integers(random, of_a, np.uint8)
    b, b_zero = integers(random, right, np.int8), integers(random, of_b, np.int8)
    rows = a_zero[:, None] if a_zero.ndim == 1 else a_zero
    expected = (a.astype(np.int32) - rows) @ (b.astype(np.int32) - b_zero)
    assert_array_equal(egg.matmul_integer(a, b, a_zero, b_zero), expected)
    if b.ndim == 2:
        assert_array_equal(egg.matmul_integer(a, egg.PackedWeights(b), a_zero, b_zero), expected)


@pytest.mark.parametrize("y_zero", [np.int8(-3), np.array(200, np.uint8), 9])
def test_qlinear_matmul_follows_onnxs_formula(y_zero):
    random = np.random.default_rng(2)
    a, b = integers(random, (3, 40, 300), np.uint8), integers(random, (300, 70), np.int8)
    b_scale, bias = random.uniform(0.001, 0.002, 70).astype(F32), integers(random, 70, np.int16)
    dtype = getattr(y_zero, "dtype", a.dtype)
    sums = (a.astype(np.int32) - 120) @ b.astype(np.int32)

    def rounded(sums):
        real = sums.astype(F32) * (F32(0.02) * b_scale / F32(0.05))
        return np.clip(np.rint(real) + y_zero, np.iinfo(dtype).min, np.iinfo(dtype).max)

    for weights in (b, egg.PackedWeights(b)):
        arguments = a, 0.02, 120, weights, b_scale, 0, F32(0.05), y_zero
        assert_array_equal(egg.qlinear_matmul(*arguments), rounded(sums).astype(dtype), strict=True)
        fused = egg.qlinear_matmul(*arguments, bias=bias.astype(np.int32), relu=True, threads=3)
        assert_array_equal(fused, rounded(np.maximum(sums + bias, 0)))


def test_linear_is_within_a_percent_and_keeps_its_own_copy():
    random = np.random.default_rng(3)
    weight, bias, x = floats(random, 70, 100), floats(random, 70), floats(random, 2, 9, 100)
    expected = x @ weight.T + bias
    layer = egg.Linear(weight, bias)
    y = layer(x)
    assert np.linalg.norm(y - expected) < 0.012 * np.linalg.norm(expected)
    for other in layouts(weight):
        assert_array_equal(egg.Linear(other, bias)(x), y, strict=True)
    weight[:] = bias[:] = 0
    for other in layouts(x):
        assert_array_equal(layer(other, threads=2), y)
    assert_array_equal(layer(x[0, 0]), y[0, 0])


def test_the_norms_follow_their_formulas():
    random = np.random.default_rng(4)
    x, gain, bias = floats(random, 2, 5, 77) + 3, floats(random, 77), floats(random, 77)
    centred = x - x.mean(-1, keepdims=True, dtype=float)
    normal = centred / np.sqrt(centred.var(-1, keepdims=True) + 0.01)
    for other, factors in zip(layouts(x), layouts(gain), strict=True):
        assert_allclose(egg.layer_norm(other, factors, bias, 0.01), normal * gain + bias, atol=1e-5)
        expected = x / np.sqrt(np.square(x).mean(-1, keepdims=True)) * gain
        assert_allclose(egg.rms_norm(other, factors), expected, atol=1e-5)
    assert egg.layer_norm(x, None, eps=0.01, out=x) is x
    assert_allclose(x, normal, atol=1e-5)


def attended(q, k, v, added, scale):
    k, v = (np.repeat(each, q.shape[1] // each.shape[1], axis=1) for each in (k, v))
    weights = np.exp(q.astype(float) @ k.swapaxes(2, 3) * scale + added)
    return weights @ v / np.maximum(weights.sum(-1, keepdims=True), 1e-300)


@pytest.mark.parametrize("shape", [(2, 4, 7, 11), (2, 1, 1, 11), (7, 11), (11,), (4, 7, 1), ()])
def test_attention_takes_any_mask_that_broadcasts(shape):
    random = np.random.default_rng(5)
    q, k, v = floats(random, 2, 4, 7, 16), floats(random, 2, 2, 11, 16), floats(random, 2, 2, 11, 5)
    mask, bias = np.array(random.random(shape) < 0.7), np.array(floats(random, *shape))
    expected = attended(q, k, v, np.where(mask, 0, -np.inf), 0.25)
    for operands in zip(layouts(q), layouts(k), layouts(v), strict=True):
        assert_allclose(egg.attention(*operands, mask), expected, atol=3e-3)
    assert_allclose(
        egg.attention(q, k, v, np.broadcast_to(mask, (2, 4, 7, 11))), expected, atol=3e-3
    )
    assert_allclose(
        egg.attention(q, k, v, bias, scale=0.1), attended(q, k, v, bias, 0.1), atol=3e-3
    )


@pytest.mark.parametrize(("first", "diagonal"), [(None, 4), (0, 0)])
def test_causal_queries_are_the_last_positions_by_default(first, diagonal):
    random = np.random.default_rng(6)
    q, k = floats(random, 1, 2, 7, 16), floats(random, 1, 2, 11, 16)
    expected = attended(q, k, k, np.where(np.tri(7, 11, diagonal), 0, -np.inf), 0.25)
    assert_allclose(egg.attention(q, k, k, causal=True, first_position=first), expected, atol=3e-3)


A, B = np.ones((2, 3), np.uint8), np.ones((3, 4), np.int8)
X, Q = np.ones((2, 4), F32), np.ones((1, 2, 3, 4), F32)
LONG = np.ones(140_000, np.int8)


def quantised(**changed):
    names = ["a_scale", "a_zero_point", "b_scale", "b_zero_point", "y_scale", "y_zero_point"]
    return egg.qlinear_matmul(**dict(zip(names, [1.0, 0] * 3, strict=True), a=A, b=B) | changed)


@pytest.mark.parametrize(
    ("kind", "cause", "call"),
    [
        (TypeError, "a holds int64", lambda: egg.matmul_integer(A.astype(int), B)),
        (TypeError, "b holds float32", lambda: egg.matmul_integer(A, B.astype(F32))),
        (TypeError, "b holds bool", lambda: egg.PackedWeights(B > 0)),
        (TypeError, "a is a list", lambda: egg.matmul_integer([[1, 2, 3]], B)),
        (TypeError, "masked", lambda: egg.matmul_integer(np.ma.array(A), B)),
        (ValueError, r"\(2, 3\) and b has \(4, 3\)", lambda: egg.matmul_integer(A, B.T)),
        (ValueError, r"a has the shape \(\)", lambda: egg.matmul_integer(A[0, 0], B)),
        (ValueError, "broadcast", lambda: egg.matmul_integer(np.stack([A] * 2), np.stack([B] * 3))),
        (ValueError, "overflow", lambda: egg.matmul_integer(LONG, LONG)),
        (ValueError, "uint8 zero point", lambda: egg.matmul_integer(A, B, -1)),
        (
            ValueError,
            "int8 zero point",
            lambda: egg.matmul_integer(A, egg.PackedWeights(B), 0, 200),
        ),
        (ValueError, "a_zero_point is 4294967296", lambda: egg.matmul_integer(A, B, 2**32)),
        (ValueError, "b_zero_point is", lambda: egg.matmul_integer(A, B, 0, np.full(4, 2**32))),
        (TypeError, "a_zero_point is a float", lambda: egg.matmul_integer(A, B, 0.5)),
        (ValueError, "b's 4 columns", lambda: egg.matmul_integer(A, B, 0, B[:, 0])),
        (ValueError, "threads", lambda: egg.matmul_integer(A, B, threads=0)),
        (TypeError, "threads is a NoneType", lambda: egg.matmul_integer(A, B, threads=None)),
        (TypeError, "b_scale holds float64", lambda: quantised(b_scale=np.ones(4))),
        (TypeError, "a holds float32", lambda: quantised(a=A.astype(F32))),
        (ValueError, "scale is zero", lambda: quantised(y_scale=0)),
        (ValueError, "infinite or NaN", lambda: quantised(a_scale=np.nan)),
        (TypeError, "bias holds float32", lambda: quantised(bias=X[0])),
        (ValueError, "bias has the shape", lambda: quantised(bias=np.ones(0, np.int32))),
        (TypeError, "x holds float64", lambda: egg.layer_norm(X.astype(float), X[0])),
        (TypeError, "x holds >f4", lambda: egg.layer_norm(X.astype(">f4"), X[0])),
        (TypeError, "gain holds float16", lambda: egg.rms_norm(X, X[0].astype(np.float16))),
        (ValueError, "gain has the shape", lambda: egg.layer_norm(X, X[0, :0])),
        (ValueError, "x has 0 dimensions", lambda: egg.layer_norm(X[0, 0], None)),
        (ValueError, "eps", lambda: egg.layer_norm(X, None, eps=-1)),
        (ValueError, "strides", lambda: egg.layer_norm(X, None, out=np.ones((4, 2), F32).T)),
        (TypeError, "out holds", lambda: egg.layer_norm(X, None, out=X.astype(float))),
        (ValueError, "out has the shape", lambda: egg.layer_norm(X, None, out=X[:1])),
        (TypeError, "weight holds float64", lambda: egg.Linear(X.astype(float))),
        (ValueError, "must end in 4", lambda: egg.Linear(X)(X.T)),
        (ValueError, "overlaps", lambda: egg.Linear(X[:, :2])(y := X[:, :2].copy(), out=y)),
        (ValueError, "batch x heads", lambda: egg.attention(Q[0], Q[0], Q[0])),
        (ValueError, "k is 1 x 2 x 3 x 2", lambda: egg.attention(Q, Q[..., :2], Q)),
        (TypeError, "mask holds int8", lambda: egg.attention(Q, Q, Q, B[:, :3])),
        (ValueError, "mask", lambda: egg.attention(Q, Q, Q, B > 0)),
        (ValueError, "mask", lambda: egg.attention(Q, Q, Q, A > 0)),
    ],
)
def test_a_wrong_argument_is_named(kind, cause, call):
    with pytest.raises(kind, match=cause):
        call()


def test_views_and_dlpack_tensors_are_not_copied():
    x = np.ones((1024, 2048), F32)[:, :1024]
    heads = np.ones((1, 1024, 8, 128), F32).swapaxes(1, 2)
    a, out, sums = (
        np.ones((1024, 1024), np.uint8),
        np.empty((1024, 1024), F32),
        np.empty((1, 1024), np.int32),
    )
    tracemalloc.start()
    egg.layer_norm(Foreign(x), None, x[0], out=out)
    last = egg.attention(heads[:, :, -1:], heads, Foreign(heads))
    egg.matmul_integer(a[:1], a.T, out=sums)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000
    assert (out == 1).all()
    assert (sums == 1024).all()
    assert_allclose(last, 1, rtol=1e-5)


def test_pytorchs_tensors_go_in_and_come_out():
    torch = pytest.importorskip("torch")
    layer, norm, x = torch.nn.Linear(64, 32), torch.nn.LayerNorm(64), torch.randn(2, 3, 5, 64)
    torch.testing.assert_close(egg.layer_norm(x, norm.weight, norm.bias), norm(x))
    torch.testing.assert_close(egg.Linear(layer.weight, layer.bias)(x), layer(x), atol=0.03, rtol=0)
    q = x.transpose(1, 2)
    expected = torch.nn.functional.scaled_dot_product_attention(q, q, q, is_causal=True)
    torch.testing.assert_close(egg.attention(q, q, q, causal=True), expected, atol=3e-3, rtol=0)
    a = torch.randint(-128, 128, (5, 9), dtype=torch.int8)
    zero = torch.tensor(3, dtype=torch.int8)
    assert torch.equal(egg.matmul_integer(a, a.T, zero), (a.int() - 3) @ a.int().T)
    for wrong in (x.bfloat16(), x.to("meta"), x.to_sparse()):
        with pytest.raises(TypeError, match="x holds torch"):
            egg.layer_norm(wrong, None)


BIG = np.ones((512, 512), F32)
BYTES = BIG.astype(np.int8)


@pytest.mark.parametrize(
    "call",
    [
        lambda out: egg.matmul_integer(BYTES, BYTES, out=out.view(np.int32)),
        lambda out: egg.Linear(BIG)(BIG, out=out),
        lambda out: egg.layer_norm(BIG, None, out=out),
        lambda out: egg.attention(*[BIG[None, None]] * 3, out=out[None, None]),
    ],
)
def test_kernels_release_the_gil(call):
    """With so long a switch interval, another thread runs only if this one lets go."""
    gate, ran, out = threading.Lock(), [], BIG.copy()
    gate.acquire()
    other = threading.Thread(target=lambda: ran.append(gate.acquire()))
    other.start()
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        gate.release()
        for _ in range(5000):
            if not ran:
                call(out)
        assert ran
    finally:
        sys.setswitchinterval(usual)
        other.join()


def test_get_include_is_enough_to_compile_against():
    Path("user.cpp").write_text("#include <egg/egg.hpp>\n")
    command = [os.environ.get("CXX", "c++"), "-std=c++20", "-march=native", "-M", "user.cpp"]
    read = subprocess.check_output([*command, "-I", egg.get_include()], text=True)
    assert "/xsimd.hpp" in read
    assert "/usr/include/xsimd" not in read


def test_everything_public_has_a_docstring():
    for name in egg.__all__:
        thing = getattr(egg, name)
        own = [each for key, each in vars(thing).items() if not key.startswith("_")]
        for each in [
            thing,
            *(each for each in own if callable(each) or isinstance(each, property)),
        ]:
            assert each.__doc__, each
