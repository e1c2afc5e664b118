#!/usr/bin/env python3
"""Times evolution strategies until a 784-128-10 MLP reaches an accuracy on Fashion-MNIST.

The fitness is the log-likelihood of a batch. egg has its defaults. The others have the best
settings that a search found. Their compile times are left out, as is every check of the accuracy.
It needs egg-kernels, evosax, evotorch and cma, and the data of Debian's dataset-fashion-mnist.
"""

import argparse
import gzip
import importlib
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import egg

Array = NDArray[Any]
Weights = dict[str, Any]
SHAPES = {"w1": (128, 784), "b1": (128,), "w2": (10, 128), "b2": (10,)}


@dataclass
class Job:
    images: Array
    labels: Array
    seed: int
    sigma: float
    population: int = 0
    batch: int = 0
    lr: float = 0

    def __post_init__(self) -> None:
        self.random = np.random.default_rng(self.seed)
        self.start = {
            name: self.random.normal(0, (len(shape) - 1) / shape[-1] ** 0.5, shape).astype("f4")
            for name, shape in SHAPES.items()
        }
        self.flat_start = np.concatenate([array.ravel() for array in self.start.values()])

    def draw(self) -> tuple[Array, Array]:
        chosen = self.random.integers(len(self.labels), size=self.batch)
        return self.images[chosen], self.labels[chosen]


Steps = Iterator[Callable[[], Weights]]
"""Each takes one step, and gives a way to read the weights."""


def unflattened(flat: Any) -> Weights:
    weights, first = {}, 0
    for name, shape in SHAPES.items():
        size = int(np.prod(shape))
        weights[name] = flat[..., first : first + size].reshape(*flat.shape[:-1], *shape)
        first += size
    return weights


def log_likelihood(logits: Array, labels: Array) -> Any:
    """Of each row."""
    logits = logits - logits.max(-1, keepdims=True)
    return np.take_along_axis(logits, labels[..., None], -1)[..., 0] - np.log(
        np.exp(logits).sum(-1)
    )


