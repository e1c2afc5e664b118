"""The examples of `tune`: reading them, and checking each where its place is still known."""

import json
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

Examples: TypeAlias = PathName | Iterable[Mapping[str, Any] | str]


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

    def choice(self, choices: list[str]) -> str:
        """An answer is a choice, with or without the spaces around it, or else a choice's index."""
        answer = self.field("answer")
        if isinstance(answer, str) and answer in choices:
            return answer
        spelled = [each for each in choices if each.strip() == as_text(answer).strip()]
        if len(spelled) == 1:
            return spelled[0]
        if isinstance(answer, numbers.Integral) and 0 <= int(answer) < len(choices):
            return choices[int(answer)]
        raise ValueError(f"the answer {answer!r:.80} is none of the choices {choices!r:.200}")

    def answer_after(self, prompt: str, is_templated: bool) -> str:
        answer = as_text(self.field("answer"))
        if not answer.strip():
            raise ValueError("the answer is empty")
        answer.encode()  # refuses a lone surrogate by name
        needs_space = not (is_templated or prompt[-1].isspace() or answer[0].isspace())
        return " " + answer if needs_space else answer


def as_text(answer: Any) -> str:
    """A number, a list or an object is spelled as in its file."""
    is_json = isinstance(answer, bool | list | dict)
    return json.dumps(answer, ensure_ascii=False) if is_json else str(answer)


def read_examples(source: Examples, what: str) -> list[Example]:
    if isinstance(source, str | os.PathLike):
        found = read_json_lines(Path(source))
    elif isinstance(source, Mapping):
        raise TypeError(f"the {what}s must be a list of dicts, and not one dict")
    else:
        found = [Example(each, f"{what} {index}") for index, each in enumerate(source)]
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
                found.append(Example(json.loads(line.removeprefix("\ufeff")), place))
        except (ValueError, RecursionError) as cause:
            reason = getattr(cause, "msg", "it nests too deeply, or a number is too long")
            raise _core.Error(f"{place}: it is not one whole JSON object: {reason}") from None
    return found


def prompts_and_answers(
    examples: list[Example],
    template: ChatTemplate | None,
    objective: _core.Objective,
    choices: list[str],
) -> list[tuple[str, str]]:
    pairs = []
    for example in examples:
        with at_place(example.place):
            prompt, answer = example.prompt(template), ""
            if objective == _core.Objective.choices:
                answer = example.choice(choices)
            elif objective == _core.Objective.answers:
                answer = example.answer_after(prompt, template is not None)
        pairs.append((prompt, answer))
    return pairs
