"""The sums behind the score tests when every column is a delayed signal, over the windows of a long record."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from estimo.inputs import Array
from estimo.kernels.gram import SCALE, add_column
from estimo.lstsq.columns import spans
from estimo.lstsq.gram import Gram
from estimo.lstsq.lagged import Term, lagged_gram
from estimo.lstsq.products import combined, crossed
from estimo.lstsq.residuals import delayed
from estimo.lstsq.runs import nonempty, runs_of
from estimo.lstsq.scores import Colour, Outcome, Scores, ScoreSums, Summed, backwards, basis_for_tests, growth
from estimo.parallel import checkpoint, share
from estimo.parts.merging import merged, total

if TYPE_CHECKING:
    from estimo.sysid.estimates import Estimate
    from estimo.sysid.windows import RecordInParts

_MILD = 300.0
"""A basis that magnifies the columns no more may be applied to their sums, which then keep 11 digits."""
_BLOCK, _LEAST_SHARED = 2**14, 8


class Trial(NamedTuple):
    """A regression whose residuals are orthogonal to its first `own` terms, and are tested against the rest."""

    arrays: Callable[["Estimate"], tuple[Sequence[Array], Array, Array]]
    """Gives the signals, the residuals and their innovations."""
    terms: Sequence[Term]
    own: int
    coloured: bool
    """Whether those need the fit's `colours`."""

    @property
    def reach(self) -> int:
        return max(lag for _, lag in self.terms)


class _Influence(NamedTuple):
    moments: Array
    """The Gram matrix of the constant, the squared innovations and the leverage."""
    shifts: list[tuple[float, int]]
    """Those of the most influential rows, each with minus its place."""

    @classmethod
    def of(cls, unit: Array, innovations: Array, places: Array | range) -> "_Influence":
        leverage, known = np.einsum("ij,ij->j", unit, unit), ~np.isnan(innovations)
        columns = np.array([known, np.where(known, innovations**2, 0.0), leverage * known])
        moved = columns[1] * leverage / np.maximum(1 - leverage, 1e-6)
        return cls(crossed(columns, columns), [(float(moved.max()), -int(places[moved.argmax()]))])

    def merged(self, other: "_Influence") -> "_Influence":
        return _Influence(self.moments + other.moments, [max(self.shifts + other.shifts)])


def _runs(residuals: Array, fit: "Estimate", cuts: Array) -> Iterator[tuple[int, Array]]:
    """Each part of the test of drift, with its runs of rows. `cuts` has the rows in use before each later part."""
    runs = fit.record.owned(runs_of(~np.isnan(residuals), fit.record.bounds))
    ends = np.cumsum(runs[:, 1] - runs[:, 0])
    counted = ends[:, None] - np.diff(runs) * [1, 0]
    for part, (first, last) in enumerate(pairwise([0, *cuts.clip(0), len(residuals)])):
        if len(own := nonempty(counted.clip(first, last) + (runs - counted))):
            yield part, own


def _grams(trial: Trial, fit: "Estimate", cuts: Array) -> dict[int, Gram]:
    """That of the columns and the residuals, for each part of the test of drift."""
    (signals, residuals, _), reach, grams = trial.arrays(fit), trial.reach, {}
    terms, signals = [*(term for term in trial.terms if term[0] >= 0), (len(signals), 0)], [*signals, residuals]
    for part, runs in _runs(residuals, fit, cuts):
        gram = lagged_gram(signals, terms, later) if len(later := nonempty(runs.clip(reach))) else None
        if len(early := nonempty(runs.clip(max=reach))):  # a signal is zero before its start
            starts = [np.concatenate([np.zeros(reach), signal[:reach]]) for signal in signals]
            gram = merged(gram, lagged_gram(starts, terms, early + reach))
        assert gram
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


def _views(signals: Sequence[Array], terms: Sequence[Term], reach: int) -> Callable[[int, int], list[Array]]:
    """Gives what `delayed` does, but after `reach` without a copy: as an array for each unbroken range of lags."""
    ranges = [
        [term for _, term in own] for _, own in groupby(enumerate(terms), lambda at: (at[1][0], at[1][1] - at[0]))
    ]
    ones, length = np.ones((1, 2 * _BLOCK)), max(len(signals[0]) - reach, 1)
    views = [
        None if j < 0 else sliding_window_view(signals[j], length)[::-1][lag : lag + 1 + len(later)]
        for (j, lag), *later in ranges
    ]

    def rows(start: int, stop: int) -> list[Array]:
        if start < reach:
            return [delayed(signals, terms, start, stop)]
        return [ones[:, : stop - start] if view is None else view[:, start - reach : stop - reach] for view in views]

    return rows