def with_egg(job: Job) -> Steps:
    """Each pair has one example of its own, or with a batch all members share that."""
    optimizer = egg.Optimizer(job.start, sigma=job.sigma, seed=job.seed)
    while True:
        members = optimizer.ask()
        if job.batch:
            chosen = job.random.integers(len(job.labels), size=(1, job.batch))
        else:
            chosen = job.random.integers(len(job.labels), size=(len(members) // 2, 1)).repeat(2, 0)
        hidden = members.linear("w1", job.images[chosen], bias="b1")
        logits = members.linear("w2", np.maximum(hidden, 0, out=hidden), bias="b2")
        optimizer.tell(log_likelihood(logits, job.labels[chosen]).mean(1))
        yield lambda: optimizer.params


def with_evosax(job: Job) -> Steps:
    """OpenAI-ES with Adam, as one compiled step."""
    jax, optax, algorithms = map(importlib.import_module, ("jax", "optax", "evosax.algorithms"))
    search = algorithms.Open_ES(
        job.population,
        job.start,
        optimizer=optax.adam(job.lr),
        std_schedule=optax.constant_schedule(job.sigma),
    )

    def loss(w: Weights, x: Any, y: Any) -> Any:
        logits = w["w2"] @ jax.nn.relu(w["w1"] @ x.T + w["b1"][:, None]) + w["b2"][:, None]
        return optax.softmax_cross_entropy_with_integer_labels(logits.T, y).mean()

    def step(key: Any, state: Any, x: Any, y: Any) -> Any:
        key, own = jax.random.split(key)
        members, state = search.ask(own, state, search.default_params)
        losses = jax.vmap(loss, (0, None, None))(members, x, y)
        return key, search.tell(own, members, losses, state, search.default_params)[0]

    compiled, key = jax.jit(step), jax.random.key(job.seed)
    state = search.init(key, job.start, search.default_params)

    def weights() -> Weights:
        return {name: np.asarray(array) for name, array in search.get_mean(state).items()}

    while True:
        key, state = jax.block_until_ready(compiled(key, state, *job.draw()))
        yield weights


def member_losses(members: Any, job: Job) -> Any:
    """Of a batch, for each row of a PyTorch tensor."""
    torch = importlib.import_module("torch")
    x, y = map(torch.from_numpy, job.draw())
    w = unflattened(members)
    hidden = torch.baddbmm(w["b1"][..., None], w["w1"], x.T.expand(len(members), -1, -1)).relu_()
    logits = torch.baddbmm(w["b2"][..., None], w["w2"], hidden)
    return torch.nn.functional.cross_entropy(
        logits, y.expand(len(members), -1), reduction="none"
    ).mean(1)


def with_evotorch(job: Job) -> Steps:
    """PGPE with Adam."""
    torch, functional = map(importlib.import_module, ("torch", "evotorch.algorithms.functional"))
    torch.manual_seed(job.seed)
    state = functional.pgpe(
        center_init=torch.from_numpy(job.flat_start),
        center_learning_rate=job.lr,
        stdev_learning_rate=0.1,
        stdev_init=job.sigma,
        objective_sense="min",
        optimizer="adam",
    )

    def weights() -> Weights:
        return unflattened(state.optimizer_state.center.numpy())

    while True:
        members = functional.pgpe_ask(state, popsize=job.population)
        state = functional.pgpe_tell(state, members, member_losses(members, job))
        yield weights


def with_pycma(job: Job) -> Steps:
    """Separable CMA-ES, since a full covariance would take 80 GB."""
    torch, cma = map(importlib.import_module, ("torch", "cma"))
    options = {"CMA_diagonal": True, "popsize": job.population, "seed": job.seed + 1, "verbose": -9}
    search = cma.CMAEvolutionStrategy(job.flat_start, job.sigma, options)
    while True:
        members = search.ask()
        search.tell(members, member_losses(torch.from_numpy(np.array(members, "f4")), job).tolist())
        yield lambda: unflattened(search.mean)


METHODS: dict[str, tuple[Callable[[Job], Steps], dict[str, Any]]] = {
    "egg": (with_egg, {"sigma": 0.01}),
    "egg-shared-batch": (with_egg, {"sigma": 0.01, "batch": 128}),
    "evosax": (with_evosax, {"sigma": 0.01, "population": 16, "batch": 256, "lr": 0.007}),
    "evotorch": (with_evotorch, {"sigma": 0.01, "population": 16, "batch": 256, "lr": 0.007}),
    "pycma": (with_pycma, {"sigma": 0.06, "population": 64, "batch": 128}),
}


def read_part(folder: Path, part: str) -> tuple[Array, Array]:
    def values(kind: str, header: int) -> Array:
        packed = (folder / f"{part}-{kind}-ubyte.gz").read_bytes()
        return np.frombuffer(gzip.decompress(packed), np.uint8, offset=header)

    images = values("images-idx3", 16).reshape(-1, 784) / np.float32(255)
    return images, values("labels-idx1", 8).astype(np.int64)


def race(steps: Steps, test: tuple[Array, Array], goal: float, limit: float) -> tuple[float, float]:
    """The seconds to the goal or the limit, and the accuracy then. Checks are 5% apart in time."""
    for _ in range(2):  # JAX compiles in these, and they are free for all.
        next(steps)
    spent, next_check = 0.0, 0.0
    while True:
        start = time.perf_counter()
        read = next(steps)
        spent += time.perf_counter() - start
        if spent < min(next_check, limit):
            continue
        w, next_check = read(), 1.05 * spent + 0.02
        logits = np.maximum(test[0] @ w["w1"].T + w["b1"], 0) @ w["w2"].T + w["b2"]
        accuracy = float((logits.argmax(1) == test[1]).mean())
        if accuracy >= goal or spent >= limit:
            return spent, accuracy
        time.sleep(0.1)  # for the check's BLAS threads to stop spinning


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--only", nargs="+", choices=list(METHODS), default=list(METHODS))
    parser.add_argument("--accuracy", type=float, default=0.75)
    parser.add_argument("--seconds", type=float, default=60, help="after which a run gives up")
    parser.add_argument("--seeds", type=int, default=3)
    for setting, kind in (("sigma", float), ("lr", float), ("population", int), ("batch", int)):
        parser.add_argument(f"--{setting}", type=kind, help="in place of each method's own")
    given = parser.parse_args()
    (images, labels), (test, answers) = (read_part(given.data, part) for part in ("train", "t10k"))
    mean = images.mean(0)
    images, test = images - mean, test - mean
    for name in given.only:
        method, own = METHODS[name]
        settings = {key: getattr(given, key) or value for key, value in own.items()}
        jobs = (Job(images, labels, seed, **settings) for seed in range(given.seeds))
        runs = [race(method(job), (test, answers), given.accuracy, given.seconds) for job in jobs]
        each = ", ".join(f"{accuracy:.1%} in {seconds:.2f} s" for seconds, accuracy in runs)
        median = statistics.median(seconds for seconds, _ in runs)
        print(f"{name} {settings}: median {median:.2f} s ({each})", flush=True)


if __name__ == "__main__":
    main()
