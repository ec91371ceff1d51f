"""Points inside a region, at which a formula can be tried."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from estimo.engines.exact.basics import Sym, in_order
from estimo.engines.exact.evaluating import Evaluation
from estimo.engines.exact.records import LENGTH, K, Records, is_indexed
from estimo.engines.exact.regions import Region, joined, symbols_of
from estimo.engines.exact.solving import Cell, cells
from estimo.errors import NoClosedForm

_TRIES = 24


class Point(NamedTuple):
    values: dict[str, Any]
    """By name. Each is an array with one row, and for a record a column for each element."""
    length: int


def witnesses(
    region: Region, symbols: Iterable[Sym], records: Records, length: int, rng: np.random.Generator
) -> Iterator[Point]:
    """Points with values for the symbols and for those of the region. There may be none."""
    made = {*records.statistics, *records.folds, LENGTH}
    whole = joined(region, records.elementwise)
    free = in_order({*symbols, *symbols_of(whole)} - made - {K, *records.tables})
    plain = tuple(given for given in whole if not given.margin.has(*made))
    chain = _chain(plain, sorted(free, key=lambda symbol: not is_indexed(symbol)), rng)
    for _ in range(_TRIES):
        values: dict[str, Any] = {}
        for symbol, (_, *ends) in reversed(chain):
            here = Evaluation(values, records, length)
            low, high = (float(end) if end.is_infinite else _columns(here(end).value, length) for end in ends)
            width = records.width(symbol, length) if is_indexed(symbol) else 1
            values[symbol.name] = _between(low, high, width, bool(symbol.is_integer), rng)
        if np.all(Evaluation(values, records, length).holds(region)) and all(
            np.isfinite(v).all() for v in values.values()
        ):
            yield Point(values, length)


def _columns(value: Any, length: int) -> Any:
    return np.atleast_2d(value)[:, :length]


def _chain(region: Region, symbols: list[Sym], rng: np.random.Generator) -> list[tuple[Sym, Cell]]:
    """For each symbol, its range given those after it."""
    chain = []
    for symbol in symbols:
        options = cells((), symbol)
        with suppress(NoClosedForm):
            options = cells(region, symbol) or options
            region = ()
        cell = options[rng.integers(len(options))]
        region = joined(cell.outer, (given for given in region if not given.margin.has(symbol)))
        chain.append((symbol, cell))
    return chain


def _between(low: Any, high: Any, width: int, whole: bool, rng: np.random.Generator) -> Any:
    low, high = (np.asarray(end)[..., :width] if np.ndim(end) else end for end in (low, high))
    share = rng.uniform(0, 1, (1, width))
    reach = (12 if whole else 3) * (share + 0.1 * (not whole))
    if np.isinf(low).all():
        value = reach - 1.5 if np.isinf(high).all() else high - reach
    elif np.isinf(high).all():
        value = low + reach
    else:
        value = low + (high - low) * (share if whole else 0.05 + 0.9 * share)
    return np.rint(value) if whole else value
