"""Runs of consecutive rows, each a start and a stop."""

from collections.abc import Sequence

import numpy as np

from estimo.inputs import Array
from estimo.lstsq.lagged import Term


def usable_runs(bounds: Array, first: int, missing: Sequence[Array] = (), terms: Sequence[Term] = ()) -> Array:
    """The runs of rows from `first` in each experiment at which no term is among its signal's `missing` samples."""
    runs = nonempty(bounds + np.array([first, 0]))
    if not any(map(len, missing)):
        return runs
    usable = covered(runs, bounds[-1, 1] + first + 1)
    for index, lag in terms:
        usable[missing[index] + lag] = False
    return runs_of(usable, bounds)


def nonempty(runs: Array) -> Array:
    return runs if len(runs) == 1 and runs.item(0) < runs.item(1) else runs[runs[:, 0] < runs[:, 1]]


def runs_of(marked: Array, bounds: Array) -> Array:
    """The start and stop of each run of marked rows within an experiment."""
    edges = np.flatnonzero(np.diff(marked, prepend=False, append=False))
    seams = bounds[1:, 0]
    return np.sort(np.concatenate([edges, seams[marked[seams] & marked[seams - 1]].repeat(2)])).reshape(-1, 2)


def covered(runs: Array, length: int) -> Array:
    """Which rows lie in a run."""
    if len(runs) < length // 1000:
        inside = np.zeros(length, bool)
        for start, stop in runs.tolist():
            inside[start:stop] = True
        return inside
    edges = np.zeros(length + 1, np.int8)
    edges[runs[:, 0]] += 1
    edges[runs[:, 1]] -= 1
    return edges[:-1].cumsum(dtype=np.int8).view(bool)


def count_rows(runs: Array) -> int:
    return int((runs[:, 1] - runs[:, 0]).sum())
