"""A pretrained language model of the GPT-2 or the Llama family."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, overload

from . import _core
from ._chat import ChatTemplate, Prompt, prompt_text
from ._numbers import real, whole
from ._training import PathName

if TYPE_CHECKING:
    from ._tuning_run import TuningRun


@contextmanager
def naming_places(place_of: Callable[[int], str]) -> Iterator[None]:
    """C++ knows an example only by its index, where a user knows its line."""
    try:
        yield
    except _core.ExampleError as refusal:
        index, cause = refusal.args
        raise _core.Error(f"{place_of(index)}: {cause}") from None


@contextmanager
def at_place(place: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as cause:
        kind = TypeError if isinstance(cause, TypeError) else _core.Error
        raise kind(f"{place}: {cause}") from None


def choice_list(choices: Iterable[str]) -> list[str]:
    listed = list(choices)
    if isinstance(choices, str) or not all(isinstance(each, str) for each in listed):
        raise TypeError("choices must be a list of str")
    return listed


class PretrainedModel:
    """From `load`. Threads that share it take turns."""

    def __init__(self, held: _core.Pretrained) -> None:
        self._held = held
        self._run: TuningRun | None = None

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
        prompts: Iterable[Prompt],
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
        prompts: str | Iterable[Prompt],
        max_tokens: int = 32,
        temperature: float = 0,
        chat: bool = True,
        *,
        seed: int = 0,
        min_p: float = 0.02,
        top_k: int = 0,
    ) -> str | list[str]:
        """The reply to each prompt: a list for a list of prompts, and a str for one.

        Prompts are decoded together, so give many at once. A temperature of 0 takes the likeliest
        token, and otherwise prompt i is sampled with `seed` + i. `chat` applies the model's chat
        template, if it has one; a prompt in a list may then be a list of messages.
        """
        rule = (
            whole(max_tokens, "max_tokens", 0, 2**30),
            real(temperature, "temperature"),
            real(min_p, "min_p"),
            whole(top_k, "top_k", 0, 2**30),
            whole(seed, "seed", 0, 2**64 - 1),
        )
        with naming_places("prompt {}".format):
            texts, is_templated = self._texts(prompts, chat)
            replies = self._held.reply(texts, is_templated, *rule)
        return replies[0] if isinstance(prompts, str) else replies

    def choose(
        self, prompts: Iterable[Prompt], choices: Iterable[str], chat: bool = False
    ) -> list[str]:
        """The likeliest of the choices after each prompt."""
        listed = choice_list(choices)
        with naming_places("prompt {}".format):
            return [listed[i] for i in self._held.choose(*self._texts(prompts, chat), listed)]

    def perplexity(self, text: str, max_tokens: int | None = None) -> float:
        """Of the text, or of its first `max_tokens`, in windows of 1,024 tokens."""
        most = 2**64 - 1 if max_tokens is None else whole(max_tokens, "max_tokens", 2, 2**64 - 1)
        self._catch_up()
        return self._held.perplexity(text, most)

    def encode(self, text: str) -> list[int]:
        """The ids of the text's tokens, as transformers gives them."""
        return self._held.encode(text)

    @property
    def context(self) -> int:
        """The most tokens of a prompt and its reply."""
        return self._held.context()

    def save(self, folder: PathName) -> None:
        """Writes the model as it has been tuned, in float32, for transformers or `load`.

        Of the models that the folder may hold, it replaces only one that egg saved.
        """
        if self._run is not None and self._run.phase == "step":
            raise RuntimeError("a reward sees the base model: save from a callback instead")
        self._catch_up()
        try:
            self._held.save(folder)
        except (_core.Error, TypeError):
            if self._run is not None:
                self._run.rescue()
            raise
        if self._run is not None and self._run.phase == "idle":
            self._run.mark_kept()

    def _catch_up(self) -> None:
        """Steps run on the base weights, but a callback should see the tuned ones."""
        if self._run is not None and self._run.phase == "callback":
            self._run.tuner.finish_unchecked()
            self._run.phase = "caught up"

    @cached_property
    def _template(self) -> ChatTemplate | None:
        return ChatTemplate.of(self._held)

    def _texts(self, prompts: str | Iterable[Prompt], chat: bool) -> tuple[list[str], bool]:
        if isinstance(prompts, Mapping):
            raise TypeError("prompts is a dict, but must be a list: for one chat, give [[message]]")
        self._catch_up()
        template = self._template if chat else None
        texts = []
        for index, prompt in enumerate([prompts] if isinstance(prompts, str) else prompts):
            with at_place(f"prompt {index}"):
                texts.append(prompt_text(prompt, template))
        return texts, template is not None
