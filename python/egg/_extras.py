"""The libraries of the extra `llm`, which are imported only when they are needed."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def llm_extra(purpose: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as missing:
        raise ModuleNotFoundError(
            f"{purpose} needs {missing.name}: pip install 'egg-kernels[llm]'", name=missing.name
        ) from None
