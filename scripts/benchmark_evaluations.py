#!/usr/bin/env python3
"""Counts the evaluations that egg's optimiser needs with its defaults, beside a tuned OpenAI-ES.

Both get the same sigma. OpenAI-ES has antithetic normal noise, centred ranks and Adam. Its
population and learning rate are the best of 25 by the median of five seeds. Both then run on those
seeds, which favours the one that was tuned on them, and on 25 others.
It needs egg-kernels, scikit-learn, Gymnasium and cma.
"""

import argparse
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import cma
import numpy as np
from lib.objectives import Array, Objective, objectives

import egg


class Search(Protocol):
    def ask(self) -> Array: ...
    def tell(self, fitness: Array) -> None: ...
    def centre(self) -> Array: ...


Method = Callable[[Array, float, int], Search]


class Egg:
    def __init__(self, start: Array, sigma: float, seed: int) -> None:
        self.optimizer = egg.Optimizer({"w": start}, sigma=sigma, seed=seed)

    def ask(self) -> Array:
        return self.optimizer.ask()["w"]

    def tell(self, fitness: Array) -> None:
        self.optimizer.tell(fitness)

    def centre(self) -> Array:
        return self.optimizer.params["w"]


class OpenAI:
    def __init__(self, population: int, lr: float, start: Array, sigma: float, seed: int) -> None:
        self.weights, self.sigma, self.lr = start, sigma, lr * sigma
        self.random = np.random.default_rng([seed, 1])
        self.noise = np.empty((population, len(start)))
        self.mean, self.square, self.steps = 0 * start, 0 * start, 0

    def ask(self) -> Array:
        self.noise[::2] = self.random.standard_normal(self.noise[::2].shape)
        self.noise[1::2] = -self.noise[::2]
        return self.weights + self.sigma * self.noise

    def tell(self, fitness: Array) -> None:
        gradient = (fitness.argsort().argsort() / (len(fitness) - 1) - 0.5) @ self.noise
        self.steps += 1
        self.mean = 0.9 * self.mean + 0.1 * gradient
        self.square = 0.999 * self.square + 0.001 * gradient**2
        root = np.sqrt(self.square / (1 - 0.999**self.steps))
        self.weights = self.weights + self.lr * self.mean / (1 - 0.9**self.steps) / (root + 1e-8)

    def centre(self) -> Array:
        return self.weights


class Cma:
    """With its defaults, but diagonal where a full covariance would take too long."""

    def __init__(self, start: Array, sigma: float, seed: int) -> None:
        options = {"seed": seed + 1, "verbose": -9, "CMA_diagonal": len(start) > 100}
        self.strategy = cma.CMAEvolutionStrategy(start, sigma, options)

    def ask(self) -> Array:
        self.members = self.strategy.ask()
        return np.array(self.members)

    def tell(self, fitness: Array) -> None:
        self.strategy.tell(self.members, list(-fitness))

    def centre(self) -> Array:
        return np.asarray(self.strategy.mean)


@dataclass
class Run:
    search: Search
    random: np.random.Generator
    is_paired: bool
    evaluations: int = 0
    checked: int = 0
    solved_at: float = math.inf

    def conditions(self, members: int) -> Array:
        """A pair shares its episode's start. So do all members of a method without pairs."""
        sharing = 2 if self.is_paired else members
        return self.random.uniform(-1, 1, (members // sharing, 4)).repeat(sharing, axis=0)


def advance(task: Objective, runs: Sequence[Run]) -> None:
    """One step of each, with all their members in one batch."""
    members = [run.search.ask() for run in runs]
    conditions = [run.conditions(len(own)) for run, own in zip(runs, members, strict=True)]
    fitness = task.fitness(np.concatenate(members), np.concatenate(conditions))
    ends = np.cumsum([len(own) for own in members])
    for run, own in zip(runs, np.split(fitness, ends[:-1]), strict=True):
        run.search.tell(own)
        run.evaluations += len(own)
    if due := [run for run in runs if run.evaluations >= run.checked + task.check_every]:
        solved = task.is_solved(np.array([run.search.centre() for run in due]))
        for run, is_solved in zip(due, solved, strict=True):
            run.checked = run.evaluations
            run.solved_at = run.evaluations if is_solved else math.inf


def race(task: Objective, methods: Sequence[Method], seeds: range) -> tuple[int, float]:
    """The method with the lowest median of evaluations, and that median."""

    def start(method: Method, seed: int) -> Run:
        random = np.random.default_rng(seed)
        return Run(method(task.start(random), task.sigma, seed), random, method is not Cma)

    teams = [[start(method, seed) for seed in seeds] for method in methods]
    medians = [math.inf] * len(teams)
    for spent in range(8, task.budget + 1, 8):
        live = [run for team in teams for run in team if run.solved_at == math.inf]
        if behind := [run for run in live if run.evaluations < spent]:
            advance(task, behind)
        medians = [sorted(run.solved_at for run in team)[len(team) // 2] for team in teams]
        if min(medians) <= spent:
            break
    return medians.index(min(medians)), min(medians)


def main() -> None:
    tasks = objectives()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(tasks), default=list(tasks))
    grid = list(itertools.product([8, 16, 32, 64, 128], [0.03, 0.1, 0.3, 1, 3]))
    tuned_on, others = range(5), range(5, 30)
    print("| Task | Tuned to | Five seeds: OpenAI-ES | egg | pycma | 25 others: OpenAI-ES | egg |")
    print("|---|---|---|---|---|---|---|")
    for name in parser.parse_args().only:
        task = tasks[name]
        settings: list[Method] = [partial(OpenAI, *setting) for setting in grid]
        best, least = race(task, settings, tuned_on)
        methods: list[Method] = [Egg, Cma, settings[best], Egg]
        rest = zip(methods, [tuned_on, tuned_on, others, others], strict=True)
        counts = [least] + [race(task, [method], seeds)[1] for method, seeds in rest]
        cells = [f"{count:,}" if count < math.inf else f"over {task.budget:,}" for count in counts]
        print(f"| {name} | {grid[best][0]}, {grid[best][1]} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
