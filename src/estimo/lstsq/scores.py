"""Score tests and sandwich covariances for an estimate that makes its residuals orthogonal to some columns.

The tests hold their level under changing variance. Coloured noise is allowed for through an autoregression: filtering
the columns backwards by it turns their sums with the residuals into sums with white innovations.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import chain, pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from estimo.inputs import Array
from estimo.kernels.gram import DOUBLE_ROUNDING, SCALE
from estimo.kernels.recursions import memory, recur_rows
from estimo.lazy import cached, special
from estimo.lstsq.columns import spans
from estimo.lstsq.gram import Gram
from estimo.lstsq.products import Stack, combined, crossed
from estimo.lstsq.subsets import orthonormaliser

Block: TypeAlias = Callable[[int, int], Array]
"""Gives a new array of some columns between two times, with each column as a row."""
_LONGEST_LEAD, _MOST_KEPT = 2**14, 2**21
_MOST_GROWTH = 1e12


class Colour(NamedTuple):
    """Noise as innovations / polynomial(q), from each row in use to the next. Unknown innovations are NaN."""

    polynomial: Array
    innovations: Array
    variance: float


class Outcome(NamedTuple):
    """A chi-square test. With no degrees of freedom there was nothing to test."""

    statistic: float = 0.0
    freedom: int = 0

    @property
    def p_value(self) -> float:
        return float(special.chdtrc(self.freedom, self.statistic)) if self.freedom else 1.0


class ScoreSums(NamedTuple):
    """For each part of the rows: the sums of some columns with the residuals, with the regressors, and their spread."""

    sums: Array
    slopes: Array
    spread: Array
    even_spread: Array
    """That of the estimate's own columns over all the rows, if the variance is constant."""

    @classmethod
    def empty(cls, parts: int, size: int, own: int, regressors: int) -> "ScoreSums":
        return cls(*map(np.zeros, [(parts, size), (parts, size, regressors), (parts, size, size), (own, own)]))

    def add(self, part: int, columns: Stack, regressors: Array, residuals: Array) -> None:
        products = crossed(columns, [regressors, residuals[None]])
        self.sums[part] += products[:, -1]
        self.slopes[part] += products[:, :-1]

    def add_spread(self, part: int, filtered: Array, innovations: Array, variance: float, *others: Array) -> None:
        """Innovations that are not known get the `variance`. `others` are more columns, after those filtered."""
        if variance:
            own = filtered[: len(self.even_spread)]
            self.even_spread[:] += variance * crossed(own, own)
        columns, squares = [filtered, *others], np.square(innovations)
        squares[np.isnan(squares)] = variance
        self.spread[part] += crossed(columns, columns, squares)

    def add_start(self, part: int, colour: Colour, history: Array, length: int, states: Array | None) -> float:
        """Allow for the innovations from before an experiment. Returns how much its state can add to a variance."""
        lead, at_edges = memory(colour.polynomial, min(_LONGEST_LEAD, length)), 0.0
        before = backwards(colour.polynomial, np.zeros((len(history), lead)), history)[0]
        if states is not None:  # a hum or a season is nearly all state, which those fall short of
            lags = np.arange(len(states))
            reach = history[:, ::-1] @ np.pad(colour.polynomial[1:], (0, len(lags)))[lags[:, None] + lags] @ states
            before = np.hstack([before, _excess(reach @ reach.T / colour.variance, before @ before.T)])
            at_edges = float(np.linalg.norm(reach[: len(self.even_spread)], 2) ** 2)
        self.add_spread(part, before, np.full(before.shape[1], np.nan), colour.variance)
        return at_edges

    def make_up(self, rows: int, own: int, mean_square: float | None) -> None:
        """Residuals are smaller than the noise, and have least of the colour that matters most to the estimate.

        `mean_square` is theirs, if they are coloured.
        """
        inflation = 0.0 if mean_square is None else self.even_spread.trace() / mean_square - len(self.even_spread)
        shortfall = 1 + min(2 * max(inflation, 0.0) * (1 + 1 / max(own, 1)) / rows, 3)
        self.spread[:] *= shortfall * rows / max(rows - own, 1)
        self.even_spread[:] *= shortfall


def backwards(polynomial: Array, block: Array, history: Array) -> tuple[Array, Array]:
    """Filter rows from their end to their start. Returns them, and the history for the block before."""
    order = history.shape[1]
    rows = np.empty((len(block), order + block.shape[1]))
    rows[:, :order], rows[:, order:] = history, block[:, ::-1]
    recur_rows(rows, polynomial)
    return rows[:, : order - 1 : -1], rows[:, -order:]


