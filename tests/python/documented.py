"""docs/numerics.md and docs/checkpoints.md in NumPy.

Its purpose is to show that those pages suffice. When egg changes, change the page, and then change
this file from the page, never from the C++.
"""

import functools
import math
import struct
from fractions import Fraction

import documented_attention as transformer
import numpy as np
from documented_attention import E, clip, rounded

CHUNK = 2048
SLICE = 1024
FRACTION, MOMENTUM, VARIANCE, AVERAGE, INPUT_MEAN, SCALE = (
    "optimizer." + name
    for name in ("fraction.", "momentum.", "variance.", "average.", "input_mean.", "fitness_scale")
)
STATES = "recurrent_states"
ZERO_BYTE = [1, 0, 0, 0, 0]  # as a vocabulary stores it
FIRST_WEIGHTS, DATA_ORDER, NOISE = 1, 2, 3

L = np.array([round(2**16 * math.log2(1 + i / 256)) for i in range(257)], np.int64)


def is_tied(options, name):
    return name == "embedding" and options["model"] == "transformer" and options["tied-head"]


def is_table(options, name):
    """Whether it is only looked up."""
    return name.split(".")[0] in ("embedding", "positions", "transform") and not is_tied(
        options, name
    )


def scales(options, name):
    """A parameter's `sigma_scale`, `lr_scale` and `decay_scale`."""
    if is_tied(options, name):
        return 1, 1, 0
    if name.startswith("transform."):
        scale, tables = options["embedding-scale"], transformer.transform_tables(options)
        return scale / min(tables / 2, max(options["sigma"] * scale, 1)), scale / tables, 0
    if is_table(options, name):
        slow = name == "positions" and options["estimator"] != "plain"
        scale = options["embedding-scale"]
        return scale, scale / (math.isqrt(min(options["tokens"], 256)) if slow else 1), 0
    if name.endswith(("gain", "bias")):
        return options["vector-scale"], options["vector-scale"], 0
    if "forget" in name:
        return options["forget-scale"], options["forget-scale"], 1
    return 1, 1, options["ngram-decay"] if name == "head.weight" and options["ngrams"] else 1


def sat16(v):
    return np.clip(v, -32768, 32767)


