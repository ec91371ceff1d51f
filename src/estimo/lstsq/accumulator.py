"""Least squares on data that arrives in parts."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from estimo.errors import DataError, listing
from estimo.inputs import Array
from estimo.kernels.gram import stasher
from estimo.lstsq.design import Design
from estimo.lstsq.fit import Fit
from estimo.lstsq.gram import Gram
from estimo.lstsq.noise import from_weights
from estimo.lstsq.rows import Rows
from estimo.lstsq.solving import check_ridge, solve
from estimo.lstsq.summing import Missing, describe, least_rows

_DOUBLE, _TRAY_ROWS = np.dtype(np.float64), 512


class Accumulator:
    """Running sums from which `solve` gives the fit of all the rows so far, as `least_squares` would.

    Its size depends on the columns alone, and it can be pickled to another process and merged there.
    A call that is refused leaves it as it was.
    """

    def __init__(self, intercept: bool = True, missing: Missing = "raise") -> None:
        self._intercept, self._missing = bool(intercept), missing
        self._state, self._offered = None, 0

    @property
    def _state(self) -> tuple[Design, Gram] | None:
        """All the rows so far. A few plain ones wait in a tray, since a block is summed nearly as fast as one row."""
        if not (self._summed and self._waiting):
            return self._summed
        (gram := self._summed[1].copy()).add_rows([self._tray[: self._waiting]])
        return self._summed[0], gram

    @_state.setter
    def _state(self, state: tuple[Design, Gram] | None) -> None:
        is_plain = state and state[1].count is None and state[1].size == state[0].inputs + 2
        self._summed, self._waiting = state, 0
        self._tray = np.empty((_TRAY_ROWS, state[0].inputs + 1) if state and is_plain else (0, 0))

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("_intercept", "_missing", "_state", "_offered")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            setattr(self, name, value)

    @property
    def n(self) -> int:
        """The number of rows taken in."""
        return self._summed[1].rows + self._waiting if self._summed else 0

    def update(self, X: Any, y: Any, weights: Any = None) -> Self:
        """Add rows. y has one column for each target, or is 1-D. Data frames are matched by column name."""
        if weights is None and self._extend(X, y):
            return self
        inputs, targets, design = describe(X, y, self._intercept)
        if self._summed:
            held = self._summed[0]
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
        if state := other._state:
            theirs, gram = state
            ours = self._summed[0] if self._summed else theirs
            if (ours.inputs, ours.targets) != (theirs.inputs, theirs.targets) or _named_apart(ours, theirs):
                mine, others = (listing([*design.names, *design.target_names]) for design in (ours, theirs))
                raise DataError(f"The accumulators have different columns: {mine} against {others}.")
            self._absorb(theirs, gram, other._offered)
        return self

    def solve(self, ridge: float = 0.0) -> Fit:
        """The fit of the rows so far. More can be added afterwards."""
        if not (state := self._state):
            raise DataError("The accumulator has no rows yet. Call update(X, y) first.")
        design, gram = state
        return solve(gram, design, check_ridge(ridge), self._offered - gram.rows)

    def _extend(self, X: Any, y: Any) -> bool:
        """Put plain rows in the tray, or straight into the sums. False leaves them to the general route."""
        if not (type(X) is type(y) is np.ndarray and X.dtype is y.dtype is _DOUBLE and y.ndim == 1):
            return False
        rows, (room, width) = len(y), self._tray.shape
        if X.shape != (rows, width - 1):
            return False
        if rows > room:
            return rows < least_rows(width) and self._add(X, y)
        if self._waiting + rows > room:
            self._summed, self._waiting = self._state, 0
        if is_usable := stasher()(X, y, self._tray, self._waiting):
            self._waiting, self._offered = self._waiting + rows, self._offered + rows
        return is_usable

    def _add(self, X: Array, y: Array) -> bool:
        state = self._state
        if not state or (gram := state[1].copy()).add_rows([X, y[:, None]]) < len(y):
            return False
        self._summed, self._waiting, self._offered = (state[0], gram), 0, self._offered + len(y)
        return True

    def _absorb(self, design: Design, gram: Gram, offered: int) -> None:
        if state := self._state:
            # The first names to arrive are kept, so that every later frame is matched against them.
            first, held = state
            labels, target_labels = first.labels or design.labels, first.target_labels or design.target_labels
            design = replace(first, labels=labels, target_labels=target_labels)
            gram = held.merged(gram)
        self._state, self._offered = (design, gram), self._offered + offered


def _named_apart(ours: Design, theirs: Design) -> bool:
    pairs = (ours.labels, theirs.labels), (ours.target_labels, theirs.target_labels)
    return any(mine and others and mine != others for mine, others in pairs)
