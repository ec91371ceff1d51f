"""A closed form, and its check against a numeric route."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, TypeAlias

import numpy as np
import sympy as sp

from estimo.clock import monotonic
from estimo.engines.exact.algebra import normal
from estimo.engines.exact.basics import ZERO, Sym, is_finite
from estimo.engines.exact.evaluating import Evaluation, Rounded
from estimo.engines.exact.literals import is_short, rational
from estimo.engines.exact.pieces import Piece
from estimo.engines.exact.presenting import assemble, shortened
from estimo.engines.exact.publishing import public
from estimo.engines.exact.records import LENGTH
from estimo.engines.exact.regions import Region, shared, symbols_of
from estimo.engines.exact.signs import without
from estimo.engines.exact.translation import Translation
from estimo.engines.exact.witnesses import Point, witnesses
from estimo.engines.expectation.experiment import with_constants
from estimo.engines.problems.base import Observations
from estimo.engines.problems.text import TextProblem
from estimo.errors import EstimoError, NoClosedForm, ties
from estimo.inputs import Array
from estimo.models.expression import INDEX
from estimo.models.specification import shown

_TOLERANCE, _ACCURACY = 1e-6, 1e-10
_MOST_POINTS, _FEWEST_POINTS, _CHECK_SECONDS = 16, 2, 1.0
_LENGTH, _MOST_EXACT, _MOST_ELEMENTS = 7, 100, 100_000
Numeric: TypeAlias = Callable[[TextProblem, Point], tuple[Any, Any]]
"""The values at a point, under the model with that point's parameters, and bounds on their errors."""


