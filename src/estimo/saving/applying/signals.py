"""Filters over a record, with their state carried from block to block."""

from collections.abc import Sequence
from copy import deepcopy
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from estimo.errors import DataError, EstimoError
from estimo.filters.fitted import FirFit, FittedFilter
from estimo.inputs import Array
from estimo.io import times
from estimo.io.tables import Table
from estimo.lstsq.columns import default_names
from estimo.lstsq.intervals import limits
from estimo.saving.applying.tasks import Block, Needs, Outputs, Settings, Shadow, Task, named_outputs

_RECENT, _AT_ONCE, _LONGEST_GAP = 64, 2**18, 10**5


class Stretch(NamedTuple):
    """Some rows, where the first lies in its file, and their times if the table has any."""

    values: Array
    place: str = ""
    clock: Array | None = None


class Signal(Task):
    """An output that is NaN is an empty cell. A sample that the time column shows to be lost is a gap with no row."""

    is_signal = True
    _clock: Array = np.empty(0)

    def run(self, values: Array) -> Outputs:
        raise NotImplementedError

    def _begin(self) -> None:
        raise NotImplementedError

    def restart(self) -> None:
        self._clock = np.empty(0)
        self._begin()

    def prepare(self, table: Table, columns: Sequence[str]) -> Stretch:
        values, spacing = table.array(columns, True), table.passed.spacing
        clock = table.elapsed(spacing.name) if spacing else None
        if spacing and clock is not None and np.isfinite(origin := spacing.first - clock[0]):
            clock = clock + origin  # timestamps count from the start of each block
        return Stretch(values, table.place(0) if table.height else "", clock)

    def _places(self, clock: Array) -> Array | None:
        """Those of the rows among even samples. The last block's times show a gap at the seam."""
        past = self._clock if (times.steps_of(np.r_[self._clock[-1:], clock[0]]) > 0).all() else self._clock[:0]
        self._clock = (whole := np.r_[past, clock])[-_RECENT:].copy()
        if (found := times.places(whole)) is None:
            return None
        # `places` shortens long gaps, through which a state would drift further.
        jumps = np.round(times.steps_of(whole) / times.usual_step(whole)).clip(max=_LONGEST_GAP)
        return np.r_[1, np.where(np.diff(found) > 1, jumps, 1)][len(past) :].astype(int).cumsum() - 1

    def _spread(self, values: Array, places: Array) -> Outputs:
        """A run at a time, since the gaps may far outnumber the rows."""
        parts = []
        for start in range(0, places[-1] + 1, _AT_ONCE):
            rows = slice(*np.searchsorted(places, [start, start + _AT_ONCE]))
            even = np.full((min(_AT_ONCE, places[-1] + 1 - start), values.shape[1]), np.nan, values.dtype)
            even[at := places[rows] - start] = values[rows]
            parts.append({name: column[at] for name, column in self.run(even).items()})
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def finish(self, prepared: Stretch) -> Block:
        values, place, clock = prepared
        places = None if clock is None else self._places(clock)
        gaps = 0 if places is None else int((np.diff(places, prepend=-1) > 1).sum())
        try:
            with np.errstate(all="ignore"):
                outputs = self.run(values) if places is None else self._spread(values, places)
        except EstimoError as error:
            where = f"{place} or later, counting samples from there{' with those that the times skip' * bool(gaps)}"
            raise DataError(f"{where}: {error}" if place else str(error)) from None
        return Block(outputs, int(np.isnan(values).any(axis=1).sum()), gaps=gaps)


def _channels(found: Any) -> tuple[str, ...]:
    return default_names("x", found._layout.channels or 1, not found._layout.channels)


