"""Small objectives for benchmark_evaluations.py. Each takes a batch of members, one to a row.

Gymnasium steps one environment at a time, which would make a tuning run take hours. So two of its
tasks are written here for whole batches, from their equations, and checked against it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits

Array = NDArray[Any]


@dataclass
class Objective:
    start: Callable[[np.random.Generator], Array]
    sigma: float
    fitness: Callable[[Array, Array], Any]
    """Of members, and of four numbers from -1 to 1 for each, which decide an episode's start."""
    is_solved: Callable[[Array], Any]
    budget: int = 30_000
    check_every: int = 1


def sphere(w: Array) -> Any:
    return np.square(w).sum(1)


def rosenbrock(w: Array) -> Any:
    return 100 * sphere(w[:, 1:] - w[:, :-1] ** 2) + sphere(1 - w[:, :-1])


def pendulum_step(state: Array, torque: Array) -> tuple[Array, Array]:
    """The next angle and speed, and the reward."""
    angle, speed = state
    cost = ((angle + np.pi) % (2 * np.pi) - np.pi) ** 2 + 0.1 * speed**2 + 0.001 * torque**2
    speed = np.clip(speed + (15 * np.sin(angle) + 3 * torque) * 0.05, -8, 8)
    return np.array([angle + speed * 0.05, speed]), -cost


def pendulum(w: Array, conditions: Array) -> Any:
    """A policy with 16 tanh units, whose 81 weights are five rows of 16 and a bias."""
    layers = np.ascontiguousarray(w[:, :80].T, np.float32).reshape(5, 16, -1)
    state, total = conditions.T[:2] * [[np.pi], [1]], np.zeros(len(w))
    for _ in range(200):
        seen = np.array([np.cos(state[0]), np.sin(state[0]), state[1] / 4], np.float32)
        hidden = np.tanh((layers[:3] * seen[:, None]).sum(0) + layers[3])
        torque = np.clip(2 * ((layers[4] * hidden).sum(0) + w[:, 80]), -2, 2)
        state, reward = pendulum_step(state, torque)
        total += reward
    return total


def acrobot_step(state: Array, torque: Array) -> Array:
    """Two links of unit mass, length and inertia, over 0.2 s by the Runge-Kutta method."""

    def slope(at: Array) -> Array:
        first, second, first_speed, second_speed = at
        bend, lean = np.cos(second), np.sin(second)
        inertia, coupling = 3.5 + bend, 1.25 + bend / 2
        outer = 4.9 * np.sin(first + second)
        inner = (
            14.7 * np.sin(first) + outer - lean * second_speed * (second_speed / 2 + first_speed)
        )
        pull = torque + coupling / inertia * inner - lean * first_speed**2 / 2 - outer
        turn = pull / (1.25 - coupling**2 / inertia)
        return np.array([first_speed, second_speed, -(coupling * turn + inner) / inertia, turn])

    slopes = [slope(state)]
    for length in (0.1, 0.1, 0.2):
        slopes.append(slope(state + length * slopes[-1]))
    limits = np.array([[np.inf], [np.inf], [4 * np.pi], [9 * np.pi]])
    moved = state + (slopes[0] + 2 * slopes[1] + 2 * slopes[2] + slopes[3]) / 30
    return np.asarray(np.clip(moved, -limits, limits))


def acrobot(w: Array, conditions: Array) -> Any:
    """A linear policy, with a row of six weights and a bias for each of three torques."""
    rows = w.T.reshape(3, 7, -1)
    state, total, is_low = conditions.T / 10, np.zeros(len(w)), np.ones(len(w), bool)
    for _ in range(500):
        seen = np.concatenate([np.cos(state[:2]), np.sin(state[:2]), state[2:], [total * 0 + 1]])
        state = acrobot_step(state, (rows * seen).sum(1).argmax(0) - 1)
        is_low &= -np.cos(state[0]) - np.cos(state[0] + state[1]) <= 1
        total -= is_low
    return total


def check_dynamics() -> None:
    swing: Any = gym.make("Pendulum-v1").unwrapped
    links: Any = gym.make("Acrobot-v1").unwrapped
    for state in np.random.default_rng(0).uniform(-1, 1, (20, 4, 1)):
        swing.state, links.state = state[:2, 0] * 3, state[:, 0]
        reward = swing.step(state[2])[1]
        links.step(2)
        moved, own_reward = pendulum_step(state[:2] * 3, state[2])
        np.testing.assert_allclose([*moved[:, 0], *own_reward], [*swing.state, reward], atol=1e-5)
        np.testing.assert_allclose(acrobot_step(state, np.ones(1))[:, 0], links.state, atol=1e-5)


def reaches(episode: Callable[[Array, Array], Any], goal: float) -> Callable[[Array], Any]:
    """Whether each policy's mean return over 32 fixed episodes is the goal or more."""
    starts = np.random.default_rng(1234).uniform(-1, 1, (32, 4))

    def is_solved(w: Array) -> Any:
        returns = episode(w.repeat(32, axis=0), np.tile(starts, (len(w), 1)))
        return returns.reshape(len(w), 32).mean(1) >= goal

    return is_solved


def objectives() -> dict[str, Objective]:
    check_dynamics()
    images, labels = load_digits(return_X_y=True)
    inputs = np.column_stack([images / 16, np.ones(len(images))]).astype(np.float32).T
    columns = np.arange(len(labels))

    def logits(w: Array) -> Any:
        all_classes = (w.astype(np.float32).reshape(-1, 65) @ inputs).reshape(len(w), 10, -1)
        return all_classes - all_classes.max(1, keepdims=True)

    def likelihood(w: Array, _: Array) -> Any:
        own = logits(w)
        return (own[:, labels, columns] - np.log(np.exp(own).sum(1))).mean(1)

    def accuracy(w: Array) -> Any:
        is_top = logits(w) == 0
        return (is_top[:, labels, columns] & (is_top.sum(1) == 1)).mean(1)

    def classifies(w: Array) -> Any:
        return accuracy(w) >= 0.9

    return {
        "sphere": Objective(
            lambda random: random.uniform(-1, 1, 20),
            0.1,
            lambda w, _: -sphere(w),
            lambda w: sphere(w) <= 0.01,
        ),
        "rosenbrock": Objective(
            lambda _: np.zeros(20), 0.02, lambda w, _: -rosenbrock(w), lambda w: rosenbrock(w) <= 10
        ),
        "digits-likelihood": Objective(lambda _: np.zeros(650), 0.05, likelihood, classifies),
        "digits-accuracy": Objective(
            lambda _: np.zeros(650), 0.1, lambda w, _: accuracy(w), classifies, 20_000, 64
        ),
        "pendulum": Objective(
            lambda random: random.normal(0, np.repeat([0.58, 0, 0.1, 0], [48, 16, 16, 1])),
            0.1,
            pendulum,
            reaches(pendulum, -250),
            20_000,
            200,
        ),
        "acrobot": Objective(lambda _: np.zeros(21), 0.1, acrobot, reaches(acrobot, -100), 2000),
    }