class ClosedForm:
    """Some quantities as functions of the observations and the parameters. Making one is symbolic work."""

    def __init__(
        self,
        problem: TextProblem,
        translation: Translation,
        components: Sequence[Sequence[Piece]],
        domain: Sequence[Region],
        *,
        unknown: Sequence[str] = (),
        arguments: Sequence[Sym] = (),
        elsewhere: Sym = None,
    ) -> None:
        """The `unknown` parameters are estimated, not given. A density has `arguments`, and a value `elsewhere`."""
        self.problem, self.records, self._unknown = problem, translation.records, unknown
        self.components = [[Piece(region, normal(value, region)) for region, value in pieces] for pieces in components]
        self._short = [shortened(pieces, self.records) for pieces in components]
        self._has_ties = False
        """Whether the check met observations for which the answer is not unique."""
        self._observed = [translation.symbol(name) for name in problem.variables]
        first = [*arguments, *self._observed]
        self._assembled = [assemble(pieces, self.records, first, elsewhere, arguments) for pieces in components]
        taken = {*problem.spec.members, *(table.name.removesuffix(INDEX) for table in self.records.tables)}
        self.formulas = [public(formula, self.records, taken) for formula in self._assembled]
        self.formula = (
            sp.ImmutableMatrix(self.formulas) if problem.is_vector and elsewhere is None else self.formulas[0]
        )
        regions = [region for pieces in components for region, _ in pieces]
        for undefined in (region for pieces in components for region, value in pieces if not is_finite(value)):
            regions = [left for region in regions for left in without(region, undefined)]
        self._points = self._witnesses(list(dict.fromkeys([*domain, *regions])), {*first, *translation.symbols})

    def _witnesses(self, regions: list[Region], symbols: set[Sym]) -> list[Point]:
        rng, spec = np.random.default_rng(0), self.problem.spec
        length = next(iter(spec.lengths.values()), 0) or min([_LENGTH, *spec.longest.values()])
        if length > _MOST_ELEMENTS:
            raise NoClosedForm(f"it cannot be checked on records of over {_MOST_ELEMENTS:,} elements")
        symbols = {symbol for symbol in symbols if not symbol.name.startswith("~")} | symbols_of(shared(regions))
        each = max(1, min(3, _MOST_POINTS // len(regions)))
        found = [list(islice(witnesses(region, symbols, self.records, length, rng), each)) for region in regions]
        return [points[turn] for turn in range(each) for points in found if turn < len(points)]

    def checked(self, numeric: Numeric, draws: bool = True) -> "ClosedForm":
        """Itself, if it agrees with the numbers wherever those can be had. `draws` adds points that the model draws."""
        agreed, started, refusal = 0, monotonic(), ""
        for problem, point, scale in self._trials(draws):
            with ties() as tied, suppress(_Cancelled):
                try:
                    values, errors = numeric(problem, point)
                except EstimoError as error:
                    refusal = f" ({error.args[0].splitlines()[0].rstrip('.')})"
                    continue
                self._has_ties |= bool(tied)
                rows = zip(self._assembled, *np.broadcast_arrays(np.ravel(values), errors), strict=True)
                here = Evaluation(point.values, self.records, point.length)
                verdicts = [
                    _agrees(formula, here, value, error + _TOLERANCE * max(abs(value), scale))
                    for formula, value, error in rows
                    if np.isfinite(value)
                ]
                if all(verdicts):
                    agreed += bool(verdicts)
                elif not tied:
                    raise NoClosedForm("the one that was derived failed its check against the numeric route")
            if agreed >= _FEWEST_POINTS and monotonic() - started > _CHECK_SECONDS:
                break
        if not agreed:
            raise NoClosedForm(f"the one that was derived could not be checked against the numeric route{refusal}")
        return self

    def _trials(self, draws: bool) -> Iterator[tuple[TextProblem, Point, float]]:
        """Problems in which the parameters have values, each with a point and the size of the target there."""
        for place, point in enumerate(self._points):
            with suppress(EstimoError):
                problem = self._with_values(point, self._unknown)
                if draws and place == 0:
                    yield from ((problem, drawn, self._size(drawn)) for drawn in self._drawn(point))
                yield problem, point, self._size(point)

    def _size(self, point: Point) -> float:
        return max(float(np.abs(point.values.get(name, 1.0)).max()) for name in self.problem.targets or ("",)) / 100

    def _with_values(self, point: Point, but: Sequence[str]) -> TextProblem:
        problem, spec = self.problem, self.problem.spec
        stated = {*spec.kinds, *spec.definitions, *problem.variables, *but}
        free = {name: value for name, value in point.values.items() if name not in stated and name[0] != "~"}
        constants = {shown(name): value[0] if name.endswith(INDEX) else value.item() for name, value in free.items()}
        return TextProblem(with_constants(spec, constants), problem.target_names, problem.observed) if free else problem

    def _drawn(self, point: Point) -> list[Point]:
        """Witnesses know nothing of the model's scale, and draws do."""
        try:
            problem = self._with_values(point, ())
            with np.errstate(all="ignore"):
                drawn = problem.sample(3, np.random.default_rng(0), point.length)
        except EstimoError:
            return []
        parts = {
            part: values.reshape(3, -1)[:, slice(None) if part.endswith(INDEX) else slice(place, place + 1)] * 1.0
            for name, values in drawn.items()
            for place, part in enumerate(problem.spec.members[name])
        }
        return [point._replace(values=point.values | {name: v[[row]] for name, v in parts.items()}) for row in range(3)]

    def apply(self, data: Observations, numeric: Callable[[Observations], Array]) -> Array:
        """The numeric route takes the rows where the formula overflows, cancels or does not apply, and reports ties."""
        if self._has_ties or data.rows.dtype.kind == "c":
            return numeric(data)
        values = self._evaluate(data)
        if (left := np.flatnonzero(np.isnan(values).any(axis=1))).size:
            try:
                values[left] = numeric(data._replace(rows=data.rows[left], shape=left.shape)).reshape(len(left), -1)
            except EstimoError:
                return numeric(data)  # which names the row by its place in the whole batch
        return data.shaped(values, self.problem.is_vector)

    def _evaluation(self, data: Observations) -> Evaluation:
        scope = self.problem.scope(data.rows)
        values = {name: value[:, None] for name, value in scope.values.items()} | dict(scope.records)
        length = self.problem.free_length(scope) or next(iter(scope.lengths.values()), 1)
        return Evaluation(values, self.records, length)

    def at(self, data: Observations) -> Sym:
        """The first formula, with one observation put into it."""
        here, formula = self._evaluation(data), self._assembled[0]
        numbers, is_modest = {}, True
        for symbol in formula.free_symbols:
            if np.isfinite(value := here.number(symbol)):
                # A sum of whole numbers is whole, which its mean no longer shows.
                count = (
                    int(here(self.records.statistics[symbol].length).value) if symbol in self.records.statistics else 1
                )
                total = rational(float(f"{value * count:.15g}"))
                numbers[symbol] = total / count if is_short(total) else rational(value)
                is_modest &= is_short(total) and abs(total) <= _MOST_EXACT
        numbers = numbers if is_modest else {symbol: sp.Float(number, 30) for symbol, number in numbers.items()}
        found = public(formula.xreplace(numbers), self.records, set())
        return found if is_modest else found.xreplace({part: sp.Float(part, 17) for part in found.atoms(sp.Float)})

    def _evaluate(self, data: Observations) -> Array:
        """A column for each component. It is NaN in rows that it does not cover, or where it has lost its digits."""
        here = self._evaluation(data)
        known = {*self._observed, *self.records.tables, LENGTH}
        checks = [here.holds((given,)) for given in self.records.elementwise if given.margin.free_symbols <= known]
        checks += [here(symbol).value % 1 == 0 for symbol in self._observed if symbol.is_integer]
        possible = np.ones((len(data.rows), 1), bool)
        for check in checks:
            possible &= np.atleast_2d(check).all(axis=1, keepdims=True)
        found = (here.pieces(pieces, surely=True) for pieces in self._short)
        return np.hstack([np.where(possible & _is_accurate(part), part.value, np.nan) for part in found])


class _Cancelled(Exception):
    """The formula loses even its extra digits at a point."""


def _is_accurate(found: Rounded) -> Any:
    with np.errstate(invalid="ignore"):
        return np.isfinite(found.value) & (found.error <= _ACCURACY * np.abs(found.value))


def _agrees(formula: Sym, here: Evaluation, value: float, slack: float) -> bool:
    """It is given more digits only if it does not, since what rounding has spoilt does not agree by chance."""
    found = []
    for digits in (None, 40, 80):
        try:
            found.append(last := _precisely(formula, here, digits) if digits else _in_doubles(formula, here))
        except (TypeError, ValueError, ArithmeticError):
            found.append(last := complex(np.nan))
        if abs(last.imag) <= 1e-12 * abs(last.real) and abs(last.real - value) <= slack:
            return True
    if np.isfinite(last) and not abs(found[-2] - last) <= 1e-12 * abs(last):
        raise _Cancelled
    return False


def _precisely(formula: Sym, here: Evaluation, digits: int) -> complex:
    numbers = {s: sp.Float(value, digits) if (value := here.number(s)) else ZERO for s in formula.free_symbols}
    return complex(formula.xreplace(numbers).evalf(digits))


def _in_doubles(formula: Sym, here: Evaluation) -> complex:
    """Every condition is tried, since one that raises here would do so for the user."""
    if isinstance(formula, sp.Piecewise):
        tests = (test for _, condition in formula.args for test in condition.atoms(sp.Rel))
        truths = {test: test.func(*(sp.Float(here.number(side)) for side in test.args)) for test in tests}
        formula = next((value for value, condition in formula.args if condition.xreplace(truths)), sp.nan)
    return complex(here.number(formula))


def observation(problem: TextProblem, point: Point) -> Observations:
    columns = [point.values[name] for name in problem.variables]
    return Observations(np.hstack([np.empty((1, 0)), *columns]), (), problem.is_scalar)
