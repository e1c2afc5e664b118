"""egg gives the bits that docs/draws.md says it gives, for a step of tables and a head.

When egg changes, change the page, and then change this file from the page, never from the C++.
"""

import math

import documented
import numpy as np
import pytest
from documented import AVERAGE, FRACTION, mix, q16, trunc
from documented_attention import clip, rounded
from support import prose, trained, write

FILES = [prose(170, seed=1), prose(40, seed=2) + b"\0" + prose(90, seed=3)]
ROW_STATE = "optimizer.row_state."


def word(key, counter):
    z = (counter * 0x9E3779B9 ^ key) % 2**32
    z = ((z ^ z >> 16) * 0x85EBCA6B ^ key >> 32) % 2**32
    z = (z ^ z >> 13) * 0xC2B2AE35 % 2**32
    return z ^ z >> 16


def gain(rises, share):
    f = rises % 256
    powers = 2**15 + (f * (22777 + (f * (7412 + (f * 2579 >> 8)) >> 8)) >> 8) << (rises >> 8) + 4
    ratio = 16 * (2**15 + (((int(powers.sum()) >> 6) - 2**15) * share >> 12))
    e = min(ratio.bit_length() - 16, 7)
    t = (ratio >> e) - 2**15
    slope = 23560 - (t * (11054 - (t * (5210 - (t * 1332 >> 15)) >> 15)) >> 15)
    return (4 - e) * 2**14 - (t * slope >> 15)


