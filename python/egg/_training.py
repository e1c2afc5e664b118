"""Training egg's own language models, and sampling from them."""

import json
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias, overload

import numpy as np

from . import _core
from ._numbers import real, whole

PathName: TypeAlias = str | os.PathLike[str]
Source: TypeAlias = bytes | PathName | Iterable[PathName]


class Corpus:
    """Text to train on or to score. `len` and slices count its tokens, and slices copy nothing.

    `source` is the path of a file or folder, several paths, or `bytes` that are the text itself.
    With `vocabulary`, the path of a `decoding.bin`, the files hold uint32 token ids.
    """

    def __init__(self, source: Source, vocabulary: PathName | None = None) -> None:
        if isinstance(source, bytes):
            if vocabulary is not None:
                raise ValueError("a vocabulary is for files of token ids: give their paths")
            self._text = _core.Text.from_bytes(source)
            return
        paths = [source] if isinstance(source, str | os.PathLike) else list(source)
        for path in paths:
            if isinstance(path, str) and ("\n" in path or len(path) > 4096):
                raise ValueError("a str is a path: give the text itself as bytes, text.encode()")
            Path(path).stat()
        self._text = _core.Text.load(paths, vocabulary)

    def __len__(self) -> int:
        return len(self._text)

    def __getitem__(self, part: slice) -> "Corpus":
        if not isinstance(part, slice) or part.step not in (None, 1):
            raise TypeError("a Corpus takes only slices with no step, such as corpus[:-1000]")
        chosen = range(len(self))[part]
        sliced = object.__new__(Corpus)
        sliced._text = self._text.slice(chosen.start, len(chosen))
        return sliced


@dataclass(frozen=True)
class Score:
    """A cross-entropy."""

    bits_per_byte: float
    """NaN if the length of a token is unknown."""
    bits_per_token: float


@dataclass(frozen=True)
class Step(Score):
    """One step of training, with the members' loss on the text that they read."""

    step: int
    """Steps completed, over the whole run."""
    seconds: float
    """Since this call of `Trainer.run` began."""


class Model:
    """A language model, from `load` or `Trainer.model`."""

    def __init__(self, held: _core.Model) -> None:
        self._held = held

    @overload
    def generate(  # type: ignore[overload-overlap]
        self,
        prompts: str,
        max_tokens: int = ...,
        temperature: float = ...,
        chat: bool = ...,
        *,
        seed: int = ...,
        min_p: float = ...,
        top_k: int = ...,
    ) -> str: ...
    @overload
    def generate(
        self,
        prompts: Iterable[str],
        max_tokens: int = ...,
        temperature: float = ...,
        chat: bool = ...,
        *,
        seed: int = ...,
        min_p: float = ...,
        top_k: int = ...,
    ) -> list[str]: ...
    def generate(
        self,
        prompts: str | Iterable[str],
        max_tokens: int = 32,
        temperature: float = 0,
        chat: bool = True,
        *,
        seed: int = 0,
        min_p: float = 0.02,
        top_k: int = 0,
    ) -> str | list[str]:
        """The text that follows each prompt: a list for a list of prompts, and a str for one.

        A temperature of 0 takes the likeliest token; 0.8 suits a small model. Prompt i is sampled
        with `seed` + i, as by `egg sample`. Bytes that are not UTF-8 become U+FFFD. `chat` applies
        a model's chat template, and a checkpoint of `egg train` has none.
        """
        length = whole(max_tokens, "max_tokens", 0, 2**30)
        rule = (
            real(temperature, "temperature"),
            real(min_p, "min_p"),
            whole(top_k, "top_k", 0, 2**30),
        )
        first_seed = whole(seed, "seed", 0, 2**64 - 1)
        replies = []
        for index, prompt in enumerate([prompts] if isinstance(prompts, str) else prompts):
            if not isinstance(prompt, str):
                raise TypeError(f"prompt {index} is a {type(prompt).__name__}, but must be a str")
            reply = self._held.sample(prompt.encode(), length, *rule, (first_seed + index) % 2**64)
            replies.append(reply.decode(errors="replace"))
        return replies[0] if isinstance(prompts, str) else replies

    def evaluate(self, text: Corpus | Source, max_tokens: int | None = None) -> Score:
        """The cross-entropy on a text. Beyond `max_tokens`, evenly spaced parts stand for it."""
        limit = None if max_tokens is None else whole(max_tokens, "max_tokens", 1, 2**64 - 1)
        return Score(*self._held.evaluate(text_of(text), limit))

    @property
    def options(self) -> dict[str, Any]:
        """Every option that it was trained with, as `Trainer` takes them."""
        stored = json.loads(self._held.options())
        return {name.replace("-", "_"): value for name, value in stored.items()}

    @property
    def parameter_count(self) -> int:
        """The number of its weights."""
        return self._held.parameter_count()

    @property
    def weights_hash(self) -> str:
        """Sixteen hexadecimal digits that depend on every weight, as `egg train` prints them."""
        return self._held.weights_hash()