def _white_spreads(
    trial: Trial, basis: Array, own: Array | None, is_mild: bool, fit: "Estimate", cuts: Array
) -> tuple[dict[int, Array], _Influence | None]:
    """The spread in each part, and the influence if `own` gives the basis of the estimate's columns."""
    (signals, residuals, _), reach, top = trial.arrays(fit), trial.reach, fit.record.start
    rows, own_rows = (_views(signals, terms, reach) for terms in (trial.terms, trial.terms[: trial.own]))
    blocks, height = list[tuple[int, int, int]](), _BLOCK if is_mild else _BLOCK * 16 // max(len(basis), 16)
    for part, runs in _runs(residuals, fit, cuts):
        first, last = runs.item(0), runs.item(-1)
        for cut in pairwise([first, min(max(first, reach), last), last]):
            blocks += [(part, *span) for span in spans(*cut, 1, height)]

    def sums(part: int, start: int, stop: int) -> tuple[dict[int, Array], _Influence | None]:
        checkpoint()
        columns, news = rows(start, stop) if is_mild else combined(basis, rows(start, stop)), residuals[start:stop]
        spread, places = crossed(columns, columns, np.fmax(np.square(news), 0.0)), range(top + start, top + stop)
        found = None if own is None else _Influence.of(combined(own, own_rows(start, stop)), news, places)
        return {part: basis @ spread @ basis.T if is_mild else spread}, found

    def of_blocks(first: int, last: int) -> tuple[dict[int, Array], _Influence | None]:
        return total(sums(*block) for block in blocks[first:last])

    return total(share(of_blocks, len(blocks), _LEAST_SHARED)) if blocks else ({}, None)


def _coloured_spreads(
    trial: Trial, basis: Array, rank: int, colour: Colour, fit: "Estimate", note: tuple[Array, Array]
) -> tuple[ScoreSums, _Influence | None, list[Array]]:
    """With the history that the backward filter carries out of the window."""
    (signals, residuals, innovations), (cuts, history), core = trial.arrays(fit), note, fit.record.core
    sums, influence = ScoreSums.empty(len(cuts) + 1, len(basis), rank, rank), None
    times = np.flatnonzero(~np.isnan(residuals[core])) + core.start
    for part, rows in reversed(list(_blocks(times, cuts, len(trial.terms)))):
        start, stop = int(rows[0]), int(rows[-1]) + 1
        used = slice(None) if stop - start == len(rows) else rows - start
        unit, news = combined(basis, delayed(signals, trial.terms, start, stop)[:, used]), innovations[start:stop][used]
        unit, history = backwards(colour.polynomial, unit, history)
        sums.add_spread(part, unit, news, colour.variance)
        influence = merged(influence, _Influence.of(unit[:rank], news, rows + fit.record.start))
    return sums, influence, [history.copy()]


def _carried(polynomial: Array, alone: list[Array], experiments: Array, counts: list[int]) -> list[Array]:
    """The history that the backward filter brings to each part, from what each leaves when it starts from rest."""
    step = backwards(polynomial, np.zeros((len(polynomial) - 1, 1)), np.eye(len(polynomial) - 1))[1]
    histories = [np.zeros_like(alone[0])]
    for k in range(len(alone) - 1, 0, -1):
        left = alone[k] + histories[-1] @ np.linalg.matrix_power(step, counts[k])
        histories.append(left * (experiments[k] == experiments[k - 1]))
    return histories[::-1]


class LagScores(Scores):
    """The `Scores` of a trial's columns, of which the estimate's own have these `signs`.

    A `colour` of variance 0 serves where only `other_columns` is wanted. Coloured noise needs a record in parts.
    """

    def __init__(
        self,
        estimate: "Estimate",
        trial: Trial,
        colour: Colour,
        signs: Array | float = 1.0,
        parts: int = 1,
        states: Array | None = None,
    ) -> None:
        each = partial(estimate.each, before=trial.reach, coloured=trial.coloured)
        cuts = estimate.rows * np.arange(1, parts) // parts - np.cumsum([0, *estimate.counts[:-1]])[:, None]
        grams = total(each(partial(_grams, trial), notes=cuts))
        columns = (whole := total(grams.values())).select(range(1, whole.size - 1))
        basis, kept = basis_for_tests(columns, trial.own)
        rank, order, at_edges = int(np.searchsorted(kept, trial.own)), len(colour.polynomial) - 1, 0.0
        own, record = basis[:rank, : trial.own], cast("RecordInParts", estimate.record)

        def coloured(histories: list[Array]) -> tuple[ScoreSums, _Influence | None, list[Array]]:
            notes = list(zip(cuts, histories, strict=True))
            return total(each(partial(_coloured_spreads, trial, basis, rank, colour), notes=notes))

        if order:
            alone = coloured([np.zeros((len(basis), order))] * len(cuts))[2]
            sums, found, histories = coloured(_carried(colour.polynomial, alone, record.experiments, estimate.counts))
            for experiment, (begin, end) in enumerate(record.bounds.tolist()):
                history = histories[first := int(np.searchsorted(record.experiments, experiment))]
                at_edges = sums.add_start(int((cuts[first] < 0).sum()), colour, history, end - begin, states)
        else:
            sums, is_mild = (
                ScoreSums.empty(parts, len(basis), rank, rank),
                bool((growth(columns, basis) <= _MILD).all()),
            )
            white = partial(_white_spreads, trial, basis, own if colour.variance else None, is_mild)
            spreads, found = total(each(white, notes=cuts))
            sums.spread[list(spreads)] = list(spreads.values())
        for part, gram in grams.items():
            products = _orthonormal(gram, basis, kept)
            sums.sums[part], sums.slopes[part] = products[:-1, -1], products[:-1, :rank]
            sums.even_spread[:] += 0.0 if order else colour.variance * products[:rank, :rank]
        sums.make_up(whole.rows, trial.own, _orthonormal(whole, basis, kept)[-1, -1] / whole.rows if order else None)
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
