"""Trains a policy for a Gymnasium task, with one environment for each member.

python policy.py Acrobot-v1
python policy.py Pendulum-v1 --hidden 16
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

import egg

Array = NDArray[Any]
Layer = Callable[[str, Array, str], Array]
Policy = Callable[[Array], Array]


class Normaliser:
    """The mean and the standard deviation of the observations of earlier steps."""

    def __init__(self, size: int) -> None:
        self.count, self.sums, self.squares = 0, np.zeros(size), np.zeros(size)
        self.mean, self.deviation = np.zeros(size), np.ones(size)

    def add(self, seen: Array) -> None:
        self.count += len(seen)
        self.sums += seen.sum(0)
        self.squares += np.square(seen).sum(0)
        self.mean = self.sums / self.count
        self.deviation = np.sqrt(np.maximum(self.squares / self.count - self.mean**2, 1e-4))


def play(envs: Any, seeds: list[int], policy: Policy, scale: Normaliser) -> tuple[Array, Array]:
    """The return of one episode in each environment, and all the observations on the way."""
    space = envs.single_action_space
    observations, _ = envs.reset(seed=seeds)
    returns, running, seen = np.zeros(len(seeds)), np.ones(len(seeds), bool), []
    while running.any():
        seen.append(observations[running])
        scores = policy((observations - scale.mean) / scale.deviation)
        if isinstance(space, gym.spaces.Discrete):
            actions = scores.argmax(1)
        else:
            actions = np.clip(scores * space.high, space.low, space.high)
        observations, rewards, ended, cut_short, _ = envs.step(actions)
        returns += rewards * running
        running &= ~(ended | cut_short)
    return returns, np.concatenate(seen)


def network(has_hidden: bool, layer: Layer, x: Array) -> Array:
    return layer("w", np.tanh(layer("w0", x, "b0")) if has_hidden else x, "b")


def dense(params: dict[str, Array], w: str, x: Array, b: str) -> Array:
    return np.asarray(x @ params[w].T + params[b])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", nargs="?", default="CartPole-v1")
    parser.add_argument("--goal", type=float, help="the mean return at which to stop")
    parser.add_argument("--steps", type=int, default=2_000_000, help="of the environments")
    parser.add_argument("--hidden", type=int, default=0, help="units; 0 for a linear policy")
    parser.add_argument("--sigma", type=float, default=0.1)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    goal = gym.spec(given.task).reward_threshold if given.goal is None else given.goal

    checks: Any = gym.make_vec(given.task, 20, "sync")
    inputs, space = checks.single_observation_space.shape[0], checks.single_action_space
    outputs = space.n if isinstance(space, gym.spaces.Discrete) else space.shape[0]
    random = np.random.default_rng(given.seed)
    weights = {"w": np.zeros((outputs, given.hidden or inputs)), "b": np.zeros(outputs)}
    if given.hidden:
        weights["w0"] = random.normal(0, inputs**-0.5, (given.hidden, inputs))
        weights["b0"] = np.zeros(given.hidden)
    optimizer = egg.Optimizer(weights, sigma=given.sigma, seed=given.seed)
    envs = gym.make_vec(given.task, optimizer.population, "sync")
    scale = Normaliser(inputs)

    def new_seeds(count: int) -> list[int]:
        return [int(seed) for seed in random.integers(2**31, size=count)]

    def mean_return(rounds: int) -> float:
        policy = partial(network, given.hidden > 0, partial(dense, optimizer.params))
        return float(
            np.mean([play(checks, new_seeds(20), policy, scale)[0] for _ in range(rounds)])
        )

    while scale.count < given.steps:
        members = optimizer.ask()
        # Both members of a pair start alike, so that only their perturbations differ.
        seeds = [seed for seed in new_seeds(len(members) // 2) for _ in range(2)]
        returns, seen = play(envs, seeds, partial(network, given.hidden > 0, members.linear), scale)
        optimizer.tell(returns)
        scale.add(seen)
        if optimizer.steps % 10 == 0:
            print(f"{scale.count} steps: the members' mean return is {returns.mean():.1f}")
            if goal is not None and returns.max() >= goal and mean_return(5) >= goal:
                break
    print(f"after {scale.count} steps, on 100 new episodes: {mean_return(5):.1f}")


if __name__ == "__main__":
    main()
