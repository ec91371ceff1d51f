"""Densities given by an expression, whose landmarks are read from that expression."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np

from estimo import clock
from estimo.engines.quadrature.budget import spend
from estimo.engines.quadrature.density import Density, Equation, Fault, Landmarks, Points
from estimo.engines.quadrature.integrate import integrate
from estimo.engines.quadrature.panels import in_runs
from estimo.inputs import Array
from estimo.models.calculus import coefficients, derivative, solve
from estimo.models.expression import (
    ZERO,
    Expr,
    Integrand,
    apply,
    frontier,
    is_complex,
    nodes,
    rewrite,
    substitute,
    symbol,
    terms_of,
    total,
)
from estimo.models.features import EXACT, PEAK, Feature, Trait, features
from estimo.models.operations import COMPARISONS
from estimo.models.programs import Program, Scope
from estimo.models.records import reduce_sums

if TYPE_CHECKING:
    from estimo.engines.tapes import Tape

ROWS_AT_ONCE = 2560
FEWEST_TAPED = 2000
"""Rows for which small jobs load the kernel. Even they have hundreds, which NumPy does in a few milliseconds."""
_INNER_TOLERANCE = 2e-11
_MOST_AT_ONCE = 64
"""Landmarks from one record."""
_MOST_SEARCHED = 16
"""Plain peaks of one record. In a product, only a cluster of elements can make a peak that counts."""
_EXPONENTIAL = {"exp", "expm1", "pow", "sinh", "cosh", "gamma", "erfc"}
_ANCHOR, _OFFSET, _INSIDE = map(symbol, ("#anchor", "#offset", "#inside"))


def program(*outputs: Expr, given: Sequence[Expr] = ()) -> Program:
    return Program(outputs, _integral, given)


def _integral(integrand: Integrand, args: Sequence[Any], scope: Scope) -> Array:
    """An `integral` node: every combination of its arguments is a row of a new batch."""
    plan = plan_for(integrand.body, integrand.variable, integrand.discrete)
    origin, *columns = np.broadcast_arrays(scope.origin if plan.reads_records else np.intp(0), *args)
    values = {name: column.ravel() for name, column in zip(integrand.parameters, columns, strict=True)}
    whole = replace(scope, values=values, origin=origin.ravel(), elements=None)

    logs = _taped_integrals(plan, whole) if origin.size >= FEWEST_TAPED else np.full(origin.size, np.nan)
    left = np.flatnonzero(np.isnan(logs))

    def compute(run: slice) -> Array:
        density = SymbolicDensity(plan, whole.columns(left[run]))
        integrals = integrate(density, tolerance=_INNER_TOLERANCE)
        spend(len(integrals.panels))
        outcomes = [integrals.fault == fault for fault in (Fault.NONE, Fault.IMPOSSIBLE, Fault.IMPROPER)]
        log = integrals.log_total + density.log_constant()
        return np.select(outcomes, [log, -np.inf, np.inf], np.nan)

    for run, log in in_runs(compute, 0, len(left), ROWS_AT_ONCE):
        logs[left[run]] = log
    return logs.reshape(origin.shape)


def _taped_integrals(plan: "Plan", scope: Scope) -> Array:
    """NaN for the rows that are not plain."""
    logs, records = np.full(len(scope.origin), np.nan), scope.records if plan.reads_records else {}
    parts = {name: value[:, None] for name, value in scope.values.items()} | dict(records)
    columns = dict(zip(parts, accumulate((part.shape[1] for part in parts.values()), initial=0), strict=False))
    is_real = parts and not any(part.dtype.kind == "c" for part in parts.values())
    if is_real and (tape := plan.tape(columns, scope.lengths)):
        for run in (slice(start, start + 2**14) for start in range(0, len(logs), 2**14)):
            rows = np.hstack([part[scope.origin[run] if name in records else run] for name, part in parts.items()])
            spend(len(rows))
            logs[run] = tape(rows, "log_evidence", 0.0, _INNER_TOLERANCE)[0][0]
    return logs


@lru_cache(maxsize=256)
def plan_for(log_density: Expr, variable: str, discrete: bool) -> "Plan":
    return Plan(log_density, variable, discrete)


@dataclass(frozen=True)
class _Mark:
    """A landmark in closed form. Its program gives its place and its width, or the root and slope of a bound."""

    program: Program
    traits: Trait
    group: str | None


class Plan:
    """Everything about a density that does not depend on the data."""

    trial = _ANCHOR, _OFFSET, _INSIDE

    def __init__(self, log_density: Expr, variable: str, discrete: bool) -> None:
        self.variable, self.discrete = variable, discrete
        self.reads_records = reads_records(log_density)
        terms = terms_of(reduce_sums(log_density, variable))
        fixed = [term for term in terms if variable not in term.symbols]
        # A normalising integral is needed for the evidence alone, and may take long.
        deferred = [term for term in fixed if term.op == "mul" and any(node.op == "integral" for node in nodes([term]))]
        self.normaliser = program(total(deferred))
        self.bounds: list[_Mark] = []
        moving = [term for term in terms if variable in term.symbols and (not self._take_bound(term) or discrete)]
        self.is_nested = any(node.op == "integral" for node in nodes(moving, lambda node: variable in node.symbols))
        self._moving = total(moving)
        self.may_overflow = not (discrete or self.is_nested) and any(
            node.op in _EXPONENTIAL and variable in node.args[-1].symbols for node in nodes(moving)
        )
        self._features = features(self._moving, variable)
        self.is_staircase = all(Trait.STAIRS in f.traits for f in self._features if Trait.CYCLE in f.traits)
        body, confines = (self._at_nodes(total(t for t in moving if is_guard(t) == wanted)) for wanted in (False, True))
        trial = {_ANCHOR.value, _OFFSET.value, _INSIDE.value}
        per_row = frontier(
            Expr("pair", (body, confines)), lambda node: node.indexed or not node.symbols.isdisjoint(trial)
        )
        per_row = [part for part in per_row if part.op not in ("pair", "peak")]
        guards, others = (total(t for t in fixed if t not in deferred and is_guard(t) == g) for g in (True, False))
        self.rows = program(guards, others, *per_row)
        self.nodes = program(body, confines, given=per_row)

    def _take_bound(self, term: Expr) -> bool:
        """Keep a linear inequality as a bound of the support. False for any other term."""
        if not is_guard(term):
            return False
        group, condition = (term.value, term.args[0].args[0]) if term.op == "sum" else (None, term.args[0])
        if condition.op not in ("lt", "le"):
            return False
        match coefficients(difference := condition.args[0] - condition.args[1], self.variable, 1):
            case [_, slope] if len(roots := solve(difference, self.variable).roots) == 1:
                holds = substitute(condition, {self.variable: ZERO})
                self.bounds.append(_Mark(program(roots[0].value, slope, holds), Trait.EDGE, group))
                return True
        return False

    def _at_nodes(self, expr: Expr) -> Expr:
        """The expression in an anchor and an offset. Its linear parts keep all the digits of both."""
        variable = self.variable

        def change(node: Expr) -> Expr | None:
            if node.op == "peak":
                return ZERO
            if variable not in node.symbols:
                return None
            if (
                node.op in COMPARISONS
                and not node.indexed
                and not solve(node.args[0] - node.args[1], variable).unsolved
            ):
                # Its zeros are edges, so it holds across a whole panel.
                return substitute(_despite_underflow(node), {variable: _INSIDE})
            match node.op, node.args:
                # A sum of logarithms is quickest as that of a product, which costs a rounding of 1 for each.
                case "mul", (factor, Expr(op="sum", args=(Expr(op="log1p", args=(u,)),), value=group)):
                    if factor.is_number and abs(factor.value) < 1e3:
                        return factor * apply("sum", apply("log_factor", 1 + self._at_nodes(u)), value=group)
            if node.op in COMPARISONS:
                return apply(node.op, self._at_nodes(node.args[0] - node.args[1]), 0)
            match coefficients(node, variable, 1):
                case [_, slope]:
                    return substitute(node, {variable: _ANCHOR}) + slope * _OFFSET
            return None

        return rewrite(expr, change)

    @cached_property
    def marks(self) -> list[_Mark]:
        """The features that can be solved for."""
        found: dict[tuple[Expr, str | None], tuple[Trait, Expr]] = {}
        for feature in self._features:
            slope = derivative(feature.expr, self.variable) if feature.traits & Trait.SCALED else None
            for root in solve(feature.expr, self.variable).roots if feature.traits & (EXACT | Trait.CENTRE) else ():
                traits, rate = found.get(key := (root.value, feature.group), (Trait(0), ZERO))
                steepness = apply("abs", substitute(slope, {self.variable: root.value})) if slope else ZERO
                found[key] = traits | feature.traits, steepness if rate is ZERO else apply("max", rate, steepness)
        has_branch, marks = any(Trait.BRANCH in traits for traits, _ in found.values()), []
        for (place, group), (traits, rate) in found.items():
            marks.append(_Mark(program(apply("re", place), 1 / rate), traits, group))
            # A factor that is 0 at a component's centre pushes its peak aside, where no node need show it.
            if has_branch and Trait.HIDDEN in traits and rate is not ZERO and not group:
                flanks = (program(apply("re", place + widths / rate), 1 / rate) for widths in (-3, 3))
                marks += [_Mark(flank, PEAK | Trait.HIDDEN, None) for flank in flanks]
        return marks

    @cached_property
    def tail_power(self) -> float:
        """The most by which one element of a record falls, as a power of the distance. 0 without heavy tails."""
        holders, power = set[Expr](), 4.0
        for node in nodes([self._moving]):
            is_log = node.op in ("log", "log1p") and node.indexed and self.variable in node.symbols
            if is_log or not holders.isdisjoint(node.args):
                holders.add(node)
                if node.op == "mul" and node.args[0].is_number:
                    power = max(power, 2 * abs(node.args[0].value))
        return power if holders else 0.0

    @cached_property
    def slope(self) -> Program | None:
        slope = derivative(self._moving, self.variable)
        return None if slope is None else program(slope)

    @cached_property
    def grain(self) -> int:
        """A run of integers that should hold a whole period of any remainder, sign or angle in the density."""
        erratic = [
            node
            for node in nodes([self._moving], lambda node: self.variable in node.symbols)
            if self.discrete and self.variable in node.symbols and _is_erratic(node, self.variable)
        ]
        named = [abs(node.value) for node in nodes(erratic) if node.is_number and 0 < abs(node.value) < np.inf]
        return int(min(2 * max([128, *named, *(1 / size for size in named)]), 2**15)) if erratic else 1

    def tape(self, columns: Mapping[str, int], lengths: Mapping[str, int]) -> "Tape | None":
        """The same for the kernel, if all its landmarks are known. `columns` places the symbols in a row of data."""
        if self.discrete or self.is_nested or self.searches or self.angles or self.normaliser.outputs[0] is not ZERO:
            return None
        return _tapes()(self, tuple(columns.items()), tuple(lengths.items()))

    def places(self, scope: Scope) -> Array:
        """The place and the width of each bound and landmark, for a density that has one row and no records."""
        found = [(bound.program(scope)[0], np.inf) for bound in self.bounds]
        found += [tuple(mark.program(scope)) for mark in self.marks]
        return np.array(found, float).reshape(-1, 2).T

    @cached_property
    def searches(self) -> list[tuple[Program, Feature]]:
        """Equations to solve numerically.

        A record's plain peaks are left out, since they show in the logarithm. Under heavy tails they do not, unless
        the panels follow an angle.
        """
        is_heavy = not self.angles and any(
            node.op == "log1p" and node.indexed and self.variable in node.symbols for node in nodes([self._moving])
        )
        return [
            (program(apply("re", equation)), feature)
            for feature in self._features
            if not _is_plain_peak(feature) or (is_heavy and Trait.SCALED in feature.traits)
            if feature.traits & (EXACT | Trait.CENTRE)
            for equation in solve(feature.expr, self.variable).unsolved
        ]

    @cached_property
    def angles(self) -> list[tuple[Program, str | None]]:
        slopes = ((derivative(f.expr, self.variable), f.group) for f in self._features if f.traits & Trait.CYCLE)
        return [(program(apply("abs", slope)), group) for slope, group in slopes if slope is not None]


@cache
def _tapes() -> Callable[..., "Tape | None"]:
    """It loads Numba, which small jobs never need. An assessment must not take that time for its estimator's pace."""
    with clock.stopped():
        from estimo.engines.tapes import tape_for
    return tape_for


