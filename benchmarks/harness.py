"""Timing two calls against each other, after checking that they agree."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from time import perf_counter

import numpy as np

_PATIENCE = 1.5
"""Seconds spent on repeating each side."""


@dataclass
class Contest:
    ours: Callable[[], object]
    theirs: Callable[[], object]
    tolerance: float = 1e-8
    """On the difference, relative to the larger of the peer's value and `unit`."""
    unit: float = 0.0
    fraction: float = 1.0
    """The part of the job that a very slow peer is given: the first of the results. Its time is scaled up."""


@dataclass
class Workload:
    name: str
    peer: str
    target: float | None
    prepare: Callable[[], Contest]


def surveying(workloads):
    """A decorator that adds a workload to `workloads` for each size that its function is to prepare."""

    def survey(name, peer, *sizes):
        def register(prepare):
            workloads.extend(Workload(name.format(f"{n:,}"), peer, None, partial(prepare, n)) for n in sizes)

        return register

    return survey


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def duration(seconds):
    unit, size = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("µs", 1e-6)
    return f"{float(f'{seconds / size:.3g}'):g} {unit}"


def best_time(call):
    """The least time of several calls, and the result. Fresh memory is slow, so no call is timed only once."""
    times, started = [], perf_counter()
    while len(times) < 2 or perf_counter() - started < _PATIENCE:
        before = perf_counter()
        result = call()
        times.append(perf_counter() - before)
    return min(times), result


def measure(workload):
    """Our time, the peer's, and whether the results agree."""
    contest = workload.prepare()
    contest.ours()
    (ours, mine), (theirs, other) = best_time(contest.ours), best_time(contest.theirs)
    mine, other = np.ravel(mine), np.ravel(other)
    difference = np.abs(mine[: len(other)] - other)
    agree = len(other) == round(len(mine) * contest.fraction)
    return (
        ours,
        theirs / contest.fraction,
        agree and np.all(difference <= contest.tolerance * np.maximum(np.abs(other), contest.unit)),
    )
