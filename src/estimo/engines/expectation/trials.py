"""Seeded trials, in batches that give the same result here, on threads or on a cluster."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np

from estimo.engines.batches import without_loading
from estimo.engines.expectation.experiment import Experiment
from estimo.engines.expectation.generator import Generator
from estimo.engines.expectation.integrand import Integrand
from estimo.engines.expectation.montecarlo import CENTRING, Tally, judged, tally
from estimo.engines.problems.base import Observations
from estimo.errors import NoEstimate, ties, warn_of_tie
from estimo.inputs import Array
from estimo.parallel import share
from estimo.parts.base import Parts

R = TypeVar("R")
FIRST_RUN = 3
_TALLIED_ON_THREADS = 10**6
_VALUES_AT_ONCE, _ROWS_AT_ONCE, _BATCHES = 2**18, 2**15, 32


def batches_of(trials: int, width: int) -> list[list[range]]:
    """The trials in runs of bounded size, in batches. Both start short, so that a slow function shows itself soon."""
    most, edges = int(np.clip(_VALUES_AT_ONCE // max(width, 1), 1, _ROWS_AT_ONCE)), [0]
    while edges[-1] < trials:
        edges.append(min(edges[-1] + min(most, max(FIRST_RUN, 31 * edges[-1])), trials))
    batches = list[list[range]]()
    for start, stop in pairwise(edges):
        if not batches or start - (first := batches[-1][0].start) >= min(first, trials // _BATCHES, _ROWS_AT_ONCE):
            batches.append([])
        batches[-1].append(range(start, stop))
    return batches


@dataclass
class Dealer:
    """Gives each run a stream of its own. The draws are `kept` once that is a dictionary."""

    experiment: Experiment
    seed: list[int]
    kept: dict[range, tuple[Array, Array]] | None = None

    def draw(self, run: range) -> tuple[Array, Array]:
        if not (rows := (self.kept or {}).get(run)):
            rows = self.experiment.draw(len(run), Generator(np.random.SFC64([*self.seed, run.start])))
            if self.kept is not None:
                self.kept[run] = rows
        return rows


class Batch(NamedTuple):
    start: int
    values: Array
    """By component and trial."""
    ties: set[str]


def run_batch(dealer: Dealer, integrand: Integrand, runs: list[range], trials: range) -> Batch:
    """Those of the `trials` that lie in these runs."""
    start, stop = max(runs[0].start, trials.start), min(runs[-1].stop, trials.stop)
    values = np.empty((integrand.width, stop - start))
    with np.errstate(all="ignore"), ties() as tied, without_loading(False):  # here as on a worker
        for run in (run for run in runs if run.start < stop and run.stop > start):
            first = max(run.start, start)
            s, x = (part[first - run.start : stop - run.start] for part in dealer.draw(run))
            part = integrand.values(s, integrand.statistic_of(x), values[:, first - start :][:, : len(s)])
            if np.isnan(part.sum()) and (undefined := np.isnan(part).any(axis=0)).any():
                raise undefined_at(x[undefined.argmax()])
    return Batch(start, values, set(tied))


def undefined_at(row: Array) -> NoEstimate:
    data = Observations.of(row[0], True) if len(row) == 1 else Observations.of(row, False) if len(row) else None
    return NoEstimate(
        f"The estimate or its cost is undefined (NaN) for {f'the {data.describe(0)}' if data else 'some values'}, "
        "which the model can give, so there is no average. Make it defined everywhere."
    )


class Draws:
    """The value of each component in each trial. They stay where they were made, and only tallies travel."""

    def __init__(self, client: Any) -> None:
        self.count, self._client = 0, client
        self._here: list[Batch] = []
        self._away: list[Parts[Batch]] = []
        self._first: list[Array] = []

    def add(self, jobs: Sequence[Callable[[], Batch]], threads: bool) -> None:
        if self._client is None:
            batches = _on_threads(lambda job: job(), jobs, threads)
            self._here += batches
            reports = list(map(_report, batches))
        else:
            from estimo.parts.cluster import from_pieces
            from estimo.parts.local import Pending

            self._away.append(from_pieces([Pending(1, job) for job in jobs], self._client).kept())
            reports = list(self._away[-1].each(lambda _, batch: _report(batch)))
        for count, first, tied in reports:
            self.count += count
            self._first.append(first)
            for message in sorted(tied):
                warn_of_tie(message)

    def means(self, change: Callable[[Array], Array] = np.asarray) -> tuple[Array, Array]:
        """The mean of each row that `change` makes of the components, and a bound on its error."""
        work = partial(_tallies, change, np.median(change(np.hstack(self._first)), axis=1), self.count)
        found = _on_threads(work, self._here, self.count >= _TALLIED_ON_THREADS)
        found += [each for parts in self._away for each in parts.each(lambda _, batch: work(batch))]
        value, error = np.reshape([judged(row) for row in zip(*found, strict=True)], (-1, 2)).T
        return value, error


def _report(batch: Batch) -> tuple[int, Array, set[str]]:
    return batch.values.shape[1], batch.values[:, : max(CENTRING - batch.start, 0)], batch.ties


def _tallies(change: Callable[[Array], Array], centres: Array, count: int, batch: Batch) -> list[Tally]:
    with np.errstate(all="ignore"):
        return [tally(row, centre, count) for row, centre in zip(change(batch.values), centres, strict=True)]


def _on_threads(work: Callable[[Any], R], items: Sequence[Any], threads: bool) -> list[R]:
    """Each thread takes the next item, since they differ in length. The error that is raised is the earliest."""
    waiting, results, errors = iter(enumerate(items)), dict[int, R](), dict[int, Exception]()

    def take(*_: int) -> None:
        try:
            for index, item in waiting:
                try:
                    results[index] = work(item)
                except Exception as error:
                    errors[index] = error
                    return
        finally:
            list(waiting)  # after an error or Ctrl-C, the other threads stop too

    share(take, len(items), 2 if threads else len(items) + 1)
    if errors:
        raise errors[min(errors)]
    return [results[index] for index in range(len(items))]