def is_guard(term: Expr) -> bool:
    return (term.args[0] if term.op == "sum" else term).op == "guard"


def _despite_underflow(test: Expr) -> Expr:
    """As written, 0 < exp(s) would fail far from any zero."""
    may_underflow = test.op == "lt" and test.args[0] is ZERO and any(map(_is_never_zero, nodes([test])))
    return apply("le", *test.args) if may_underflow else test


def _is_never_zero(node: Expr) -> bool:
    return node.op in ("exp", "cosh", "erfc") or (node.op == "pow" and node.args[0].is_number)


def _is_plain_peak(feature: Feature) -> bool:
    return bool(feature.group) and not feature.traits & (EXACT | Trait.HIDDEN)


def _is_erratic(node: Expr, variable: str) -> bool:
    if node.op == "pow":
        return node.args[0].is_number and not (isinstance(node.args[0].value, float) and node.args[0].value > 0)
    if node.op == "whole":
        return (derivative(node.args[0], variable) or node).value not in (1, -1)
    return node.op in ("floor", "take", "sin", "cos", "tan") or (node.op == "exp" and is_complex(node))


def reads_records(expr: Expr) -> bool:
    return any(node.op == "sum" or (node.op == "integral" and reads_records(node.value.body)) for node in nodes([expr]))


