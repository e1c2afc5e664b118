"""Checks of numeric options, whose errors name the option."""

import operator
from typing import Any


def real(given: Any, name: str) -> float:
    if not hasattr(given, "__float__"):
        raise TypeError(f"{name} is a {type(given).__name__}, but must be a number")
    return float(given)


def whole(given: Any, name: str, lowest: int, highest: int) -> int:
    if not hasattr(given, "__index__"):
        raise TypeError(f"{name} is a {type(given).__name__}, but must be an integer")
    if not lowest <= operator.index(given) <= highest:
        raise ValueError(f"{name} is {given}: choose a value from {lowest} to {highest}")
    return operator.index(given)


def thread_count(given: int) -> int:
    """Quick for an int that C++ can check itself."""
    return given if type(given) is int and given < 2**31 else whole(given, "threads", 1, 1024)
