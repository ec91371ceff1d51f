"""Signals that lie in separate files, read side by side."""

import os
from collections.abc import Iterator, Sequence

import numpy as np

from estimo.errors import DataError, listing
from estimo.inputs import Array
from estimo.io.options import Options
from estimo.io.sources import Source, open_table
from estimo.io.tables import Passed, counted
from estimo.results import show

REMEDY = "Fill it in. If no sample was lost, delete the row."


class Signal:
    """The column that FILE:COLUMN names, or the only one of FILE besides its time."""

    def __init__(self, name: str, reading: Options) -> None:
        path, _, column = name.rpartition(":")
        if os.path.lexists(name) or not path or "/" in column or os.sep in column:
            path, column = name, ""
        self.name, self.passed, self.length = name, Passed(), 0
        self.source: Source = open_table(path, reading, signal=True)
        names = [own for own in self.source.names if own != self.source.time]
        if not column and len(names) != 1:
            raise DataError(f"{path} holds {listing(map(show, self.source.names))}. Say which, as {path}:NAME.")
        self.column = self.source.resolve(column or names[0])
        self._blocks, self._left = self._read(), np.empty(0)

    def _read(self) -> Iterator[Array]:
        for piece in self.source.of([self.column]):
            table = piece.load()
            self.passed, self.length = self.passed + table.passed, self.length + table.height
            yield table.array([self.column], False, REMEDY)[:, 0]

    def take(self, count: int) -> Array:
        """The next samples: fewer only at the end."""
        parts = [self._left]
        while sum(map(len, parts)) < count and (block := next(self._blocks, None)) is not None:
            parts.append(block)
        taken, self._left = np.split(np.concatenate(parts) if parts[1:] else self._left, [count])
        return taken


class Beside:
    """Signals that start together. The last sets the length, and the others are zero after their ends."""

    def __init__(self, names: Sequence[str], reading: Options) -> None:
        self.signals = [Signal(name, reading) for name in names]
        timed = [(signal.name, step) for signal in self.signals if (step := signal.source.step)]
        for name, step in timed[1:]:
            if abs(step / timed[0][1] - 1) > 1e-5:
                rates = f"{1 / timed[0][1]:g} and {1 / step:g}"
                raise DataError(f"{timed[0][0]} and {name} have different sample rates, {rates}. Resample one of them.")

    def block(self, count: int) -> Array:
        """The next rows, with a column for each signal: none at the end."""
        last = self.signals[-1].take(count)
        others = [signal.take(len(last)) for signal in self.signals[:-1]]
        return np.column_stack([*(np.pad(own, (0, len(last) - len(own))) for own in others), last])

    def notes(self) -> list[str]:
        """What was passed over or assumed, once all has been read."""
        notes, last = [], self.signals[-1]
        for signal in self.signals:
            notes += [f"{signal.name}: {note}" for note in (*signal.source.notes, *signal.passed.notes())]
            if (lack := last.length - signal.length) > 0:
                notes.append(f"{signal.name} ends {counted(lack, 'sample')} before {last.name}, and was padded with 0.")
            elif len(signal.take(1)):
                notes.append(f"{signal.name} goes on after {last.name} ends. The rest was not used.")
        return notes
