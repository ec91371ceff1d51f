"""Putting together what was found in consecutive parts."""

from collections.abc import Iterable
from functools import reduce
from typing import Any, TypeVar

R = TypeVar("R")


def merged(first: Any, second: Any) -> Any:
    """What has a method `merged` uses it. Tuples and dicts merge by member, lists join, and the rest add."""
    if first is None or second is None:
        return second if first is None else first
    if hasattr(first, "merged"):
        return first.merged(second)
    if isinstance(first, tuple):
        members = map(merged, first, second)
        return first._make(members) if hasattr(first, "_make") else tuple(members)
    if isinstance(first, dict):
        return first | {key: merged(first.get(key), value) for key, value in second.items()}
    return first + second


def total(results: Iterable[R | None]) -> R:
    """None stands for a part in which nothing was found."""
    return reduce(merged, results)  # type: ignore[return-value]
