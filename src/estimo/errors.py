"""The errors and warnings that estimo raises."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from operator import index
from typing import SupportsIndex
from warnings import warn


class EstimoError(ValueError):
    """The base of every refusal. The message names the cause and says what to do."""


class DataError(EstimoError):
    """The data cannot be used as given."""

    row: int | None = None
    """The row at fault, counting from 0, if the message names one."""
    around_row = "", ""
    """The rest of that message, before the row and after it."""


def row_error(before: str, row: SupportsIndex, after: str) -> DataError:
    """A refusal whose message names a row between two pieces of text."""
    error = DataError(f"{before} {index(row)} (counting from 0){after}")
    error.row, error.around_row = index(row), (before, after)
    return error


class ModelError(EstimoError):
    """The model or the cost is mistaken, or does not hold what the question needs."""


class NoEstimate(EstimoError):
    """The quantity asked for does not exist, as with the mean of a Cauchy posterior."""


class NoClosedForm(EstimoError):
    """A formula was asked for, and none was found. It is made from the reason."""

    def __str__(self) -> str:
        return f"There is no closed form: {self.args[0]}. The numeric routes do not need one."


class PrecisionError(EstimoError):
    """The answer exists but could not be computed to the promised accuracy."""


class NotUniqueWarning(UserWarning):
    """Several estimates are equally good, and one of them was returned."""


_TIES: ContextVar[list[str] | None] = ContextVar("ties", default=None)


def warn_of_tie(message: str) -> None:
    if (gathered := _TIES.get()) is None:
        from traceback import walk_stack

        callers = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(sys._getframe()))
        warn(
            message,
            NotUniqueWarning,
            next((n for n, name in enumerate(callers, 1) if not name.startswith("estimo.")), 1),
        )
    else:
        gathered.append(message)


@contextmanager
def ties() -> Iterator[list[str]]:
    """Gather the warnings of ties in place of giving them. Unlike a warning filter, it leaves other threads alone."""
    token = _TIES.set(gathered := list[str]())
    try:
        yield gathered
    finally:
        _TIES.reset(token)


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to `name`, or else lists them."""
    from difflib import get_close_matches

    by_folded = {candidate.casefold(): candidate for candidate in known}
    if nearest := get_close_matches(name.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[nearest[0]]}?"
    return f"Choose from: {listing(by_folded.values(), limit=30)}."


def listing(items: Iterable[object], limit: int = 8) -> str:
    """The items joined by commas, cut short after `limit`."""
    words = [str(item) for item in items]
    return ", ".join(words[:limit]) + (f" and {len(words) - limit} more" if len(words) > limit else "")
