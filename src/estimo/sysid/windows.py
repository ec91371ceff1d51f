"""A record in parts, each of which is worked on in a window that overlaps its neighbours."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from estimo.errors import DataError
from estimo.inputs import Array
from estimo.lazy import cached
from estimo.lstsq.blocks import renumbered
from estimo.lstsq.gram import Gram
from estimo.lstsq.lagged import Term
from estimo.lstsq.runs import nonempty
from estimo.parts.base import Parts, R
from estimo.parts.merging import total
from estimo.sysid.channels import Channels, experiments_of, read_channels
from estimo.sysid.records import Like, Record, checked_step

_USUAL_OVERLAP = 96
"""It serves every test of an ordinary model, so that the overlaps are fetched once."""


class Part(NamedTuple):
    """Consecutive samples of one experiment. `sides` are y and any u, and `about` adds up over the parts."""

    experiment: int
    sides: list[Channels]
    about: Any = None

    @classmethod
    def read(cls, experiment: int, y: Any, u: Any, like: Like | None = None) -> "Part":
        given = zip((y, u), "yu", like or (None, None), strict=True)
        return cls(experiment, [read_channels(*side) for side in given if side[0] is not None and len(y)])

    def samples(self, start: int, stop: int) -> Array:
        return np.vstack([side.values[:, start:stop] for side in self.sides])


class _Survey(NamedTuple):
    part: Part
    """Without its values."""
    sums: Array
    counts: Array
    unbroken: int
    """How many of the last samples have all their inputs."""
    first: Array
    last: Array


def _ends(reach: int, part: Part) -> tuple[Array, Array]:
    length = part.sides[0].lengths[0]
    return part.samples(0, reach), part.samples(max(length - reach, 0), length)


def _survey(_: int, part: Part) -> _Survey | Part:
    if not part.sides:
        return part
    sums = [(np.nansum if side.gapped else np.sum)(side.values, axis=1) for side in part.sides]
    length, inputs = part.sides[0].lengths[0], part.sides[-1]
    counts = [length - np.isnan(side.values[:, : length * side.gapped]).sum(axis=1) for side in part.sides]
    gaps: Any = np.flatnonzero(np.isnan(inputs.values).any(axis=0)) if part.sides[1:] and inputs.gapped else []
    bare = part._replace(sides=[replace(side, values=side.values[:, :0].copy()) for side in part.sides])
    unbroken = length - 1 - int(gaps[-1]) if len(gaps) else length
    return _Survey(bare, np.concatenate(sums), np.concatenate(counts), unbroken, *_ends(_USUAL_OVERLAP, part))


def _joined(sides: Sequence[Channels], lengths: list[int]) -> Channels:
    if odd := next((side for side in sides if side.names != sides[0].names), None):
        raise DataError(f"Every part must have the same columns, but one has {sides[0].names} and one {odd.names}.")
    lows, highs = np.fmin.reduce([side.lows for side in sides]), np.fmax.reduce([side.highs for side in sides])
    rounding, gapped = max(side.rounding for side in sides), any(side.gapped for side in sides)
    return replace(
        sides[0], lengths=lengths, rounding=rounding, lows=lows.tolist(), highs=highs.tolist(), gapped=gapped
    )


class Window(Record):
    """A part with samples of its neighbours on either side, in the frame of the whole record."""

    def __init__(self, whole: Record, values: Array, start: int, core: slice, bounds: Array) -> None:
        rows = [values[: whole.outputs], values[whole.outputs :]]
        y, *u = (replace(side, values=own) for side, own in zip(whole.sides(), rows, strict=False))
        super().__init__(y, u[0] if u else None, whole.offset, whole.dt, list(values), bounds - start)
        self.start, self.core, self.frame = start, core, whole.frame

    def owned(self, runs: Array) -> Array:
        return nonempty(runs.clip(self.core.start, self.core.stop))


def _in_window(work: Callable[..., R], whole: Record, place: Any, part: Part) -> R | None:
    if place is None:
        return None
    start, before, after, bounds, notes = place
    core = slice(before.shape[1], before.shape[1] + part.sides[0].lengths[0])
    values = np.empty((len(before), core.stop + after.shape[1]))
    values[:, : core.start], values[:, core.stop :] = before, after
    np.concatenate([side.values for side in part.sides], out=values[:, core])
    return work(Window(whole, values, start, core, bounds), *notes)


class RecordInParts(Record):
    """Its `signals` are empty. Parts without samples are passed over, and are not counted among the `edges`.

    The parts are gone through many times, so they should be `kept`.
    """

    is_in_parts = True

    def __init__(self, parts: Parts[Part], offset: bool, dt: float, is_fitted: bool = True) -> None:
        step = checked_step(offset, dt)
        self._parts = parts
        found = list(self._parts.each(_survey))
        self.abouts = [(each.part if isinstance(each, _Survey) else each).about for each in found]
        self._is_filled = [isinstance(each, _Survey) for each in found]
        if not (surveys := [each for each in found if isinstance(each, _Survey)]):
            raise DataError("y is empty.")
        self.experiments = np.unique([each.part.experiment for each in surveys], return_inverse=True)[1]
        """That of each part."""
        sizes = [each.part.sides[0].lengths[0] for each in surveys]
        self.edges, self.unbroken = np.cumsum([0, *sizes]), [each.unbroken for each in surveys]
        lengths = np.bincount(self.experiments, sizes).astype(np.intp)
        y, *u = (_joined(side, lengths.tolist()) for side in zip(*(each.part.sides for each in surveys), strict=True))
        bounds = np.column_stack([lengths.cumsum() - lengths, lengths.cumsum()])
        super().__init__(y, u[0] if u else None, bool(offset), step, [*y.values, *(u[0].values if u else ())], bounds)
        self._counts = np.sum([each.counts for each in surveys], axis=0)
        self._means = np.sum([each.sums for each in surveys], axis=0) / np.maximum(self._counts, 1)
        self._reach, self._ends = _USUAL_OVERLAP, [(each.first, each.last) for each in surveys]
        if is_fitted:
            self.require_movement()

    @property
    def length(self) -> int:
        return int(self.edges[-1])

    def means(self) -> Array:
        return self._means

    def centred_means(self) -> Array:
        return (self._means - self.frame[0]) / self.frame[1] * self._counts / self.length

    def gram(self, terms: Sequence[Term], runs: Array | None = None) -> Gram:
        assert runs is None
        return self.total(lambda window: window.gram(terms), max(lag for _, lag in terms))

    def total(self, work: Callable[[Record], R], before: int = 0, after: int = 0, stop: int | None = None) -> R:
        return total(self.each(work, before, after, stop))

    @cached
    def _outline(self) -> Record:
        """What a window needs of the whole."""
        y, *u = (replace(side, lengths=[]) for side in self.sides())
        outline = Record(y, u[0] if u else None, self.offset, self.dt, self.signals, self.bounds[:0])
        outline.frame = self.frame
        return outline

    def each(
        self, work: Callable[..., R], before: int = 0, after: int = 0, stop: int | None = None, notes: Any = None
    ) -> Iterator[R]:
        """`work(window)` for each part that starts before `stop`, or `work(window, note)` with the part's own note."""
        count = len(self.edges) - 1 if stop is None else max(int(np.searchsorted(self.edges[:-1], stop)), 1)
        ends = self._overlaps(max(before, after), min(int(self.edges[count]) + after, self.length))
        befores = _trailing([last for _, last in ends], before)
        afters = [rows[:, ::-1] for rows in _trailing([first[:, ::-1] for first, _ in ends[::-1]], after)[::-1]]
        places = []
        for k in range(count):
            start, end = self.edges[k] - befores[k].shape[1], self.edges[k + 1] + afters[k].shape[1]
            bounds = self.bounds[(self.bounds[:, 1] > start) & (self.bounds[:, 0] < end)].clip(start, end)
            places.append((int(start), befores[k], afters[k], bounds, () if notes is None else (notes[k],)))
        return self._over(partial(_in_window, work, self._outline), places)

    def _over(self, work: Callable[[Any, Part], R | None], notes: Sequence[Any]) -> Iterator[R]:
        """The first parts that have samples, as many as there are notes."""
        waiting = iter(notes)
        results = self._parts.each_with(work, [next(waiting, None) if filled else None for filled in self._is_filled])
        wanted: Iterator[Any] = (result for result, filled in zip(results, self._is_filled, strict=True) if filled)
        return wanted if len(notes) == len(self.edges) - 1 else islice(wanted, len(notes))

    def _overlaps(self, reach: int, stop: int) -> list[tuple[Array, Array]]:
        """The first and last samples of the parts that start before `stop`."""
        count = int(np.searchsorted(self.edges[:-1], stop))
        if reach <= self._reach:
            return self._ends[:count]
        ends = list(self._over(lambda note, part: note and _ends(note, part), [reach] * count))
        if count == len(self._ends):
            self._reach, self._ends = reach, ends
        return ends

    def gathered(self, most: int | None = None) -> Record:
        """The whole in memory, or its first samples."""
        values = np.empty((len(self.signals), length := min(most or self.length, self.length)))
        for start, rows in zip(self.edges, self.each(lambda window: window.signals, stop=length), strict=False):
            for whole, own in zip(values, rows, strict=True):
                whole[start : start + len(own)] = own[: length - start]
        bounds = self.bounds[self.bounds[:, 0] < length].clip(max=length)
        shape: dict[str, Any] = {"lengths": np.diff(bounds)[:, 0].tolist(), "listed": len(bounds) > 1}
        blocks = np.split(values, [self.outputs])
        y, *u = (replace(side, values=own, **shape) for side, own in zip(self.sides(), blocks, strict=False))
        return Record(y, u[0] if u else None, self.offset, self.dt, list(values), bounds)