class _Line:
    """A delay line that starts from rest. Gaps enter it as zeros, and spoil the outputs until they have left."""

    def __init__(self, length: int, channels: int) -> None:
        self.past, self._shadow = np.zeros((length, channels)), Shadow(length)

    def extended(self, x: Array) -> tuple[Array, Array]:
        """The past and then the block, and which of its outputs are spoilt."""
        gaps = np.isnan(x)
        whole = np.concatenate([self.past, np.where(gaps, 0, x)])
        self.past = whole[len(x) :].copy()
        return whole, self._shadow.over(np.asarray(gaps.any(axis=1)))


class Convolving(Signal):
    def __init__(self, fir: FittedFilter, settings: Settings) -> None:
        self._fir, self._level, self.needs = fir, settings.level, Needs(_channels(fir))
        self.uses = ["level"] * isinstance(fir, FirFit)
        self._begin()

    def _begin(self) -> None:
        self._line = _Line(self._fir._layout.taps - 1 + getattr(self._fir, "_steps", 0), len(self.needs.names))

    def run(self, values: Array) -> Outputs:
        fir, (whole, is_spoilt), lead = self._fir, self._line.extended(values), len(self._line.past)
        x = whole if fir._layout.channels else whole[:, 0]
        found = {"output": fir.predict(x)[lead:]}
        if self._level and isinstance(fir, FirFit):
            errors = np.sqrt(fir.predictive_variance(x)[lead:])
            found["low"], found["high"] = limits(found["output"], errors, np.inf, self._level).T
        return {name: np.where(is_spoilt, np.nan, column) for name, column in found.items()}


class Adapting(Signal):
    """Where a value is missing, the filter is given its own output as the desired one, and so holds its weights."""

    def __init__(self, adaptive: Any) -> None:
        self._first, self.needs = adaptive, Needs(adaptive._signals or (*_channels(adaptive), "d"), True)
        self._begin()

    def _begin(self) -> None:
        self.state = deepcopy(self._first)
        self._line = _Line(self.state.taps - 1, len(self.needs.names) - 1)
        self._line.past = self.state._recent()

    def run(self, values: Array) -> Outputs:
        adaptive, d = self.state, values[:, -1]
        (whole, is_spoilt), lead = self._line.extended(values[:, :-1]), adaptive.taps - 1
        x, is_held = whole if adaptive.channels else whole[:, 0], is_spoilt | np.isnan(d)
        edges, parts = [0, *(np.flatnonzero(np.diff(is_held)) + 1), len(d)], []
        for start, stop in pairwise(edges):
            desired = d[start:stop]
            if is_held[start : start + 1].any():
                desired = FittedFilter("", adaptive._layout, adaptive.weights).predict(x[start : stop + lead])[lead:]
            parts.append(adaptive.run(x[start + lead : stop + lead], desired).output)
        output = np.where(is_spoilt, np.nan, np.concatenate(parts))
        return {"output": output, "error": d - output}


class Tracking(Signal):
    """A missing measurement is no loss of a row: the state is then predicted."""

    def __init__(self, kalman: Any) -> None:
        system = kalman._system
        self._first, self._sensors, inputs = kalman, system.m // system.pair, system.inputs // system.pair
        names = (*default_names("z", self._sensors, self._sensors == 1), *default_names("u", inputs, inputs == 1))
        self.needs, self.width = Needs(names, inputs > 0), (system.n + 2) ** 2
        self._begin()

    def _begin(self) -> None:
        self.state = deepcopy(self._first)

    def prepare(self, table: Table, columns: Sequence[str]) -> Stretch:
        table.array(columns[self._sensors :], False, "A Kalman filter needs every input.")
        return super().prepare(table, columns)

    def run(self, values: Array) -> Outputs:
        z, u = np.split(values, [self._sensors], axis=1)
        track = self.state.run(z, u if u.shape[1] else None)
        labels, sd = default_names("x", track.mean.shape[1], False), np.sqrt(track.var)
        mean = np.where(sd < np.inf, track.mean, np.nan)  # that of a state which is still diffuse means nothing
        return named_outputs("mean", labels, mean) | named_outputs("sd", labels, sd)
