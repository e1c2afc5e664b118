"""`--preset paper` against the recipe of arXiv 2511.16652, written here from its formulas.

Both get the same weights, states, noise and text. With egg's stated roundings of the norm and the
loss they must agree in every bit; with the literal formulas they must be close. `pytest -s` prints
how close.
"""

import math
from statistics import NormalDist
from types import SimpleNamespace

import documented
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import probe, prose, trained, write

# How far egg's integer quantile may lie from the true one.
QUANTILE_ERRORS = (0, -1e-4, 1e-4)
MEMBERS, TOKENS, WIDTH = 128, 100, 64
TEXT = prose(1500) + b"\0" + prose(1500, seed=1)


def clip(v):
    return np.clip(v, -127, 127)


def literal_norm(x, gain):
    return clip(np.floor(x * gain / np.abs(x).mean(axis=-1, keepdims=True))).astype(np.int64)


def literal_loss(logits, targets):
    chosen = np.take_along_axis(logits, targets[..., None], axis=-1)[..., 0]
    return (np.log2(np.exp2(logits / 16).sum(axis=-1)) - chosen / 16).sum(axis=-1)


def table_loss(logits, targets):
    return documented.loss(logits, targets).sum(axis=-1) / 2**16


class Recipe:
    """Arrays have a row for each member."""

    def __init__(self, run, norm=literal_norm, shift=8, gate_offset=127, second_sign=-1):
        self.run, self.norm, self.shift, self.gate_offset = run, norm, shift, gate_offset
        signs = np.tile([1, second_sign], MEMBERS // 2)[:, None]
        self.a = {name: signs * a.repeat(2, axis=0) for name, (a, _) in run.noise.items()}
        self.b = {name: b.repeat(2, axis=0) for name, (_, b) in run.noise.items()}

    def product(self, name, x):
        dense = documented.matmul(x, self.run.weights[name].T)
        low_rank = ((x * self.b[name]).sum(axis=1, keepdims=True) * self.a[name]) >> self.shift
        return clip((dense + low_rank) // (16 * math.isqrt(x.shape[1])))

    def vector(self, name):
        return clip(self.run.weights[name] + ((self.a[name] * self.b[name]) >> self.shift))

    def embedding(self, tokens):
        change = self.a["embedding"][np.arange(MEMBERS), tokens][:, None] * self.b["embedding"]
        return clip(self.run.weights["embedding"][tokens] + (change >> self.shift))

    def gru(self, x, h):
        def affine(gate, state):
            name = f"layers.0.gru.{gate}"
            products = self.product(f"{name}_input", x) + self.product(f"{name}_state", state)
            return clip(products + self.vector(f"{name}_bias"))

        share = affine("forget", h) + self.gate_offset
        c = affine("candidate", (share * h) >> 8)
        return clip(h + ((share * (c - h)) >> 8))

    def logits(self):
        h, rows = self.run.states, []
        for tokens in self.run.tokens.T:
            x = self.embedding(tokens)
            h = self.gru(self.norm(x, self.vector("layers.0.gru.gain")), h * (tokens != 0)[:, None])
            x = clip(x + h)
            wide = self.product("layers.0.mlp.up", self.norm(x, self.vector("layers.0.mlp.gain")))
            x = clip(x + self.product("layers.0.mlp.down", wide))
            rows.append(self.product("head.weight", self.norm(x, self.vector("head.gain"))))
        return np.stack(rows, axis=1)


def fitness(losses):
    return np.sign(losses[1::2] - losses[0::2]).astype(np.int64)


def updated(run, losses, quantile_error=0):
    """All the weights, end to end."""
    z = NormalDist().inv_cdf(1 - run.alpha / 2) + quantile_error
    result = []
    for name, (a, b) in run.noise.items():
        weights = run.weights[name]
        gradient = np.einsum(
            "p,pn,pk->nk" if weights.ndim == 2 else "p,pn,pn->n", fitness(losses), a, b
        )
        moves = np.sign(gradient) * (np.abs(gradient) >= 256 * math.sqrt(MEMBERS // 2) * z)
        result.append(clip(weights + moves).ravel())
    return np.concatenate(result)


@pytest.fixture(
    scope="module",
    params=[(0, 0.5, "--alpha 0.5 --group 32"), (4, 1 / (0.015 * 4 + 1), "")],
    ids=["first step", "fifth step"],
)
def run(request, tmp_path_factory):
    """What went into one of egg's steps, and what came out."""
    step, alpha, flags = request.param
    folder = tmp_path_factory.mktemp("paper")
    text = [write(folder / "text", TEXT), "--valid", write(folder / "valid", b"held out")]
    size = f"--preset paper --width {WIDTH} --layers 1 --population {MEMBERS} --steps {step}"
    before = trained(folder / "before", text, size, flags)
    after = trained(folder / "after", text, "--resume", folder / "before", f"--steps {step + 1}")
    noise = documented.noise(before.options, step)
    tokens, targets = documented.step_data(before.options, step, [TEXT])
    dump, split = probe("members", folder / "before", folder / "text"), -8 * MEMBERS
    return SimpleNamespace(
        alpha=alpha,
        weights={name: before.tensors[name].astype(np.int64) for name in noise},
        states=before.tensors["recurrent_states"][:, 0].astype(np.int64),
        noise={name: (a[:, 0], b[:, 0]) for name, (a, b) in noise.items()},
        tokens=tokens,
        targets=targets,
        logits=np.frombuffer(dump[:split], np.int16).reshape(MEMBERS, TOKENS, 256),
        losses=np.frombuffer(dump[split:], np.int64) / 2**16,
        updated=np.concatenate([after.tensors[name].ravel() for name in noise]),
    )


def distances(run, recipe):
    logits = recipe.logits()
    losses = literal_loss(logits, run.targets)
    return {
        "mean logit error": np.abs(logits - run.logits).mean(),
        "largest logit error": np.abs(logits - run.logits).max(),
        "largest loss error per token": np.abs(losses - run.losses).max() / TOKENS,
        "share of other fitness signs": np.mean(fitness(losses) != fitness(run.losses)),
        "share of other weights": np.mean(updated(run, losses) != run.updated),
    }


BOUNDS = {
    "mean logit error": 0.75,
    "largest logit error": 8,
    "largest loss error per token": 0.025,
    "share of other fitness signs": 0.125,
    "share of other weights": 0.28,
}


def test_the_preset_starts_as_the_recipe_does(text):
    model = trained("model", text, "--preset paper --population 2 --steps 0")
    assert [model.options[key] for key in ("width", "layers", "tokens", "group")] == [
        256,
        6,
        100,
        2,
    ]
    assert "head.bias" not in model.tensors
    for name in documented.parameters(model.options):
        weights = model.tensors[name]
        if weights.ndim == 1:
            assert_array_equal(weights, 16 if name.endswith("gain") else 0, name)
        else:
            assert (weights.mean(), weights.std()) == pytest.approx((0, 16), abs=0.3), name


def test_the_noise_has_the_deviation_of_the_recipe(run):
    elements = np.concatenate([side.ravel() for sides in run.noise.values() for side in sides])
    assert (elements.mean(), elements.std()) == pytest.approx((0, 16), abs=0.2)


def test_every_bit_agrees_under_the_stated_roundings(run):
    logits = Recipe(run, norm=documented.norm).logits()
    assert_array_equal(run.logits, logits)
    losses = table_loss(logits, run.targets)
    assert_array_equal(run.losses, losses)
    candidates = (updated(run, losses, error) for error in QUANTILE_ERRORS)
    assert min(np.count_nonzero(run.updated != each) for each in candidates) == 0


def test_the_real_loss_is_close_on_the_same_logits(run):
    losses = literal_loss(run.logits, run.targets)
    error = np.abs(losses - run.losses).max() / TOKENS
    flipped = np.count_nonzero(fitness(losses) != fitness(run.losses))
    print(f"\nlargest loss error per token {error:.5f}, other fitness signs {flipped}")
    assert error < 0.002
    assert flipped <= 1


def test_the_literal_formulas_are_close(run):
    found = distances(run, Recipe(run))
    print("\n" + ", ".join(f"{name} {value:.4g}" for name, value in found.items()))
    assert {name: value for name, value in found.items() if value > BOUNDS[name]} == {}


@pytest.mark.parametrize(
    "mistake", [{"shift": 9}, {"gate_offset": 112}, {"second_sign": 1}], ids=str
)
def test_the_bounds_catch_a_mistake(run, mistake):
    found = distances(run, Recipe(run, **mistake))
    print("\n", mistake, ", ".join(f"{name} {value:.4g}" for name, value in found.items()))
    assert found["mean logit error"] > BOUNDS["mean logit error"]
