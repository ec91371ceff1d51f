"""Leave-one-out of least squares on data in blocks, in one pass after the fits."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from estimo.errors import DataError, EstimoError
from estimo.inputs import Array
from estimo.learn.streamed import Reading
from estimo.learn.validation.data import Data
from estimo.learn.validation.dealing import Lot
from estimo.learn.validation.linear import LeftOut
from estimo.learn.validation.overview import Overview
from estimo.learn.validation.refitting import Options
from estimo.learn.validation.scoring import Judge
from estimo.learn.validation.summers import Regressions
from estimo.lstsq.columns import spans
from estimo.parts.merging import merged, total


class Costs(NamedTuple):
    """For a column of costs of each candidate, and last of the masses: their totals and their R factor."""

    totals: Array
    factor: Array

    @classmethod
    def of(cls, columns: Array) -> "Costs":
        """They are given as rows. An infinite cost shows in its total alone."""
        return cls(columns.sum(axis=1), np.linalg.qr(np.where(np.isfinite(columns), columns, 0.0).T, "r"))  # type: ignore[arg-type]

    def merged(self, later: "Costs") -> "Costs":
        return Costs(self.totals + later.totals, np.linalg.qr(np.vstack([self.factor, later.factor]), "r"))  # type: ignore[arg-type]


def judge_each_row(
    whole: Overview,
    judge: Judge,
    summers: list[tuple[Regressions, list[int]]],
    options: list[Options],
    refusals: dict[int, EstimoError],
) -> tuple[Costs, Array]:
    """The costs of the rows for which the shortcut serves, and the places of the others."""
    shortcuts = []
    for summer, places in summers:
        try:
            if not (reading := summer.reading(whole.only())):
                summer.summed(whole.only())
                raise DataError("Leave-one-out would set this basis up for every row of data in parts. Use folds.")
            sums = whole.only().total(reading.totals)
        except EstimoError as error:
            refusals |= dict.fromkeys(places, error)
            continue
        penalties = np.array([float(options[place].get("ridge", 0.0)) for place in places])
        shortcut = LeftOut(sums.gram, sums.design, penalties)
        for place in np.compress(~shortcut.served, places).tolist():
            try:
                summer.model(sums, options[place])
                raise DataError("The terms are too nearly dependent for leave-one-out on data in parts. Use folds.")
            except EstimoError as error:
                refusals[place] = error
        if shortcut.served.any():
            shortcuts.append((np.compress(shortcut.served, places), reading, shortcut))
    costs, lone = total(whole.each(partial(_judge_block, judge, shortcuts, len(options))))
    return costs, np.array(lone, np.intp)


def _judge_block(
    judge: Judge, shortcuts: list[tuple[Array, Reading, LeftOut]], count: int, data: Data, lot: Lot, _: Any
) -> tuple[Any, list[int]]:
    judge, block, costs, lone = judge.on(data), data.block(np.arange(data.rows)), None, list[int]()
    problems = [reading.rows(block) for _, reading, _ in shortcuts]
    for start, stop in spans(0, data.rows, count + max((rows.design.stop for rows in problems), default=0), 2**19):
        table, is_lone = np.zeros((count + 1, stop - start)), np.zeros(stop - start, bool)
        table[-1] = 1.0 if data.weights is None else data.weights[start:stop]
        for (places, reading, shortcut), rows in zip(shortcuts, problems, strict=True):
            x, y = rows.inputs.block(start, stop), rows.targets.block(start, stop)
            found, is_left = shortcut(x, y, None if rows.roots is None else rows.roots[start:stop], reading.counts)
            table[places], is_lone = judge.weighed(np.arange(start, stop), found), is_lone | is_left.any(axis=0)
        table[:, is_lone] = 0.0
        costs, lone = merged(costs, Costs.of(table)), lone + (lot.start + start + np.flatnonzero(is_lone)).tolist()
    return costs, lone
