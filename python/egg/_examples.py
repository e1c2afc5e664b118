"""The examples of `tune`: reading them, and checking each where its place is still known."""

import json
import math
import numbers
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from . import _core
from ._chat import ChatTemplate, prompt_text
from ._pretrained import at_place
from ._training import PathName


@dataclass(frozen=True)
class Example:
    given: Any
    place: str
    """Such as "data.jsonl, line 7"."""

    def prompt(self, template: ChatTemplate | None) -> str:
        if not isinstance(self.given, str | Mapping):
            kind = type(self.given).__name__
            raise TypeError(f'it is a {kind}, but must be like {{"prompt": ..., "answer": ...}}')
        prompt = self.given if isinstance(self.given, str) else self.field("prompt")
        if isinstance(prompt, str) and not prompt.strip():
            raise ValueError("the prompt is empty")
        return prompt_text(prompt, template)

    def field(self, name: str) -> Any:
        if isinstance(self.given, str) or self.given.get(name) is None:
            raise ValueError(f'it has no "{name}"')
        return self.given[name]

    def choice(self, choices: list[str], numbers_are_indices: bool) -> str:
        answer = self.field("answer")
        if numbers_are_indices and is_whole(answer):
            if 0 <= answer < len(choices):
                return choices[int(answer)]
        elif (found := spelled_choice(answer, choices)) is not None:
            return found
        raise ValueError(f"the answer {answer!r:.80} is none of the choices {choices!r:.200}")

    def answer_after(self, prompt: str, is_templated: bool) -> str:
        answer = as_text(self.field("answer"))
        if not answer.strip():
            raise ValueError("the answer is empty")
        answer.encode()  # refuses a lone surrogate by name
        needs_space = not (is_templated or prompt[-1].isspace() or answer[0].isspace())
        return " " + answer if needs_space else answer


Examples: TypeAlias = PathName | Iterable[Mapping[str, Any] | str | Example]


class SpelledNumber(float):
    """19.90 in a file is to be learned as that, and not as 19.9."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __str__(self) -> str:
        return self._text


def as_text(answer: Any) -> str:
    """A truth value, a list or an object is spelled as in JSON."""
    if isinstance(answer, float) and not math.isfinite(answer):
        raise ValueError(f"the answer is {answer}")
    is_json = isinstance(answer, bool | list | dict)
    return json.dumps(answer, ensure_ascii=False) if is_json else str(answer)


def is_whole(answer: Any) -> bool:
    return isinstance(answer, numbers.Integral) and not isinstance(answer, bool)


def spelled_choice(answer: Any, choices: list[str]) -> str | None:
    """The spaces around a choice do not count. A truth value is true or yes, or false or no."""
    if isinstance(answer, bool):
        words = ("true", "yes") if answer else ("false", "no")
        found = [each for each in choices if each.strip().lower() in words]
    elif isinstance(answer, str) and answer in choices:
        return answer
    else:
        found = [each for each in choices if each.strip() == as_text(answer).strip()]
    return found[0] if len(found) == 1 else None


def read_examples(source: Examples, what: str) -> list[Example]:
    if isinstance(source, str | os.PathLike):
        found = read_json_lines(Path(source))
    elif isinstance(source, Mapping):
        raise TypeError(f"the {what}s must be a list of dicts, and not one dict")
    elif hasattr(source, "columns"):
        raise TypeError(f"the {what}s must be a list of dicts, and not a table: give its rows")
    else:
        found = [
            each if isinstance(each, Example) else Example(each, f"{what} {index}")
            for index, each in enumerate(source)
        ]
    if not found:
        named = f" in {source}" if isinstance(source, str | os.PathLike) else ""
        raise _core.Error(f"there are no {what}s{named}: give at least one")
    return found


def read_json_lines(path: Path) -> list[Example]:
    data = path.read_bytes()
    # As json.loads reads bytes: UTF-8, -16 or -32, with or without a byte-order mark.
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as cause:
        number = cause.object[: cause.start].decode(encoding, "replace").count("\n") + 1
        raise _core.Error(f"{path}, line {number}: it is not UTF-8: save it as that") from None
    found = []
    # `splitlines` would also cut at characters that a JSON string may hold.
    for number, line in enumerate(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"), 1):
        place = f"{path}, line {number}"
        try:
            if line.strip():
                value = json.loads(line.removeprefix("\ufeff"), parse_float=SpelledNumber)
                found.append(Example(value, place))
        except (ValueError, RecursionError) as cause:
            reason = getattr(cause, "msg", "it nests too deeply, or a number is too long")
            raise _core.Error(
                f"{place}: it is not one whole JSON object: {reason}: "
                "give JSON Lines, with an example on each line"
            ) from None
    return found


def prompts_and_answers(
    examples: list[Example],
    template: ChatTemplate | None,
    objective: _core.Objective,
    choices: list[str],
) -> list[tuple[str, str]]:
    pairs = []
    # One rule for all, or the labels 0 to 4 of the choices 1 to 5 would partly shift.
    answers = (each.given.get("answer") for each in examples if isinstance(each.given, Mapping))
    whole = {answer for answer in answers if is_whole(answer)}
    numbers_are_indices = any(spelled_choice(answer, choices) is None for answer in whole)
    for example in examples:
        with at_place(example.place):
            prompt, answer = example.prompt(template), ""
            if objective == _core.Objective.choices:
                answer = example.choice(choices, numbers_are_indices)
            elif objective == _core.Objective.answers:
                answer = example.answer_after(prompt, template is not None)
        pairs.append((prompt, answer))
    return pairs
