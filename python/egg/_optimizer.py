"""The ask/tell optimiser."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, Protocol

import numpy as np

from . import _core
from ._arrays import FLOAT32, Array, Tensor, as_array
from ._members import Layout, Members
from ._numbers import real, whole

NOISES = ("auto", "dense", "low-rank")  # in the order of egg::real_noise


class Communicator(Protocol):
    """What is needed of an mpi4py communicator."""

    def Get_rank(self) -> int: ...  # noqa: N802
    def Get_size(self) -> int: ...  # noqa: N802
    def allgather(self, sendobj: Any) -> list[Any]: ...


class Optimizer:
    """EGGROLL, an evolution strategy: it maximises any fitness, and needs no gradient.

        optimizer = egg.Optimizer({"w": w, "b": b}, sigma=0.1)
        for _ in range(1000):
            members = optimizer.ask()
            optimizer.tell([score(member) for member in members])
        use(optimizer.params)

    `params` maps names to float32, float64 or int8 arrays of any shape, which are copied. Real
    weights keep 24 bits, with a scale for each array that widens as they grow. int8 weights stay
    within -127 to 127.

    `sigma` is the standard deviation of a perturbation, in the weights' own units. Choose one that
    changes the fitness noticeably. It may be a dict with one for each name, where 0 freezes.

    By default `population` is about the square root of the number of weights, and at least 8. The
    learning rate adapts, unless `lr` fixes it, in sigmas. Each step takes about `weight_decay`
    times the rate of every weight away.

    "dense" `noise` is independent for each weight, and suits a rough fitness best. "low-rank" noise
    makes `Members.linear` fast. "auto" is dense up to 16,384 weights.

    The same arguments and fitness give the same weights on every processor, with any `threads`.
    Pickling it gives an exact resume.
    """

    def __init__(
        self,
        params: Mapping[str, Tensor],
        sigma: float | Mapping[str, float],
        *,
        seed: int = 0,
        population: int | None = None,
        noise: Literal["auto", "dense", "low-rank"] = "auto",
        lr: float | None = None,
        weight_decay: float = 0,
        threads: int | None = None,
    ) -> None:
        arrays = checked_arrays(params)
        if isinstance(sigma, Mapping):
            if sigma.keys() != arrays.keys():
                raise ValueError(f"sigma has the names {list(sigma)}, but must have {list(arrays)}")
            overall, scales = 1.0, {name: real(sigma[name], "sigma") for name in arrays}
        else:
            overall, scales = real(sigma, "sigma"), dict.fromkeys(arrays, 1.0)
        if noise not in NOISES:
            raise ValueError(f"noise is {noise!r}: choose from {NOISES}")
        if lr is not None and not real(lr, "lr") > 0:
            raise ValueError(f"lr is {lr}, but must be positive")
        with np.errstate(over="ignore"):  # The optimiser names the value that is out of range.
            fields = [
                (
                    name,
                    array.astype(FLOAT32).ravel(),
                    len(array) if array.ndim > 1 else 0,
                    scales[name],
                    array.dtype == np.int8,
                )
                for name, array in arrays.items()
            ]
        self._layout = Layout(
            {name: array.shape for name, array in arrays.items()},
            {name: array.dtype for name, array in arrays.items()},
        )
        self._threads = 0 if threads is None else whole(threads, "threads", 1, 1024)
        size = 0 if population is None else whole(population, "population", 2, 2**24)
        self._search = _core.Search(
            fields,
            overall,
            size,
            whole(seed, "seed", 0, 2**64 - 1),
            NOISES.index(noise),
            lr or 0,
            real(weight_decay, "weight_decay"),
            self._threads,
        )
        self._asked_step = -1

    def ask(self, *, comm: Communicator | None = None) -> Members:
        """This step's members. Asking again gives the same ones, until `tell` ends the step.

        With an mpi4py communicator, it gives this rank's slice of them.
        """
        self._asked_step = self.steps
        population = self._search.ask()
        if comm is not None:
            population = population.shard(comm.Get_rank(), comm.Get_size())
        return Members(population, self._layout)

    def tell(
        self,
        fitness: Iterable[float] | Tensor,
        members: Members | None = None,
        *,
        comm: Communicator | None = None,
    ) -> None:
        """Takes a number for each member, and moves the weights toward the higher ones.

        Fitness may have any scale. -inf marks a member that failed. A NaN, +inf or a wrong count
        raises ValueError, and changes nothing.

        With `members`, it takes the fitness of that slice, and the step ends once all slices have
        been told, in any order. A slice may have been to another process and back.

        With `comm`, every rank gives the fitness of its `ask(comm=comm)`, and all make the step
        that one process would have made.
        """
        if members is not None and not isinstance(members, Members):
            raise TypeError(f"members is a {type(members).__name__}, but must come from `ask`")
        if comm is not None:
            if members is not None:
                raise ValueError("give members or comm, but not both")
            self._tell_ranks(fitness, comm)
        elif members is not None:
            self._search.tell(as_fitness(fitness), members._population)
            self._layout.multiplied |= members._layout.multiplied
        else:
            values = as_fitness(fitness)
            if self._asked_step != self.steps:
                raise _core.Error("tell: this step's members were never asked for: call `ask`")
            self._search.tell(values, None)

    @property
    def params(self) -> dict[str, Array]:
        """The weights to use, as new arrays with the shapes and types that were given."""
        arrays = {}
        for index, (name, shape) in enumerate(self._layout.shapes.items()):
            values = np.empty(shape, FLOAT32)
            self._search.weights(index, values)
            arrays[name] = values.astype(self._layout.dtypes[name], copy=False)
        return arrays

    @property
    def population(self) -> int:
        """The members in each step."""
        return len(self._search.ask())

    @property
    def untold(self) -> list[int]:
        """The numbers of the members whose fitness this step still lacks."""
        return self._search.untold()

    @property
    def steps(self) -> int:
        """Steps completed."""
        return self._search.steps()

    @property
    def lr(self) -> float:
        """The learning rate now, in sigmas for each standard deviation of the gradient estimate."""
        return self._search.lr()

    @property
    def weights_hash(self) -> str:
        """Sixteen hexadecimal digits that depend on every weight, as in C++."""
        return self._search.weights_hash()

    # Only built-in types, so that a pickle outlasts changes to this package and to NumPy.
    def __getstate__(self) -> dict[str, Any]:
        return {
            "state": self._search.save(),
            "shapes": self._layout.shapes,
            "dtypes": {name: dtype.name for name, dtype in self._layout.dtypes.items()},
            "multiplied": sorted(self._layout.multiplied),
            "threads": self._threads,
            "asked_step": self._asked_step,
        }

    def __setstate__(self, saved: dict[str, Any]) -> None:
        dtypes = {name: np.dtype(dtype) for name, dtype in saved["dtypes"].items()}
        self._layout = Layout(saved["shapes"], dtypes, set(saved["multiplied"]))
        self._threads, self._asked_step = saved["threads"], saved["asked_step"]
        self._search = _core.Search(saved["state"], self._threads)

    def _tell_ranks(self, fitness: Iterable[float] | Tensor, comm: Communicator) -> None:
        own = self.ask(comm=comm)
        # A rank that raised alone would leave the others waiting, so each error goes to all.
        report: tuple[Array, bytes] | Exception
        try:
            report = as_fitness(fitness), own._population.observations()
            if len(report[0]) != len(own):
                raise ValueError(f"got {len(report[0])} fitnesses for its {len(own)} members")
        except (TypeError, ValueError) as refusal:
            report = refusal
        reports = comm.allgather(report)
        for rank, each in enumerate(reports):
            if isinstance(each, Exception):
                raise type(each)(f"rank {rank}: {each}")
        for _, observations in reports:
            self._search.observe(observations)
        self._search.tell(np.concatenate([values for values, _ in reports]), None)


# A pickle names the class by its module, which must be one that stays.
Optimizer.__module__ = "egg"


def checked_arrays(params: Mapping[str, Tensor]) -> dict[str, Array]:
    if not isinstance(params, Mapping):
        raise TypeError(f"params is a {type(params).__name__}, but must be a dict of arrays")
    arrays = {}
    for name, given in params.items():
        if not isinstance(name, str) or not name:
            raise TypeError(f"a parameter is named {name!r}, but its name must be a str with text")
        array = arrays[name] = as_array(given, f"parameter {name!r}")
        if array.dtype not in (np.float32, np.float64, np.int8):
            raise TypeError(
                f"parameter {name!r} holds {array.dtype}, but must hold float32, float64 or int8"
            )
    return arrays


def as_fitness(given: Any) -> Array:
    if hasattr(given, "__dlpack__"):
        values = as_array(given, "fitness")
    else:
        values = np.asarray(list(given) if isinstance(given, Iterator) else given)
    if values.dtype.kind not in "biuf":
        raise TypeError(f"fitness holds {values.dtype}, but must hold real numbers")
    if values.ndim != 1:
        raise ValueError(f"fitness has the shape {values.shape}: give one number for each member")
    return values.astype(np.float64, copy=False)