def trunc(u, v):
    return np.sign(u) * (np.abs(u) // v)


def q16(v):
    return (math.floor(Fraction(v) * 2**17) + 1) // 2


def matmul(left, right):
    """Doubles hold these sums exactly, and NumPy multiplies them much faster than integers."""
    return (left.astype(np.float64) @ right.astype(np.float64)).astype(np.int64)


def parameters(options):
    """Each parameter's shape, first mean and first deviation, by name and in order."""
    d, rows = options["width"], -(-options.get("classes", 256) // 16) * 16
    is_gru = options["model"] == "gru"
    table = {"embedding": ((rows, d), 0, 16)}

    def bias(name, size):
        if options["biases"] and not is_gru:
            table[name] = ((size,), 0, 0)

    def add_norm(prefix, gain=16):
        table[f"{prefix}.gain"] = ((d,), gain, 0)
        bias(f"{prefix}.norm_bias", d)

    def add_branch(prefix, **shapes):
        add_norm(prefix)
        for name, shape in shapes.items():
            table[f"{prefix}.{name}"] = (shape, 0, 16)
            bias(f"{prefix}.{name}_bias", shape[0])

    mlp = {"up": (4 * d, d), "down": (d, 4 * d)}
    if not is_gru:
        if options["positions"] == "learned":
            table["positions"] = ((options["tokens"], d), 0, 16)
        for i in range(transformer.transform_tables(options)):
            table[f"transform.{i}"] = ((257, d), 0, 0)
        if options["embedding-mlp"]:
            add_branch("embedding_mlp", **mlp)
    for i in range(options["layers"]):
        if is_gru:
            add_norm(f"layers.{i}.gru")
            table |= gru_gates(options, f"layers.{i}.gru")
        else:
            add_branch(f"layers.{i}.attention", qkv=(3 * d, d), out=(d, d))
        add_branch(f"layers.{i}.mlp", **mlp)
    if is_tied(options, "embedding"):
        add_norm("head", math.floor(options["head-deviation"]))
    else:
        add_norm("head")
        table["head.weight"] = ((rows, d), 0, options["head-deviation"])
    if options["head-bias"]:
        table["head.bias"] = ((rows,), 0, 0)
    return table


def gru_gates(options, prefix):
    d, table = options["width"], {}
    for gate in ("forget", "candidate"):
        for side in ("input", "state"):
            deviation = options[f"{gate if gate == 'forget' else side}-deviation"]
            table[f"{prefix}.{gate}_{side}"] = ((d, d), 0, deviation)
        table[f"{prefix}.{gate}_bias"] = ((d,), options.get(f"{gate}-bias", 0), 0)
    return table


def mix(state, field):
    """On Python's integers, or on arrays of uint64."""
    z = state ^ (((field + 1) * 0x9E3779B97F4A7C15) & (2**64 - 1))
    z = ((z ^ (z >> 30)) * 0xBF58476D1CE4E5B9) & (2**64 - 1)
    z = ((z ^ (z >> 27)) * 0x94D049BB133111EB) & (2**64 - 1)
    return z ^ (z >> 31)


def stream(options, purpose, step, parameter):
    return mix(mix(mix(mix(0, options["seed"]), purpose), step), parameter)


def log2q(v):
    e = np.frexp(v)[1].astype(np.int64) - 1
    i, j = (v >> (e - 8)) % 256, (v >> (e - 16)) % 256
    return e * 2**16 + L[i] + (((L[i + 1] - L[i]) * j) >> 8)


def first_weights(options, text):
    weights = {}
    for number, (name, (shape, mean, deviation)) in enumerate(parameters(options).items()):
        elements = np.arange(math.prod(shape), dtype=np.uint64)
        key = mix(stream(options, FIRST_WEIGHTS, 0, number), elements)
        fields = np.stack([mix(key, i) for i in range(3)], axis=1).view(np.uint16)
        n = fields.sum(axis=1, dtype=np.int64) - 6 * 65535
        weights[name] = clip(mean + ((n * q16(deviation) + 2**31) >> 32)).reshape(shape)
    if options["head-bias"]:
        logs = log2q((16 * np.bincount(np.frombuffer(text, np.uint8), minlength=256) + 1) * 2**16)
        weights["head.bias"] = clip(112 + ((logs - logs.max() + 2048) >> 12))
    return weights


def factor(options, key, side, length):
    """Pairs by terms by elements."""
    key = key[:, None, None]
    e = np.arange(length, dtype=np.uint64)
    j = e // 16 if options["noise"] == "sign" else e
    r = np.arange(options["rank"], dtype=np.uint64)[:, None]
    z = ((((2 * r + side) * 2**24 + j // 2) * 0x9E3779B9) ^ key) % 2**32
    z = (((z ^ (z >> 16)) * 0x85EBCA6B) ^ (key >> 32)) % 2**32
    z = ((z ^ (z >> 13)) * 0xC2B2AE35) % 2**32
    u = (((z ^ (z >> 16)) >> (16 * (j % 2))) % 2**16).astype(np.int64)
    if options["noise"] == "sign":
        return 1 - 2 * ((u >> (15 - np.arange(length) % 16)) & 1)
    if options["noise"] == "uniform":
        return (28 * (u - (u >> 15) * 2**16) + 2**14) >> 15
    return u % 32 + (u >> 5) % 32 + (u >> 10) % 32 - (u >> 15) - 46


def noise(options, step):
    """Each parameter's `a` and `b`, as the first member of each pair has them."""
    pairs = np.arange(options["population"] // 2, dtype=np.uint64)
    factors = {}
    for number, (name, (shape, _, _)) in enumerate(parameters(options).items()):
        key = mix(stream(options, NOISE, step, number), pairs)
        factors[name] = factor(options, key, 0, shape[0]), factor(options, key, 1, shape[-1])
    return factors


def rescaled(sums, depth):
    d = 16 * math.isqrt(depth)
    s = d.bit_length() - 1
    return (sat16(sums >> s) * ((2 ** (15 + s) + d // 2) // d) + 2**14) >> 15


def norm(x, gain):
    total, width = np.abs(x).sum(axis=-1, keepdims=True), x.shape[-1]
    r = np.where(total <= width, 32767, (width * 2**15) // np.maximum(total, 1))
    return clip((x * gain * r) >> 15)


def term(distance):
    return (E[distance % 16] * 2**16) >> np.minimum(distance // 16, 63)


def loss(logits, targets):
    top, total = logits.max(axis=-1), 0
    for first in range(0, logits.shape[-1], SLICE):
        part = logits[..., first : first + SLICE]
        own_top = part.max(axis=-1)
        total += (term(own_top[..., None] - part).sum(axis=-1) * term(top - own_top)) >> 25
    missed = top - np.take_along_axis(logits, targets[..., None], axis=-1)[..., 0]
    return log2q(total) - 25 * 2**16 + 4096 * missed


class Model:
    """Several readers at once: a population if given its noise, and otherwise unperturbed."""

    def __init__(self, checkpoint, factors=None):
        self.options = checkpoint.options
        self.weights = {name: value.astype(np.int64) for name, value in checkpoint.tensors.items()}
        if factors is None and self.options["average"]:
            for name in parameters(self.options):
                self.weights[name] = rounded(self.weights[AVERAGE + name], 24)
        self.inputs, self.rows = {}, {}
        self.factors = {}
        for name, (a, b) in (factors or {}).items():
            a, b = np.repeat(a, 2, axis=0), np.repeat(b, 2, axis=0)
            a[1::2] *= -1
            self.factors[name] = a, b

    def scaled(self, name, terms):
        root = math.isqrt(self.options["rank"] * 2**32)
        sigma = (q16(self.options["sigma"]) * q16(scales(self.options, name)[0])) >> 16
        m = max(1, (sigma * 16 + root // 2) // root)
        bits = 0 if self.options["noise"] == "sign" else 4
        return (m * terms.sum(axis=1)) >> (4 + 2 * bits)

    def embed(self, name, tokens):
        rows = self.weights[name][tokens]
        if not self.factors:
            return rows
        a, b = self.factors[name]
        self.rows.setdefault(name, []).append(tokens[0::2])
        return clip(rows + self.scaled(name, a[np.arange(len(a)), :, tokens][..., None] * b))

    def vector(self, name):
        if name not in self.weights:
            return 0
        if not self.factors:
            return self.weights[name]
        a, b = self.factors[name]
        return clip(self.weights[name] + self.scaled(name, a * b))

    def product(self, name, x):
        sums = matmul(x, self.weights[name].T)
        if self.factors:
            a, b = self.factors[name]
            self.inputs.setdefault(name, []).append((x[0::2] + x[1::2]) >> 1)
            along_b = (x[:, None] * b).sum(axis=-1, keepdims=True)
            sums += np.clip(self.scaled(name, along_b * a), -(2**30), 2**30)
        return rescaled(sums, x.shape[-1])

    def gate(self, name, n, h):
        products = clip(self.product(f"{name}_input", n)) + clip(self.product(f"{name}_state", h))
        return clip(products + self.vector(f"{name}_bias"))

    def norm(self, prefix, x):
        return clip(norm(x, self.vector(f"{prefix}.gain")) + self.vector(f"{prefix}.norm_bias"))

    def linear(self, name, x, addend=0, peak=None):
        y, bias = self.product(name, x), self.vector(f"{name}_bias")
        if peak is None:
            return clip(clip(y) + addend + bias)
        sums = sat16(sat16(y + addend) + bias)
        parts = sums.reshape(len(x), -1, self.options["width"])
        return transformer.rescale(parts, peak).reshape(sums.shape)

    def add_branch(self, name, x, u):
        rescales = self.options["model"] == "transformer" and self.options["rescale-residual"]
        return self.linear(name, u, x, 64 if rescales else None)

    def add_mlp(self, prefix, x):
        u = self.linear(f"{prefix}.up", self.norm(prefix, x))
        functions = {"clip": clip, "relu": lambda v: np.maximum(v, 0), "gelu": transformer.gelu}
        return self.add_branch(f"{prefix}.down", x, functions[self.options["activation"]](u))

    def head(self, x):
        name = "embedding" if is_tied(self.options, "embedding") else "head.weight"
        y, bias = self.product(name, self.norm("head", x)), self.vector("head.bias")
        logits = clip(clip(y) + bias) if self.options["int8-logits"] else sat16(y + bias)
        return logits[:, : self.options.get("classes", 256)]

    def forward(self, tokens, states):
        x = self.embed("embedding", tokens)
        if (
            "vocabulary" not in self.weights
            or self.weights["vocabulary"][4:9].tolist() == ZERO_BYTE
        ):
            states[tokens == 0] = 0
        for i in range(self.options["layers"]):
            gru, h = f"layers.{i}.gru", states[:, i]
            n = self.norm(gru, x)
            f = self.gate(f"{gru}.forget", n, h)
            c = self.gate(f"{gru}.candidate", n, ((f + 127) * h) >> 8)
            states[:, i] = clip(h + (((f + 127) * (c - h)) >> 8))
            x = self.add_mlp(f"layers.{i}.mlp", clip(x + states[:, i]))
        return self.head(x)

    def attend(self, prefix, xs):
        options = self.options
        peak = 48 if options["rescale-qkv"] else None
        qkv = np.stack([self.linear(f"{prefix}.qkv", self.norm(prefix, x), peak=peak) for x in xs])
        q, k, v = qkv.reshape(*qkv.shape[:2], 3, options["heads"], -1).transpose(2, 1, 3, 0, 4)
        if options["positions"] == "rope":
            q, k = (transformer.rope(each, options["rope-base"]) for each in (q, k))
        return transformer.attention(q, k, v).transpose(2, 0, 1, 3).reshape(*qkv.shape[:2], -1)

    def window(self, tokens):
        """A layer at a time, over all positions. `xs` has an entry for each of them."""
        xs = [self.embed("embedding", column) for column in tokens.T]
        tables = {}
        if self.options["positions"] == "learned":
            tables["positions"] = 0 * tokens + np.arange(len(xs))
        for i, rows in enumerate(transformer.transform_rows(self.options, tokens)):
            tables[f"transform.{i}"] = rows
        for name, rows in tables.items():
            xs = [clip(x + self.embed(name, rows[:, t])) for t, x in enumerate(xs)]
        if self.options["embedding-mlp"]:
            xs = [self.add_mlp("embedding_mlp", x) for x in xs]
        for i in range(self.options["layers"]):
            mixed = self.attend(f"layers.{i}.attention", xs)
            xs = [
                self.add_branch(f"layers.{i}.attention.out", x, mixed[t]) for t, x in enumerate(xs)
            ]
            xs = [self.add_mlp(f"layers.{i}.mlp", x) for x in xs]
        return np.stack([self.head(x) for x in xs], axis=1)

    def logits(self, tokens, states=None):
        """For readers by tokens. A GRU's `states` is advanced in place."""
        if self.options["model"] == "transformer":
            size = self.options["tokens"]
            kept = size // 2
            starts = range(size - kept, tokens.shape[1] - kept, size - kept)
            later = [self.window(tokens[:, start : start + size])[:, kept:] for start in starts]
            return np.concatenate([self.window(tokens[:, :size]), *later], axis=1)
        if states is None:
            shape = len(tokens), self.options["layers"], self.options["width"]
            states = np.zeros(shape, np.int64)
        return np.stack([self.forward(column, states) for column in tokens.T], axis=1)


def tokens_and_targets(files):
    """Each file is bytes, or a list of ids."""
    tokens = [token for file in files for token in (0, *file[:-1])]
    return np.array(tokens), np.array([token for file in files for token in file])


def step_data(options, step, files):
    """Each member's tokens and targets."""
    tokens, targets = tokens_and_targets(files)
    size, order = len(targets), stream(options, DATA_ORDER, 0, 0)
    groups = [member // options["group"] for member in range(options["population"])]
    starts = np.array([(mix(order, group) * size) >> 64 for group in groups])
    positions = (starts[:, None] + step * options["tokens"] + np.arange(options["tokens"])) % size
    return tokens[positions], targets[positions]


def differences(options, fitness):
    """Each pair's d, and their scale."""
    if options["fitness"] == "rank":
        fitness = np.array([(fitness < f).sum() + (fitness <= f).sum() - 1 for f in fitness])
    d = fitness[0::2] - fitness[1::2]
    return d, (int(np.abs(d).sum()) * 2**32) // len(d)


def shaped(options, d, scale):
    """Each pair's F, and the unit."""
    if options["fitness"] == "sign":
        return 64 * np.sign(d), 64
    if options["fitness"] == "dead-zone":
        return 64 * np.sign(d) * (np.abs(d) > (scale * q16(options["dead-zone"])) >> 48), 64
    if scale == 0:
        return 32 * np.sign(d), 32
    sizes = [min(127, rounded(abs(int(each)) * (2**125 // scale), 88)) for each in d]
    return np.sign(d) * sizes, 32


def projected_votes(step, values, a, b, inputs, mean):
    """Z, and the next mean."""
    k, t = b.shape[-1], len(inputs)
    p = 0 * b
    for x in inputs:
        c = clip(x - rounded(7 * mean, 11))[:, None]
        reciprocal = math.isqrt(k * 2**46) // (k + (c**2 >> 2).sum(axis=-1, keepdims=True))
        q = np.clip(((b * c).sum(axis=-1, keepdims=True) * reciprocal) >> 12, -32767, 32767)
        p = sat16(p + rounded(q * c, 7))
    s = max(1, math.isqrt((k * 2**16) // (t * (k + t - 1))))
    weighted = clip(rounded(values[:, None, None] * s * p, 15))
    sample = inputs[0][:32]
    mean = mean + trunc(trunc(sample.sum(axis=0) * 256, len(sample)) - mean, min(step + 1, 16))
    return matmul(np.concatenate(a).T, np.concatenate(weighted)), mean


def gradient(options, values, a, b, is_vector):
    weighted = values[:, None, None] * a
    if options["noise"] != "sign":
        weighted = (weighted + 32) >> 6
    if is_vector:
        return (weighted * b).sum(axis=(0, 1))
    return matmul(np.concatenate(weighted).T, np.concatenate(b))


@functools.cache
def quantile(alpha, step):
    h = 2**48 - 2**33 + 2**17
    f, p = h, [2**48]
    for _ in range(1024):
        p.append((p[-1] * f) >> 48)
        f = (f * ((h * h) >> 48)) >> 48
    tail = [sum(p[i:-1]) + sum(p[i + 1 :]) for i in range(1025)]
    w = (tail[0] * max(1, q16(alpha))) >> 16 if alpha else (tail[0] * 200) // (3 * step + 200)
    i = next(i for i in range(1024) if tail[i + 1] <= w)
    return 512 * i + ((tail[i] - w) * 512) // (tail[i] - tail[i + 1])


def threshold_rule(options, step, weights, z, deviation):
    threshold = -(-deviation * quantile(options["alpha"], step) // 2**32)
    return clip(weights + np.sign(z) * (np.abs(z) >= threshold))


def rate_of(options, step, name):
    rate, n = (q16(options["lr"]) * q16(scales(options, name)[1])) >> 8, options["decay-steps"]
    if n and options["schedule"] == "inverse-sqrt":
        rate = (rate * 2**16) // math.isqrt(((step + n) * 2**32) // n)
    elif n:
        rate = (rate * (20 * n - 19 * min(step, n))) // (20 * n)
    warmup = options["warmup-steps"]
    return (rate * (step + 1)) // warmup if step < warmup else rate


def over_root(m, u):
    e = (np.frexp(u)[1].astype(np.int64) - 7) // 2
    roots = np.array([math.isqrt(2**41 // (2 * i + 1)) for i in range(256)])
    return (m * roots[u >> 2 * e]) >> (12 + e)


def fractional_rule(options, step, name, before, z, deviation):
    """The parameter's tensors that change."""

    def limit(v):
        return np.clip(v, -127 * 2**16, 127 * 2**16)

    def running(prefix, value, beta):
        share = max(2**24 - 256 * q16(options[beta]), 2**24 // (step + 1))
        old = before[prefix + name]
        after[prefix + name] = old + rounded((value - old) * share, 24)
        return after[prefix + name]

    after, rate = {}, rate_of(options, step, name)
    shrink = min(2**32, (rate * q16(options["weight-decay"]) * q16(scales(options, name)[2])) >> 32)
    direction = g = limit(rounded(z * (2**56 // deviation), 24))
    if options["optimizer"] != "sgd":
        direction = running(MOMENTUM, g, "beta1")
    if options["optimizer"] == "adamw":
        direction = limit(over_root(direction, running(VARIANCE, rounded(g**2, 16), "beta2") + 64))
    hidden = before[name] * 2**16 + before[FRACTION + name]
    hidden = limit(hidden + rounded(direction * rate - ((hidden * shrink) >> 8), 24))
    after[name] = rounded(hidden, 16)
    after[FRACTION + name] = hidden - after[name] * 2**16
    return after


def training_step(checkpoint, files):
    """Every tensor of the checkpoint one step later."""
    options, step = checkpoint.options, checkpoint.step
    factors = noise(options, step)
    model = Model(checkpoint, factors)
    before, estimator = model.weights, options["estimator"]
    tokens, targets = step_data(options, step, files)
    after = {name: before[name].copy() for name in (STATES, "vocabulary") if name in before}
    logits = model.logits(tokens, after.get(STATES))
    d, scale = differences(options, -loss(logits, targets).sum(axis=1))
    if options["shared-state"] and STATES in after:
        after[STATES] = np.repeat((after[STATES][0::2] + after[STATES][1::2]) >> 1, 2, axis=0)
    if estimator != "plain":
        stored = int.from_bytes(before[SCALE].tobytes(), "little")
        after[SCALE] = np.frombuffer((scale or stored).to_bytes(16, "little"), np.int64)
        scale = stored
    values, unit = shaped(options, d, scale)
    root = math.isqrt(len(values) * options["rank"] * 2**32)
    for name, (a, b) in factors.items():
        deviation = unit * (1 if options["noise"] == "sign" else 4) * root
        if name in model.rows:
            read = (np.array(model.rows[name])[..., None] == np.arange(a.shape[-1])).any(axis=0)
            of_rows = gradient(options, values, a * read[:, None], b, False)
        if estimator != "plain" and is_table(options, name):
            z, deviation = of_rows, (deviation * 2**16) // math.isqrt(min(a.shape[-1], 256) * 2**32)
        elif estimator == "projected" and name in model.inputs:
            z, after[INPUT_MEAN + name] = projected_votes(
                step, values, a, b, model.inputs[name], before[INPUT_MEAN + name]
            )
            z, deviation = z + (8 * of_rows if is_tied(options, name) else 0), deviation // 2
        else:
            z = gradient(options, values, a, b, before[name].ndim == 1)
        if options["optimizer"] == "threshold":
            after[name] = threshold_rule(options, step, before[name], z, deviation)
        else:
            after |= fractional_rule(options, step, name, before, z, deviation)
        if options["average"]:
            hidden = after[name] * 2**16 + after.get(FRACTION + name, 0)
            share = max(1, 2**40 // (2**16 + q16(options["average"]) * step))
            old = before[AVERAGE + name]
            after[AVERAGE + name] = old + rounded((hidden * 256 - old) * share, 24)
    return after


def scored_chunks(size, limit):
    total = -(-size // CHUNK)
    count = max(1, limit // CHUNK) if limit < size else total
    return [i * total // count for i in range(count)]


def evaluation(checkpoint, files):
    """The logits and the target for each token, every chunk read afresh."""
    tokens, targets = tokens_and_targets(files)
    length = min(CHUNK, len(tokens))
    chunks = np.pad(tokens, (0, -len(tokens) % length)).reshape(-1, length)
    return np.concatenate(Model(checkpoint).logits(chunks))[: len(targets)], targets


def digest(strings):
    state = 0
    for string in strings:
        state = mix(state, len(string))
        for (word,) in struct.iter_unpack("<Q", string + bytes(-len(string) % 8)):
            state = mix(state, word)
    return f"{state:016x}"


def weights_hash(checkpoint):
    return digest(checkpoint.tensors[name].tobytes() for name in parameters(checkpoint.options))


def checksum(checkpoint):
    strings = []
    for key, value in sorted(checkpoint.metadata.items()):
        if key != "checksum":
            strings += [key.encode(), value.encode()]
    for name, tensor in sorted(checkpoint.tensors.items()):
        kind = f"{tensor.dtype.kind.upper()}{8 * tensor.itemsize}".encode()
        strings += [name.encode(), kind, np.array(tensor.shape, "<u8").tobytes(), tensor.tobytes()]
    return digest(strings)
