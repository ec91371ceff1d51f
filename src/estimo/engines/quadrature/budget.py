"""A limit on the work of nested integrals. It is counted in panels, so that it is the same on every machine."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from math import inf

_PANELS_FOR_A_CALL = 500
_left = ContextVar("panels", default=inf)


class Overspent(Exception):
    """The integrals take more work than they were given."""


@contextmanager
def budget(panels: float) -> Iterator[None]:
    token = _left.set(panels)
    try:
        yield
    finally:
        _left.reset(token)


def spend(panels: int) -> None:
    _left.set(left := _left.get() - panels - _PANELS_FOR_A_CALL)
    if left < 0:
        raise Overspent
