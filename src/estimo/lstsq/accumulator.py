"""Least squares on data that arrives in parts."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from estimo.errors import DataError, listing
from estimo.lstsq.design import Design
from estimo.lstsq.fit import Fit
from estimo.lstsq.gram import Gram
from estimo.lstsq.noise import from_weights
from estimo.lstsq.rows import Rows
from estimo.lstsq.solving import check_ridge, solve
from estimo.lstsq.summing import Missing, describe, least_rows


class Accumulator:
    """Running sums from which `solve` gives the fit of all the rows so far, as `least_squares` would.

    Its size depends on the columns alone, and it can be pickled to another process and merged there.
    A call that is refused leaves it as it was.
    """

    def __init__(self, intercept: bool = True, missing: Missing = "raise") -> None:
        self._intercept, self._missing = bool(intercept), missing
        self._state: tuple[Design, Gram] | None = None
        self._offered = 0

    @property
    def n(self) -> int:
        """The number of rows taken in."""
        return self._state[1].rows if self._state else 0

    def update(self, X: Any, y: Any, weights: Any = None) -> Self:
        """Add rows. y has one column for each target, or is 1-D. Data frames are matched by column name."""
        if weights is None and self._extend(X, y):
            return self
        inputs, targets, design = describe(X, y, self._intercept)
        if self._state:
            held = self._state[0]
            inputs.match(held.labels, held.inputs, others_allowed=False)
            targets.match(held.target_labels, held.targets, others_allowed=False)
        rows = Rows(
            inputs,
            targets,
            design,
            self._missing,
            None if weights is None else from_weights(weights, inputs, self._missing),
        )
        gram = rows.gram()
        self._absorb(design, gram, gram.rows + rows.dropped(gram))
        return self

    def merge(self, other: "Accumulator") -> Self:
        """Add the rows of another accumulator, which is left as it was."""
        if not isinstance(other, Accumulator):
            raise DataError(f"Only another Accumulator can be merged, not {type(other).__name__}.")
        if other._intercept != self._intercept:
            raise DataError("One accumulator has an intercept and the other has none.")
        if other._state:
            theirs, gram = other._state
            ours = self._state[0] if self._state else theirs
            if (ours.inputs, ours.targets) != (theirs.inputs, theirs.targets) or _named_apart(ours, theirs):
                mine, others = (listing([*design.names, *design.target_names]) for design in (ours, theirs))
                raise DataError(f"The accumulators have different columns: {mine} against {others}.")
            self._absorb(theirs, gram, other._offered)
        return self

    def solve(self, ridge: float = 0.0) -> Fit:
        """The fit of the rows so far. More can be added afterwards."""
        if not self._state:
            raise DataError("The accumulator has no rows yet. Call update(X, y) first.")
        design, gram = self._state
        return solve(gram, design, check_ridge(ridge), self._offered - gram.rows)

    def _extend(self, X: Any, y: Any) -> bool:
        """Add a few plain rows straight to the sums. False leaves them to the general route."""
        if not (self._state and type(X) is type(y) is np.ndarray and X.dtype == y.dtype == np.float64):
            return False
        design, gram = self._state
        is_plain = gram.count is None and gram.size == design.inputs + 2 and y.ndim == 1
        if not (is_plain and X.shape == (len(y), design.inputs) and len(y) < least_rows(gram.size)):
            return False
        if (gram := gram.copy()).add_rows([X, y[:, None]]) < len(y):
            return False
        self._state, self._offered = (design, gram), self._offered + len(y)
        return True

    def _absorb(self, design: Design, gram: Gram, offered: int) -> None:
        if self._state:
            # The first names to arrive are kept, so that every later frame is matched against them.
            first, held = self._state
            labels, target_labels = first.labels or design.labels, first.target_labels or design.target_labels
            design = replace(first, labels=labels, target_labels=target_labels)
            gram = held.merged(gram)
        self._state, self._offered = (design, gram), self._offered + offered


def _named_apart(ours: Design, theirs: Design) -> bool:
    pairs = (ours.labels, theirs.labels), (ours.target_labels, theirs.target_labels)
    return any(mine and others and mine != others for mine, others in pairs)
