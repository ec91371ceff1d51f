"""Named numeric columns from an array or a data frame, read in blocks so that the whole is never copied."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from estimo.errors import DataError, row_error, suggest
from estimo.forks import require_polars_threads
from estimo.inputs import Array, as_double, as_numbers, read_only
from estimo.kernels.gram import DOUBLE_ROUNDING, LARGEST
from estimo.lazy import imported, narwhals
from estimo.lstsq.products import LONG
from estimo.parallel import checkpoint
from estimo.parts.cluster import is_collection

Levels: TypeAlias = Mapping[int, tuple[str, ...]]
"""The categories of some columns, by position."""
_DOUBLE = np.dtype(np.float64)
_WORTH_A_COPY = 2**16


class Columns:
    """A view of the user's X or y. `name` is what messages and unnamed columns call it.

    With `text_allowed`, columns that are not numbers are refused only by `encode`, which must come before reading.
    """

    def __init__(self, data: Any, name: str, text_allowed: bool = False) -> None:
        self.name = name
        self.labels: tuple[str, ...] | None = None
        self.index: Any = None
        # Arrays of one or more columns each, or series that must be converted as they are read.
        self._parts: list[Any]
        if type(data) is np.ndarray or not self._take_plain_frame(data):
            self._take(data, text_allowed)
        self._survey()
        if self.text and not text_allowed:
            self.encode({})

    def _take_plain_frame(self, data: Any) -> bool:
        """Take plain numbers from Polars or pandas as they are, since wrapping them takes longer than a small fit."""
        library, flat = type(data).__module__.partition(".")[0], type(data).__name__ == "Series"
        if not (flat or type(data).__name__ == "DataFrame"):
            return False
        if library == "polars":
            series, double = [data] if flat else data.get_columns(), imported("polars").Float64
            if not (series and all(s.dtype == double and s.n_chunks() == 1 and not s.null_count() for s in series)):
                return False
            names, parts = [s.name for s in series], [s.to_numpy()[:, None] for s in series]
        elif library == "pandas" and data.size <= _WORTH_A_COPY:
            names = ["" if data.name is None else data.name] if flat else data.columns.tolist()
            if set(map(type, names)) != {str} or len(set(names)) < len(names):
                return False
            if ({data.dtype} if flat else set(data.dtypes.tolist())) != {_DOUBLE}:
                return False
            self.index, parts = data.index, list(data.to_numpy().reshape(-1, len(names)).T[:, :, None])
        else:
            return False
        self.flat, self.rows, self.count, self._parts = flat, len(parts[0]), len(parts), parts
        self.labels = tuple(names) if not flat or names[0] else None
        return True

    def _take(self, data: Any, text_allowed: bool) -> None:
        name = self.name
        if isinstance(data, (np.ndarray, list, tuple)):
            table = _text_series(list(map(_word, data))) if text_allowed and _is_words(data) else None
        else:
            table = _as_table(data, name)
        if table is None:
            array = as_numbers(data, name)
            if array.ndim not in (1, 2):
                raise DataError(f"{name} must have one row for each sample and 1 or 2 axes, not shape {array.shape}.")
            self.flat, self._parts = array.ndim == 1, [array[:, None] if array.ndim == 1 else array]
            self.rows, self.count = self._parts[0].shape
        else:
            self.flat = isinstance(table, narwhals.Series)
            series = [table] if self.flat else list(table.iter_columns())
            self.rows, self.count, self._parts = len(table), len(series), [_view(column) for column in series]
            self.index = narwhals.maybe_get_index(table)
            if not self.flat or table.name not in (None, ""):
                self.labels = tuple(str(column.name) for column in series)
                if len(set(self.labels)) < self.count:
                    raise DataError(f"The columns of {name} need names that differ as text.")

    def _survey(self) -> None:
        # The series that do not hold numbers, by position.
        self.text: dict[int, Any] = {}
        self.is_double, dtypes = True, []
        for j, part in enumerate(self._parts):
            if isinstance(part, np.ndarray):
                dtypes.append(part.dtype)
            elif part.dtype.is_numeric() or part.dtype == narwhals.Boolean:
                dtypes.append(_read(part, 0, 0).dtype)
            else:
                dtypes.append(_DOUBLE)
                self.text[j] = part
            self.is_double &= isinstance(part, np.ndarray) and part.dtype == _DOUBLE
        self.is_complex, self.rounding = _precision(tuple(dtypes), self.count)

    @property
    def names(self) -> tuple[str, ...]:
        return self.labels or default_names(self.name, self.count, self.flat)

    def match(self, labels: Sequence[str] | None, count: int, others_allowed: bool) -> None:
        """Line the columns up with those seen before: by name where both have names, else by position."""
        if labels and self.labels and (others_allowed or self.count == count) and not self.flat:
            if absent := [label for label in labels if label not in self.labels]:
                raise DataError(f"{self.name} has no column {absent[0]}. {suggest(absent[0], self.labels)}")
            self._keep([self.labels.index(label) for label in labels])
        if self.count != count:
            hint = " Give one sample as a row, [[a, b, ...]]." if self.flat and self.rows == count else ""
            raise DataError(f"{self.name} has {self.count} columns where the fit has {count}.{hint}")

    def _keep(self, positions: Sequence[int]) -> None:
        self.labels, self.count = tuple(self.names[j] for j in positions), len(positions)
        self._parts = [self._parts[j] for j in positions]
        self._survey()

    def taken(self, positions: Sequence[int]) -> "Columns":
        """Some of the columns of a frame."""
        part = copy(self)
        part._keep(positions)
        part.flat = False
        return part

    def sampled(self, rows: Array) -> "Columns":
        """A copy of a few rows, with zeros for text."""
        few, blank = copy(self), np.zeros((len(rows), 1))
        few._parts = [
            blank if j in self.text else _read(part, 0, self.rows)[rows] for j, part in enumerate(self._parts)
        ]
        few.rows, few.index = len(rows), None
        few._survey()
        return few

    def merged(self, later: "Columns") -> "Columns":
        """The rows of two such samples."""
        both = copy(self)
        both.rows += later.rows
        both._parts = [np.vstack(pair) for pair in zip(self._parts, later._parts, strict=True)]
        both._survey()
        return both

    def encode(self, levels: Levels, used: Any = True) -> None:
        """Replace each category by its place among the levels of its column, and refuse any other text."""
        coded = {}
        if levels and len(self._parts) < self.count:
            self._parts = list(self._parts[0].T[:, :, None])
        for j, known in levels.items():
            series = self.text[j] if j in self.text else self._as_labels(j, known)
            words, absent = as_words(series), series.is_null().to_numpy()
            codes = words.replace_strict(known, range(len(known)), default=-1, return_dtype=narwhals.Int32).to_numpy()
            if len(unknown := np.flatnonzero((codes < 0) & ~absent & used)):
                word = words[int(unknown[0])]
                place = f" of {self.name}, column {self.names[j]},"
                problem = f"holds {word!r}, which the fit has not seen. {suggest(word, known)}"
                raise row_error("Row", unknown[0], f"{place} {problem}")
            coded[j] = np.where(absent, np.nan, codes)[:, None]
        if levels:
            self._parts = [coded.get(j, part) for j, part in enumerate(self._parts)]
            self._survey()
        for j, series in self.text.items():
            raise DataError(f"Column {self.names[j]} has type {series.dtype}, not numbers. Convert it or leave it out.")

    def _as_labels(self, j: int, known: Sequence[str]) -> Any:
        """A column of numbers that stand for categories, as text."""
        values = _read(self._parts[j], 0, self.rows)[:, 0].real.astype(float).tolist()
        spellings = {value: _spelling(value, known) for value in set(values)}
        return _text_series([spellings[value] if value == value else None for value in values])

    def parts(self, start: int, stop: int, dtype: Any) -> list[Array]:
        """Some rows, as 2-D arrays to set side by side. They are views where `dtype` is already theirs."""
        return [_read(part, start, stop).astype(dtype, copy=False) for part in self._parts]

    def block(self, start: int, stop: int) -> Array:
        """Some rows as one array."""
        if len(self._parts) == 1:
            return as_double(_read(self._parts[0], start, stop))
        parts = [as_double(_read(part, start, stop)).T for part in self._parts]
        return np.concatenate([np.empty((0, stop - start)), *parts]).T

    def gaps(self) -> Array:
        """Which rows lack a value. It can be asked before `encode`."""
        found = np.zeros(self.rows, bool)
        for j, part in enumerate(self._parts):
            if j in self.text:
                found |= part.is_null().to_numpy()
            else:
                for start, stop in spans(0, self.rows, self.count):
                    found[start:stop] |= np.isnan(_read(part, start, stop)).any(axis=1)
        return found

    def check(self, block: Array, start: int, advice: str = "", skip: Any = False) -> None:
        """Refuse the first value of a block that cannot be used, outside the rows to skip."""
        unusable = ~(np.abs(block) <= LARGEST)
        if unusable.any() and (unusable := unusable & ~np.reshape(skip, (-1, 1))).any():
            row, column = np.argwhere(unusable)[0]
            value = block[row, column]
            place = f" of {self.name}" + ("" if self.flat and not self.labels else f", column {self.names[column]},")
            if np.isnan(value):
                raise row_error("Row", start + row, f"{place} is missing (NaN). {advice}".rstrip())
            problem = "infinite" if np.isinf(value) else f"{value:g}, beyond the limit of {LARGEST:g}"
            raise row_error("Row", start + row, f"{place} is {problem}. Correct or remove that row.")


def default_names(name: str, count: int, flat: bool) -> tuple[str, ...]:
    return (name.lower(),) if flat else tuple(f"{name.lower()}{j}" for j in range(count))


def spans(start: int, stop: int, width: int, values: int = 2**17) -> Iterator[tuple[int, int]]:
    """Consecutive ranges of rows with about so many values each. The default fits the second-level cache."""
    height = max(values // max(width, 1), LONG)
    while start < stop:
        checkpoint()
        # A short remainder joins the last range, since its products would go to BLAS and wake its threads.
        yield start, (start := start + height if start + height + LONG <= stop else stop)


def _as_table(data: Any, name: str) -> Any:
    if is_collection(data) and hasattr(type(data), "iterrows"):
        raise DataError(f"{name} is a Dask frame, and this needs it in memory. Call its compute() first.")
    try:
        table = narwhals.from_native(data, allow_series=True, pass_through=True)
    except narwhals.exceptions.DuplicateError as error:
        raise DataError(f"The columns of {name} need distinct names. {error}") from None
    if isinstance(table, narwhals.LazyFrame):
        raise DataError(f"{name} is a lazy frame. Collect it, or pass it to an Accumulator in batches.")
    return table if isinstance(table, narwhals.DataFrame | narwhals.Series) else None


def _view(series: Any) -> Any:
    """A column as an array if that takes no copy, else as it is."""
    native = series.to_native()
    if isinstance(getattr(native, "dtype", None), np.dtype) and native.dtype.kind in "biufc":
        return native.to_numpy()[:, None]
    dtype = series.dtype
    if series.implementation.is_polars() and dtype.is_float() and native.n_chunks() == 1 and not native.null_count():
        return native.to_numpy()[:, None]
    if series.implementation.is_polars() and dtype == narwhals.Object:  # as which Polars holds complex numbers
        values = native.to_list()
        if set(map(type, values)) <= {complex, type(None)}:
            return np.array(values, complex)[:, None]
    return series


def _is_words(data: Any) -> bool:
    """Whether this is a sequence of text, in which None or NaN may mark a gap."""
    if isinstance(data, np.ndarray) and (data.ndim != 1 or data.dtype.kind not in "OUT"):
        return False
    could_be = all(isinstance(item, str) or item is None or (isinstance(item, float) and item != item) for item in data)
    return could_be and any(isinstance(item, str) for item in data)


def _word(item: Any) -> str | None:
    return str(item) if isinstance(item, str) else None


def _spelling(value: float, known: Sequence[str]) -> str:
    """How a number is written among some categories."""
    truths = [str(bool(value)), str(bool(value)).lower()] if value in (0, 1) else []
    forms = [f"{value:.0f}"] * (value % 1 == 0) + [str(value), *truths]
    return next((form for form in forms if form in known), forms[0])


def _text_series(words: list[str | None]) -> Any:
    return narwhals.new_series("", words, narwhals.String, backend="polars")


@lru_cache(64)
def _precision(dtypes: tuple[np.dtype[Any], ...], count: int) -> tuple[bool, Array]:
    """Whether any part is complex, and the relative precision of each column."""
    roundings = [np.finfo(dtype).eps / 2 if dtype.kind in "fc" else 0.0 for dtype in dtypes]
    rounding = np.maximum(roundings, np.full(count, DOUBLE_ROUNDING), dtype=float)
    return any(dtype.kind == "c" for dtype in dtypes), read_only(rounding)


def as_words(series: Any) -> Any:
    require_polars_threads(series.to_native())
    return series.cast(narwhals.String).fill_null("")


def _read(part: Any, start: int, stop: int) -> Array:
    if isinstance(part, np.ndarray):
        return part[start:stop]
    rows = part[start:stop]
    return (rows if rows.dtype.is_float() else rows.cast(narwhals.Float64)).to_numpy()[:, None]
