"""The route for least squares: a fold's sums are subtracted from those of all the rows, and serve every penalty.

Wherever that could differ from a fresh fit, the fold is set up from its own training rows, and failing that refitted.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from estimo.errors import EstimoError
from estimo.inputs import Array
from estimo.learn.regression import read_rows
from estimo.learn.terms import as_bases
from estimo.learn.validation.data import take
from estimo.learn.validation.refitting import Learner, Options, Refits
from estimo.learn.validation.scoring import Tally
from estimo.lstsq.columns import Columns, spans
from estimo.lstsq.design import Design
from estimo.lstsq.gram import Gram
from estimo.lstsq.noise import Noise
from estimo.lstsq.paths import Leverages, Path, downdated, solve_path
from estimo.lstsq.rows import Rows
from estimo.lstsq.solving import require_rows, solve
from estimo.lstsq.summing import least_rows
from estimo.parallel import share

OPTIONS = {"intercept", "basis", "ridge", "weights", "noise_sd"}
"""Those that this route can follow."""
# Past this, terms that were centred for all the rows may be worse conditioned than the fold's own.
_MOST_INFLATION = 1e18
# Leaving a row out divides its residual by 1 - leverage. Either may magnify a rounding this many times.
_MOST_MAGNIFICATION = 1e6
# Below this, the division loses no digit that a fresh fit would keep.
_HIGH_LEVERAGE = 0.75


class Downdates(Refits):
    """Candidates that differ in their penalty alone. All have one, or none has."""

    def __init__(self, learner: Learner, candidates: dict[int, Options]) -> None:
        super().__init__(learner, candidates)
        self._places, self._options = np.array(list(candidates)), next(iter(candidates.values()))
        self._penalties = np.array([float(options.get("ridge", 0.0)) for options in candidates.values()])
        self._whole: tuple[Rows, Gram] | None = None

    def _summed(self, X: Any, y: Any, by_row: Options) -> tuple[Rows, Gram]:
        options = {"intercept": True, "basis": None, **self._options, **by_row}
        options.pop("ridge", None)
        rows = read_rows(X, y, missing="raise", penalised=bool(self._penalties[0]), **options)
        require_rows(rows.inputs.rows, rows.design, self._penalties[0])
        return rows, rows.gram()

    def fitted(self, place: int) -> Any:
        if not self._whole:
            return None
        rows, gram = self._whole
        return solve(gram, rows.design, float(self.candidates[place].get("ridge", 0.0)), 0, rows.noise)

    def run(self, tally: Tally) -> None:
        data, folds = tally.data, tally.folds
        left = np.ones((len(folds), len(self._places)), bool)
        if folds.trains is None and not any(basis.adapts for basis in as_bases(self._options.get("basis"))):
            with suppress(EstimoError):
                self._whole = self._summed(data.X, data.y, data.by_row)
        if self._whole:
            _Whole(*self._whole, self._places, self._penalties, tally).settle(left)
        for fold, wanted in _unsettled(left):
            if wanted.any():
                with suppress(EstimoError):
                    wanted[wanted] = ~self._afresh(tally, fold, wanted)
                self.refit(tally, fold, self._places[wanted].tolist())
                for column in np.flatnonzero(wanted):
                    if self._places[column] in tally.refusals:
                        left[:, column] = False

    def _afresh(self, tally: Tally, fold: int, wanted: Array) -> Array:
        """Set the terms up from the training rows alone. Returns for which of the wanted candidates that served."""
        rows, gram = self._summed(*tally.data.part(train := tally.folds.train(fold)))
        if tally.takes_sums and tally.folds.tests[fold] is train:
            served = np.isfinite((path := solve_path(gram, rows.design, self._penalties[wanted], gram)).inflation)
            tally.record_lengths(self._places[wanted][served], fold, path.held_lengths[served])
            return served
        path = solve_path(gram, rows.design, self._penalties[wanted])
        inputs = rows.design.read(take(tally.data.X, tally.folds.tests[fold]))
        found = _predictions(path, rows, inputs.block(0, inputs.rows))
        served = np.isfinite(path.inflation) & np.isfinite(found).reshape(len(found), -1).all(axis=1)
        if served.any():
            tally.record(self._places[wanted][served], fold, found[served])
        return served


def _unsettled(left: Array) -> Iterator[tuple[int, Array]]:
    folds = dict.fromkeys((left.ravel().nonzero()[0] // left.shape[1]).tolist())
    return ((fold, left[fold]) for fold in folds)


def _predictions(path: Path, rows: Rows, x: Array) -> Array:
    with np.errstate(all="ignore"):
        parts = [
            path.predict(path.offsets(rows.design.terms(x[slice(*at)]))) for at in spans(0, len(x), rows.design.stop)
        ]
    found = np.concatenate(parts, axis=1)
    return found[..., 0] if rows.design.flat_y else found


class _Whole:
    """All the rows, from whose sums those of a fold are taken."""

    def __init__(self, rows: Rows, gram: Gram, places: Array, penalties: Array, tally: Tally) -> None:
        self._rows, self._gram, self._places, self._penalties, self._tally = rows, gram, places, penalties, tally
        self._x, self._y = (source.block(0, source.rows) for source in (rows.inputs, rows.targets))
        self._codes = [self._x[:, j].real.astype(np.intp) for j in rows.design.levels or ()]
        self._counts = [np.bincount(codes) for codes in self._codes]

    def settle(self, left: Array) -> None:
        """Record what can be had from the sums, and clear its marks in `left`, which has a row for each fold."""
        folds, size = self._tally.folds, self._gram.size
        if self._gram.rows <= (2 if self._penalties[0] else self._rows.design.unknowns + 1):
            return
        is_solvable = self._leave_one_out(left) if folds.leaves_one_out else True
        pending = list(_unsettled(left & is_solvable))

        def work(first: int, last: int) -> None:
            for fold, wanted in pending[first:last]:
                left[fold, wanted] = ~self._subtract(fold, wanted)

        effort = len(folds.tests[0]) / least_rows(size) + len(self._places) * size**3 / 2**22
        share(work, len(pending), 1 if effort > 0.5 else len(pending) + 1)

    def _subtract(self, fold: int, wanted: Array) -> Array:
        rows, tally, test = self._rows, self._tally, self._tally.folds.tests[fold]
        design, served = rows.design, np.zeros(wanted.sum(), bool)
        for codes, counts in zip(self._codes, self._counts, strict=True):
            if (np.bincount(codes[test], minlength=len(counts)) == counts).any():
                return served
        inputs, targets = Columns(x := take(self._x, test), "X"), Columns(take(self._y, test), "y")
        inputs.rounding, targets.rounding = rows.inputs.rounding, rows.targets.rounding
        noise = None if rows.roots is None else Noise(rows.roots[test])
        pair = downdated(self._gram, Rows(inputs, targets, design, "raise", noise).gram())
        if not pair or pair[0].rows <= (1 if self._penalties[0] else design.unknowns):
            return served
        path = solve_path(pair[0], design, self._penalties[wanted], pair[1] if tally.takes_sums else None)
        is_centred = design.expansion and not (self._penalties[0] or tally.folds.leaves_one_out)
        served = path.inflation < (_MOST_INFLATION if is_centred else np.inf)
        places = self._places[wanted][served]
        if tally.takes_sums:
            tally.record_lengths(places, fold, path.held_lengths[served])
        elif served.any():
            tally.record(places, fold, _predictions(path.chosen(served), rows, x))
        return served

    def _leave_one_out(self, left: Array) -> Array:
        """Returns which candidates have a fit at all."""
        rows, shortcut = self._rows, LeftOut(self._gram, self._rows.design, self._penalties)

        def work(first: int, last: int) -> None:
            for start, stop in spans(first, last, rows.design.stop, 2**17):
                roots = None if rows.roots is None else rows.roots[start:stop]
                found, is_left = shortcut(self._x[start:stop], self._y[start:stop], roots, self._counts)
                left[start:stop, shortcut.served] = is_left.T
                self._tally.record(self._places[shortcut.served], start, found)

        if shortcut.served.any():
            share(work, len(self._x), least_rows(rows.design.stop))
        return shortcut.served


class LeftOut:
    """Without a row, its residual is larger by 1 / (1 - leverage). `served` marks the penalties that have a fit."""

    def __init__(self, gram: Gram, design: Design, penalties: Array) -> None:
        path, self._design = solve_path(gram, design, penalties), design
        self.served = np.isfinite(path.inflation)
        self._path, self._leverages = path.chosen(self.served), Leverages(gram, design, penalties[self.served])
        self._most = 1 / (1 + np.sqrt(np.maximum(self._path.inflation[:, None], 1)) / _MOST_MAGNIFICATION)

    def __call__(self, x: Array, y: Array, roots: Array | None, counts: list[Array]) -> tuple[Array, Array]:
        """The predictions for some of the rows, and which must be refitted. `counts` are those of the categories."""
        design, path = self._design, self._path
        offsets = np.subtract(design.terms(x), path.origin, order="F")  # as both products want it
        own = self._leverages(offsets)
        if roots is not None:
            own *= roots**2
        is_left = ~(own < self._most)
        for j, sizes in zip(design.levels or (), counts, strict=True):
            is_left |= sizes[x[:, j].real.astype(np.intp)] == 1
        own[is_left] = 0.0
        found = path.predict(offsets)
        residuals = found - y
        if own.max() > _HIGH_LEVERAGE:
            sizes = Path(path.origin, *map(np.abs, path[1:])).predict(np.abs(offsets))
            is_blurred = (sizes > _MOST_MAGNIFICATION * np.abs(residuals)).any(axis=-1)
            is_left |= is_blurred & (own > _HIGH_LEVERAGE)
        found += residuals * (own / (1 - own))[..., None]
        return found[..., 0] if design.flat_y else found, is_left
