"""What every method of fitting hands over: the parameters, and the equations from which their errors follow."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from estimo.errors import DataError
from estimo.inputs import Array
from estimo.lazy import cached
from estimo.lstsq.background import LEVEL
from estimo.lstsq.lagged import Term
from estimo.lstsq.polynomials import ONE
from estimo.lstsq.products import crossed
from estimo.lstsq.residuals import delayed, fit_colour, lag_count, noise_states, part_count, stacked
from estimo.lstsq.scores import Block, Colour, Scores
from estimo.parts.base import R
from estimo.sysid.orders import Layout, Orders, layout_of
from estimo.sysid.records import Record
from estimo.sysid.scoring import LagScores, Trial

_ROWS_A_TERM, _MOST_LAGGED = 500, 500


class Equation(NamedTuple):
    """One output's fit, in the record's frame. The estimate makes the residuals orthogonal to the instruments."""

    residuals: Array
    """NaN at the rows not in use."""
    instruments: Block
    regressors: Block | None = None
    """The derivatives of the prediction, if they are not the instruments."""


class Others(NamedTuple):
    """Columns to test the residuals against: delayed copies of some signals of a fit, or of its part in a window."""

    signals: Callable[["Estimate"], Sequence[Array] | Array]
    terms: Sequence[Term]


class Estimate(ABC):
    """`params` has a row for each output, in the user's units. `doubts` are reasons not to rely on them."""

    method: str
    params: Array
    rows: int
    noise_variance: Array
    doubts: tuple[str, ...] = ()

    def __init__(self, record: Record, orders: Orders, watchful: bool = False) -> None:
        self.record, self.orders = record, orders
        self.layout: Layout = layout_of(orders, record.outputs, record.offset)
        self.watches_variance = watchful or not self.assumes_white_noise
        """Whether the covariance is to allow for changing variance, where a test finds it."""
        self.rivals: Array | None = None
        """Rows in the record's frame whose squares doubt about the structure adds to the covariance."""

    def widened(self, rivals: Array) -> "Estimate":
        """A copy whose errors allow for these rivals."""
        other = copy(self)
        other.rivals = rivals
        for stale in ("cov", "stderr"):
            vars(other).pop(stale, None)
        return other

    @abstractmethod
    def again(self, record: Record) -> "Estimate":
        """The same method on a part of the record."""

    @abstractmethod
    def _equation(self, output: int) -> Equation: ...

    @abstractmethod
    def _classical_cov(self) -> Array: ...

    @property
    def assumes_white_noise(self) -> bool:
        return self.orders.models_noise

    @property
    def external(self) -> Array:
        """The signals that the method takes to be independent of the noise, in their frame."""
        return self.record.centred[self.record.outputs :]

    @property
    def external_names(self) -> Sequence[str]:
        return self.record.names[self.record.outputs :]

    def total(self, work: Callable[["Estimate"], R], before: int = 0, after: int = 0, stop: int | None = None) -> R:
        """As that of the record, for work on the fit within each window."""
        return work(self)

    def each(self, work: Callable[..., R], before: int = 0, notes: Any = None, coloured: bool = False) -> Iterable[R]:
        """`work(fit, note)` in every window. It may read the `colours` if it is `coloured`."""
        return [work(self, notes[0])]

    @property
    def counts(self) -> list[int]:
        """The rows in use in each window."""
        return [self.rows]

    def suits_lags(self, terms: int) -> bool:
        """Whether so many delayed signals are summed sooner lag by lag, which takes long runs, than as columns."""
        return terms <= _MOST_LAGGED and self.rows >= _ROWS_A_TERM * terms and self.neighbours > 0.99 * self.rows

    @cached
    def used(self) -> Array:
        """Which rows have a residual."""
        return ~np.isnan(self.equations[0].residuals)

    @property
    def first_used(self) -> int:
        return int(self.used.argmax())

    @property
    def neighbours(self) -> int:
        """How many of the rows in use follow another."""
        return int(np.count_nonzero(self.used[1:] & self.used[:-1]))

    @cached
    def products(self) -> Array:
        """The Gram matrix of the outputs' residuals."""
        residuals = [zero_filled(equation.residuals)[None] for equation in self.equations]
        return crossed(residuals, residuals)

    @cached
    def equations(self) -> list[Equation]:
        return [self._equation(output) for output in range(self.record.outputs)]

    @cached
    def is_exact(self) -> Array:
        """For each output, whether the residuals are no more than rounding."""
        return np.sqrt(self.noise_variance) <= self.record.resolution

    @cached
    def colours(self) -> list[Colour]:
        """Each output's residuals as an autoregression."""
        return [fit_colour(equation.residuals, self.record.bounds, self.layout.size) for equation in self.equations]

    def white(self, output: int) -> Colour:
        variance = float(self.products[output, output]) / (self.rows - self.layout.size)
        return Colour(ONE, self.equations[output].residuals, variance)

    def scores(self, output: int, others: Others | None = None, white: bool = False, parts: int = 1) -> Scores:
        """The sums of an output's residuals with its instruments and any other columns."""
        residuals, instruments, regressors = self.equations[output]
        colour = self.white(output) if white or self.assumes_white_noise else self.colours[output]
        columns = instruments
        if others:
            columns = partial(stacked, instruments, partial(delayed, others.signals(self), others.terms))
        states = noise_states(residuals, colour)
        return Scores(residuals, self.record.bounds, columns, self.layout.size, colour, regressors, parts, states)

    def scores_of(self, trial: Trial) -> Scores:
        signals, residuals, _ = arrays = trial.arrays(self)
        colour = Colour(ONE, residuals, 0.0)
        if self.suits_lags(len(trial.terms)):
            return LagScores(self, trial._replace(arrays=lambda _: arrays), colour)
        return Scores(residuals, self.record.bounds, partial(delayed, signals, trial.terms), trial.own, colour)

    def lag_count(self, signals: int = 1) -> int:
        return lag_count(self.rows - self.layout.size, signals)

    def _input_terms(self) -> list[Term]:
        """The external signals at the lags around those that the model uses."""
        reach = self.lag_count(max(self.record.inputs, 1))
        return [
            (i, lag)
            for i, (nk, nb) in enumerate(zip(self.orders.nk, self.orders.nb, strict=True))
            for lag in (*range(max(nk - reach, 1), nk), *range(nk + nb, nk + nb + reach))
        ]

    @cached
    def tested(self) -> dict[int, Scores]:
        """For each noisy output, its scores with the external signals, in the parts that the test of drift compares."""
        others = Others(lambda fit: fit.external, self._input_terms()) if self.external_names else None
        parts = part_count(self.rows, self.layout.size)
        return {output: self.scores(output, others, parts=parts) for output in np.flatnonzero(~self.is_exact).tolist()}

    @cached
    def _sandwiches(self) -> dict[int, Array]:
        """The covariance of each output's parameters for which the classical one would not hold."""
        blocks = {}
        for output in np.flatnonzero(~self.is_exact).tolist() if self.watches_variance else ():
            scores = self.tested[output] if self.assumes_white_noise else self.scores(output)
            robust = scores.changing_variance().p_value < LEVEL
            if scores.has_full_rank and (robust or not self.assumes_white_noise):
                change = uncentring(self.record, self.layout, self.params[output], output)
                blocks[output] = (
                    change @ (scores.cautious_covariance() if robust else scores.covariance(False)) @ change.T
                )
        return blocks

    @cached
    def cov(self) -> Array:
        """The covariance of all the parameters, output by output."""
        if self.record.outputs == 1 and self._sandwiches and self.rivals is None:
            return self._sandwiches[0]
        cov, size = self._classical_cov(), self.layout.size
        for output, block in self._sandwiches.items():
            span = slice(output * size, (output + 1) * size)
            ratios = np.sqrt(block.diagonal() / cov.diagonal()[span])
            cov[span] *= ratios[:, None]
            cov[:, span] *= ratios
            cov[span, span] = block
        if self.rivals is not None:
            steps = uncentring(self.record, self.layout, self.params[0], 0) @ self.rivals.T
            cov += steps @ steps.T
        return cov

    @cached
    def stderr(self) -> Array:
        # Where the parameters are barely determined, the levels can cancel in the offset's variance.
        return np.sqrt(np.abs(self.cov.diagonal())).reshape(self.params.shape)

    @cached
    def noise_correlation(self) -> Array:
        """That of the outputs' residuals."""
        if self.record.outputs == 1:
            return np.ones((1, 1))
        lengths = np.sqrt(self.products.diagonal()) + np.finfo(float).tiny ** 0.5
        return self.products / np.outer(lengths, lengths)


