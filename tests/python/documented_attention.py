"""The transformer's own formulas from docs/numerics.md in NumPy, on whole windows at once."""

import math

import numpy as np

E = np.array([round(512 * 2 ** (-i / 16)) for i in range(16)], np.int64)


def clip(v):
    return np.clip(v, -127, 127)


def rounded(v, s):
    return (v + 2 ** (s - 1)) >> s


def gelu(x):
    table = [round(v * math.erfc(-v / 16 / math.sqrt(2)) / 2) for v in range(-127, 128)]
    return np.array(table)[x + 127]


def rescale(x, peak):
    return rounded(x * ((peak * 2**23) // np.maximum(1, np.abs(x).max(-1, keepdims=True))), 23)


def sine(angle):
    half = angle % 2**31
    x = (np.minimum(half, 2**31 - half) * 1686629713) >> 30
    series = 2**30
    for n in range(12, 0, -2):
        series = 2**30 - ((series * ((x * x) >> 30)) >> 30) // (n * (n + 1))
    return np.where(angle < 2**31, 1, -1) * rounded(x * series, 46)


def frequencies(size, base):
    def power(ratio):
        value = 2**62
        for _ in range(size // 2):
            value = (value * ratio) >> 62
        return value

    ratio = 0
    for bit in reversed(range(62)):
        if power(ratio + 2**bit) <= 2**62 // base:
            ratio += 2**bit
    found = [2935890503282001226]
    while len(found) < size // 2:
        found.append((found[-1] * ratio) >> 62)
    return found


def rope(x, base):
    """For readers by heads by positions by features."""
    each = frequencies(x.shape[-1], base)
    angle = np.array([[(p * f) % 2**64 >> 32 for f in each] for p in range(x.shape[-2])])
    cos, sin = sine((angle + 2**30) % 2**32), sine(angle)
    first, second = x[..., 0::2], x[..., 1::2]
    turned = np.stack([first * cos - second * sin, first * sin + second * cos], axis=-1)
    return clip(rounded(turned, 14)).reshape(x.shape)


def attention(q, k, v):
    d = (726817 * math.isqrt(q.shape[-1] * 2**32)) >> 16
    s = d.bit_length() - 1
    m = min(32512, (2 ** (15 + s) + d // 2) // d)
    score = rounded(np.clip((q @ k.swapaxes(-1, -2)) >> (s - 16), -32768, 32767) * m, 15)
    score = np.where(np.tri(q.shape[-2], dtype=bool), score, -(2**20))
    distance = score.max(axis=-1, keepdims=True) - score
    weight = (E[distance % 16] * 8) >> np.minimum(distance // 16, 63)
    total = weight.sum(axis=-1, keepdims=True)
    return clip(rounded(((weight @ v) >> 8) * ((2**31 + total // 2) // total), 23))


def transform_tables(options):
    digits = {"none": 0, "ntt65537": 2}.get(options["transform"], 1)
    return digits * options["transform-span"]


def transform_rows(options, tokens):
    """For each table, the rows for readers by positions."""
    n, prime = options["transform-span"], 65537 if options["transform"] == "ntt65537" else 257
    back = [np.pad(tokens, ((0, 0), (j, 0)))[:, : tokens.shape[1]] for j in range(n)]

    def factor(i, j):
        if options["transform"] == "walsh":
            return (-1) ** (i & j).bit_count()
        return pow(3, i * j * (prime - 1) // n, prime)

    rows = []
    for i in range(n if transform_tables(options) else 0):
        c = sum(factor(i, j) * back[j] for j in range(n)) % prime
        rows += [c] if prime == 257 else [c % 257, c // 257]
    return rows
