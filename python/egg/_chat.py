"""A model's own chat template, rendered as transformers renders it."""

import copy
import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn, TypeAlias

from . import _core
from ._extras import llm_extra

Prompt: TypeAlias = str | Sequence[Mapping[str, Any]]
"""A text, or the messages of a chat so far, each with a "role" and a "content"."""


def refuse(message: str) -> NoReturn:
    raise ValueError(message)


def to_json(value: Any, ensure_ascii: bool = False, **layout: Any) -> str:
    """Jinja's own filter would escape HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)


class ChatTemplate:
    """A template is a stranger's code, so it runs in Jinja's sandbox."""

    def __init__(self, source: str, special_tokens: dict[str, str]) -> None:
        with llm_extra("a chat template"):
            from jinja2 import TemplateSyntaxError
            from jinja2.sandbox import ImmutableSandboxedEnvironment

        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        sandbox.filters["tojson"] = to_json
        # One moment for all prompts, so that a template which prints it gives them one start.
        self._now = datetime.now()
        names = {"raise_exception": refuse}
        # transformers' own tag only marks the assistant's text for training.
        source = re.sub(r"(\{%-?\s*)generation(\s*-?%\})", r"\1if true\2", source)
        source = re.sub(r"(\{%-?\s*)endgeneration(\s*-?%\})", r"\1endif\2", source)
        try:
            self._template = sandbox.from_string(source, globals=names | special_tokens)
        except TemplateSyntaxError as cause:
            raise _core.Error(
                f"line {cause.lineno} of the chat template: {str(cause)!r:.400}: use chat=False"
            ) from None

    @classmethod
    def of(cls, model: _core.Pretrained) -> "ChatTemplate | None":
        settings = json.loads(
            (model.file_text("tokenizer_config.json") or "{}").removeprefix("\ufeff")
        )
        source = model.file_text("chat_template.jinja") or settings.get("chat_template")
        if isinstance(source, list):
            source = next((each["template"] for each in source if each["name"] == "default"), None)
        if not source:
            return None
        roles = json.loads(
            (model.file_text("special_tokens_map.json") or "{}").removeprefix("\ufeff")
        )
        tokens = {
            role: token["content"] if isinstance(token, dict) else token
            for role, token in (roles | settings).items()
            if role.endswith("_token") and isinstance(token, str | dict)
        }
        return cls(source, tokens)

    def undated(self) -> "ChatTemplate":
        """With one date for ever, so that a tuning run has the same prompts on any day."""
        fixed = copy.copy(self)
        fixed._now = datetime(2025, 1, 1)
        return fixed

    def render(self, prompt: Prompt) -> str:
        """The chat up to where the assistant's reply starts."""
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        try:
            return self._template.render(
                messages=messages,
                strftime_now=self._now.strftime,
                add_generation_prompt=True,
                tools=None,
                documents=None,
            )
        except Exception as cause:
            raise ValueError(f"the chat template refuses it: {str(cause)!r:.400}") from cause


def prompt_text(prompt: Any, template: ChatTemplate | None) -> str:
    """Raises TypeError or ValueError with a cause that reads well after the prompt's place."""
    if not isinstance(prompt, str):
        if not isinstance(prompt, Sequence) or not prompt or not all(map(is_message, prompt)):
            raise TypeError(
                f"the prompt is a {type(prompt).__name__}, but must be a str, "
                "or a list of messages with a role and a content"
            )
        if template is None:
            raise ValueError("messages need chat=True, and a model with a chat template")
    text = template.render(prompt) if template else str(prompt)
    text.encode()  # refuses a lone surrogate by name
    return text


def is_message(given: object) -> bool:
    return isinstance(given, Mapping) and all(
        isinstance(given.get(key), str) for key in ("role", "content")
    )