def _trailing(lasts: Sequence[Array], reach: int) -> list[Array]:
    """For each part the last `reach` columns of all that came before it, however many parts that takes."""
    found = [lasts[0][:, :0]]
    for last in lasts[:-1]:
        joined = np.hstack([found[-1], last[:, max(last.shape[1] - reach, 0) :]])
        found.append(joined[:, max(joined.shape[1] - reach, 0) :])
    return found


def on_dask(y: Any, u: Any, offset: bool, dt: float, client: Any, like: Like | None = None) -> RecordInParts:
    """From Dask collections, or from data in memory and a client. A list stands for experiments."""
    from estimo.parts.partitions import Partition, from_each

    outputs = experiments_of(y)
    inputs = [None] * len(outputs) if u is None else experiments_of(u)
    if len(inputs) != len(outputs):
        raise DataError(f"y holds {len(outputs)} experiments and u holds {len(inputs)}. A list stands for experiments.")
    if like and (u is None) != (like[1] is None):
        raise DataError("The other data must have an input u if, and only if, the fitted data have one.")

    def read(partition: Partition) -> Part:
        try:
            return Part.read(**partition.values, like=like)
        except DataError as error:
            place = f"That is in experiment {partition.values['experiment']}." * (len(outputs) > 1)
            raise renumbered(error, partition.start.__add__, place) from None

    calls = [{"y": y, "u": u, "experiment": k} for k, (y, u) in enumerate(zip(outputs, inputs, strict=True))]
    return RecordInParts(from_each(calls, client).then(read).kept(), offset, dt, not like)
