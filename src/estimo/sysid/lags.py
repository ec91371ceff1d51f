"""Comparing many regressions on delayed signals, all from one Gram matrix."""

from collections.abc import Iterable, Sequence
from math import log, log1p
from typing import NamedTuple

import numpy as np

from estimo.inputs import Array
from estimo.lstsq.gram import Gram
from estimo.lstsq.lagged import Term
from estimo.lstsq.subsets import nested_losses
from estimo.sysid.records import Record


class Choice(NamedTuple):
    bic: float
    na: int
    nb: int
    nk: int


class Lags:
    """The sums of some signals at many lags, over the rows that have them all, for comparing regressions among them."""

    def __init__(self, record: Record, terms: Iterable[Term], trial: Record | None = None) -> None:
        self._columns = {term: column for column, term in enumerate(dict.fromkeys(terms), 1)}
        self._offset, self._gram = record.offset, record.gram(list(self._columns))
        self._trial: Gram | None = trial.gram(list(self._columns)) if trial else None
        self.rows, self.trial_rows = self._gram.rows, self._trial.rows if self._trial else 0

    def losses(
        self, targets: Sequence[int], na: int, sources: Sequence[int], lags: range, fixed: Sequence[Term] = ()
    ) -> tuple[Array, Array]:
        """The log residual variance and the count of coefficients, by the number of own lags and of the sources'."""
        past = [*fixed, *((j, lag + 1) for lag in range(na) for j in targets)]
        terms = [*past, *((i, lag) for lag in lags for i in sources), *((j, 0) for j in targets)]
        columns, width, step = [self._columns[term] for term in terms], len(targets), max(len(sources), 1)
        trial = self._trial.select(columns) if self._trial else None
        losses = nested_losses(self._gram.select(columns), len(past), width, self._offset, trial)
        losses = losses[len(fixed) :: width, ::step]
        counts = np.arange(len(fixed), len(past) + 1, width)[:, None] + np.arange(0, losses.shape[1] * step, step)
        return losses, width * counts

    def best(
        self,
        targets: Sequence[int],
        order: int,
        sources: Sequence[int] = (),
        delays: Sequence[int] = (0,),
        width: int = 0,
        fixed: Sequence[Term] = (),
        na: int | None = None,
        nb: int | None = None,
    ) -> Choice:
        """The lowest BIC for up to `order` own lags and `width` of the sources', or for exactly `na` and `nb`."""
        choices, low_a, low_b = [], na or 0, nb or int(bool(sources))
        for delay in delays:
            losses, counts = self.losses(targets, order, sources, range(delay, delay + width), fixed)
            # A periodic input fits as well a period later, so a longer delay must earn its place.
            scores = self.rows * losses + log(self.rows) * counts + 2 * log1p(delay)
            allowed = scores[low_a : None if na is None else na + 1, low_b : None if nb is None else nb + 1]
            row, column = divmod(int(allowed.argmin()), allowed.shape[1])
            choices.append(Choice(allowed[row, column], low_a + row, low_b + column, delay))
        return min(choices)