class Summed:
    """The tests and covariances that follow from the sums. `to_parameters` made the regressors orthonormal."""

    def __init__(self, sums: ScoreSums, to_parameters: Array, is_instrumented: bool, at_edges: float) -> None:
        self._sums, self._slopes, self._spread, self._even_spread = sums
        self._all_sums, self._all_slopes, self._all_spread = (np.add.reduce(each) for each in sums[:3])
        self._own, self._to_parameters = len(sums.even_spread), to_parameters
        self._is_instrumented, self._at_edges = is_instrumented, at_edges

    @cached
    def _influence(self) -> Array:
        """How the orthonormal parameters move with the sums of their own columns."""
        slopes = self._all_slopes[: self._own]
        return np.linalg.pinv(slopes, rtol=1e-13) if self._is_instrumented else np.linalg.inv(slopes)

    def spread(self, robust: bool) -> Array:
        """The covariance of the sums of the estimate's own columns, under changing variance too if `robust`."""
        return self._all_spread[: self._own, : self._own] if robust else self._even_spread

    def covariance(self, robust: bool) -> Array:
        """That of the parameters."""
        influence = self._to_parameters.T @ self._influence
        return influence @ self.spread(robust) @ influence.T

    def cautious_covariance(self) -> Array:
        """The robust covariance, but never below the plain one: a row that the fit passes through shows no noise."""
        excess = _excess(self.spread(True), self._even_spread)
        widening = self._to_parameters.T @ self._influence @ excess
        return self.covariance(False) + widening @ widening.T

    def other_columns(self, count: int | None = None) -> Outcome:
        """Whether the residuals are uncorrelated with the columns after the estimate's own, or the first `count`."""
        slopes = self._all_slopes[self._own :][:count]
        contrast = np.eye(len(slopes), len(self._all_sums), self._own)
        contrast[:, : self._own] = -slopes @ self._influence
        return _chi_square(contrast, self._all_sums, self._all_spread)

    def drift(self) -> Outcome:
        """Whether one estimate serves every part."""
        own, parts = self._own, len(self._sums)
        shares = self._slopes[:, :own].reshape(parts * own, self._slopes.shape[2]) @ self._influence
        contrast = (np.eye(parts * own) - np.concatenate([shares] * parts, axis=1))[own:]
        spread, each = np.zeros((parts, own, parts, own)), np.arange(parts)
        # A state that persists enters every part at its edges, at worst in step.
        spread[each, :, each] = self._spread[:, :own, :own] + parts * self._at_edges * np.eye(own)
        # Where instruments barely move within a part, its slopes are mostly noise.
        faintest = 2e-3 if self._is_instrumented else 1e-9
        return _chi_square(contrast, self._sums[:, :own].ravel(), spread.reshape(parts * own, parts * own), faintest)