class Step:
    """Sums the gradients of one step, a token at a time."""

    def __init__(self, checkpoint):
        self.options, self.number = checkpoint.options, checkpoint.step
        self.before = {name: array.astype(np.int64) for name, array in checkpoint.tensors.items()}
        self.tables = ["embedding", *(f"ngrams.{n}" for n in range(2, self.options["ngrams"] + 1))]
        self.dense = {name: 0 * self.before[name] for name in ("head.weight", "head.bias")}
        self.rows = {}
        tokens, targets = documented.tokens_and_targets(FILES)
        self.size, members = len(tokens), self.options["population"]
        start = mix(documented.stream(self.options, 2, 0, 0), 0) * self.size >> 64
        for member, position in np.ndindex(members, self.options["tokens"]):
            at = start + member * self.size // members + self.number * self.options["tokens"]
            latest = [int(tokens[(at + position - i) % self.size]) for i in range(16, -1, -1)]
            self.read(member, position, latest, targets[(at + position) % self.size])

    def rows_of(self, latest):
        hashes = [0] * (len(self.tables) + 1)
        for token in latest:
            hashes = [0] + [mix(h if token else 0, token) for h in hashes[:-1]]
        sizes = [len(self.before[name]) for name in self.tables]
        return [latest[-1]] + [(hashes[n + 1] >> 32) * sizes[n] >> 32 for n in range(1, len(sizes))]

    def read(self, member, position, latest, target):
        def random(site, draw, i):
            stream = documented.stream(self.options, 5, self.number, site)
            return word(mix(stream, (256 * position + draw) * 2**20 + i), member)

        rows, x = self.rows_of(latest), 0
        for name, row in zip(self.tables, rows, strict=True):
            x = clip(x + self.before[name][row])
        logits = (
            documented.rescaled(self.before["head.weight"] @ x, len(x)) + self.before["head.bias"]
        )
        terms = documented.term(logits.max() - logits)
        total, r = int(terms.sum()), random(0, 0, 0)
        terms[target] = 0
        others = int(terms.sum())
        share = (others * 2**12 + total // 2) // total
        points = [(k * 2**18 + (r >> 14)) * others >> 20 for k in range(4)]
        sampled = [*np.searchsorted(np.cumsum(terms), points, side="right"), target]
        self.credit_head(x, sampled, share, r)
        credit = self.credit_of_sum(x, sampled, share, random)
        for key in zip(self.tables, rows, strict=True):
            self.rows[key] = self.rows.get(key, 0) + credit

    def credit_head(self, x, sampled, share, r):
        sums = 0
        for draw in range(8):
            signs = np.array(
                [(-1) ** ((draw & j + 1).bit_count() + (r >> j) & 1) for j in range(5)]
            )
            sums += gain(32 * (signs[:4] - signs[4]), share) * signs
        for row, credit in zip(sampled, trunc(sums, 16), strict=True):
            self.dense["head.weight"][row] += credit * x
            self.dense["head.bias"][row] += 16 * credit

    def credit_of_sum(self, x, sampled, share, random):
        draws, sigma = self.options["draws"], max(round(self.options["sigma"]), 1)
        d = 16 * math.isqrt(len(x))
        s = d.bit_length() - 1
        divisor = 2 ** (15 + s) // ((2 ** (15 + s) + d // 2) // d)
        head, credit = self.before["head.weight"][sampled], 0
        for draw in range(draws):
            bits = [random(1, draw, n // 32) >> (n % 32 ^ 15) & 1 for n in range(len(x))]
            signs = 1 - 2 * np.array(bits)
            sums = (head[:4] - head[4]) @ (clip(x + sigma * signs) - x)
            sums = np.clip(sums, -64 * divisor, 64 * divisor)
            rises = np.clip(rounded(sums * (2**16 // divisor), 12), -1024, 1024)
            weight = np.clip(gain(rises, share), -32767, 32767) * (2**15 // (sigma * draws))
            credit += np.clip(rounded(weight, 15), -(32767 // draws), 32767 // draws) * signs
        return credit

    def scales(self, name):
        """Both in Q16."""
        options, n, speed = self.options, self.tables.index(name) + 1, 2**16
        for _ in range(n - 1):
            speed = speed * q16(options["ngram-scale"]) >> 16
        decay = q16(options["ngram-decay"]) * options["population"] * options["tokens"]
        decay = decay * max(256, math.isqrt(2**32 // self.size)) // self.size >> 8
        decay = min(2**22, decay) * min(n, 6) // 6 if n > 1 else 0
        return q16(options["embedding-scale"] * speed / 2**16), decay

    def update_row(self, after, name, row, total):
        lr_scale, decay_scale = self.scales(name)
        squares, next_step = map(int, self.before[ROW_STATE + name][row])
        drop = max(0, int(np.bitwise_or.reduce(total ^ total >> 31)).bit_length() - 15)
        g = total >> drop
        squares += int(g @ g) // len(g) << 2 * drop
        half = max(0, (squares + 2**16).bit_length() - 30) // 2
        rate = min(127 * 2**24, 8 * q16(self.options["lr"]) * lr_scale >> 8)
        size = int(documented.over_root(rate, np.int64(squares + 2**16 >> 2 * half)))
        cut = max(0, size.bit_length() - 15)
        decay = size * q16(self.options["weight-decay"]) * decay_scale
        decay = min(2**24, decay * (self.number + 1 - next_step) >> 43 + half)
        master = self.before[name][row] * 2**16 + self.before[FRACTION + name][row]
        shift = min(max(16 + half - drop - cut, 0), 30)
        move = g * (size >> cut) + (2**shift >> 1) >> shift
        master += move - ((master >> 8) * (decay * 2**15 // (decay + 2**15)) >> 7)
        master = np.clip(master, -127 * 2**16, 127 * 2**16)
        after[name][row] = rounded(master, 16)
        after[FRACTION + name][row] = master - after[name][row] * 2**16
        after[ROW_STATE + name][row] = squares, self.number + 1

    def tensors(self):
        after = {name: array.copy() for name, array in self.before.items()}
        for (name, row), total in self.rows.items():
            self.update_row(after, name, row, total)
        std = 2**14 * math.isqrt(self.options["population"] * 2**32)
        for name, z in self.dense.items():
            after |= documented.fractional_rule(
                self.options, self.number, name, self.before, z, std
            )
        return after


@pytest.mark.parametrize(
    ("flags", "steps"),
    [
        ("--population 10 --tokens 3", 0),
        ("--population 10 --tokens 3 --ngram-rows 256", 40),
        ("--population 6 --width 48 --ngrams 3 --draws 5 --sigma 40 --lr 3 --seed 7", 9),
    ],
)
def test_a_step_of_tables(flags, steps):
    paths = [write(f"part{i}", content) for i, content in enumerate(FILES)]
    corpus = [*paths, "--valid", write("valid", b"held out")]
    before = trained("before", corpus, flags, f"--steps {steps}")
    after = trained("after", corpus, f"--resume before --steps {steps + 1}").tensors
    assert not np.array_equal(after["ngrams.3"], before.tensors["ngrams.3"])
    expected = Step(before).tensors()
    assert [
        name
        for name in after
        if not name.startswith(AVERAGE) and not np.array_equal(after[name], expected[name])
    ] == []
