"""The clock of time limits. It stands still while kernels compile, so that a first run answers as later ones do."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

_state: tuple[float | None, float] = None, 0.0
"""When it was stopped, if it is, and the seconds that it has lost."""


def monotonic() -> float:
    stopped, lost = _state
    return (stopped or time.monotonic()) - lost


@contextmanager
def stopped() -> Iterator[None]:
    """For one thread at a time, which Numba's lock on compiling ensures."""
    global _state
    if _state[0]:
        yield
        return
    since, lost = _state = time.monotonic(), _state[1]
    try:
        yield
    finally:
        _state = None, lost + time.monotonic() - since