class Scores(Summed):
    """The sums of `columns` times the residuals, in `parts` parts of the rows. A NaN residual marks a row not in use.

    The estimate sets the total to zero for the first `own` columns. They are the regressors, unless those are given.
    `states` is a factor of the covariance of the noise's last values, newest first, as the record shows it.
    """

    def __init__(
        self,
        residuals: Array,
        bounds: Array,
        columns: Block,
        own: int,
        colour: Colour,
        regressors: Block | None = None,
        parts: int = 1,
        states: Array | None = None,
    ) -> None:
        self._used, self._colour = ~np.isnan(residuals), colour
        times = np.flatnonzero(self._used) if parts > 1 else np.zeros(0, int)
        edges = times[len(times) * np.arange(1, parts) // parts]
        pieces = [list(_pieces(begin, end, edges, own)) for begin, end in bounds.tolist()]
        # A short record's columns are built once for both passes.
        keep = cache if len(residuals) * (own + 32) < _MOST_KEPT else lambda build: build
        columns, regressors = (
            keep(partial(self._masked, columns)),
            regressors and keep(partial(self._masked, regressors)),
        )
        basis, kept = basis_for_tests(_gram(columns, pieces), own)
        rank, order = int(np.searchsorted(kept, own)), len(colour.polynomial) - 1
        to_parameters = orthonormaliser(_gram(regressors, pieces))[0] if regressors else basis[:rank, :own]
        self.has_full_rank = rank == len(to_parameters) == own
        sums = ScoreSums.empty(parts, len(basis), rank, len(to_parameters))
        self._leverage, at_edges = np.zeros(len(residuals)), 0.0
        for (begin, end), experiment in zip(bounds.tolist(), pieces, strict=True):
            history = np.zeros((len(basis), order))
            for part, start, stop in reversed(experiment):
                unit = combined(basis, columns(start, stop))
                moved = combined(to_parameters, regressors(start, stop)) if regressors else unit[:rank]
                sums.add(part, unit, moved, np.where(self._used[start:stop], residuals[start:stop], 0.0))
                if order:
                    used = slice(None) if (known := self._used[start:stop]).all() else np.flatnonzero(known)
                    unit[:, used], history = backwards(colour.polynomial, unit[:, used], history)
                self._leverage[start:stop] = np.einsum("ij,ij->j", unit[:rank], unit[:rank])
                sums.add_spread(part, unit, colour.innovations[start:stop], colour.variance)
            if order:
                at_edges = sums.add_start(experiment[0][0], colour, history, end - begin, states)
        sums.make_up(int(np.count_nonzero(self._used)), own, np.nanmean(residuals**2) if order else None)
        super().__init__(sums, to_parameters, regressors is not None, at_edges)

    def _masked(self, columns: Block, start: int, stop: int) -> Array:
        block = columns(start, stop)
        block[:, np.flatnonzero(~self._used[start:stop])] = 0.0
        return block

    def most_influential(self) -> tuple[int, float]:
        """The row whose removal would move a least-squares estimate most, and by about how many standard errors."""
        shifts = np.nan_to_num(self._colour.innovations) ** 2 * self._leverage / np.maximum(1 - self._leverage, 1e-6)
        return int(shifts.argmax()), float(shifts.max() / self._colour.variance) ** 0.5

    def changing_variance(self) -> Outcome:
        """Koenker's test of whether the variance moves with a row's leverage, which is when it misleads the errors."""
        known = self._used & ~np.isnan(self._colour.innovations)
        squares, leverage = self._colour.innovations[known] ** 2, self._leverage[known]
        pair = [values - values.sum() / max(len(values), 1) for values in (squares, leverage)]
        if not all(
            change @ change > 1e-12 * (values @ values)
            for change, values in zip(pair, (squares, leverage), strict=True)
        ):
            return Outcome()
        return Outcome(float(len(squares) * (pair[0] @ pair[1]) ** 2 / (pair[0] @ pair[0]) / (pair[1] @ pair[1])), 1)


def _excess(cov: Array, other: Array) -> Array:
    """A factor of what one covariance has beyond another."""
    variances, directions = np.linalg.eigh(cov - other)
    return directions * np.sqrt(np.maximum(variances, 0))


def _pieces(start: int, stop: int, edges: Array, width: int) -> Iterator[tuple[int, int, int]]:
    """The part, start and stop of each block of an experiment."""
    cuts = [start, *edges.clip(start, stop).tolist(), stop]
    return ((part, *span) for part, cut in enumerate(pairwise(cuts)) for span in spans(*cut, width + 4))


def _gram(columns: Block, pieces: list[list[tuple[int, int, int]]]) -> Gram:
    gram = None
    for _, start, stop in chain(*pieces):
        block = columns(start, stop)
        gram = gram or Gram.empty(np.full(len(block), DOUBLE_ROUNDING))
        gram.add_rows([block.T])
    assert gram
    return gram


def growth(gram: Gram, basis: Array) -> Array:
    """For each orthonormal column, how long its terms are in all before they cancel."""
    plain = gram.unshifted()
    return np.abs(basis) @ (np.sqrt(np.abs(plain.sums[0].diagonal())) / plain.frame[SCALE])[1:]


def basis_for_tests(gram: Gram, own: int) -> tuple[Array, Array]:
    """As `orthonormaliser`, but without any column after the first `own` that would be left with only rounding.

    Where a small coefficient filters the residuals, each lag adds something new and yet the next cancels more.
    """
    (basis, kept), chosen = orthonormaliser(gram), np.arange(gram.size - 1)
    while (lost := (kept >= own) & (growth(gram, basis) > _MOST_GROWTH)).any():
        chosen = chosen[chosen != kept[lost.argmax()]]
        rows, again = orthonormaliser(gram.select((chosen + 1).tolist()))
        basis, kept = np.zeros((len(rows), gram.size - 1)), chosen[again]
        basis[:, chosen] = rows
    return basis, kept


def _chi_square(contrast: Array, sums: Array, spread: Array, faintest: float = 1e-9) -> Outcome:
    if not contrast.size:
        return Outcome()
    cov, found = contrast @ spread @ contrast.T, contrast @ sums
    variances = cov[0]
    if len(cov) > 1:
        variances, directions = np.linalg.eigh(cov)
        found = found @ directions
    faint = int(variances.searchsorted(faintest * max(variances[-1], spread.diagonal().max()), "right"))
    return Outcome(float(found[faint:] / variances[faint:] @ found[faint:]), len(cov) - faint)