class SymbolicDensity(Density):
    def __init__(self, plan: Plan, scope: Scope, values: Array | None = None) -> None:
        self.count, self.discrete, self.values = len(scope.origin), plan.discrete, values
        self._plan, self._scope, self.may_overflow = plan, scope, plan.may_overflow
        if plan.is_nested:
            self.is_costly, self.most_panels = True, 1000
        guards, self._constant, *self._per_row = plan.rows(scope)
        self._possible = (guards == 0) & (self._constant != -np.inf)

    def log(self, points: Points) -> Array:
        trial = {_ANCHOR.value: points.anchor, _OFFSET.value: points.offset, _INSIDE.value: points.inside}
        scope = replace(self._scope, values=trial, origin=self._scope.origin[points.rows])
        given = [value[points.rows] if np.size(value) > 1 else value for value in self._per_row]
        log, confines = self._plan.nodes(scope, given)
        return np.where(confines == 0, log, -np.inf) if np.any(confines) else log

    def slope(self, rows: Array, values: Array) -> Array:
        if self._plan.slope is None:
            return super().slope(rows, values)
        scope = self._scope.columns(rows)
        trial = scope.with_values({self._plan.variable: values[None]})
        return (self._plan.slope(trial)[0] + np.zeros((1, len(rows))))[0]

    def log_constant(self) -> Array:
        return self._constant + self._plan.normaliser(self._scope)[0] + np.zeros(self.count)

    def _elementwise(self, compute: Program, group: str | None, trial: Array | None = None) -> Iterator[Array]:
        """The outputs with a first axis for the elements of a record, and a last for the rows."""
        length = self._scope.lengths[group] if group else 1
        values = self._scope.values if trial is None else {**self._scope.values, self._plan.variable: trial}
        shape = (length, 1 if trial is None else len(trial), self.count)
        outputs = compute(replace(self._scope, values=values, elements=slice(0, length)))
        return (np.broadcast_to(output, shape).reshape(-1, self.count) for output in outputs)

    def landmarks(self) -> Landmarks:
        low = np.where(self._possible, np.full(self.count, -np.inf), np.nan)
        marks = Landmarks(low, np.full(self.count, np.inf), np.full(self.count, np.inf))
        marks.kink_power = self._plan.tail_power
        for bound in self._plan.bounds:
            root, slope, holds = self._elementwise(bound.program, bound.group)
            free = np.where((slope == 0) & (holds == 0), np.nan, np.inf)
            marks.low = np.maximum(marks.low, np.where(slope < 0, root, -free).max(axis=0))
            marks.high = np.minimum(marks.high, np.where(slope > 0, root, free).min(axis=0))
        for mark in self._plan.marks:
            _add_mark(marks, mark.traits, *self._elementwise(mark.program, mark.group))
        if (grain := self._plan.grain) > 1:
            return replace(marks, grain=grain)
        marks.equations = [self._equation(*search) for search in self._plan.searches]
        marks.is_staircase = self._plan.is_staircase
        marks.angular_rate = self._angular_rate if self._plan.angles else None
        return marks

    def _equation(self, compute: Program, feature: Feature) -> Equation:
        length = self._scope.lengths.get(feature.group or "", 1)
        count = min(length, _MOST_SEARCHED) if _is_plain_peak(feature) else length
        return Equation(partial(self._residual, compute, length / max(count, 1)), count, Trait.BRANCH in feature.traits)

    def _residual(self, compute: Program, stride: float, rows: Array, elements: Array, trial: Array) -> Array:
        scope = self._scope.columns(rows, elements=(elements * stride).astype(np.intp))
        return compute(scope.with_values({self._plan.variable: trial}))[0]

    def _angular_rate(self, trial: Array) -> Array:
        rates = [next(self._elementwise(compute, group, trial)) for compute, group in self._plan.angles]
        return np.fmax.reduce(np.vstack(rates), axis=0)


