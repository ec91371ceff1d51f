"""The fit of an ARX model's simulation and prediction to a record in parts.

A stretch that runs through several parts has a state at each seam: the model's last outputs. A first pass finds how
each part carries the state on, and what its samples say of it. A second runs each part from its own.
"""

from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from estimo.inputs import Array
from estimo.kernels.recursions import innovate
from estimo.lstsq.polynomials import ONE
from estimo.sysid import running
from estimo.sysid.predicting import MOST_FREE, stretches
from estimo.sysid.records import Record
from estimo.sysid.system import System
from estimo.sysid.windows import RecordInParts


class _Piece(NamedTuple):
    """What a part holds of a stretch, after up to `history` samples from before it."""

    y: Array
    u: Array
    overlap: int
    is_continued: bool
    is_last: bool
    """Whether it reaches the end of the part."""
    place: int
    """That of its first own sample in the part."""
    age: int
    """That sample's place in the stretch, if that is under `history`."""


class _Link(NamedTuple):
    """For a piece that may be a part of its stretch. A state is counted from the outputs as they were measured."""

    is_continued: bool
    steps: int
    end: Array
    """The state that it leaves if it starts from 0."""
    factors: list[Array]
    """By output, a factor of the Gram matrix of the responses to the state and of the error."""
    lows: Array
    highs: Array


class _Runner:
    def __init__(self, system: System, history: int, levels: Array) -> None:
        self.system, self.history, self.levels = system, history, levels
        self.order = system.A.shape[2] - 1
        self.size, self.memory = self.order * system.outputs, system.settling(1e-18, 2**62)

    def pieces(self, window: Record) -> list[_Piece]:
        y, u, core = window.y.values.T, np.reshape(window.signals[window.outputs :], (-1, window.length)).T, window.core
        found = []
        for start, stop in stretches(window).tolist():
            if stop > core.start:
                first, own = max(start, core.start - self.history), max(start, core.start)
                about = own - first, start < core.start, stop == core.stop, own - core.start, own - start
                found.append(_Piece(y[first:stop], u[first:stop], *about))
        return found

    def _measured(self, y: Array) -> Array:
        return np.where(np.isnan(y), self.levels, y)

    def _run(self, first: Array, drive: Array) -> Array:
        outputs = np.full(drive.shape, np.nan)
        outputs[: len(first)] = first[: len(drive)]
        innovate(outputs, np.zeros(drive.shape), drive, self.system.left_side, ONE, self.history)
        return outputs

    def simulated(self, y: Array, u: Array, state: Array | None = None) -> Array:
        first = self._measured(y[: self.history])
        if state is not None:
            moved = first[self.history - self.order :]
            moved += state.reshape(self.order, len(self.levels))[: len(moved)]
        return self._run(first, np.ascontiguousarray(self.system.drive(u) + self.system.offset))

    def links(self, window: Record, age: int) -> tuple[int, list[_Link]]:
        """How many stretches start in the part, and the links of those at its ends. `age` is that of the first."""
        pieces = self.pieces(window)
        with np.errstate(all="ignore"):
            links = [self._link(p, age * p.is_continued) for p in pieces if p.is_continued or p.is_last]
        return sum(not piece.is_continued for piece in pieces), links

    def _link(self, piece: _Piece, age: int) -> _Link:
        y, u, history, factors = piece.y, piece.u, self.history, []
        skipped = max(len(y) - history - self.memory, 0)
        end = (self.simulated(y[skipped:], u[skipped:]) - self._measured(y[skipped:]))[::-1][: self.order][::-1]
        head = min(len(y), piece.overlap + min(self.memory + history, running._LONGEST_HEAD) - age)
        if head > piece.overlap and self.size:
            units = np.eye(history * y.shape[1])[(history - self.order) * y.shape[1] :].reshape(self.size, history, -1)
            columns = [self._run(unit, np.zeros(y[:head].shape)) for unit in units]
            table = np.array([*columns, y[:head] - self.simulated(y[:head], u[:head])])[:, piece.overlap :].T
            known = ~np.isnan(y[piece.overlap : head].T)
            factors = [np.asarray(np.linalg.qr(rows[used], mode="r")) for rows, used in zip(table, known, strict=True)]
        end = end.ravel() if len(y) > history else np.zeros(self.size)
        extremes = [[reduce(column) for column in y.T] for reduce in (np.fmin.reduce, np.fmax.reduce)]
        return _Link(piece.is_continued, max(len(y) - history, 0), end, factors, *np.array(extremes))

    def states(self, links: list[_Link]) -> list[Array]:
        """The state at the start of each link of one stretch, from the first that brings it nearest to the record."""
        step, outputs = np.eye(self.size + 1, k=self.system.outputs)[:-1, :-1], self.system.outputs
        step[-outputs:] = -self.system.A[:, :, :0:-1].transpose(0, 2, 1).reshape(outputs, -1)[: self.size]
        carries = [np.linalg.matrix_power(step, link.steps) for link in links]
        spreads = np.fmax.reduce([link.highs for link in links]) - np.fmin.reduce([link.lows for link in links])
        gain, shift, rows = np.eye(self.size), np.zeros(self.size), [np.zeros((1, self.size + 1))]
        for link, carry in zip(links, carries, strict=True):
            for factor, spread in zip(link.factors, np.where(spreads > 0, spreads, 1.0), strict=False):
                rows.append(np.c_[factor[:, :-1] @ gain, factor[:, -1] - factor[:, :-1] @ shift] / spread)
            gain, shift = carry @ gain, carry @ shift + link.end
        table = np.vstack(rows)
        sizes, states = np.abs(table[:, :-1]).max(axis=0) + np.finfo(float).tiny, [np.full(self.size, np.nan)]
        if np.isfinite(table).all():
            states = [np.linalg.lstsq(table[:, :-1] / sizes, table[:, -1], rcond=1e-14)[0] / sizes]
        for link, carry in zip(links[:-1], carries, strict=False):
            states.append(carry @ states[-1] + link.end)
        return states

    def misfits(self, free: int, window: Record, note: Any) -> Any:
        """By kind of fit, or None after an overflow; and the last outputs, with predictions in their gaps."""
        if note is None:
            return None
        states, filled, y = iter(note[0]), note[1], window.y.values.T[window.core]
        curves = {name: np.full(y.shape, np.nan) for name in ("simulation", "one_step")[not window.inputs :]}
        overflows, last = set(), None
        with np.errstate(all="ignore"):
            for piece in self.pieces(window):
                known = np.vstack([filled, piece.y[len(filled) :]]) if piece.overlap and filled is not None else piece.y
                found = {"one_step": running.predict(self.system, known, piece.u, 1, self.history)}
                if window.inputs and (piece.is_continued or piece.is_last):
                    found["simulation"] = self.simulated(piece.y, piece.u, next(states))
                elif window.inputs:
                    found["simulation"] = running.simulate_fitted(self.system, piece.y, piece.u)
                tail = slice(max(len(known) - self.history, 0), None)
                if piece.is_last and np.isnan(piece.y[tail]).any():
                    last = np.where(np.isnan(known[tail]), found["one_step"][tail], known[tail])
                for name, values in found.items():
                    if not (np.isfinite(values) | (name == "one_step" and np.isnan(known))).all():
                        overflows.add(name)
                    skipped, stop = max(free - piece.age, 0), piece.place + len(values) - piece.overlap
                    curves[name][piece.place + skipped : stop] = values[piece.overlap + skipped :]
            return {name: None if name in overflows else running.misfits(y, c) for name, c in curves.items()}, last


