"""ARX structures by instrumental variables, which stay consistent under coloured noise."""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from estimo.errors import DataError
from estimo.inputs import Array
from estimo.lstsq.fit import Fit
from estimo.lstsq.lagged import Term, lagged_gram
from estimo.lstsq.polynomials import filtered, monic, moving_sum, stabilised
from estimo.lstsq.residuals import fit_colour
from estimo.lstsq.runs import count_rows
from estimo.lstsq.subsets import projected, regress
from estimo.sysid.channels import Channels
from estimo.sysid.estimates import Equation, Estimate, level_terms, uncentring, units
from estimo.sysid.orders import Orders
from estimo.sysid.records import Record
from estimo.sysid.regression import LeastSquares, LinearEstimate, signed_columns

# Instruments are weak when what they explain of some regressor is worth fewer rows than this, besides chance.
_LEAST_STRENGTH = 10


class InstrumentalVariables(LinearEstimate):
    """The four-step method on the inputs or on `given` signals, or two stages on those `as_columns`."""

    def __init__(self, record: Record, orders: Orders, given: Channels | None, as_columns: bool = False) -> None:
        super().__init__(record, orders)
        self._given, self.has_own_columns = given, as_columns
        self._plain = LeastSquares(record, orders)
        self.rows, self._spent = self._plain.rows, 0
        if given:
            sources = given.values - given.values.mean(axis=1, keepdims=True) * record.offset
            self._sources = sources / np.abs(sources).max(axis=1, keepdims=True)
        if as_columns:
            self.method, first = "two-stage instrumental variables", self._two_stages()
        else:
            self.method, first = "four-step instrumental variables", self._four_steps()
        self.noise_variance = np.array([self.white(0).variance * record.frame[1][0] ** 2])
        plain_errors = self._plain.fit._unit_errors * record.frame[1][0] / units(record, self.layout, 0)
        strength = self.rows * np.min((plain_errors / first._unit_errors)[record.offset :]) ** 2
        if strength < _LEAST_STRENGTH + self._spent and not self.is_exact[0]:
            self.doubts = (
                "The instruments are weak: they explain too little of the regressors for the errors to hold.",
            )

    @property
    def assumes_white_noise(self) -> bool:
        return False

    @property
    def external(self) -> Array:
        return self._sources if self._given else super().external

    @property
    def external_names(self) -> Sequence[str]:
        return self._given.names if self._given else super().external_names

    def _input_terms(self) -> list[Term]:
        count, orders = len(self.external_names), self.orders
        lags = [0] if self.has_own_columns else range(1, max(orders.nk) + max(orders.nb) + self.lag_count(count))
        return [(i, lag) for i in range(count) for lag in lags]

    def again(self, record: Record) -> Estimate:
        return InstrumentalVariables(record, self.orders, self._given, self.has_own_columns)

    def _fit(self, signals: Sequence[Array] | Array, terms: Sequence[Term]) -> Fit:
        """Estimate with these instruments, and keep them."""
        record, known = self.record, len(self.record.signals)
        everything = [(known + index, lag) for index, lag in terms] + list(self._terms)
        gram = lagged_gram([*record.centred, *signals], everything, self.runs)
        try:
            self._last = self._solve(projected(gram, len(terms), record.offset)[0])
        except DataError:
            raise DataError(
                f"The instruments do not determine the {len(self.layout.terms)} coefficients: they are too few, depend "
                "on each other, or are not exciting enough. Give others, or lower the orders."
            ) from None
        self.params = self._last.params.T * self.layout.signs * units(record, self.layout, 0)
        self.params[0, : record.offset] += level_terms(record, self.layout, self.params[0], 0)[0]
        self._instruments = signals, terms
        return self._last

    def _two_stages(self) -> Fit:
        record, count = self.record, len(self._sources)
        terms = [(index, 0) for index in range(count)]
        fit = self._fit(self._sources, terms)
        # What the columns explain of each regressor gives the same estimate, with one instrument for each coefficient.
        signals, explained = [*self._sources, *record.centred], []
        for index, lag in self.layout.terms:
            gram = lagged_gram(signals, [*terms, (count + index, lag)], self.runs)
            explained.append(regress(gram, record.offset).slopes @ self._sources)
        self._instruments = explained, [(index, 0) for index in range(len(explained))]
        self._spent = count - len(explained)
        return fit

    def _four_steps(self) -> Fit:
        record, terms = self.record, self.layout.terms
        self.params = self._plain.params
        clean = [self._part_from_sources(signal) for signal in record.centred] if self._given else self._simulated()
        first = self._fit(clean, terms)
        clean = clean if self._given else self._simulated()
        colour = fit_colour(self._residuals(self.params[0], 0), record.bounds).polynomial
        if count_rows(record.runs(terms, self.orders.first_row + 4 * len(colour))) > self.rows / 2:
            clean = [self._weighted(signal, colour) for signal in clean]
        self._fit(clean, terms)
        return first

    def _response(self, numerators: Iterable[Array], denominator: Array, signals: Array) -> Array:
        """The sum of the signals, each through its numerator and the denominator, from rest in each experiment."""
        out = np.zeros(self.record.length)
        for numerator, signal in zip(numerators, signals, strict=True):
            for start, stop in self.record.bounds.tolist():
                out[start:stop] += filtered(numerator, denominator, signal[start:stop])
        return out

    def _simulated(self) -> list[Array]:
        """The output that the present estimate gives without noise, and the inputs."""
        layout, inputs = self.layout, self.record.centred[1:]
        params = self.params[0] / units(self.record, layout, 0)
        denominator = stabilised(monic(params[layout.a[0]]))
        numerators = (np.r_[np.zeros(nk), params[b]] for nk, b in zip(self.orders.nk, layout.b, strict=True))
        return [self._response(numerators, denominator, inputs), *inputs]

    def _part_from_sources(self, signal: Array) -> Array:
        """What the given signals cause of another, by the simulation of an ARX model."""
        count, orders = len(self._sources), self.orders
        order = max(min(2 * (orders.na + max(orders.nb)) + 2, self.rows // (8 * (count + 1))), 1)
        reach = order + min(max(orders.nk), self.rows // (8 * count))
        terms = [(index, lag) for index in range(count) for lag in range(reach + 1)]
        terms += [(count, lag) for lag in (*range(1, order + 1), 0)]
        if not len(runs := self.record.runs(terms)):
            raise DataError(f"The record is too short to form instruments, which take {reach + 1} samples or more.")
        slopes = regress(lagged_gram([*self._sources, signal], terms, runs), True).slopes
        denominator, self._spent = stabilised(monic(-slopes[-order:])), 2 * count * (reach + 1)
        numerators = slopes[:-order].reshape(count, -1)
        return self._response(numerators, denominator, self._sources)

    def _weighted(self, signal: Array, colour: Array) -> Array:
        """The instrument that on the plain data equals filtering both it and the data by `colour`."""
        out, lead = np.zeros(len(signal)), len(colour) - 1
        margin = self.orders.first_row * bool(lead)
        for start, stop in self.record.bounds.tolist():
            if stop - start > 2 * (lead + margin):
                once = moving_sum(colour, signal[start:stop])
                once[: lead + margin], once[len(once) - margin :] = 0.0, 0.0
                out[start:stop] = filtered(colour, colour[:1], once[::-1])[::-1]
        return out

    def _equation(self, output: int) -> Equation:
        residuals, regressors, _ = super()._equation(output)
        return Equation(residuals, partial(signed_columns, self.layout, *self._instruments), regressors)

    def _classical_cov(self) -> Array:
        errors = self._last._unit_errors * self.layout.signs * self.white(0).variance ** 0.5
        change = uncentring(self.record, self.layout, self.params[0], 0)
        return change @ (self._last.correlation * np.outer(errors, errors)) @ change.T