def zero_filled(values: Array) -> Array:
    return np.where(np.isnan(values), 0.0, values)


def require_rows(rows: int, record: Record, orders: Orders, unknowns: int) -> None:
    if rows <= unknowns:
        lost = "gaps and " * record.gapped + f"the first {orders.first_row}, which are history"
        raise DataError(
            f"The record is too short: of {record.samples} samples, {rows} remain after {lost}, and estimating "
            f"{unknowns} unknowns and the noise takes at least {unknowns + 1}. Record more, or lower the orders."
        )


def units(record: Record, layout: Layout, output: int) -> Array:
    """What turns each parameter from the record's frame to the user's, the offset's levels apart."""
    scales, factors = record.frame[1], np.ones(layout.size)
    factors[: layout.offset] = scales[output]
    for part, scale in zip((*layout.a, *layout.b), scales, strict=True):
        factors[part] = scales[output] / scale
    return factors


def level_terms(record: Record, layout: Layout, params: Array, output: int) -> tuple[float, Array]:
    """What the signals' levels add to the offset, and the gradient of that in the user's parameters."""
    levels, gradient = record.frame[0], np.zeros(layout.size)
    for part, level in zip(layout.a, levels, strict=False):
        gradient[part] = level
    for b, f, level in zip(layout.b, layout.f, levels[record.outputs :], strict=True):
        gradient[b] = -level / (1 + params[f].sum())
    total = levels[output] + gradient @ params
    for b, f, level in zip(layout.b, layout.f, levels[record.outputs :], strict=True):
        denominator = 1 + params[f].sum()
        gradient[f] = level * params[b].sum() / denominator**2
    return float(total), gradient


def uncentring(record: Record, layout: Layout, params: Array, output: int) -> Array:
    """The derivatives of the user's parameters in those of the record's frame."""
    change = np.eye(layout.size)
    change[: layout.offset] += level_terms(record, layout, params, output)[1]
    return change * units(record, layout, output)
