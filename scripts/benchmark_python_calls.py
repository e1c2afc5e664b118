#!/usr/bin/env python3
"""Times each call of the Python package on tiny arrays, in microseconds.

That is the whole call, so it bounds what Python adds to the same call from C++.
"""

import timeit
from collections.abc import Callable

import numpy as np

import egg

a, b = np.ones((1, 16), np.uint8), np.ones((16, 16), np.int8)
x, gain = np.ones((1, 16), np.float32), np.ones(16, np.float32)
q, mask = np.ones((1, 1, 1, 16), np.float32), np.ones((1, 1, 1, 1), bool)
scale, zero = np.float32(0.1), np.uint8(3)
packed, layer = egg.PackedWeights(b), egg.Linear(b.astype(np.float32), gain)
members = egg.Optimizer({"w": x}, sigma=1, population=2).ask()

CALLS: dict[str, Callable[[], object]] = {
    "matmul_integer": lambda: egg.matmul_integer(a, b),
    "matmul_integer, packed": lambda: egg.matmul_integer(a, packed, 3),
    "qlinear_matmul, packed": lambda: egg.qlinear_matmul(a, 0.1, 3, packed, 0.1, 0, 0.1, 3),
    "the same, with NumPy's scalars and a scale for each column": lambda: egg.qlinear_matmul(
        a, scale, zero, packed, gain, 0, scale, zero
    ),
    "Linear": lambda: layer(x),
    "layer_norm": lambda: egg.layer_norm(x, gain, gain),
    "rms_norm": lambda: egg.rms_norm(x, gain),
    "attention": lambda: egg.attention(q, q, q, mask),
    "members.linear": lambda: members.linear("w", x),
    "members[0]": lambda: members[0]["w"],
}

for name, call in CALLS.items():
    print(f"{min(timeit.repeat(call, number=10_000, repeat=15)) * 100:.2f}  {name}")
