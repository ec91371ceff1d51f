"""FIR, AR and ARX models, by least squares."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from estimo.errors import DataError
from estimo.inputs import Array
from estimo.lazy import cached
from estimo.lstsq.design import Design
from estimo.lstsq.fit import Fit
from estimo.lstsq.gram import Gram
from estimo.lstsq.lagged import Term
from estimo.lstsq.polynomials import moving_sum
from estimo.lstsq.residuals import delayed
from estimo.lstsq.runs import covered
from estimo.lstsq.scores import Colour, Scores
from estimo.lstsq.solving import DependentColumns, solve
from estimo.sysid.estimates import Equation, Estimate, Others, require_rows, units
from estimo.sysid.excitation import refuse_dependent
from estimo.sysid.orders import Layout, Orders
from estimo.sysid.records import Record
from estimo.sysid.scoring import LagScores, Trial


def signed_columns(
    layout: Layout, signals: Sequence[Array] | Array, terms: Sequence[Term], start: int, stop: int
) -> Array:
    block = delayed(signals, [(-1, 0)] * layout.offset + list(terms), start, stop)
    return np.multiply(block, layout.signs[:, None], out=block)


class LinearEstimate(Estimate):
    """A model whose prediction is a sum of delayed signals."""

    def __init__(self, record: Record, orders: Orders, watchful: bool = False) -> None:
        super().__init__(record, orders, watchful)
        if not self.layout.size:
            raise DataError("There is nothing to fit: na is 0, and there is no input and no offset.")
        self._terms = (*self.layout.terms, *((output, 0) for output in range(record.outputs)))

    @cached
    def runs(self) -> Array:
        return self.record.runs(self._terms)

    def _solve(self, gram: Gram) -> Fit:
        return solve(
            gram, Design(len(self.layout.terms), self.record.offset, False, False, self.record.outputs), 0.0, 0
        )

    def _residuals(self, params: Array, output: int) -> Array:
        record, layout = self.record, self.layout
        slopes, residuals = params / units(record, layout, output) * layout.signs, record.centred[output].copy()
        for signal, part, lag in zip(
            record.centred, layout.a + layout.b, [1] * record.outputs + [*self.orders.nk], strict=True
        ):
            if part.stop > part.start and lag < len(signal):
                residuals[lag:] -= moving_sum(slopes[part], signal[: len(signal) - lag])
        unused = ~covered(self.runs, record.length)
        if record.offset:
            residuals[unused] = 0.0
            residuals -= self._mean(residuals, output)
        residuals[unused] = np.nan
        return residuals

    def _mean(self, residuals: Array, output: int) -> Any:
        """It stands for the offset, which cancels against the levels. The rows not in use hold 0."""
        return residuals.sum() / self.rows

    def _equation(self, output: int) -> Equation:
        regressors = partial(signed_columns, self.layout, self.record.centred, self.layout.terms)
        return Equation(self._residuals(self.params[output], output), regressors)


class LeastSquares(LinearEstimate):
    method = "least squares"

    def __init__(self, record: Record, orders: Orders, watchful: bool = False) -> None:
        super().__init__(record, orders, watchful)
        self.gram = record.gram(self._terms)
        self.rows = self.gram.rows
        require_rows(self.rows, record, orders, self.layout.size)
        try:
            self.fit = self._solve(self.gram)
        except DependentColumns:
            refuse_dependent(record, self.layout, self._terms)
        self.params, self.noise_variance = self.fit.params.T * self.layout.signs, self.fit.noise_variance

    def again(self, record: Record) -> Estimate:
        return LeastSquares(record, self.orders)

    def scores(self, output: int, others: Others | None = None, white: bool = False, parts: int = 1) -> Scores:
        is_white = white or self.assumes_white_noise
        colour, layout = self.white(output) if is_white else self.colours[output], self.layout
        terms = [(-1, 0)] * layout.offset + list(layout.terms)
        terms += [(index + len(self.record.signals), lag) for index, lag in (others.terms if others else ())]
        if not (self.record.is_in_parts or (len(colour.polynomial) == 1 and self.suits_lags(len(terms)))):
            return super().scores(output, others, white, parts)
        colour = colour._replace(variance=0.0) if white else colour

        def arrays(fit: Estimate) -> tuple[Sequence[Array], Array, Array]:
            residuals, signals = fit.equations[output].residuals, others.signals(fit) if others else ()
            return (
                [*fit.record.centred, *signals],
                residuals,
                residuals if is_white else fit.colours[output].innovations,
            )

        return self._lag_scores(output, Trial(arrays, terms, layout.size, not is_white), colour, parts)

    def _lag_scores(self, output: int, trial: Trial, colour: Colour, parts: int) -> Scores:
        arrays = trial.arrays(self)
        return LagScores(self, trial._replace(arrays=lambda _: arrays), colour, self.layout.signs, parts)

    @cached
    def stderr(self) -> Array:
        return super().stderr if self.watches_variance else self.fit.stderr.T

    def _classical_cov(self) -> Array:
        signs, errors = self.layout.signs, self.fit.stderr.T.ravel()
        return np.kron(self.noise_correlation, self.fit.correlation * np.outer(signs, signs)) * np.outer(errors, errors)
