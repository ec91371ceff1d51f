"""estimo fit --degree auto."""

from functools import partial
from math import comb
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from estimo.cli.fit_data import Block, Loaded, as_array
from estimo.cli.fit_options import Checks
from estimo.errors import DataError
from estimo.inputs import Array
from estimo.learn import least_squares, select
from estimo.learn.validation.degrees import polynomial
from estimo.learn.validation.overview import Reader
from estimo.lstsq.blocks import Blocks
from estimo.lstsq.expansions import MOST_TERMS
from estimo.parts.merging import total

_MOST_DEGREE, _MOST_TERMS = 10, 300
_ENOUGH_NUMBERS = _MOST_DEGREE + 3
Lone = dict[str, list[Any]]
"""By column, the values whose rows are left out of the comparison."""


class _Values(NamedTuple):
    """The first distinct values of a column with their counts: as many as can matter."""

    counts: dict[Any, int]
    is_text: bool

    def merged(self, later: "_Values") -> "_Values":
        return _Values(total([self.counts, later.counts]), self.is_text).cut()

    def cut(self) -> "_Values":
        kept = list(self.counts.items())[: MOST_TERMS + 1 if self.is_text else _ENOUGH_NUMBERS]
        return _Values(dict(kept), self.is_text)

    @property
    def lone(self) -> list[Any]:
        return [value for value, count in self.counts.items() if count == 1]

    @property
    def highest_power(self) -> int:
        """That which the values determine, whichever row is held out."""
        return max(len(self.counts) - 1 - bool(self.lone), 1)


def fit_best_degree(data: Loaded, checks: Checks, options: dict[str, Any]) -> tuple[Any, Any]:
    """The fit to all the rows, and the selection of the lowest degree that is about as good as any."""
    if not isinstance(data.start["X"], pl.DataFrame):
        raise DataError("--degree auto needs an input, and the file has no column for one.")
    rows, values, lone = _comparable(data, options["missing"])
    powers = {name: column.highest_power for name, column in values.items() if not column.is_text}
    columns = {name: value for name, value in data.arguments.items() if name != "groups"}

    def fit(degree: int) -> Any:
        terms: dict[str, Any] = {"basis": [polynomial(degree, [*powers.values()]), *options["basis"]]}
        return least_squares(**columns, **options | terms)

    # What rules out a straight line is a fault of the data, and no evidence for a constant.
    line = fit(1)
    curved = [most for most in powers.values() if most > 1]
    degrees = [0] * bool(options["intercept"] and curved) + [1]
    for degree in range(2, min(_MOST_DEGREE, max(curved, default=1)) + 1):
        degrees += [degree] * (comb(len(curved) + degree, degree) <= min(_MOST_TERMS, rows - 1))
    given = options.keys() | columns.keys()
    # Leave-one-out draws nothing at random, but is quick only where nothing must be refitted.
    is_quick = given.isdisjoint(["prior_cov", "instruments"]) and not any(basis.adapts for basis in options["basis"])
    judging, most = options | checks.options("loo" if is_quick else None), powers
    if given.isdisjoint(["weights", "noise_sd", "prior_cov"]):
        judging["noise_sd"] = 1.0  # so that no fold needs a spare row to measure the noise with
    if lone:
        varied = [name for name, column in values.items() if len(column.counts) > 1]
        # A column that is left with one value stands for the constant, unless that value is zero.
        judging["intercept"] |= any(list(values[name].counts) != [0] for name in values if name not in varied)
        judging["missing"], most = "drop", {name: power for name, power in powers.items() if name in varied}
        data = data.then(partial(_without, lone, varied))
    chosen = select(
        least_squares, **data.arguments, degree=degrees, max_powers=[*most.values()], rule="paired", **judging
    )
    if reason := chosen.refused.get("degree=1"):
        raise DataError(f"The degrees cannot be compared. {reason} Give --degree a number, or use other --folds.")
    return line if chosen.best["degree"] == 1 else fit(chosen.best["degree"]), chosen


def _comparable(data: Loaded, missing: Any) -> tuple[int, dict[str, _Values], Lone]:
    """A row alone in its category cannot be predicted from the others, and is fitted as well by every degree."""
    lone, discrete = Lone(), None
    while True:
        count = partial(_count_values, missing, lone)
        rows, values = Blocks(data.parts).total(count) if data.parts else count(data.start)
        if discrete is None:
            discrete = [name for name, column in values.items() if column.is_text or len(column.counts) == 2]
        more = {name: values[name].lone for name in discrete if values[name].lone}
        if not more or any(len(column.counts) > MOST_TERMS for column in values.values()):
            return rows, values, lone
        lone = total([lone, more])


def _count_values(missing: Any, lone: Lone, block: Block) -> tuple[int, dict[str, _Values]]:
    X, kept = block["X"], Reader(False, missing).data(block | {"groups": None}).kept
    kept = kept[~_is_lone(lone, X)[kept]]
    return len(kept), {column.name: _values_of(column[kept]).cut() for column in X}


def _values_of(column: pl.Series) -> _Values:
    if column.dtype in (pl.String, pl.Enum):
        return _Values(dict(column.alias("word").value_counts().iter_rows()), True)
    values, counts = (part[:_ENOUGH_NUMBERS].tolist() for part in np.unique(as_array(column), return_counts=True))
    return _Values(dict(zip(values, counts, strict=True)), False)


def _is_lone(lone: Lone, X: pl.DataFrame) -> Array:
    marks = [np.isin(as_array(X[name]), values) for name, values in lone.items()]
    return np.any([np.zeros(len(X), bool), *marks], axis=0)


def _without(lone: Lone, varied: list[str], block: Block) -> Block:
    """With no targets in the lone rows, and without the columns that then do not vary."""
    X, y = block["X"], block["y"]
    targets = np.transpose([as_array(column) for column in y]) if isinstance(y, pl.DataFrame) else as_array(y)
    inputs = pl.DataFrame([X[name] for name in varied]) if varied else np.empty((len(X), 0))
    return block | {"X": inputs, "y": np.where(_is_lone(lone, X), np.nan, targets.T).T}