class Trainer:
    """Trains a language model on a text, with the weights that `egg train` and C++ reach.

    `options` are the flags of `egg train` that decide the weights, with underscores: `seed=1`,
    `model="transformer"`, `ngrams=0`. `init` is a checkpoint whose weights to start from. `backend`
    is one of `backends()`, and `threads` is by default all that may be used.
    """

    model: Model
    """The model as it stands after each step."""

    def __init__(
        self,
        text: Corpus | Source,
        *,
        preset: str | None = None,
        init: PathName | None = None,
        backend: str | None = None,
        threads: int | None = None,
        **options: bool | float | str,
    ) -> None:
        where = placement(backend, threads)
        if init is not None:
            Path(init).stat()
        self.model = Model(_core.Model.start(text_of(text), init, preset, options, where))
        self._own_files: set[Path] = set()

    @classmethod
    def resume(
        cls,
        path: PathName,
        text: Corpus | Source,
        *,
        backend: str | None = None,
        threads: int | None = None,
    ) -> "Trainer":
        """Continues a saved run exactly. `text` must be the text that it was trained on."""
        resumed = object.__new__(cls)
        resumed._own_files = {Path(path).resolve(strict=True)}
        resumed.model = Model(_core.Model.resume(path, text_of(text), placement(backend, threads)))
        return resumed

    def run(
        self,
        *,
        steps: int | None = None,
        seconds: float | None = None,
        callback: Callable[[Step], object] | None = None,
        out: PathName | None = None,
    ) -> None:
        """Trains for `steps` more steps or for `seconds`, whichever ends first, or until Ctrl-C.

        `callback` is called after each step, and stops the run by returning True. Ctrl-C raises
        KeyboardInterrupt between two steps, so the trainer can be saved or run again.

        With `out`, the run is saved there as it starts, about every minute, and when it ends for
        any reason. A file that this trainer did not save or resume is refused.
        """
        last = self.steps + (2**48 if steps is None else whole(steps, "steps", 0, 2**48))
        limit = float("inf") if seconds is None else real(seconds, "seconds")
        if not limit >= 0:
            raise ValueError(f"seconds is {seconds}, but must be 0 or more")
        if out is not None and Path(out).resolve() not in self._own_files:
            if os.path.lexists(out):
                raise FileExistsError(f"{out} exists: resume it, remove it, or choose another out")
            # A path that cannot be written should fail before the work, and not after it.
            self.save(out)
        start = time.monotonic()
        next_save = start + 60
        try:
            while self.steps < last and time.monotonic() - start < limit:
                loss = self.model._held.step()
                now = time.monotonic()
                if callback and wants_stop(callback(Step(*loss, self.steps, now - start))):
                    break
                if out is not None and now >= next_save:
                    self.save(out)
                    next_save = now + max(60, 40 * (time.monotonic() - now))
        finally:
            if out is not None:
                self.save(out)

    def save(self, path: PathName) -> None:
        """Writes a checkpoint. It replaces `path` in one step, so a crash loses nothing."""
        self.model._held.save(path)
        self._own_files.add(Path(path).resolve())

    @property
    def steps(self) -> int:
        """Steps completed."""
        return self.model._held.steps()

    @property
    def weights_hash(self) -> str:
        """That of `model`."""
        return self.model.weights_hash


def wants_stop(answer: object) -> bool:
    """Only a bool does, so that a callback may be `lambda step: file.write(...)`."""
    return isinstance(answer, bool | np.bool_) and bool(answer)


def text_of(text: Corpus | Source) -> _core.Text:
    return (text if isinstance(text, Corpus) else Corpus(text))._text


def backend_and_threads(backend: str | None, threads: int | None) -> tuple[str, int]:
    name = backend or os.environ.get("EGG_BACKEND") or "auto"
    return name, 0 if threads is None else whole(threads, "threads", 1, 1024)


def placement(backend: str | None, threads: int | None) -> _core.Placement:
    return _core.Placement(*backend_and_threads(backend, threads))
