"""The sums behind the score tests, gathered over the windows of a record in parts."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from estimo.inputs import Array
from estimo.lstsq.columns import spans
from estimo.lstsq.gram import Gram
from estimo.lstsq.lagged import lagged_gram
from estimo.lstsq.residuals import delayed
from estimo.lstsq.runs import runs_of
from estimo.lstsq.scores import Colour, Outcome, Scores, ScoreSums, Summed, backwards
from estimo.lstsq.subsets import orthonormaliser
from estimo.parts.merging import total
from estimo.sysid.estimates import Estimate, Trial

if TYPE_CHECKING:
    from estimo.sysid.streamed import LeastSquaresInParts


class _Swept(NamedTuple):
    sums: ScoreSums
    moments: Array
    """The Gram matrix of the constant, the squared innovations and the leverage, and beside it the residuals."""
    shifts: list[tuple[float, int]]
    """That of the most influential row, and minus its place."""
    histories: list[Array]
    """What the backward filter carries out of the part."""


def _gram(trial: Trial, fit: Estimate) -> Gram | None:
    signals, residuals, _ = trial.arrays(fit)
    record, terms = fit.record, [term for term in trial.terms if term[0] >= 0]
    runs = record.owned(runs_of(~np.isnan(residuals), record.bounds))
    if not len(runs):
        return None
    if lead := max(trial.reach - runs[0, 0], 0):  # a signal is zero before its start
        signals = [np.pad(signal, (lead, 0)) for signal in signals]
    gram = lagged_gram(signals, terms or [(0, 0)], runs + lead)
    return gram.select([0] * (len(trial.terms) - len(terms)) + list(range(1, len(terms) + 1)))


def _blocks(times: Array, cuts: Array, width: int) -> Iterator[tuple[int, Array]]:
    """The times between the cuts, in groups that span few enough samples to be set out at once, whatever the gaps."""
    for part, own in enumerate(np.split(times, cuts.clip(0))):
        for first, last in spans(0, len(own), width):
            near, reach = own[first:last], 4 * (last - first)
            breaks = np.flatnonzero(np.diff(near // reach)) + 1 if near[-1] - near[0] > reach else []
            yield from ((part, rows) for rows in np.split(near, breaks))


def _sweep(trial: Trial, basis: Array, rank: int, colour: Colour, fit: Estimate, note: tuple[Array, Array]) -> _Swept:
    """`note` has the window's rows in use before each cut of the test of drift, and the filter's history."""
    (cuts, history), core = note, fit.record.core
    signals, residuals, innovations = trial.arrays(fit)
    times = np.flatnonzero(~np.isnan(residuals[core])) + core.start
    sums, moments, shifts = ScoreSums.empty(len(cuts) + 1, len(basis), rank, rank), np.zeros((4, 4)), [(0.0, 0)]
    for part, rows in reversed(list(_blocks(times, cuts, 2 * len(trial.terms)))):
        start, stop = int(rows[0]), int(rows[-1]) + 1
        used = slice(None) if stop - start == len(rows) else rows - start
        unit = basis @ delayed(signals, trial.terms, start, stop)[:, used]
        errors, news = residuals[start:stop][used], innovations[start:stop][used]
        sums.add(part, unit, unit[:rank], errors)
        if history.size:
            unit, history = backwards(colour.polynomial, unit, history)
        sums.add_spread(part, unit, news, colour.variance)
        if colour.variance:
            leverage, known = np.einsum("ij,ij->j", unit[:rank], unit[:rank]), ~np.isnan(news)
            columns = np.array([known, np.where(known, news * news, 0.0), leverage * known, errors])
            moments += columns @ columns.T
            moved = columns[1] * leverage / np.maximum(1 - leverage, 1e-6)
            shifts.append((float(moved.max()), -fit.record.start - int(rows[moved.argmax()])))
    return _Swept(sums, moments, [max(shifts)], [history.copy()])


def _carried(polynomial: Array, alone: list[Array], experiments: Array, counts: list[int]) -> list[Array]:
    """The history that the backward filter brings to each part, from what each leaves when it starts from rest."""
    step = backwards(polynomial, np.zeros((len(polynomial) - 1, 1)), np.eye(len(polynomial) - 1))[1]
    histories = [np.zeros_like(alone[0])]
    for k in range(len(alone) - 1, 0, -1):
        left = alone[k] + histories[-1] @ np.linalg.matrix_power(step, counts[k])
        histories.append(left * (experiments[k] == experiments[k - 1]))
    return histories[::-1]


class ScoresInParts(Scores):
    """The `Scores` of a trial's columns, of which the estimate's own have these `signs`."""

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
        gram = total(each(partial(_gram, trial)))
        assert gram
        basis, kept = orthonormaliser(gram)
        rank, order, at_edges = int(np.searchsorted(kept, trial.own)), len(colour.polynomial) - 1, 0.0
        cuts = gram.rows * np.arange(1, parts) // parts - np.cumsum([0, *estimate.counts[:-1]])[:, None]

        def swept(histories: list[Array]) -> _Swept:
            notes = list(zip(cuts, histories, strict=True))
            return total(each(partial(_sweep, trial, basis, rank, colour), notes=notes))

        found = swept([np.zeros((len(basis), order))] * len(cuts))
        if order:
            found = swept(_carried(colour.polynomial, found.histories, record.experiments, estimate.counts))
            for experiment, (begin, end) in enumerate(record.bounds.tolist()):
                history = found.histories[first := int(np.searchsorted(record.experiments, experiment))]
                at_edges = found.sums.add_start(np.count_nonzero(cuts[first] < 0), colour, history, end - begin, states)
        found.sums.make_up(gram.rows, trial.own, found.moments[3, 3] / gram.rows if order else None)
        Summed.__init__(self, found.sums, basis[:rank, : trial.own] * signs, False, at_edges)
        self.has_full_rank, self._colour, self._found = rank == trial.own, colour, found

    def most_influential(self) -> tuple[int, float]:
        shift, place = max(self._found.shifts)
        return -place, float(shift / self._colour.variance) ** 0.5

    def changing_variance(self) -> Outcome:
        moments = self._found.moments
        count, sums, products = moments[0, 0], moments[0, 1:3], moments[1:3, 1:3]
        centred = products - np.outer(sums, sums) / max(count, 1)
        if not (centred.diagonal() > 1e-12 * products.diagonal()).all():
            return Outcome()
        return Outcome(float(count * centred[0, 1] ** 2 / centred[0, 0] / centred[1, 1]), 1)
