"""The rows that are being validated, and parts of them."""

from functools import cached_property
from typing import Any

import numpy as np

from estimo.errors import DataError, EstimoError
from estimo.forks import require_polars_threads
from estimo.inputs import Array, as_numbers
from estimo.lazy import narwhals
from estimo.learn.labelled import read_labels
from estimo.learn.regression import read_noise
from estimo.lstsq.blocks import Block, renumbered
from estimo.lstsq.columns import Columns
from estimo.lstsq.summing import DROP_ADVICE, Missing, check_missing, require_paired

_NOISE_OPTIONS = ("weights", "noise_sd", "noise_cov")
ROW_OPTIONS = (*_NOISE_OPTIONS, "instruments")


def take(table: Any, rows: Array) -> Any:
    """Some rows of an array, a frame or a series, as the same kind of thing."""
    if isinstance(table, np.ndarray):
        is_run = len(rows) and rows[-1] - rows[0] == len(rows) - 1 and (rows[1:] > rows[:-1]).all()
        return table[rows[0] : rows[-1] + 1] if is_run else table.take(rows, axis=0)
    require_polars_threads(table)
    return narwhals.from_native(table, allow_series=True)[rows].to_native()


def _as_rows(given: Any, name: str) -> Any:
    if not isinstance(given, np.ndarray | list | tuple):
        table = narwhals.from_native(given, allow_series=True, pass_through=True)
        if isinstance(table, narwhals.DataFrame | narwhals.Series):
            return given
    return as_numbers(given, name)


def _targets(y: Any) -> Columns:
    try:
        return Columns(y, "y")
    except DataError as error:
        raise DataError(f"{error} If y holds the labels of classes, pass classify=True to a classifier.") from None


def _as_labels(given: Any) -> Any:
    return np.array(given, object) if isinstance(given, list | tuple | range) else given


def _lacks_label(labels: Any) -> Array:
    if isinstance(labels, np.ndarray):
        absent = np.ma.getmaskarray(labels).ravel()
    else:
        table = narwhals.from_native(labels, allow_series=True)
        absent = (table if isinstance(table, narwhals.Series) else table[:, 0]).is_null().to_numpy()
    values = np.where(absent, 0, np.asarray(labels, object).ravel())
    return absent | np.not_equal(values, values) | np.equal(values, np.array(None))


def split_off_rows(options: dict[str, Any]) -> dict[str, Any]:
    """Remove and return the options that have an entry for each row."""
    names = [name for name in ROW_OPTIONS if name in options and np.ndim(options[name])]
    return {name: options.pop(name) for name in names}


def require_enough(rows: int) -> int:
    if rows < 2:
        raise DataError(f"Too few rows: {rows}. Validation needs some to fit and some to hold out.")
    return rows


def by_first_rows(codes: Array) -> Array:
    """The same codes, numbered in the order in which they appear."""
    _, firsts, places = np.unique(codes, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[places]


class Data:
    """X, y and the options that go by row, without the rows that take no part. `kept` has their numbers as given."""

    def __init__(
        self,
        X: Any,
        y: Any,
        by_row: dict[str, Any],
        classify: bool,
        missing: Missing,
        groups: Any = None,
        is_part: bool = False,
    ) -> None:
        check_missing(missing)
        inputs, drop = Columns(X, "X", text_allowed=True), missing == "drop"
        self.given, self.offered = (X, y), inputs.rows
        self.classes: Array | None = None
        noise = read_noise(inputs, missing, **{name: by_row.get(name) for name in _NOISE_OPTIONS})
        roots = noise.roots if noise else None
        others = [Columns(by_row["instruments"], "instruments", text_allowed=True)] if "instruments" in by_row else []
        sources = others if classify else [_targets(y), *others]
        for source in sources:
            require_paired(inputs, source)
        used = np.ones(inputs.rows, bool) if roots is None else roots > 0
        for source in [inputs, *sources] if drop else ():
            used &= ~source.gaps()
        self._drops = drop
        if self._is_cut(groups):
            used &= ~_lacks_label(_as_labels(groups))
        if classify:
            y = _as_labels(y)
            if self._is_cut(y):
                used &= ~_lacks_label(y)
            else:
                self.classes, self.truth = read_labels(y, inputs, "y")
        self.kept = np.flatnonzero(used)
        self.rows = len(self.kept) if is_part else require_enough(len(self.kept))
        self.X, self.y = _as_rows(X, "X"), y if classify else _as_rows(y, "y")
        self.by_row = {name: _as_rows(values, name) for name, values in by_row.items()}
        if self.rows < self.offered:
            self.X, self.y, self.by_row = self.part(self.kept)
        self.heaviest = 1.0 if roots is None else float(roots[used].max(initial=0))
        self.weights = None if roots is None else (roots[used] / self.heaviest) ** 2
        if classify:
            if drop or self.rows < self.offered:
                self.classes, self.truth = read_labels(self.y, Columns(self.X, "X", text_allowed=True), "y")
            assert self.classes is not None
            self.y = self.classes[self.truth]
        else:
            sources[0].check(values := sources[0].block(0, inputs.rows), 0, DROP_ADVICE, ~used)
            self.truth = take(values[:, 0] if sources[0].flat else values, self.kept)

    def _is_cut(self, labels: Any) -> bool:
        """Whether rows that lack one of these labels are left out. Labels of another length are refused when read."""
        return self._drops and hasattr(labels, "__len__") and len(labels) == self.offered

    def groups(self, groups: Any) -> tuple[Array, Array]:
        """The labels of the groups, and the place among those of each row that takes part."""
        if self._is_cut(groups):
            return read_labels(take(_as_labels(groups), self.kept), Columns(self.X, "X", text_allowed=True), "groups")
        labels, codes = read_labels(groups, Columns(self.given[0], "X", text_allowed=True), "groups")
        return labels, codes[self.kept]

    @cached_property
    def strata(self) -> Array | None:
        """The classes, numbered by their first rows so that their names do not matter."""
        return None if self.classes is None else by_first_rows(self.truth)

    def part(self, rows: Array) -> tuple[Any, Any, dict[str, Any]]:
        by_row = {name: take(values, rows) for name, values in self.by_row.items()}
        if np.ndim(by_row.get("noise_cov", 0)) == 2:
            by_row["noise_cov"] = np.asarray(by_row["noise_cov"])[:, rows]
        return take(self.X, rows), take(self.y, rows), by_row

    def block(self, rows: Array) -> Block:
        X, y, by_row = (self.X, self.y, self.by_row) if len(rows) == self.rows else self.part(rows)
        return {"X": X, "y": y, **by_row}

    def renumbered(self, error: EstimoError, rows: Array, context: str) -> EstimoError:
        """A refusal of some of the rows, with those that it names counted as the user would."""
        return renumbered(error, lambda row: self.kept[rows[min(row, len(rows) - 1)]], context)
