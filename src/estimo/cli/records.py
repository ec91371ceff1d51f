"""The files of estimo identify as a record, with a file for each experiment."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from estimo.cli.reading import notes
from estimo.errors import DataError, listing
from estimo.io.cells import Passed, counted
from estimo.io.sources import PIECE, Source
from estimo.io.tables import Piece
from estimo.io.times import places
from estimo.parts.base import Parts
from estimo.parts.local import Pending
from estimo.sysid.channels import read_channels
from estimo.sysid.windows import Part, RecordInParts

_SMALL_FILE, _PROBE, _VALUES_IN_PART = 2**22, 2**18, 2**18
_BYTES_FOR_SAMPLE, _BYTES_FOR_VALUE = 200, 40
"""About what it takes to choose a model in memory."""


class _About(NamedTuple):
    number: int
    file: int
    passed: Passed
    empty_lines: list[int]
    filled: int
    """The samples that the time column shows to be lost."""


def _load(piece: Piece, number: int, columns: Sequence[str], sides: Sequence[tuple[str, ...]]) -> Part:
    table = piece.load(columns)
    values = table.samples(columns).to_numpy(order="fortran")
    about = _About(number, piece.file, table.passed, table.empty_lines[:9], len(values) - table.height)
    blocks = np.split(values, [len(sides[0])], axis=1) if len(values) else []
    named = zip(blocks, sides, strict=False)
    channels = [replace(read_channels(block, listing(names)), names=names, labels=names) for block, names in named]
    return Part(piece.file, channels, about)


@dataclass
class Pieces:
    """Those of a source, which load as parts. `sides` name the outputs, and then any inputs."""

    source: Source
    sides: Sequence[tuple[str, ...]]

    @cached_property
    def _size(self) -> int:
        """Smaller pieces for a compact format, since it is the values that take the memory."""
        if self.source.size < _PROBE:
            return PIECE
        rows = next(self.source.pieces(_PROBE)).load([self.source.resolve(self.sides[0][0])]).height
        return min(PIECE, _PROBE * _VALUES_IN_PART // max(rows * sum(map(len, self.sides)), 1))

    def __iter__(self) -> Iterator[Pending[Part]]:
        columns = [self.source.resolve(name) for names in self.sides for name in names]
        for number, piece in enumerate(self.source.pieces(self._size)):
            yield Pending(piece.size, partial(_load, piece, number, columns, self.sides))

    def require_room(self, advice: str) -> None:
        """Refuse, from the first piece alone, a record that the memory could not hold while a model is chosen."""
        if self.source.size < _SMALL_FILE or not hasattr(os, "sysconf"):
            return
        first = next(iter(self))
        rows = sum(side.lengths[0] for side in first.load().sides[:1]) * self.source.size / max(first.size, 1)
        needed = rows * (_BYTES_FOR_SAMPLE + _BYTES_FOR_VALUE * sum(map(len, self.sides)))
        if needed > (memory := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")) / 2:
            raise DataError(
                f"Choosing a model from about {float(f'{rows:.2g}'):,.0f} samples would take {needed / 1e9:.2g} GB of "
                f"memory, and this machine has {memory / 1e9:.2g}. {advice}"
            )


def _after_gap(gaps: dict[int, int], part: Part) -> Part:
    if not (lost := gaps.get(part.about.number)):
        return part
    padded = (np.pad(side.values, [(0, 0), (lost, 0)], constant_values=np.nan) for side in part.sides)
    pairs = zip(part.sides, padded, strict=True)
    sides = [replace(side, values=values, lengths=[values.shape[1]], gapped=True) for side, values in pairs]
    return Part(part.experiment, sides, part.about._replace(filled=part.about.filled + lost))


def _gaps_at_seams(abouts: Sequence[_About], step: float | None) -> dict[int, int]:
    """The samples that were lost between one piece and the next, which neither can see."""
    gaps, timed = {}, [about for about in abouts if about.passed.spacing]
    for earlier, later in pairwise(timed if step else ()):
        before: Any = earlier.passed.spacing
        after: Any = later.passed.spacing
        times = np.r_[before.last - np.arange(10.0)[::-1] * (step or 0), after.first]
        if earlier.file == later.file and (found := places(times)) is not None:
            gaps[later.number] = int(found[-1] - found[-2] - 1)
    return gaps


def read_record(
    source: Source, parts: Parts[Part], offset: bool, dt: float, is_fitted: bool = True
) -> tuple[RecordInParts, list[str]]:
    """With what was passed over or assumed in reading it."""
    record = RecordInParts(parts := parts.kept(), offset, dt, is_fitted)
    if gaps := _gaps_at_seams(record.abouts, source.step):
        record = RecordInParts(parts.then(partial(_after_gap, gaps)), offset, dt, is_fitted)
    abouts: list[_About] = record.abouts
    said = notes(source, sum((about.passed for about in abouts), Passed()))
    if filled := sum(about.filled for about in abouts):
        said.append(f"Took the gaps in time as {counted(filled, 'lost sample')}, so the rows around are not joined.")
    for file, path in enumerate(source.paths):
        if lines := [line for about in abouts if about.file == file for line in about.empty_lines]:
            shown = ", ".join(map(str, lines[:8])) + " and more" * bool(lines[8:])
            said.append(f"{path} has empty lines: {shown}. Each is taken as a lost sample. Remove any that is not.")
    return record, said
