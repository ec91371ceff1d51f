"""Sharing work among threads. They live for one call, so forks and nested calls are safe."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from itertools import chain, islice
from threading import Event
from typing import Any, TypeVar

from estimo.errors import EstimoError

T = TypeVar("T")
R = TypeVar("R")
_ABANDONED: ContextVar[tuple[Event, ...]] = ContextVar("abandoned", default=())


def thread_count() -> int:
    """ESTIMO_THREADS if it is set, else the number of cores that this process may use."""
    if setting := os.environ.get("ESTIMO_THREADS"):
        if not setting.isdecimal() or int(setting) < 1:
            raise EstimoError(f"ESTIMO_THREADS must be a positive whole number, not {setting!r}.")
        return int(setting)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def threads(count: int) -> Iterator[Callable[..., "Future[Any]"]]:
    """A way to start calls on other threads.

    Those left when the block ends stop at their next `checkpoint`, and are waited for unless the process is exiting.
    """
    pool, abandoned = ThreadPoolExecutor(count), Event()

    def start(work: Callable[..., T], *arguments: Any) -> "Future[T]":
        context = copy_context()  # it carries NumPy's error state
        context.run(_ABANDONED.set, (*_ABANDONED.get(), abandoned))
        return pool.submit(context.run, work, *arguments)

    try:
        yield start
    finally:
        abandoned.set()
        pool.shutdown(not isinstance(sys.exception(), SystemExit), cancel_futures=True)


def checkpoint() -> None:
    """End this thread's work if nobody waits for it any more, as after Ctrl-C."""
    for abandoned in _ABANDONED.get():
        if abandoned.is_set():
            raise CancelledError


def share(work: Callable[[int, int], T], total: int, least: int) -> list[T]:
    """Call `work(start, stop)` on consecutive parts of `range(total)`, none shorter than `least`, a thread each."""
    parts = min(thread_count(), total // least) if total >= 2 * least else 1
    if parts == 1:
        return [work(0, total)]
    edges = [total * part // parts for part in range(parts + 1)]
    with threads(parts - 1) as start:
        others = [start(work, edges[part], edges[part + 1]) for part in range(1, parts)]
        return [work(0, edges[1]), *(other.result() for other in others)]


def each(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`map` on threads, which start on the first items while the later ones are made."""
    first = list(islice(items := iter(items), 2))
    if len(first) < 2 or thread_count() == 1:
        return list(map(work, chain(first, items)))
    with threads(thread_count()) as start:
        return [started.result() for started in [start(work, item) for item in chain(first, items)]]
