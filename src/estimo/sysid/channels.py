"""One argument's signals, such as y or u: read, checked and copied."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from estimo.errors import DataError
from estimo.inputs import Array
from estimo.kernels.gram import DOUBLE_ROUNDING, LARGEST
from estimo.kernels.signals import extent
from estimo.lstsq.columns import Columns, default_names, spans
from estimo.lstsq.polynomials import as_signal, on_signals

MOST_CHANNELS = 64


@dataclass(frozen=True)
class Signature:
    """What a model remembers of an argument, such as y or u, to read others like it."""

    names: tuple[str, ...]
    labels: tuple[str, ...] | None
    flat: bool


@dataclass
class Channels:
    """One argument, such as y or u: a row of `values` for each column, with the experiments end to end."""

    values: Array
    lengths: list[int]
    names: tuple[str, ...]
    labels: tuple[str, ...] | None
    flat: bool
    """Whether it came as 1-D."""
    listed: bool
    """Whether it came as a list of experiments."""
    rounding: float
    lows: Sequence[float]
    highs: Sequence[float]
    gapped: bool

    @property
    def signature(self) -> Signature:
        return Signature(self.names, self.labels, self.flat)

    def place(self, row: int, column: int) -> str:
        experiment = int(np.searchsorted(np.cumsum(self.lengths), row, "right"))
        place = f"Sample {row - sum(self.lengths[:experiment])} (counting from 0) of {self.names[column]}"
        return place + f" in experiment {experiment}" * (len(self.lengths) > 1)

    def shaped(self, values: Array, flat: bool) -> Any:
        """Samples by channels in the form that this argument had: one array, or a list of them."""
        values = values[:, 0] if flat else values
        return self.split(values) if self.listed else values

    def split(self, values: Array) -> list[Array]:
        """The rows of each experiment."""
        if len(self.lengths) == 1:
            return [values]
        return [values[start:stop] for start, stop in pairwise(accumulate(self.lengths, initial=0))]


def read_channels(data: Any, name: str, like: Signature | None = None, most: int = MOST_CHANNELS) -> Channels:
    """A copy of the user's signals. With `like`, the columns must be the same as its own, and may be a view."""
    is_plain = type(data) is np.ndarray and data.ndim == 1 and data.dtype == float and len(data)
    if is_plain and (not like or len(like.names) == 1):  # the checks below would take as long as a short fit
        values, labels = as_signal(data) if like else data.copy(), like.labels if like else None
        low, high = on_signals(extent, 1)(values)
        if -LARGEST <= low <= high <= LARGEST:
            names = labels or default_names(name, 1, True)
            return Channels(
                values[None], [len(data)], names, labels, True, False, DOUBLE_ROUNDING, [low], [high], False
            )
    listed = _is_list_of_experiments(data)
    parts = [Columns(part, f"{name}[{k}]") for k, part in enumerate(data)] if listed else [Columns(data, name)]
    first = parts[0]
    labels, count = (like.labels, len(like.names)) if like else (first.labels, first.count)
    for part in parts:
        if not (part.rows and part.count):
            raise DataError(f"{part.name} is empty.")
        if part.count > most and not (like and labels and part.labels):
            raise DataError(
                f"{part.name} has {part.count} columns; the limit is {most}. Time runs down the rows: transpose it, or "
                "give several experiments as a list of arrays."
            )
        if part.is_complex:
            raise DataError(f"{part.name} is complex. Identification takes real signals; es.filters fits complex ones.")
        part.match(labels, count, others_allowed=like is not None)
    lengths = [part.rows for part in parts]
    values = np.empty((count, sum(lengths)))
    for part, top in zip(parts, accumulate(lengths, initial=0), strict=False):
        for start, stop in spans(0, part.rows, count, 2**24):
            values[:, top + start : top + stop] = part.block(start, stop).T
    lows, highs = zip(*map(on_signals(extent, 1), values), strict=True)
    gapped = not all(abs(end) <= LARGEST for end in lows + highs)
    if gapped:
        for part in parts:
            block = part.block(0, part.rows)
            part.check(np.where(np.isnan(block), 0.0, block), 0)
        lows, highs = np.fmin.reduce(values, axis=1).tolist(), np.fmax.reduce(values, axis=1).tolist()
        gapped = bool(np.isnan(values).any())
    names = labels or default_names(name, count, count == 1)
    rounding = max(float(part.rounding.max()) for part in parts)
    return Channels(values, lengths, names, labels, first.flat, listed, rounding, lows, highs, gapped)


def experiments_of(data: Any) -> list[Any]:
    return list(data) if _is_list_of_experiments(data) else [data]


def _is_list_of_experiments(data: Any) -> bool:
    """Nested lists of one length are the rows of a table. Any other list of sequences is a list of experiments."""
    if not (isinstance(data, list | tuple) and data and hasattr(data[0], "__len__")):
        return False
    if not all(hasattr(item, "__len__") and getattr(item, "shape", None) != () for item in data):
        return False
    if all(isinstance(item, list | tuple | str) for item in data):
        return not isinstance(data[0], str) and (len(data[0]) > MOST_CHANNELS or len(set(map(len, data))) > 1)
    return True


def require_aligned(outputs: Channels, other: Channels, name: str) -> None:
    if other.lengths == outputs.lengths:
        return
    if len(other.lengths) != len(outputs.lengths):
        raise DataError(
            f"y holds {len(outputs.lengths)} experiments and {name} holds {len(other.lengths)}. A list stands for "
            "experiments; give several signals as the columns of one array, as np.column_stack makes."
        )
    for k, (ours, theirs) in enumerate(zip(outputs.lengths, other.lengths, strict=True)):
        if ours != theirs:
            place = f" in experiment {k} (counting from 0)" * outputs.listed
            hint = " Time runs down the rows: transpose it." * (
                len(other.names) == ours or len(outputs.names) == theirs
            )
            raise DataError(f"y has {ours} samples and {name} has {theirs}{place}; the lengths must be equal.{hint}")


def require_unbroken(channels: Channels, advice: str) -> None:
    if channels.gapped:
        row, column = np.argwhere(np.isnan(channels.values.T))[0]
        raise DataError(f"{channels.place(row, column)} is missing (NaN). {advice}")