def _add_mark(marks: Landmarks, traits: Trait, place: Array, width: Array) -> None:
    """Enter one feature, which has many places if it comes from a record."""
    width = np.where((width > 0) & np.isfinite(place), width, np.inf)
    marks.scale = np.minimum(marks.scale, width.min(axis=0))
    many = len(place) > _MOST_AT_ONCE
    if Trait.BRANCH in traits:
        marks.singular.append(place)
    elif Trait.EDGE in traits and not (many and Trait.CENTRE in traits):
        marks.edges.append(place)
    elif len(place) == 1:
        marks.centres.append(place)
    else:
        if Trait.EDGE in traits or (marks.kink_power and Trait.HIDDEN not in traits):
            marks.kinks.append(place)
            marks.kink_width = np.minimum(marks.kink_width, width.min(axis=0))
        if many and Trait.HIDDEN not in traits:  # the rest wait until a panel is high enough for them to count
            chosen = np.argsort(place, axis=0)[np.linspace(0, len(place) - 1, _MOST_AT_ONCE // 2).astype(int)]
            place, width = (np.take_along_axis(part, chosen, axis=0) for part in (place, width))
        # Peaks that overlap share a point of a grid about as fine as they are wide.
        grid = np.exp2(np.floor(np.log2(width)) + 1)
        marks.centres.append(np.where(grid < np.inf, np.round(place / grid) * grid, place))
