"""Sharing work among threads. They live for one call, so forks and nested calls are safe."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

from estimo.errors import EstimoError

T = TypeVar("T")


def thread_count() -> int:
    """ESTIMO_THREADS if it is set, else the number of cores that this process may use."""
    if setting := os.environ.get("ESTIMO_THREADS"):
        if not setting.isdecimal() or int(setting) < 1:
            raise EstimoError(f"ESTIMO_THREADS must be a positive whole number, not {setting!r}.")
        return int(setting)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def share(work: Callable[[int, int], T], total: int, least: int) -> list[T]:
    """Call `work(start, stop)` on consecutive parts of `range(total)`, none shorter than `least`, a thread each."""
    parts = min(thread_count(), total // least) if total >= 2 * least else 1
    if parts == 1:
        return [work(0, total)]
    edges = [total * part // parts for part in range(parts + 1)]
    with ThreadPoolExecutor(parts - 1) as pool:
        # The context carries NumPy's error state.
        others = [pool.submit(copy_context().run, work, edges[part], edges[part + 1]) for part in range(1, parts)]
        return [work(0, edges[1]), *(other.result() for other in others)]
