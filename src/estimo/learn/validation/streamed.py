"""Validation of data in blocks. One pass sums each fold, the fits are made here, and another pass judges them."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np

from estimo.errors import DataError, EstimoError
from estimo.inputs import Array
from estimo.learn.validation import linear
from estimo.learn.validation.data import Data, take
from estimo.learn.validation.dealing import Lot
from estimo.learn.validation.lone_rows import judge_each_row
from estimo.learn.validation.overview import Overview, Place, Reader
from estimo.learn.validation.refitting import answers, fold_context
from estimo.learn.validation.scoring import Judge, Summary, judge_for, run_starts
from estimo.learn.validation.splits import Deal, LeaveOneOut, as_split
from estimo.learn.validation.study import Candidates
from estimo.learn.validation.summers import Classifications, Regressions, Summer
from estimo.lstsq.blocks import Block, Blocks, renumbered
from estimo.parts.merging import merged, total

_MOST_FOLDS, _MOST_LONE_ROWS = 1000, 200
Models: TypeAlias = dict[int, dict[int, Any]]
"""By fold, and then by the place of the candidate."""


class StreamedStudy:
    """Least squares or the Gaussian classifier, with the methods of a `Study`."""

    def __init__(self, candidates: Candidates, X: Any, y: Any, cost: Any, groups: Any, client: Any) -> None:
        self._candidates, self.settings, classify = candidates, candidates.settings, candidates.classifies(X, y)
        self._blocks = Blocks.of({"X": X, "y": y, "groups": groups, **candidates.by_row}, client)
        self._whole = Overview(self._blocks, Reader(classify, candidates.missing))
        self._judge = judge_for(self._whole, cost).on(None)  # type: ignore[arg-type]
        self.rounding = self._judge.on(self._whole).rounding
        kind, varies = (Classifications, "shrinkage") if classify else (Regressions, "ridge")
        self._summers = [(kind(group[min(group)]), list(group)) for group in candidates.grouped(varies)]

    def judged(self, folds: Any, groups: Any, seed: int, keep: bool = False) -> Summary:
        split, whole = as_split(folds, groups, seed, self._whole.rows), self._whole
        if isinstance(split, LeaveOneOut):
            return self._leave_one_out()
        deal = split.deal(whole.population)
        if deal.count > _MOST_FOLDS:
            raise DataError(f"{deal.count:,} folds are too many for data in parts; the limit is {_MOST_FOLDS:,}.")
        summary = Summary(self._judge, deal.label, deal.count, whole.rows, whole.offered, whole.classes)
        self._score(deal, self._fitted_folds(deal, summary.refusals), summary)
        return summary

    def training_risks(self) -> Array:
        whole, models = self._whole, dict[int, Any]()
        summary = Summary(self._judge, "", 1, whole.rows, whole.offered, whole.classes)
        for place in range(len(self.settings)):
            try:
                models[place] = self.fitted(place)
            except EstimoError as error:
                summary.refusals[place] = error
        self._score(Deal("", 1, lambda lot: np.zeros(lot.rows, np.intp)), {0: models}, summary)
        return summary.summary()[0]

    def fitted(self, place: int) -> Any:
        summer, missing = next(summer for summer, places in self._summers if place in places), self._candidates.missing
        is_cut = isinstance(summer, Classifications) and self._whole.rows < self._whole.offered
        sums = summer.summed(self._whole.only() if is_cut else self._blocks, missing)
        return summer.model(sums, self._candidates.options[place])

    def _fitted_folds(self, deal: Deal, refusals: dict[int, EstimoError]) -> Models:
        models: Models = {fold: {} for fold in range(deal.count)}
        for summer, places in self._summers:
            ready = self._training_sums(summer, deal)
            for fold in range(deal.count):
                self._fit_fold(summer, [p for p in places if p not in refusals], deal, fold, ready, models, refusals)
        return models

    def _training_sums(self, summer: Summer, deal: Deal) -> list[Any] | None:
        """Those of every fold from one pass, unless each must be set up from its own rows."""
        with suppress(EstimoError):
            if deal.trains is None and (common := summer.common(self._whole.only())):
                cells = total(self._whole.each(partial(_sum_cells, deal, common)))
                held = [cells.get(fold) for fold in range(deal.count)]
                before = list(accumulate([cells.get(-1), *held[:-1]], merged))
                after = list(accumulate([None, *held[:0:-1]], lambda later, cell: merged(cell, later)))
                return list(map(merged, before, after[::-1]))
        return None

    def _fit_fold(
        self, summer: Summer, places: list[int], deal: Deal, fold: int, ready: Any, models: Models, refusals: Any
    ) -> None:
        options, rows = self._candidates.options, self._whole.only(partial(deal.fits, fold))
        for place in places if ready and summer.serves(ready[fold]) else ():
            with suppress(EstimoError):
                models[fold][place] = summer.model(ready[fold], options[place])
        sums = None
        for place in (place for place in places if place not in models[fold]):
            try:
                models[fold][place] = summer.model(sums := sums or summer.summed(rows), options[place])
            except EstimoError as error:
                context = (
                    fold_context(fold, deal.count, rows.count) if deal.label else "(This was with a row left out.)"
                )
                refusals[place] = renumbered(error, int, context)

    def _score(self, deal: Deal, models: Models, summary: Summary, in_runs: bool = True) -> None:
        whole, runs, held_before = self._whole, None, [0] * len(self._whole.places)
        if deal.count == 1 and in_runs:
            counts = [count or 0 for count in whole.each(lambda _, lot, __: int(np.sum(deal.held(lot) == 0)))]
            runs, held_before = run_starts(sum(counts)), list(accumulate(counts, initial=0))[:-1]
        work = partial(_score_block, self._judge, deal, models, len(self.settings), runs)
        table, confusion, failures = total(whole.each(work, list(zip(whole.places, held_before, strict=True))))
        for _, place, error in sorted(failures, key=lambda failure: failure[0]):
            summary.refusals.setdefault(place, error)
        summary.masses, summary.sums, summary.confusion = table[-1], table[:-1], confusion

    def _leave_one_out(self) -> Summary:
        whole, options = self._whole, self._candidates.options
        if not self._candidates.follows(linear.OPTIONS):
            raise DataError("Leave-one-out would refit this for every row of data in parts. Use a number of folds.")
        summary = Summary(self._judge, LeaveOneOut.label, whole.rows, whole.rows, whole.offered, None)
        found, lone = judge_each_row(whole, self._judge, self._summers, options, summary.refusals)  # type: ignore[arg-type]
        if len(lone) > _MOST_LONE_ROWS:
            raise DataError(
                f"Leave-one-out would refit for {len(lone):,} rows of data in parts. Use a number of folds."
            )
        if len(lone):
            deal = Deal("", len(lone), partial(_place_among, lone))
            self._score(deal, self._fitted_folds(deal, summary.refusals), summary, in_runs=False)
            found = merged(found, found.of(np.vstack([summary.sums, summary.masses])))
        summary.compressed(found.totals, found.factor.T)
        return summary


def _place_among(rows: Array, lot: Lot) -> Array:
    places = np.searchsorted(rows, lot.places)
    return np.where(rows.take(places, mode="clip") == lot.places, places, -1)


def _sum_cells(deal: Deal, common: Callable[[Block], Any], data: Data, lot: Lot, _: Any) -> dict[int, Any]:
    return {fold: common(data.block(rows)) for fold, rows in deal.members(lot).items()}


def _score_block(
    judge: Judge, deal: Deal, models: Models, count: int, runs: Array | None, data: Data, lot: Lot, note: Any
) -> tuple[Array, Array | None, list[Any]]:
    """The cost of each candidate in each batch, and last the masses; the first one's confusion; and the failures."""
    judge, failures, confusion, members = judge.on(data), [], None, deal.members(lot)
    where: Place = note[0]
    table = np.zeros((count + 1, deal.count if runs is None else len(runs)))
    for fold in members.keys() - {-1}:
        rows = members[fold]
        times = note[1] + np.arange(len(rows))
        batches = np.full(len(rows), fold) if runs is None else np.searchsorted(runs, times, "right") - 1
        table[-1] += np.bincount(batches, None if data.weights is None else data.weights[rows], table.shape[1])
        X = take(data.X, rows)
        for place, model in models[fold].items():
            try:
                predictions = answers(model, X, judge)
            except EstimoError as error:
                error = data.renumbered(error, rows, fold_context(fold, deal.count, None))
                failures.append((fold, place, renumbered(error, lambda row: row + where.first)))
                continue
            table[place] += np.bincount(batches, judge.weighed(rows, predictions)[0], table.shape[1])
            confusion = confusion if place else merged(confusion, judge.confusion(rows, predictions[0]))
    return table, confusion, failures
