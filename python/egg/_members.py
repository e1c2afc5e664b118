"""One step's members: perturbed copies of an optimiser's parameters."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, SupportsIndex, overload

import numpy as np

from . import _core
from ._arrays import FLOAT32, Array, Tensor, as_array, returned


@dataclass
class Layout:
    """What Python knows of an optimiser's parameters, beyond their values."""

    shapes: dict[str, tuple[int, ...]]
    dtypes: dict[str, np.dtype[Any]]
    multiplied: set[str] = field(default_factory=set)
    """The matrices that have gone through `Members.linear`."""

    def __post_init__(self) -> None:
        self._ids = {name: index for index, name in enumerate(self.shapes)}

    def id_of(self, name: str) -> int:
        if name not in self._ids:
            raise KeyError(f"there is no parameter {name!r}: choose from {list(self._ids)}")
        return self._ids[name]


class Members:
    """The members that `Optimizer.ask` gives, or a slice of them.

    Members 2p and 2p + 1 are a pair, with opposite perturbations. Only the difference between their
    fitnesses counts, so give both the same task, such as one seed or one example.

    No member is stored: each is made when you ask for it. They can be pickled, any thread may use
    them, and they stay valid after their step.
    """

    def __init__(self, population: _core.Population, layout: Layout) -> None:
        self._population = population
        self._layout = layout

    def __len__(self) -> int:
        return len(self._population)

    def __iter__(self) -> Iterator[dict[str, Array]]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"<egg.Members {self.indices.start} to {self.indices.stop - 1}>"

    @property
    def indices(self) -> range:
        """Their numbers in the whole population."""
        return range(self._population.first, self._population.first + len(self))

    @overload
    def __getitem__(self, key: SupportsIndex) -> dict[str, Array]: ...
    @overload
    def __getitem__(self, key: slice) -> "Members": ...
    @overload
    def __getitem__(self, key: str) -> Array: ...
    def __getitem__(self, key: SupportsIndex | slice | str) -> "dict[str, Array] | Members | Array":
        """`members[i]` is a dict of arrays, and `members[a:b]` is a slice of consecutive members.

        `members["w"]` is every member's w, stacked along a new first axis.
        """
        if isinstance(key, str):
            return self._weights(key, 0, (len(self),))
        if isinstance(key, slice):
            chosen = range(len(self))[key]
            if chosen.step != 1:
                raise ValueError("a slice of members has no step: use `split`, which keeps pairs")
            return Members(self._population.slice(chosen.start, len(chosen)), self._layout)
        index, count = operator.index(key), len(self._population)
        if not -count <= index < count:
            raise IndexError(f"there is no member {index} among {count}")
        if self._layout.multiplied:
            return LazyMember(self, index % count)
        return {name: self._weights(name, index % count, ()) for name in self._layout.shapes}

    def split(self, parts: int) -> list["Members"]:
        """That many slices, as nearly equal as whole pairs allow. Some may be empty."""
        if parts < 1:
            raise ValueError(f"parts is {parts}, but must be 1 or more")
        return [Members(self._population.shard(i, parts), self._layout) for i in range(parts)]

    def linear(self, name: str, x: Tensor, bias: str | None = None) -> Any:
        """x @ w.T + b with each member's own w and b, as one product.

        `name` is an N x K parameter, and `bias` one of N values. x is members x ... x K, and the
        result is members x ... x N. For a batch that all members share, give `x[None]`.

        It records the inputs, so that the step uses the projected estimator, which learns fastest
        where each pair has one example. With low-rank noise, it costs about as much as one model on
        all the rows, and a matrix of over 1,024 weights is multiplied in int8, as by `Linear`.
        x holds float32 or float64, as does the result; the sums are in float32.
        """
        matrix = self._layout.id_of(name)
        added = None if bias is None else self._layout.id_of(bias)
        shape = self._layout.shapes[name]
        if len(shape) != 2:
            raise ValueError(f"parameter {name!r} has the shape {shape}, but must be N x K")
        array = as_array(x, "x")
        if array.dtype.kind != "f" or array.itemsize < 4:
            raise TypeError(f"x holds {array.dtype}, but must hold float32 or float64")
        count = len(self._population)
        if array.ndim < 2 or len(array) not in (1, count) or array.shape[-1] != shape[1]:
            raise ValueError(
                f"x has the shape {array.shape}, but must be {count} x ... x {shape[1]}, "
                f"or 1 x ... x {shape[1]} for inputs that all members share"
            )
        # A view from `numpy.broadcast_to` need not be written out.
        rows = array[:1] if array.strides[0] == 0 else array
        y = np.empty((count, *array.shape[1:-1], shape[0]), FLOAT32)
        self._population.linear(matrix, rows.astype(FLOAT32, copy=False), y, added)
        self._layout.multiplied.add(name)
        return returned(y.astype(array.dtype, copy=False), x)

    def _weights(self, name: str, start: int, leading: tuple[int, ...]) -> Array:
        """Those of one member, or with a `leading` axis those of that many."""
        index = self._layout.id_of(name)
        values = np.empty(leading + self._layout.shapes[name], FLOAT32)
        self._population.weights(index, start, leading[0] if leading else 1, values)
        return values.astype(self._layout.dtypes[name], copy=False)


UNMADE: Any = object()


def after_making(method: Callable[..., Any]) -> Any:
    """A method of dict, which first makes the array that it names, or else all of them."""

    def made(member: dict[str, Array], *arguments: Any) -> Any:
        for name in member.keys() & arguments[:1] if arguments else member:
            member[name]
        return method(member, *arguments)

    return made


class LazyMember(dict[str, Array]):
    """A member whose arrays are made when they are read.

    A model that uses `Members.linear` may read only its biases this way. Writing out its matrices
    too would take far longer than the product, and would rule out the projected estimator.
    """

    def __init__(self, members: Members, index: int) -> None:
        super().__init__(dict.fromkeys(members._layout.shapes, UNMADE))
        self._members, self._index = members, index

    def __getitem__(self, name: str) -> Array:
        if super().__getitem__(name) is UNMADE:
            self[name] = self._members._weights(name, self._index, ())
        return super().__getitem__(name)

    # With this overridden, `dict(member)` and `**member` go through `__getitem__`.
    def __iter__(self) -> Iterator[str]:
        return super().__iter__()

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    # dict's own would read past `__getitem__`.
    get = after_making(dict.get)
    items = after_making(dict.items)
    values = after_making(dict.values)
    pop = after_making(dict.pop)
    popitem = after_making(dict.popitem)
    setdefault = after_making(dict.setdefault)
    __repr__ = after_making(dict.__repr__)