def _percent(misfits: list[Any], experiments: Array) -> Any:
    values = running.fit_percent(
        misfits[first:last] for first, last in pairwise([0, *np.bincount(experiments).cumsum()])
    )
    return values if len(values) > 1 else float(values[0])


def _states(runner: _Runner, record: RecordInParts) -> tuple[int, list[list[Array]]]:
    """The number of stretches, and for each part the simulation's state at each of its links."""
    ages, sizes = [0], np.diff(record.edges).tolist()
    for k, unbroken in enumerate(record.unbroken[:-1]):
        ages.append(
            (unbroken + ages[-1] * (unbroken == sizes[k])) * (record.experiments[k] == record.experiments[k + 1])
        )
    counts, links = zip(*record.each(runner.links, runner.history + 1, notes=ages), strict=True)
    chains = list[list[_Link]]()
    for link in (link for own in links for link in own):
        chains += [[]] * (not link.is_continued)
        chains[-1].append(link)
    states = (state for chain in chains for state in runner.states(chain))
    return sum(counts), [[next(states) for _ in own] for own in links]


def fits_in_parts(system: System, history: int, record: RecordInParts) -> dict[str, Any]:
    """As `fits_on`, for a model without C, D or F."""
    runner, parts = _Runner(system, history, record.means()[: record.outputs]), len(record.experiments)
    with np.errstate(all="ignore"):
        count, states = _states(runner, record) if record.inputs else (len(record.bounds), [[]] * parts)
        work = partial(runner.misfits, history * (history * count > MOST_FREE * record.samples))
        found: list[Any] = [None] * parts
        given: list[Any] = [None] * parts
        waiting = set(range(parts))
        # A gap in the outputs at a seam is filled by a prediction, which the next part must then be run from.
        while waiting:
            notes = [(states[k], given[k]) if k in waiting else None for k in range(parts)]
            found = [new or old for new, old in zip(record.each(work, history + 1, notes=notes), found, strict=True)]
            lasts = [None, *(last for _, last in found[:-1])]
            waiting = {k for k in range(parts) if not _is_same(lasts[k], given[k])}
            given = lasts
        kinds = {name: [misfits[name] for misfits, _ in found] for name in found[0][0]}
        return {name: _percent(each, record.experiments) for name, each in kinds.items() if all(each)}


def _is_same(some: Array | None, others: Array | None) -> bool:
    return some is others if some is None or others is None else np.array_equal(some, others, equal_nan=True)
