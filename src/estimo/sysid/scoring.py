"""The sums behind the score tests, gathered over the windows of a record in parts."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from estimo.inputs import Array
from estimo.kernels.gram import SCALE, add_column
from estimo.lstsq.columns import spans
from estimo.lstsq.gram import Gram
from estimo.lstsq.lagged import lagged_gram
from estimo.lstsq.products import combined, crossed
from estimo.lstsq.residuals import delayed
from estimo.lstsq.runs import nonempty, runs_of
from estimo.lstsq.scores import Colour, Outcome, Scores, ScoreSums, Summed, backwards
from estimo.lstsq.subsets import orthonormaliser
from estimo.parts.merging import merged, total
from estimo.sysid.estimates import Estimate, Trial

if TYPE_CHECKING:
    from estimo.sysid.streamed import LeastSquaresInParts


class _Influence(NamedTuple):
    moments: Array
    """The Gram matrix of the constant, the squared innovations and the leverage."""
    shifts: list[tuple[float, int]]
    """Those of the most influential rows, each with minus its place."""

    @classmethod
    def of(cls, unit: Array, innovations: Array, places: Array) -> "_Influence":
        leverage, known = np.einsum("ij,ij->j", unit, unit), ~np.isnan(innovations)
        columns = np.array([known, np.where(known, innovations**2, 0.0), leverage * known])
        moved = columns[1] * leverage / np.maximum(1 - leverage, 1e-6)
        return cls(crossed(columns, columns), [(float(moved.max()), -int(places[moved.argmax()]))])

    def merged(self, other: "_Influence") -> "_Influence":
        return _Influence(self.moments + other.moments, [max(self.shifts + other.shifts)])


def _grams(trial: Trial, fit: Estimate, cuts: Array) -> dict[int, Gram]:
    """That of the columns and the residuals, for each part of the test of drift."""
    signals, residuals, _ = trial.arrays(fit)
    terms, signals = [*(term for term in trial.terms if term[0] >= 0), (len(signals), 0)], [*signals, residuals]
    runs, grams = fit.record.owned(runs_of(~np.isnan(residuals), fit.record.bounds)), {}
    if lead := max(trial.reach - fit.record.core.start, 0):  # a signal is zero before its start
        signals = [np.pad(signal, (lead, 0)) for signal in signals]
    ends = np.cumsum(runs[:, 1] - runs[:, 0])
    for part, (first, last) in enumerate(pairwise([0, *cuts.clip(0), len(residuals)])):
        own = ends[:, None] - np.diff(runs) * [1, 0]
        own = own.clip(first, last) + (runs - own)
        if len(own := nonempty(own)):
            gram = lagged_gram(signals, terms, own + lead)
            grams[part] = gram.select([0] * (len(trial.terms) + 1 - len(terms)) + list(range(1, len(terms) + 1)))
    return grams


def _orthonormal(gram: Gram, basis: Array, kept: Array) -> Array:
    """The products of the columns that `basis` makes, and of any later one. The change is made in double-double."""
    plain = gram.unshifted()
    scales = plain.frame[SCALE, 1:]
    for row, column in reversed(list(zip(basis, kept.tolist(), strict=True))):
        for other in np.flatnonzero(row[:column]).tolist():
            add_column(plain.sums, column + 1, other + 1, row[other] / scales[other] * (scales[column] / row[column]))
    chosen = np.r_[kept, basis.shape[1] : len(scales)]
    sizes = np.r_[basis[range(len(kept)), kept], np.ones(len(chosen) - len(kept))] / scales[chosen]
    upper = plain.sums[0][np.ix_(chosen + 1, chosen + 1)] * np.outer(sizes, sizes)
    return np.triu(upper) + np.triu(upper, 1).T


def _blocks(times: Array, cuts: Array, width: int) -> Iterator[tuple[int, Array]]:
    """The times between the cuts, in groups that span few enough samples to be set out at once, whatever the gaps."""
    for part, own in enumerate(np.split(times, cuts.clip(0))):
        for first, last in spans(0, len(own), width):
            near, reach = own[first:last], 4 * (last - first)
            breaks: Any = np.flatnonzero(np.diff(near // reach)) + 1 if near[-1] - near[0] > reach else []
            yield from ((part, rows) for rows in np.split(near, breaks))


def _columns(trial: Trial, fit: Estimate, cuts: Array) -> Iterator[tuple[int, Array, Array, Array]]:
    """From the last block to the first: its part of the test of drift, its columns, innovations and rows.

    `cuts` has the window's rows in use before each later part.
    """
    (signals, residuals, innovations), core = trial.arrays(fit), fit.record.core
    times = np.flatnonzero(~np.isnan(residuals[core])) + core.start
    for part, rows in reversed(list(_blocks(times, cuts, len(trial.terms)))):
        start, stop = int(rows[0]), int(rows[-1]) + 1
        used = slice(None) if stop - start == len(rows) else rows - start
        yield part, delayed(signals, trial.terms, start, stop)[:, used], innovations[start:stop][used], rows


def _spreads(
    trial: Trial, basis: Array, rank: int, colour: Colour, fit: Estimate, note: tuple[Array, Array]
) -> tuple[ScoreSums, _Influence | None, list[Array]]:
    """With the history that the backward filter of coloured noise carries out of the window."""
    (cuts, history), influence, is_coloured = note, None, len(colour.polynomial) > 1
    sums = ScoreSums.empty(len(cuts) + 1, len(basis), rank, rank)
    for part, columns, innovations, rows in _columns(trial, fit, cuts):
        unit = combined(basis, columns)
        if is_coloured:
            unit, history = backwards(colour.polynomial, unit, history)
        sums.add_spread(part, unit, innovations, colour.variance * is_coloured)
        if colour.variance:
            influence = merged(influence, _Influence.of(unit[:rank], innovations, rows + fit.record.start))
    return sums, influence, [history.copy()]


def _carried(polynomial: Array, alone: list[Array], experiments: Array, counts: list[int]) -> list[Array]:
    """The history that the backward filter brings to each part, from what each leaves when it starts from rest."""
    step = backwards(polynomial, np.zeros((len(polynomial) - 1, 1)), np.eye(len(polynomial) - 1))[1]
    histories = [np.zeros_like(alone[0])]
    for k in range(len(alone) - 1, 0, -1):
        left = alone[k] + histories[-1] @ np.linalg.matrix_power(step, counts[k])
        histories.append(left * (experiments[k] == experiments[k - 1]))
    return histories[::-1]


class ScoresInParts(Scores):
    """The `Scores` of a trial's columns, of which the estimate's own have these `signs`.

    A `colour` of variance 0 serves where only `other_columns` is wanted.
    """

    def __init__(
        self,
        estimate: "LeastSquaresInParts",
        trial: Trial,
        colour: Colour,
        signs: Array | float = 1.0,
        parts: int = 1,
        states: Array | None = None,
    ) -> None:
        each, record = partial(estimate.each, before=trial.reach, coloured=trial.coloured), estimate.record
        cuts = estimate.rows * np.arange(1, parts) // parts - np.cumsum([0, *estimate.counts[:-1]])[:, None]
        grams = total(each(partial(_grams, trial), notes=cuts))
        whole = total(grams.values())
        basis, kept = orthonormaliser(whole.select(range(1, whole.size - 1)))
        rank, order, at_edges = int(np.searchsorted(kept, trial.own)), len(colour.polynomial) - 1, 0.0
        own, mean_square = basis[:rank, : trial.own], _orthonormal(whole, basis, kept)[-1, -1] / whole.rows

        def spreads(histories: list[Array]) -> tuple[ScoreSums, _Influence | None, list[Array]]:
            notes = list(zip(cuts, histories, strict=True))
            return total(each(partial(_spreads, trial, basis, rank, colour), notes=notes))

        sums, found, alone = spreads([np.zeros((len(basis), order))] * len(cuts))
        if order:
            sums, found, histories = spreads(_carried(colour.polynomial, alone, record.experiments, estimate.counts))
            for experiment, (begin, end) in enumerate(record.bounds.tolist()):
                history = histories[first := int(np.searchsorted(record.experiments, experiment))]
                at_edges = sums.add_start(int((cuts[first] < 0).sum()), colour, history, end - begin, states)
        for part, gram in grams.items():
            products = _orthonormal(gram, basis, kept)
            sums.sums[part], sums.slopes[part] = products[:-1, -1], products[:-1, :rank]
            sums.even_spread[:] += 0.0 if order else colour.variance * products[:rank, :rank]
        sums.make_up(whole.rows, trial.own, mean_square if order else None)
        Summed.__init__(self, sums, own * signs, False, at_edges)
        self.has_full_rank, self._colour = rank == trial.own, colour
        self._found = found or _Influence(np.zeros((3, 3)), [(0.0, 0)])

    def most_influential(self) -> tuple[int, float]:
        shift, place = max(self._found.shifts)
        return -place, float(shift / self._colour.variance) ** 0.5

    def changing_variance(self) -> Outcome:
        moments = self._found.moments
        count, sums, products = moments[0, 0], moments[0, 1:], moments[1:, 1:]
        centred = products - np.outer(sums, sums) / max(count, 1)
        if not (centred.diagonal() > 1e-12 * products.diagonal()).all():
            return Outcome()
        return Outcome(float(count * centred[0, 1] ** 2 / centred[0, 0] / centred[1, 1]), 1)
